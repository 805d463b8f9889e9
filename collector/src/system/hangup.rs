//! Tells the two meanings of SIGHUP apart: the log was rotated, or the terminal was closed.

use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::inherited;
use super::signals::SIGHUP;
use super::sink::{FileId, file_at};

pub struct Hangups {
    /// procfreq was started on a terminal, and not under `nohup`.
    ends_with_terminal: bool,
    path: PathBuf,
    /// What was at the path at the start, or at the last signal.
    file: Option<FileId>,
}

impl Hangups {
    pub fn new(output: &Path) -> Self {
        let ends_with_terminal = has_terminal() && !inherited::is_ignored(SIGHUP);
        Self { ends_with_terminal, path: output.to_owned(), file: file_at(output) }
    }

    /// Whether the SIGHUP that has just come asks for the file to be opened again.
    ///
    /// That the terminal is still there does not settle it: sudo gives its command a terminal of
    /// its own, and passes the signal on when the user's is closed.
    pub fn is_rotation(&mut self) -> bool {
        let before = std::mem::replace(&mut self.file, file_at(&self.path));
        !self.ends_with_terminal || (has_terminal() && before != self.file)
    }
}

fn has_terminal() -> bool {
    rustix::fs::open("/dev/tty", OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).is_ok()
}
