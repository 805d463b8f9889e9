//! What tells a row from all others, in any interval.

use std::hash::{BuildHasher, Hash};

use foldhash::quality::FixedState;

use super::{Row, RowKind};

/// A row's kind, and a hash of the keys that say who it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId {
    pub kind: RowKind,
    hash: u64,
}

impl RowId {
    /// For a group that has no kind of its own, such as one name within one cgroup.
    pub fn new(kind: RowKind, who: impl Hash) -> Self {
        Self { kind, hash: FixedState::default().hash_one(who) }
    }
}

impl Row {
    /// The identity of the row of `kind` that this is, or is a part of.
    pub fn id(&self, kind: RowKind) -> RowId {
        // `--fields` can remove any key. Without a PID, only the name tells tasks apart.
        let started_at = self.started_at.filter(|_| self.process_key.is_none());
        let name = self.comm.as_ref().filter(|_| self.pid.is_none());
        let process = (self.pid, &self.process_key, started_at, name);
        match kind {
            RowKind::Process => RowId::new(kind, process),
            RowKind::Thread => RowId::new(kind, (process, self.tid)),
            RowKind::Comm => RowId::new(kind, &self.comm),
            RowKind::Program => RowId::new(kind, self.program.as_ref().or(self.comm.as_ref())),
            RowKind::Cgroup => RowId::new(kind, &self.cgroup.cgroup),
        }
    }

    /// Whether it still has the key that tells it from other rows of `kind` in one interval.
    pub fn is_identified(&self, kind: RowKind) -> bool {
        match kind {
            RowKind::Process => self.pid.is_some() || self.process_key.is_some(),
            RowKind::Thread => self.tid.is_some(),
            RowKind::Comm => self.comm.is_some(),
            RowKind::Program => self.program.is_some(),
            RowKind::Cgroup => self.cgroup.cgroup.is_some(),
        }
    }
}
