//! Few but long waits for a CPU. They cost little time, and are the slowest requests.

use super::blame::{Blame, is_favoured};
use super::contention::{Behind, cpus_of};
use super::harm::Loss;
use super::quota::explained_by_quota;
use super::subject::{Scene, Subject};
use super::words::{per_second, times};
use super::{millis, portion, reaches};
use crate::record::{FindingKind, Row};
use crate::units::Nanos;

/// A stall is longer than this: several time slices, and a bound of `runq_hist`.
const STALL_US: u64 = 16_384;
const STALL: Nanos = Nanos(STALL_US * 1_000);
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
        // Nobody misses a task that hardly runs.
        let is_resting = usage.run_ns.is_some_and(|run| !reaches(run, 1, scene.length))
            && per_second(subject.requests(), scene.length) < 5;
        if others.is_empty() || is_resting {
            return None;
        }
        // A quota's stalls are the quota's finding. Only a favoured holder is a cause of its own.
        let is_throttled = explained_by_quota(subject, scene.length) >= LONG_PART;
        let holder_of = |behind: &Behind| behind.holder.map(|holder| &scene.subjects[holder]);
        let suspects = Vec::from_iter(others.iter().copied().filter(|behind| {
            !is_throttled || (is_favoured(behind.waits[0]) && longest(behind) > STALL)
        }));
        let ended = usage.runq_hist.range(STALL_US + 1..).map(|(_, &count)| count);
        let ended = ended.fold(0, u64::saturating_add);

        let is_not_stolen = |behind: &&Behind| !is_stolen(scene, subject, behind);
        let is_long_part = |behind: &&Behind| longest(behind) >= LONG_PART;
        let has_long_part = suspects.iter().any(is_long_part);
        let parts = suspects.into_iter().filter(|it| is_long_part(it) || !has_long_part);
        let parts = Vec::from_iter(parts.filter(is_not_stolen));
        let longest_part = parts.iter().map(|behind| longest(behind)).max()?;
        let (is_long, in_stalls) = (longest_part > STALL, least_in_stalls(subject, &parts));
        let all = total(&parts);
        // The histogram has all its long waits, and these holders may have caused only some.
        let count = match has_long_part {
            true if usage.runq_hist.is_empty() => u64::from(is_long),
            true if is_throttled => ended.min(all.0.div_ceil(longest_part.0)),
            true => ended.min(all.0 / LONG_PART.0),
            false => ended.min(in_stalls.0 / STALL.0),
        };
        (count > 0 || is_long).then(|| {
            let mut blame = Blame::default();
            for behind in &parts {
                let time = match has_long_part {
                    true => Nanos(longest(behind).0.saturating_mul(count.max(1))),
                    false => portion(in_stalls, behind.time, all),
                };
                blame.add(Blame::of(holder_of(behind), behind.waits[0], time.min(behind.time)));
            }
            blame.add_cpus(cpus_of(subject, &parts));
            // A wait behind several holders is longer than any one's part.
            let whole = usage.runq_max_ns.unwrap_or_default().min(blame.total);
            (Self { count, longest: longest_part.max(whole), blame }, parts)
        })
    }
}

fn longest(behind: &Behind) -> Nanos {
    behind.waits.iter().map(|wait| wait.wait_max_ns).max().unwrap_or_default()
}

fn total(parts: &[&Behind]) -> Nanos {
    parts.iter().map(|behind| behind.time).sum()
}

/// A hypervisor that stops the CPU makes any holder seem slow.
fn is_stolen(scene: &Scene, subject: &Subject, behind: &Behind) -> bool {
    let wait = behind.waits[0];
    let waited_for = subject.cpu_of(wait);
    let of_cpu = scene.interval.cpus.iter().find(|cpu| Some(cpu.cpu) == waited_for);
    let of_holder = behind.holder.and_then(|holder| scene.subjects[holder].row.usage.steal_ns);
    // Each has steal that the other had no part in.
    let steal = of_cpu.and_then(|cpu| cpu.steal_ns).into_iter().chain(of_holder).min();
    !is_favoured(wait) && steal.is_some_and(|steal| reaches(steal, 50, longest(behind)))
}

/// Holders that come one after another make a stall, though each has only a short part in it. This
/// is their time, less what it could be if all their parts were of the longest waits that are no stalls.
fn least_in_stalls(subject: &Subject, parts: &[&Behind]) -> Nanos {
    let mut left = parts.iter().map(|behind| behind.count).fold(0, u64::saturating_add);
    let short = subject.row.usage.runq_hist.range(..=STALL_US).rev().map(|(&bound, &count)| {
        let taken = count.min(left);
        left -= taken;
        Nanos((bound * 1_000).saturating_mul(taken))
    });
    total(parts) - short.sum()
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
