//! The findings that a subject's rows are enough for.

use std::collections::BTreeMap;

use super::harm::{Loss, Verdict};
use super::subject::Subject;
use super::words::{per_second, percent, times};
use super::{millis, reaches};
use crate::record::{FindingKind, Reason, Row};
use crate::units::Nanos;

/// Twice the rate of a 1 ms sleep loop, which many healthy programs have.
const TIMER_STORM_HZ: u64 = 2_000;
/// The same for all processes of a subject together.
const JOINT_STORM_HZ: u64 = 20_000;
/// A task that runs longer than this for each wakeup is working, not polling.
const STORM_RUN: Nanos = Nanos(100_000);
/// A guest's idle CPU is woken by the hypervisor, which may book up to this much as steal.
const WAKE_STEAL: Nanos = Nanos(100_000);

/// The signals by which a process ends against its will.
const FATAL: [(i32, &str); 8] = [
    (libc::SIGKILL, "SIGKILL"),
    (libc::SIGSEGV, "SIGSEGV"),
    (libc::SIGABRT, "SIGABRT"),
    (libc::SIGBUS, "SIGBUS"),
    (libc::SIGILL, "SIGILL"),
    (libc::SIGFPE, "SIGFPE"),
    (libc::SIGSYS, "SIGSYS"),
    (libc::SIGTRAP, "SIGTRAP"),
];

/// Whether `steal` is no more than the price of waking idle CPUs so often.
pub fn is_waking(steal: Nanos, idle_exits: u64) -> bool {
    steal.0 < WAKE_STEAL.0.saturating_mul(idle_exits)
}

/// Time that the hypervisor took from a running task.
#[derive(Clone, Debug)]
pub struct Steal {
    cost: Nanos,
    run: Nanos,
}

impl Steal {
    pub fn judge(row: &Row, length: Nanos) -> Option<Self> {
        let (cost, run) = (row.usage.steal_ns?, row.usage.run_ns?);
        let is_real = !is_waking(cost, row.usage.idle_exits.unwrap_or(0));
        (reaches(cost, 10, run) && reaches(cost, 5, length) && is_real)
            .then_some(Self { cost, run })
    }
}

impl Loss for Steal {
    const KIND: FindingKind = FindingKind::Steal;

    fn add(&mut self, later: Self) {
        self.cost += later.cost;
        self.run += later.run;
    }

    fn cost(&self) -> Nanos {
        self.cost
    }

    fn describe(&self, name: &str, _: &Row, _: Nanos) -> String {
        let Self { cost, run } = *self;
        format!(
            "{name} lost {cost} to the hypervisor, {} of its {run} on a CPU.",
            percent(cost, run)
        )
    }
}

/// Timers so frequent that CPUs cannot rest. Requests and I/O wake a task for good reason.
#[derive(Clone, Debug)]
pub struct Storm {
    run: Nanos,
    wakeups: u64,
    idle_exits: u64,
    idle_ended: Nanos,
}

impl Storm {
    pub fn judge(subject: &Subject, length: Nanos) -> Option<Self> {
        let usage = &subject.row.usage;
        let (wakeups, run) = (usage.wakeups_timer?, usage.run_ns?);
        let of_one = subject.members.iter().filter_map(|row| row.usage.wakeups_timer).max()?;
        // Busy threads that queue for a lock with a timeout, as in CPython, are working.
        let retries_a_lock = usage.main_sleep() == Some(Reason::Futex) && reaches(run, 50, length);
        let is_storm = (per_second(of_one, length) >= TIMER_STORM_HZ
            || per_second(wakeups, length) >= JOINT_STORM_HZ)
            && wakeups > usage.wakeups.unwrap_or(0) / 2
            && run.0 < STORM_RUN.0.saturating_mul(wakeups)
            && !retries_a_lock;
        let idle_ended = usage.idle_ended_ns.unwrap_or_default();
        is_storm.then_some(Self {
            run,
            wakeups,
            idle_exits: usage.idle_exits.unwrap_or(0),
            idle_ended,
        })
    }
}

impl Loss for Storm {
    const KIND: FindingKind = FindingKind::WakeupStorm;

    fn add(&mut self, later: Self) {
        self.run += later.run;
        self.idle_ended += later.idle_ended;
        self.wakeups = self.wakeups.saturating_add(later.wakeups);
        self.idle_exits = self.idle_exits.saturating_add(later.idle_exits);
    }

    /// The CPU time of all those wakeups.
    fn cost(&self) -> Nanos {
        self.run
    }

    /// The cost is small, so the storm's length decides.
    fn is_enough(&self, floor: Nanos, during: Nanos) -> bool {
        during >= floor
    }

    fn describe(&self, name: &str, _: &Row, during: Nanos) -> String {
        let Self { run, wakeups, idle_exits, idle_ended } = *self;
        let mut text = format!(
            "{name} was woken {} times a second by timers for {during}, and ran {} each time",
            per_second(wakeups, during),
            super::mean(run, wakeups)
        );
        if idle_exits > 0 {
            let rate = per_second(idle_exits, during);
            text += &format!("; it took a CPU out of idle {rate} times a second");
            if idle_ended > Nanos::ZERO {
                text += &format!(", after {} of rest", super::mean(idle_ended, idle_exits));
            }
        }
        text + "."
    }
}

/// Processes that were killed, or crashed.
#[derive(Clone, Debug)]
pub struct Killed {
    by_signal: BTreeMap<&'static str, u64>,
    /// The CPU time that they had in their last second.
    run: Nanos,
}

impl Killed {
    pub fn judge<'a>(subject: &'a Subject) -> Option<Verdict<'a>> {
        let mut harm = Self { by_signal: BTreeMap::new(), run: Nanos::ZERO };
        let mut members = Vec::new();
        for &row in
            subject.members.iter().filter(|row| row.tid.is_none_or(|tid| row.pid == Some(tid)))
        {
            if let Some((_, name)) = FATAL.iter().find(|(number, _)| row.signal == Some(*number)) {
                let run = row.usage.run_ns.unwrap_or_default();
                *harm.by_signal.entry(name).or_default() += 1;
                harm.run += run;
                members.push((row, run));
            }
        }
        (!members.is_empty()).then(|| Verdict::new(subject.id, harm, members))
    }
}

impl Loss for Killed {
    const KIND: FindingKind = FindingKind::Killed;
    /// Supervisors back off for up to five minutes before they start a service again.
    const GAP: Nanos = millis(600_000);

    fn add(&mut self, later: Self) {
        self.run += later.run;
        for (signal, count) in later.by_signal {
            *self.by_signal.entry(signal).or_default() += count;
        }
    }

    fn cost(&self) -> Nanos {
        self.run
    }

    fn is_enough(&self, _: Nanos, _: Nanos) -> bool {
        true
    }

    fn describe(&self, name: &str, _: &Row, _: Nanos) -> String {
        let each = |(signal, count): (&&str, &u64)| format!("{} by {signal}", times(*count));
        let deaths = Vec::from_iter(self.by_signal.iter().map(each)).join(" and ");
        let hint = match self.by_signal.contains_key("SIGKILL") {
            true => "; if that was for lack of memory, the kernel's log says so",
            false => ", which is a crash",
        };
        format!("{name} was killed {deaths}{hint}.")
    }
}
