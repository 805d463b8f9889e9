//! Tells when the reader of the output has gone, or is stuck.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

/// How long a pipe, FIFO, socket or terminal may stay full once procfreq has been told to stop.
const GRACE: Duration = Duration::from_secs(2);
/// How often to ask [`Patience::is_over`].
pub const LOOK_PERIOD: Duration = Duration::from_millis(50);

/// Watches an output from the moment that procfreq should stop. A regular file always has room.
pub struct Patience {
    output: File,
    had_room_at: Instant,
}

impl Patience {
    pub fn new(output: File) -> Self {
        Self { output, had_room_at: Instant::now() }
    }

    /// Whether the output has been full for so long that its reader may be stuck for good. That
    /// reader may be stderr's too, so a message about it could hang.
    pub fn is_over(&mut self) -> bool {
        let mut output = [PollFd::new(&self.output, PollFlags::OUT)];
        if poll(&mut output, Some(&Timespec::default())) == Ok(1) {
            self.had_room_at = Instant::now();
        }
        self.had_room_at.elapsed() >= GRACE
    }

    /// Ends the process with `code` if the reader gets stuck.
    pub fn exit_when_over(mut self, code: u8) {
        std::thread::spawn(move || {
            while !self.is_over() {
                std::thread::sleep(LOOK_PERIOD);
            }
            std::process::exit(code.into())
        });
    }
}

/// A pipe reports the loss of its reader at once, long before the next write would.
pub fn await_close(pipe: &File) -> io::Result<()> {
    retry_on_intr(|| poll(&mut [PollFd::new(pipe, PollFlags::empty())], None))?;
    Ok(())
}
