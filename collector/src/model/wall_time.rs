//! Explains a command's wall time, from the sampling instants at which its threads were active.
//!
//! A gap is a stretch in which none was. Only a wakeup from outside the command can end one, so a
//! sleep that another of its threads ends is never the reason: not a parent's wait for its child,
//! nor a read from a pipe that the command itself fills.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use procfreq_common::{COARSE_STEPS, FINE_INSTANTS, Grid, Marks, ended_by};

use super::blame::id_in_edges;
use super::epoch::{Epoch, ProcessKey};
use super::parts::Gathered;
use super::records::reason_of;
use crate::record::Reason;
use crate::units::{Nanos, mul_div};

/// One thread of the command in one epoch.
#[derive(Clone, Debug)]
struct ThreadSample<'a> {
    process: ProcessKey,
    marks: &'a Marks,
    /// The whole length of its sleeps that were ended from outside the command.
    sleeps: ByReason,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct ByReason(BTreeMap<Reason, Nanos>);

/// The time for which one process was the only active one, and when that began and ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Alone {
    pub time: Nanos,
    pub from: u64,
    pub until: u64,
}

#[derive(Clone, Debug, Default)]
pub struct WallSamples {
    alone: HashMap<ProcessKey, Alone>,
    /// Wall time by the number of active threads.
    by_threads: BTreeMap<u64, Nanos>,
    /// The gaps that have their reasons.
    explained: ByReason,
    open_gap: Nanos,
    /// Gaps that have ended, and lack a reason.
    unexplained: Nanos,
    /// Recent sleeps that explain no gap yet.
    spare: ByReason,
}

/// Who was active at an instant.
#[derive(Clone, Copy, Default)]
struct Instant {
    threads: u64,
    /// The process of all those threads, if they have the same.
    only: Option<ProcessKey>,
}

impl WallSamples {
    /// Adds the threads of an epoch that descend from the command.
    pub fn add_tree(&mut self, gathered: &Gathered, epoch: &Epoch, by_thread: bool) {
        let (mut threads, mut members) = (HashMap::default(), HashSet::default());
        for (index, part) in gathered.parts.iter().enumerate() {
            let who = &part.named.who;
            if who.tree == epoch.tree {
                let (process, sleeps) = (ProcessKey::of(who), ByReason::default());
                threads.insert(index, ThreadSample { process, marks: &part.marks, sleeps });
                members.insert(id_in_edges(who, by_thread));
            }
        }
        for (index, waited) in &gathered.waits {
            let (cause, reason) = (waited.cause, reason_of(waited.cause.reason()));
            let is_from_outside = match cause.ended_by() {
                ended_by::NOTHING => false,
                ended_by::TASK => !members.contains(&cause.other()),
                _ => true,
            };
            if is_from_outside
                && reason.is_sleep()
                && reason != Reason::Child
                && let Some(thread) = threads.get_mut(index)
            {
                *thread.sleeps.0.entry(reason).or_default() += Nanos(waited.time);
            }
        }
        self.add(&epoch.grid, epoch.end, threads.into_values().collect());
    }

    fn add(&mut self, grid: &Grid, end: u64, mut threads: Vec<ThreadSample>) {
        let mut instants = vec![Instant::default(); grid.count_before(end) as usize];
        for thread in &threads {
            for index in marked(thread.marks) {
                let Some(instant) = instants.get_mut(index) else { break };
                let is_same = instant.threads == 0 || instant.only == Some(thread.process);
                instant.only = is_same.then_some(thread.process);
                instant.threads += 1;
            }
        }
        threads.retain(|thread| !thread.sleeps.0.is_empty());

        let overdue = self.unexplained > Nanos::ZERO;
        for (index, instant) in instants.iter().enumerate() {
            let steps = if (index as u64) < FINE_INSTANTS { 1 } else { COARSE_STEPS };
            let width = Nanos(grid.step * steps);
            if instant.threads == 0 {
                self.open_gap += width;
                continue;
            }
            self.end_gap(&mut threads, index);
            *self.by_threads.entry(instant.threads).or_default() += width;
            if let Some(process) = instant.only {
                let at = grid.instant(index as u64);
                let first = Alone { time: Nanos::ZERO, from: at, until: at };
                let alone = self.alone.entry(process).or_insert(first);
                (alone.time, alone.until) = (alone.time + width, at);
            }
        }

        let mut new = ByReason::default();
        threads.iter().for_each(|thread| new.add(&thread.sleeps));
        self.spare.add(&new);
        // A sleep is known once its thread has a CPU again, which can be in the next epoch.
        if overdue || self.spare.total() + self.spare.total() >= self.unexplained {
            self.explain_by_spare_sleeps();
        }
        if self.unexplained == Nanos::ZERO && instants.iter().any(|instant| instant.threads > 0) {
            // Only this epoch's sleeps can have to do with a later gap.
            for (reason, time) in &mut self.spare.0 {
                *time = new.0.get(reason).map_or(Nanos::ZERO, |new| *new.min(time));
            }
        }
    }

    /// The best explanation of a gap is a sleep of a thread that is active right after it.
    fn end_gap(&mut self, sleepers: &mut [ThreadSample], index: usize) {
        let mut gap = std::mem::take(&mut self.open_gap);
        for thread in sleepers {
            if gap == Nanos::ZERO {
                break;
            }
            if thread.marks.0[index / 64] >> (index % 64) & 1 == 1 {
                let part = gap.min(thread.sleeps.total());
                self.explained.add(&thread.sleeps.take(part));
                gap = gap - part;
            }
        }
        self.unexplained += gap;
    }

    /// For gaps after which the woken thread was active too briefly to be seen. Gaps are sampled,
    /// so they can be somewhat longer than the sleeps.
    fn explain_by_spare_sleeps(&mut self) {
        let (gaps, spare) = (std::mem::take(&mut self.unexplained), self.spare.total());
        let part = if spare + spare >= gaps { gaps } else { spare };
        self.explained.add(&self.spare.take(part));
        self.explained.add(&ByReason([(Reason::Other, gaps - part)].into()));
    }

    /// Divides `idle`, the time in which nothing was active, as the gaps are divided.
    pub fn idle_reasons(&self, idle: Nanos) -> BTreeMap<Reason, Nanos> {
        let mut ended = self.clone();
        ended.end_gap(&mut [], 0);
        ended.explain_by_spare_sleeps();
        if ended.explained.total() == Nanos::ZERO {
            ended.explained.0.insert(Reason::Other, idle);
        }
        ended.explained.take(idle).0
    }

    /// Wall time in which exactly one process was active.
    pub fn serial(&self) -> Nanos {
        self.alone.values().map(|alone| alone.time).sum()
    }

    pub fn longest_alone(&self) -> Option<(ProcessKey, Alone)> {
        self.alone
            .iter()
            .map(|(key, alone)| (*key, *alone))
            .max_by_key(|(key, alone)| (alone.time, *key))
    }

    /// How long its threads had to wait for each other, given that it had `cpus` CPUs.
    pub fn own_wait(&self, cpus: u64) -> Nanos {
        let wait = |(threads, time): (&u64, &Nanos)| {
            Nanos(time.0.saturating_mul(threads.saturating_sub(cpus)))
        };
        self.by_threads.iter().map(wait).sum()
    }
}

impl ByReason {
    fn total(&self) -> Nanos {
        self.0.values().copied().sum()
    }

    fn add(&mut self, other: &Self) {
        for (&reason, &time) in other.0.iter().filter(|(_, time)| **time > Nanos::ZERO) {
            *self.0.entry(reason).or_default() += time;
        }
    }

    /// Divides `amount` in the proportions of these times, and subtracts the parts from them.
    fn take(&mut self, mut amount: Nanos) -> Self {
        let (mut left, mut parts) = (self.total(), Self::default());
        for (&reason, time) in &mut self.0 {
            let part = Nanos(mul_div(amount.0, time.0, left.0).unwrap_or(0));
            (amount, left, *time) = (amount - part, left - *time, *time - part);
            parts.0.extend((part > Nanos::ZERO).then_some((reason, part)));
        }
        parts
    }
}

/// The indices of the marked instants, in order.
fn marked(marks: &Marks) -> impl Iterator<Item = usize> {
    marks.0.iter().enumerate().flat_map(|(place, &word)| {
        let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
        rests
            .take_while(|&rest| rest != 0)
            .map(move |rest| place * 64 + rest.trailing_zeros() as usize)
    })
}

#[cfg(test)]
mod tests {
    use procfreq_common::Identity;
    use proptest::prelude::*;

    use super::*;

    const MS: u64 = 1_000_000;

    /// A process is active from one time to another, in ms, after a sleep that ended from outside.
    type Stretch = (u32, u64, u64, Option<(Reason, u64)>);

    fn key(host_pid: u32) -> ProcessKey {
        ProcessKey::of(&Identity { host_pid, ..Identity::default() })
    }

    fn sample(stretches: &[Stretch], length: u64, epoch: u64) -> WallSamples {
        let mut samples = WallSamples::default();
        for start in (0..length).step_by(epoch as usize) {
            let grid = Grid { start: start * MS, step: (epoch * MS).div_ceil(FINE_INSTANTS) };
            let marks_of = |&(_, from, until, _): &Stretch| {
                let (mut marks, count) = (Marks::default(), |ms: u64| grid.count_before(ms * MS));
                marks.set(count(from), count(until));
                marks
            };
            let marks: Vec<Marks> = stretches.iter().map(marks_of).collect();
            let threads = stretches.iter().zip(&marks).map(|(&(pid, from, _, sleep), marks)| {
                let sleep = sleep.filter(|_| (start..start + epoch).contains(&from));
                let sleeps = sleep.map(|(reason, ms)| (reason, Nanos(ms * MS)));
                ThreadSample {
                    process: key(pid),
                    marks,
                    sleeps: ByReason(sleeps.into_iter().collect()),
                }
            });
            samples.add(&grid, (start + epoch).min(length) * MS, threads.collect());
        }
        samples
    }

    /// In tenths of a second.
    fn round(time: Nanos) -> u64 {
        (time.0 + 50 * MS) / (100 * MS)
    }

    fn reasons(samples: &WallSamples, idle_ms: u64) -> Vec<(Reason, u64)> {
        let reasons = samples.idle_reasons(Nanos(idle_ms * MS)).into_iter();
        reasons.map(|(reason, time)| (reason, round(time))).filter(|(_, time)| *time > 0).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::testing::seeded() })]

        #[test]
        fn the_serial_tail_is_found_however_the_cuts_fall(epoch in 16..1000u64) {
            let build = [(1, 0, 200, None), (2, 200, 1000, None), (3, 200, 1000, None), (4, 200, 2500, None), (4, 2000, 2500, None)];
            let samples = sample(&build, 2500, epoch);
            let (process, alone) = samples.longest_alone().unwrap();
            prop_assert_eq!(process, key(4));
            let times = [alone.time, Nanos(alone.from), Nanos(alone.until), samples.serial(), samples.own_wait(2)];
            prop_assert_eq!(times.map(round), [15, 10, 25, 17, 8]);
        }

        /// The second sleep's thread is never seen, and a background thread's timer changes nothing.
        #[test]
        fn each_gap_gets_the_sleep_that_ended_it(epoch in 16..1000u64) {
            let script = [
                (1, 0, 100, None),
                (1, 1600, 3000, Some((Reason::Socket, 1500))),
                (9, 1590, 1590, Some((Reason::Futex, 1500))),
                (2, 4700, 4700, Some((Reason::Timer, 1700))),
                (3, 4700, 4800, Some((Reason::Disk, 1))),
            ];
            let found = reasons(&sample(&script, 4800, epoch), 3200);
            prop_assert_eq!(found, [(Reason::Socket, 15), (Reason::Timer, 17)]);
        }

        #[test]
        fn the_reasons_add_up_to_the_idle_time(idle in 0..1u64 << 40, sleeps in prop::collection::vec((0..900u64, 0..900u64), 0..5)) {
            let reasons = [Reason::Disk, Reason::Timer, Reason::Poll].into_iter().cycle();
            let script: Vec<Stretch> = (sleeps.iter().zip(reasons)).map(|(&(at, ms), reason)| (1, at, at + 9, Some((reason, ms)))).collect();
            let sum: Nanos = sample(&script, 1000, 300).idle_reasons(Nanos(idle)).into_values().sum();
            prop_assert_eq!(sum, Nanos(idle));
        }
    }

    #[test]
    fn a_gap_that_no_sleep_explains_is_other() {
        let samples = sample(&[(1, 900, 1000, Some((Reason::Disk, 100)))], 1000, 250);
        assert_eq!(reasons(&samples, 900), [(Reason::Disk, 1), (Reason::Other, 8)]);
    }
}
