//! Joins the findings of one kind about one subject. A live table and a report both end here, so
//! they say the same.

use std::collections::BTreeMap;

use super::rank;
use crate::largest::keep_largest;
use crate::record::{Finding, FindingKind, Timestamp};
use crate::units::Nanos;

/// Past this many subjects, the cheaper half is forgotten.
const MAX_KEPT: usize = 1024;

/// The kind, and the subject's cgroup, program and name.
type Key = (FindingKind, [Option<String>; 3]);

#[derive(Debug, Default)]
pub struct Series {
    subjects: BTreeMap<Key, Episodes>,
}

#[derive(Debug)]
struct Episodes {
    worst: Finding,
    /// The cost of each by its beginning. A later record of an episode replaces the earlier ones.
    dated: BTreeMap<Timestamp, Nanos>,
    /// Older releases wrote a finding for each interval, without times.
    undated: (usize, Nanos),
    ended_at: Option<Timestamp>,
}

impl Episodes {
    fn cost(&self) -> Nanos {
        self.undated.1 + self.dated.values().copied().sum()
    }

    fn joined(self) -> Finding {
        let (cost_ns, count) = (self.cost(), self.dated.len() + self.undated.0);
        let Self { mut worst, dated, ended_at, .. } = self;
        if count > 1 {
            let at = worst.began_at.map(|at| format!(", from {}", at.time_of_day()));
            worst.message =
                format!("{count} times; at worst{}: {}", at.unwrap_or_default(), worst.message);
        }
        Finding { cost_ns, began_at: dated.into_keys().next(), ended_at, ..worst }
    }
}

impl Series {
    pub fn add(&mut self, finding: Finding) {
        if self.subjects.len() >= MAX_KEPT {
            keep_largest(&mut self.subjects, MAX_KEPT / 2, |(_, episodes)| episodes.cost());
        }
        // A quota is its cgroup's, whoever waited most.
        let name = |name: &Option<_>| {
            name.clone().filter(|_| finding.kind != FindingKind::QuotaThrottling)
        };
        let cgroup = finding.quota_cgroup.clone().or(finding.cgroup.clone());
        let key = (finding.kind, [cgroup, name(&finding.program), name(&finding.comm)]);
        let episodes = self.subjects.entry(key).or_insert_with(|| {
            let (dated, undated, ended_at) = Default::default();
            Episodes { worst: finding.clone(), dated, undated, ended_at }
        });
        match finding.began_at {
            Some(began_at) => {
                let cost = episodes.dated.entry(began_at).or_default();
                *cost = finding.cost_ns.max(*cost);
            }
            None => {
                episodes.undated = (episodes.undated.0 + 1, episodes.undated.1 + finding.cost_ns)
            }
        }
        episodes.ended_at = episodes.ended_at.max(finding.ended_at);
        if (finding.cost_ns, finding.ended_at) > (episodes.worst.cost_ns, episodes.worst.ended_at) {
            episodes.worst = finding;
        }
    }

    /// Costliest first.
    pub fn finish(self) -> Vec<Finding> {
        self.finish_with(|_| true)
    }

    pub fn finish_with(self, is_chosen: impl Fn(&Finding) -> bool) -> Vec<Finding> {
        let joined = self.subjects.into_values().map(Episodes::joined);
        let mut findings = Vec::from_iter(joined.filter(is_chosen));
        rank(&mut findings, |finding| finding);
        findings
    }
}
