//! A chain of requests: `client` asks `api`, which asks `db`, which syncs a file.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::epoll;

use crate::{ready, rename};

/// Syncs for each request, so that they take most of its time on a fast disk too.
const SYNCS: usize = 4;

/// One end of a connection.
struct End {
    input: File,
    output: File,
    epoll: Option<OwnedFd>,
}

impl End {
    fn send(&mut self) {
        self.output.write_all(b"x").unwrap();
    }

    fn receive(&mut self) {
        if let Some(epoll) = &self.epoll {
            let mut events = Vec::with_capacity(1);
            // A stop signal or a tracer can end the wait early. The read then does the waiting.
            let _ = epoll::wait(epoll, rustix::buffer::spare_capacity(&mut events), None);
        }
        if self.input.read_exact(&mut [0]).is_err() {
            std::process::exit(0);
        }
    }
}

fn connect(transport: &str) -> [End; 2] {
    let both_ways = |socket: OwnedFd| [socket.try_clone().unwrap(), socket];
    let ends = match transport {
        "tcp" | "epoll" => {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            [client, listener.accept().unwrap().0].map(|socket| both_ways(socket.into()))
        }
        "unix" => {
            <[_; 2]>::from(UnixStream::pair().unwrap()).map(|socket| both_ways(socket.into()))
        }
        "pipe" => {
            let [there, back] = [(); 2].map(|()| rustix::pipe::pipe().unwrap());
            [[back.0, there.1], [there.0, back.1]]
        }
        _ => panic!("no transport {transport}"),
    };
    ends.map(|[input, output]| {
        let epoll = (transport == "epoll").then(|| {
            let epoll = epoll::create(epoll::CreateFlags::empty()).unwrap();
            epoll::add(&epoll, &input, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
                .unwrap();
            epoll
        });
        End { input: input.into(), output: output.into(), epoll }
    })
}

/// Runs `serve` over and over in a child, until this process ends.
fn spawn(name: &str, mut serve: impl FnMut()) {
    // SAFETY: this process has one thread, so the child may do anything.
    if unsafe { libc::fork() } == 0 {
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))
            .unwrap();
        rename(name.as_bytes());
        loop {
            serve();
        }
    }
}

/// This process is the client.
pub fn run(transport: &str, time: Duration) {
    let ([mut to_api, mut from_client], [mut to_db, mut from_api]) =
        (connect(transport), connect(transport));
    // /tmp is often in memory.
    let file = tempfile::tempfile_in("/var/tmp").unwrap();
    spawn("db", || {
        from_api.receive();
        for _ in 0..SYNCS {
            file.write_all_at(&[1; 4096], 0).unwrap();
            file.sync_all().unwrap();
        }
        from_api.send();
    });
    spawn("api", || {
        from_client.receive();
        to_db.send();
        to_db.receive();
        from_client.send();
    });
    rename(b"client");
    ready();
    let began = Instant::now();
    while began.elapsed() < time {
        to_api.send();
        to_api.receive();
    }
}
