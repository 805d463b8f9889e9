//! Tells the two meanings of SIGHUP apart: the log was rotated, or the terminal was closed.

use std::iter::successors;
use std::os::unix::process::parent_id;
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
    /// Those of its ancestors that had a terminal at the start.
    on_terminal: Vec<u32>,
    path: PathBuf,
    /// What was at the path at the start, at the last signal, or when that signal was obeyed.
    file: Mutex<Option<FileId>>,
    wants_reopening: AtomicBool,
}

impl Hangups {
    pub fn new(output: &Path) -> Self {
        Self {
            ends_with_terminal: has_terminal() && !inherited::is_ignored(SIGHUP),
            on_terminal: successors(Some(parent_id()), |&pid| Some(stat(pid)?.parent))
                .take_while(|&pid| stat(pid).is_some_and(|stat| stat.has_terminal))
                .collect(),
            path: output.to_owned(),
            file: Mutex::new(file_at(output)),
            wants_reopening: AtomicBool::new(false),
        }
    }

    /// Whether the SIGHUP that has just come asks for the file to be opened again.
    ///
    /// That procfreq's terminal is still there does not settle it: sudo gives its command a terminal
    /// of its own, and passes the signal on when the user's is closed.
    pub fn is_rotation(&self) -> bool {
        let has_changed = self.note_file(file_at(&self.path));
        let has_lost_it = |&pid: &u32| stat(pid).is_some_and(|stat| !stat.has_terminal);
        let is_closed = !has_terminal() || self.on_terminal.iter().any(has_lost_it);
        let is_rotation = !self.ends_with_terminal || (has_changed && !is_closed);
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

struct Stat {
    parent: u32,
    has_terminal: bool,
}

fn stat(pid: u32) -> Option<Stat> {
    let text = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = str::from_utf8(text.rsplit(|&byte| byte == b')').next()?).ok()?;
    let [state, parent, _, _, terminal, ..] = Vec::from_iter(after_name.split_whitespace())[..]
    else {
        return None;
    };
    // A process that has exited has no terminal either.
    (state != "Z").then_some(Stat { parent: parent.parse().ok()?, has_terminal: terminal != "0" })
}
