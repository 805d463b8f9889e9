//! The standard streams, which wait for the other end even if they are non-blocking.
//!
//! `O_NONBLOCK` belongs to all processes that share a pipe or terminal. Any of them can set it at
//! any time, and may rely on it, so it cannot just be cleared.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

#[derive(Debug)]
pub struct Blocking<T>(pub T);

pub fn stdin() -> Blocking<io::Stdin> {
    Blocking(io::stdin())
}

pub fn stdout() -> Blocking<io::Stdout> {
    Blocking(io::stdout())
}

pub fn stderr() -> Blocking<io::Stderr> {
    Blocking(io::stderr())
}

impl<T: AsFd> Blocking<T> {
    fn when_ready<R>(
        &mut self,
        readiness: PollFlags,
        mut attempt: impl FnMut(&mut T) -> io::Result<R>,
    ) -> io::Result<R> {
        loop {
            match attempt(&mut self.0) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    retry_on_intr(|| poll(&mut [PollFd::new(&self.0, readiness)], None))?;
                }
                outcome => return outcome,
            }
        }
    }
}

impl<T: AsFd + Read> Read for Blocking<T> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::IN, |stream| stream.read(bytes))
    }
}

impl<T: AsFd + Write> Write for Blocking<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.when_ready(PollFlags::OUT, |stream| stream.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.when_ready(PollFlags::OUT, T::flush)
    }
}
