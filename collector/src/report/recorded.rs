//! Findings that a recording already holds, where it has no intervals to work them out from.

use std::collections::BTreeMap;

use crate::record::{CgroupKeys, Filter, Finding, FindingKind};
use crate::units::Nanos;

/// Past this many, the cheaper half is forgotten.
const MAX_KEPT: usize = 1024;

type Key = (FindingKind, Option<String>, Option<String>, Option<u32>);

/// Joins those of one kind about one subject, such as a stream of `--records finding` repeats.
#[derive(Debug, Default)]
pub struct RecordedFindings {
    series: BTreeMap<Key, Series>,
}

#[derive(Debug)]
struct Series {
    worst: Finding,
    count: u64,
    cost: Nanos,
}

impl RecordedFindings {
    pub fn add(&mut self, finding: Finding) {
        if self.series.len() >= MAX_KEPT {
            let mut all: Vec<_> = std::mem::take(&mut self.series).into_iter().collect();
            all.sort_by_key(|(_, series)| series.cost);
            self.series = all.into_iter().skip(MAX_KEPT / 2).collect();
        }
        let key = (finding.kind, finding.comm.clone(), finding.cgroup.clone(), finding.pid);
        let first = || Series { worst: finding.clone(), count: 0, cost: Nanos::ZERO };
        let series = self.series.entry(key).or_insert_with(first);
        series.count += 1;
        series.cost += finding.cost_ns;
        if finding.cost_ns > series.worst.cost_ns {
            series.worst = finding;
        }
    }

    /// A finding names no pod, so `keys_of` looks up what else is known of its cgroup.
    pub fn finish(self, filter: &Filter, keys_of: impl Fn(&Finding) -> CgroupKeys) -> Vec<Finding> {
        let is_chosen = |Series { worst, .. }: &Series| {
            let is_about_host =
                worst.comm.is_none() && worst.cgroup.is_none() && worst.pid.is_none();
            filter.is_empty()
                || is_about_host
                || filter.admits(
                    worst.pid,
                    worst.comm.iter().chain(&worst.program),
                    &keys_of(worst),
                )
        };
        let joined = |Series { mut worst, count, cost }| {
            if count > 1 {
                worst.message = format!("{count} times; at worst: {}", worst.message);
            }
            Finding { cost_ns: cost, ..worst }
        };
        self.series.into_values().filter(is_chosen).map(joined).collect()
    }
}
