//! A task, with the names that the kernel's IDs stand for.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use procfreq_common::Identity;

use super::epoch::name_from;
use super::program::Program;
use crate::record::CgroupKeys;
use crate::units::Nanos;

/// A task's cgroup.
#[derive(Debug, Default, PartialEq)]
pub struct Cgroup {
    pub keys: Arc<CgroupKeys>,
    /// Its path in the CPU controller's hierarchy.
    pub cpu_path: Option<String>,
}

/// The limit on a cgroup.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quota {
    /// The tightest quota on it or an ancestor, in percent of one CPU.
    pub quota_pct: u64,
    /// The level that was throttled longest since the last sample, and so has the figures below.
    pub level: Level,
    pub throttled_ns: Option<Nanos>,
    pub throttled_periods: Option<u64>,
    pub quota_periods: Option<u64>,
}

/// A cgroup, or one of its ancestors, that has a quota.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Level {
    pub steps_up: usize,
    pub quota_pct: u64,
}

impl Level {
    /// Its path, unless that is `path` itself.
    pub fn above(self, path: &str) -> Option<String> {
        let ancestor = Path::new(path).ancestors().nth(self.steps_up);
        ancestor.filter(|_| self.steps_up > 0)?.to_str().map(String::from)
    }
}

impl Quota {
    /// Adds a later sample.
    pub fn add(&mut self, later: &Self) {
        *self = Self {
            quota_pct: later.quota_pct,
            level: if later.throttled_ns > Some(Nanos::ZERO) { later.level } else { self.level },
            throttled_ns: self.throttled_ns.zip(later.throttled_ns).map(|(a, b)| a + b),
            throttled_periods: self
                .throttled_periods
                .zip(later.throttled_periods)
                .map(|(a, b)| a + b),
            quota_periods: self.quota_periods.zip(later.quota_periods).map(|(a, b)| a + b),
        };
    }
}

#[derive(Clone, Debug, Default)]
pub struct Named {
    pub who: Identity,
    pub cgroup: Arc<Cgroup>,
    pub program: Option<Arc<Program>>,
}

impl Named {
    /// Takes whatever another sight of the same thread or process knows better.
    pub fn learn(&mut self, other: &Named) {
        let (mine, theirs) = (self.who, other.who);
        let is_later = theirs.seen_at > mine.seen_at;
        if is_later {
            (self.who, self.cgroup) = (theirs, other.cgroup.clone());
        }
        if other.program.is_some() && (is_later || self.program.is_none()) {
            self.program = other.program.clone();
        }
        let named = if theirs.named_at > mine.named_at { theirs } else { mine };
        (self.who.process_comm, self.who.process_priority) =
            (named.process_comm, named.process_priority);
        (self.who.ppid, self.who.named_at) = (named.ppid, named.named_at);
        self.who.tree = mine.tree.max(theirs.tree);
    }

    pub fn process_name(&self) -> Cow<'_, str> {
        name_from(bytemuck::bytes_of(&self.who.process_comm))
    }

    pub fn thread_name(&self) -> Cow<'_, str> {
        name_from(bytemuck::bytes_of(&self.who.comm))
    }

    pub fn program_name(&self) -> Option<&Arc<str>> {
        self.program.as_ref().map(|program| &program.name)
    }
}
