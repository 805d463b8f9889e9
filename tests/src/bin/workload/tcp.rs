//! Messages over loopback TCP, which raise soft interrupts and cause no switch.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::tasks::time_each;

/// One thread writes to its own connection and reads the other end. Prints the nanoseconds that
/// each message took.
pub fn messages(count: u64) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut sender = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (mut receiver, _) = listener.accept().unwrap();
    sender.set_nodelay(true).unwrap();
    let mut message = [0; 64];
    time_each(count, || {
        sender.write_all(&message).and_then(|()| receiver.read_exact(&mut message)).unwrap()
    });
}
