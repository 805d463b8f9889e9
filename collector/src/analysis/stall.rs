//! Few but long waits for a CPU. They cost little time, and are the slowest requests.

use super::blame::{Blame, is_favoured};
use super::contention::{Behind, cpus_of};
use super::harm::Loss;
use super::quota::explained_by_quota;
use super::subject::{Scene, Subject};
use super::words::{per_second, times};
use super::{millis, reaches};
use crate::record::{FindingKind, Row, Wait};
use crate::units::Nanos;

/// A stall is longer than this: several time slices, and a bound of `runq_hist`.
const STALL_US: u64 = 16_384;
/// A holder had a part in a stall if one wait behind it was this long. Such waits are always recorded.
pub const LONG_PART: Nanos = millis(10);
/// Fewer can be chance, unless one is as long as `LONE_STALL`.
const LEAST_STALLS: u64 = 3;
const LONE_STALL: Nanos = millis(100);

#[derive(Clone, Debug)]
pub struct Stalls {
    count: u64,
    longest: Nanos,
    blame: Blame,
}

impl Stalls {
    /// Also returns those of `others` that had a part in them.
    pub fn judge<'a, 'b>(
        scene: &Scene,
        subject: &Subject,
        others: &[&'b Behind<'a>],
    ) -> Option<(Self, Vec<&'b Behind<'a>>)> {
        let usage = &subject.row.usage;
        // Nobody misses a task that hardly runs. A quota's stalls are the quota's finding.
        let is_resting = usage.run_ns.is_some_and(|run| !reaches(run, 1, scene.length))
            && per_second(subject.requests(), scene.length) < 5;
        if others.is_empty() || is_resting || explained_by_quota(subject, scene.length) >= LONG_PART
        {
            return None;
        }
        // A hypervisor that stops the CPU makes any holder seem slow.
        let is_stolen = |wait: &Wait| {
            let mut cpus = scene.interval.cpus.iter();
            let cpu = cpus.find(|cpu| Some(cpu.cpu) == wait.cpu.or(usage.runq_cpu));
            !is_favoured(wait) && cpu.and_then(|cpu| cpu.steal_ns) >= Some(wait.wait_max_ns)
        };
        let longest_of = |behind: &Behind| {
            let waits = behind
                .waits
                .iter()
                .filter(|wait| wait.wait_max_ns >= LONG_PART && !is_stolen(wait));
            waits.map(|wait| wait.wait_max_ns).max().unwrap_or_default()
        };
        let parts = Vec::from_iter(others.iter().copied().filter(|it| longest_of(it) >= LONG_PART));
        let longest = parts.iter().map(|behind| longest_of(behind)).max()?;
        let ended = usage.runq_hist.range(STALL_US + 1..).map(|(_, &count)| count);
        let is_long = longest > Nanos(STALL_US * 1_000);
        // The histogram has all its long waits, and these holders may have caused only some.
        let most = parts.iter().map(|behind| behind.time).sum::<Nanos>().0 / LONG_PART.0;
        let count = match usage.runq_hist.is_empty() {
            true => u64::from(is_long),
            false => ended.fold(0, u64::saturating_add).min(most),
        };
        (count > 0 || is_long).then(|| {
            let mut blame = Blame::default();
            for behind in &parts {
                let time = Nanos(longest_of(behind).0.saturating_mul(count.max(1)));
                let holder = behind.holder.map(|holder| &scene.subjects[holder]);
                blame.add(Blame::of(holder, behind.waits[0], time.min(behind.time)));
            }
            blame.add_cpus(cpus_of(subject, &parts));
            // A wait behind several holders is longer than any one's part.
            let whole = usage.runq_max_ns.unwrap_or_default().min(blame.total);
            (Self { count, longest: longest.max(whole), blame }, parts)
        })
    }
}

impl Loss for Stalls {
    const KIND: FindingKind = FindingKind::Stall;
    const GAP: Nanos = millis(15_000);

    fn add(&mut self, later: Self) {
        self.count = self.count.saturating_add(later.count);
        self.longest = self.longest.max(later.longest);
        self.blame.add(later.blame);
    }

    fn cost(&self) -> Nanos {
        self.blame.total
    }

    fn is_enough(&self, _: Nanos, _: Nanos) -> bool {
        self.count >= LEAST_STALLS || (self.count > 0 && self.longest >= LONE_STALL)
    }

    fn describe(&self, name: &str, _: &Row, _: Nanos) -> String {
        let Self { count, longest, blame } = self;
        let up_to = if *count > 1 { "up to " } else { "" };
        let (times, place, cause) = (times(*count), blame.place(), blame.clause());
        format!("{name} stalled {times} for {up_to}{longest}, waiting for {place}; {cause}.")
    }

    fn culprit<'a>(&'a self, _: &'a Row) -> Option<&'a Row> {
        self.blame.culprit()
    }
}
