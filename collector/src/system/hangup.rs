//! Tells the two meanings of SIGHUP apart: the log was rotated, or the terminal was closed.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use rustix::fs::{Mode, OFlags};

use super::inherited;
use super::signals::SIGHUP;
use super::sink::{FileId, Sink, file_at};

/// Shared by the thread that takes signals and the one that writes.
pub struct Hangups {
    /// procfreq was started on a terminal, and not under `nohup`.
    ends_with_terminal: bool,
    path: PathBuf,
    /// What was at the path at the start, at the last signal, or when that signal was obeyed.
    file: Mutex<Option<FileId>>,
    wants_reopening: AtomicBool,
}

impl Hangups {
    pub fn new(output: &Path) -> Self {
        Self {
            ends_with_terminal: has_terminal() && !inherited::is_ignored(SIGHUP),
            path: output.to_owned(),
            file: Mutex::new(file_at(output)),
            wants_reopening: AtomicBool::new(false),
        }
    }

    /// Whether the SIGHUP that has just come asks for the file to be opened again.
    ///
    /// That the terminal is still there does not settle it: sudo gives its command a terminal of
    /// its own, and passes the signal on when the user's is closed.
    pub fn is_rotation(&self) -> bool {
        let has_changed = self.note_file(file_at(&self.path));
        let is_rotation = !self.ends_with_terminal || (has_terminal() && has_changed);
        self.wants_reopening.fetch_or(is_rotation, Ordering::Relaxed);
        is_rotation
    }

    /// Opens the sink's path again if a signal has asked for that, or another file has taken it.
    /// Returns whether that began a new file.
    pub fn follow_rotation(&self, sink: &mut Sink) -> Result<bool> {
        let is_asked_for = self.wants_reopening.swap(false, Ordering::Relaxed);
        let is_new = (is_asked_for || sink.is_replaced()) && sink.reopen()?;
        if is_asked_for {
            self.note_file(sink.file_id());
        }
        Ok(is_new)
    }

    /// Returns whether it is another than before.
    fn note_file(&self, file: Option<FileId>) -> bool {
        let mut known = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut *known, file) != file
    }
}

fn has_terminal() -> bool {
    rustix::fs::open("/dev/tty", OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).is_ok()
}
