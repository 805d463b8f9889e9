//! Who held each CPU in one interval.
//!
//! Live rows say how long they ran and waited on every CPU. Recorded rows name only the CPU where
//! they ran longest and the one where they waited longest, so the rest is inferred.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::subject::Subject;
use super::{portion, reaches};
use crate::record::{Interval, Row};
use crate::units::{CpuId, Nanos};

/// Only the longest runners on a CPU are blamed, which keeps a crowded interval linear.
const KEPT_PER_CPU: usize = 6;

/// The use of one CPU, or of all.
#[derive(Debug, Default)]
struct Use {
    /// Includes tasks that have no row.
    busy: Nanos,
    /// Run time by the subject's index.
    runners: Vec<(usize, Nanos)>,
}

#[derive(Debug)]
pub struct Holders {
    length: Nanos,
    /// Much of the run time cannot be placed on any CPU.
    is_vague: bool,
    /// `None` is the whole host.
    by_cpu: BTreeMap<Option<CpuId>, Use>,
}

/// What stood in one subject's way.
#[derive(Debug, Default)]
pub struct Held {
    pub cpus: BTreeSet<Option<CpuId>>,
    /// As much of its wait as others can have run for.
    pub by_others: Nanos,
    /// Parts of `by_others` by the subject's index, largest first.
    pub blame: Vec<(usize, Nanos)>,
}

impl Holders {
    pub fn new(interval: &Interval, subjects: &[Subject]) -> Self {
        let length = interval.interval_ns;
        let mut by_cpu: BTreeMap<Option<CpuId>, Use> = BTreeMap::new();
        for (index, subject) in subjects.iter().enumerate() {
            let row = &*subject.row;
            let mut book = |cpu, run| {
                let usage = by_cpu.entry(cpu).or_default();
                usage.busy += run;
                usage.runners.push((index, run));
            };
            let run = row.usage.run_ns.unwrap_or_default();
            book(None, run);
            row.places.iter().for_each(|place| book(Some(place.cpu), place.run));
            if let (Some(top), []) = (row.usage.top_cpu, &row.places[..]) {
                book(Some(top), run.min(length));
                // What does not fit on one CPU ran on the others.
                let others = interval.cpus.iter().filter(|cpu| cpu.cpu != top && run > length);
                let each = Nanos((run - length).0 / others.clone().count().max(1) as u64);
                others.for_each(|cpu| book(Some(cpu.cpu), each));
            }
        }
        let hidden = interval.summary.unlisted_ns + interval.summary.unattributed_ns;
        by_cpu.entry(None).or_default().busy += hidden;
        for cpu in &interval.cpus {
            let usage = by_cpu.entry(Some(cpu.cpu)).or_default();
            usage.busy = usage.busy.max(cpu.busy_ns.unwrap_or_default());
        }
        for usage in by_cpu.values_mut() {
            usage.runners.sort_by_key(|&(_, run)| Reverse(run));
            usage.runners.truncate(KEPT_PER_CPU);
        }
        let placed = by_cpu.iter().filter_map(|(cpu, usage)| cpu.map(|_| usage.busy)).sum();
        Self { length, is_vague: !reaches(placed, 80, by_cpu[&None].busy), by_cpu }
    }

    /// Shares out `wait`, which is all or part of the wait of subject `index`.
    pub fn in_the_way_of(&self, index: usize, row: &Row, wait: Nanos) -> Held {
        let run = row.usage.run_ns.unwrap_or_default();
        let placed: Nanos = row.places.iter().map(|place| place.runq).sum();
        if placed > Nanos::ZERO {
            let places = row.places.iter();
            let waits = places.map(|at| (Some(at.cpu), portion(wait, at.runq, placed), at.run));
            return self.share_out(index, wait, waits);
        }
        let cpu = row.usage.runq_cpu.or(row.usage.top_cpu).filter(|_| run <= self.length);
        let own = if cpu == row.usage.top_cpu || cpu.is_none() { run } else { Nanos::ZERO };
        let held = self.share_out(index, wait, [(cpu, wait, own)]);
        let may_be_elsewhere = self.is_vague || row.usage.migrations.is_some_and(|moves| moves > 0);
        match may_be_elsewhere && !reaches(held.by_others, 50, wait) {
            true => self.share_out(index, wait, [(None, wait, run)]),
            false => held,
        }
    }

    fn share_out(
        &self,
        index: usize,
        whole_wait: Nanos,
        waits: impl IntoIterator<Item = (Option<CpuId>, Nanos, Nanos)>,
    ) -> Held {
        let mut held = Held::default();
        let mut blame: BTreeMap<usize, Nanos> = BTreeMap::new();
        for (cpu, wait, own_run) in waits {
            if reaches(wait, 5, whole_wait) {
                held.cpus.insert(cpu);
            }
            let Some(usage) = self.by_cpu.get(&cpu) else { continue };
            let others = usage.busy - own_run;
            let lost = wait.min(others);
            held.by_others += lost;
            for &(other, run) in usage.runners.iter().filter(|(other, _)| *other != index) {
                *blame.entry(other).or_default() += portion(lost, run.min(others), others);
            }
        }
        held.blame = blame.into_iter().collect();
        held.blame.sort_by_key(|&(_, blame)| Reverse(blame));
        held
    }
}
