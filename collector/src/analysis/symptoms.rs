//! The findings that one row is enough for.

use super::reaches;
use super::words::{about, name, per_second, percent, ran};
use crate::record::{Finding, FindingKind, Row};
use crate::units::Nanos;

/// Twice the rate of a 1 ms sleep loop, which many healthy programs have.
const TIMER_STORM_HZ: u64 = 2_000;
/// Busy servers are woken often for good reason, so other causes need this many idle exits.
const IDLE_EXIT_STORM_HZ: u64 = 20_000;
/// A task that runs longer than this for each wakeup is working, not polling.
const STORM_RUN: Nanos = Nanos(100_000);

/// Time that the hypervisor took from a running task.
#[derive(Debug, Default)]
pub struct Steal {
    pub cost: Nanos,
    run: Nanos,
}

impl Steal {
    pub fn judge(row: &Row, length: Nanos) -> Option<Self> {
        let (cost, run) = (row.usage.steal_ns?, row.usage.run_ns?);
        (reaches(cost, 10, run) && reaches(cost, 5, length)).then_some(Self { cost, run })
    }

    pub fn add(&mut self, other: Self) {
        self.cost += other.cost;
        self.run += other.run;
    }

    pub fn finding(&self, who: &Row, floor: Nanos) -> Option<Finding> {
        let Self { cost, run } = *self;
        (cost >= floor).then(|| {
            let (name, share) = (name(who), percent(cost, run));
            let message =
                format!("{name} lost {cost} to the hypervisor, {share} of its {run} on a CPU.");
            about(who, FindingKind::Steal, cost, message)
        })
    }
}

/// Uninterruptible sleep.
#[derive(Debug, Default)]
pub struct Blocked {
    pub cost: Nanos,
    run: Nanos,
    during: Nanos,
}

impl Blocked {
    pub fn judge(row: &Row, during: Nanos) -> Option<Self> {
        let (cost, run) = (row.usage.blocked_ns?, row.usage.run_ns.unwrap_or_default());
        (reaches(cost, 20, during) && reaches(cost, 25, run)).then_some(Self { cost, run, during })
    }

    pub fn add(&mut self, other: Self) {
        self.cost += other.cost;
        self.run += other.run;
        self.during += other.during;
    }

    pub fn finding(&self, who: &Row, floor: Nanos) -> Option<Finding> {
        let Self { cost, run, during } = *self;
        (cost >= floor).then(|| {
            let message = format!(
                "{} was blocked for {cost} within {during} and {}: uninterruptible \
                 sleep, as for a disk, a network file system or a kernel lock.",
                name(who),
                ran(run)
            );
            about(who, FindingKind::Blocked, cost, message)
        })
    }
}

/// Wakeups so frequent that CPUs cannot rest.
#[derive(Debug, Default)]
pub struct Storm {
    pub during: Nanos,
    run: Nanos,
    wakeups: u64,
    by_timer: u64,
    by_irq: u64,
    by_task: u64,
    idle_exits: u64,
    idle_ended: Nanos,
}

impl Storm {
    pub fn judge(row: &Row, during: Nanos) -> Option<Self> {
        let usage = &row.usage;
        let (wakeups, run) = (usage.wakeups.or(usage.wakeups_timer)?, usage.run_ns?);
        let [by_timer, by_irq, by_task, idle_exits] =
            [usage.wakeups_timer, usage.wakeups_irq, usage.wakeups_task, usage.idle_exits]
                .map(Option::unwrap_or_default);
        let is_storm = per_second(by_timer, during) >= TIMER_STORM_HZ
            || per_second(idle_exits, during) >= IDLE_EXIT_STORM_HZ;
        let idle_ended = usage.idle_ended_ns.unwrap_or_default();
        (is_storm && run.0 < STORM_RUN.0.saturating_mul(wakeups)).then_some(Self {
            during,
            run,
            wakeups,
            by_timer,
            by_irq,
            by_task,
            idle_exits,
            idle_ended,
        })
    }

    pub fn add(&mut self, other: Self) {
        self.during += other.during;
        self.run += other.run;
        self.idle_ended += other.idle_ended;
        self.wakeups = self.wakeups.saturating_add(other.wakeups);
        self.by_timer = self.by_timer.saturating_add(other.by_timer);
        self.by_irq = self.by_irq.saturating_add(other.by_irq);
        self.by_task = self.by_task.saturating_add(other.by_task);
        self.idle_exits = self.idle_exits.saturating_add(other.idle_exits);
    }

    /// The cost is the CPU time of all those wakeups. It is small, so the storm's length decides.
    pub fn finding(&self, who: &Row, floor: Nanos) -> Option<Finding> {
        let Self { during, run, wakeups, idle_exits, .. } = *self;
        (during >= floor).then(|| {
            let causes =
                [(self.by_timer, "timers"), (self.by_irq, "interrupts"), (self.by_task, "tasks")];
            let cause = causes.iter().find(|(count, _)| *count > wakeups / 2);
            let cause = cause.map(|(_, cause)| format!(", mostly by {cause},")).unwrap_or_default();
            let mut message = format!(
                "{} was woken {} times a second for {during}{cause} and ran {} each time",
                name(who),
                per_second(wakeups, during),
                Nanos(run.0 / wakeups)
            );
            if idle_exits > 0 {
                let rate = per_second(idle_exits, during);
                message += &format!("; it took a CPU out of idle {rate} times a second");
                if self.idle_ended > Nanos::ZERO {
                    message +=
                        &format!(", after {} of rest", Nanos(self.idle_ended.0 / idle_exits));
                }
            }
            about(who, FindingKind::WakeupStorm, run, message + ".")
        })
    }
}
