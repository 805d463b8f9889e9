//! The sleeps that are harm in themselves, because no program asks for them.

use std::collections::BTreeMap;

use super::harm::{Loss, Verdict};
use super::subject::Subject;
use super::words::{per_second, percent, ran};
use super::{mean, millis, reaches};
use crate::record::{FindingKind, Reason, Row, Wait};
use crate::units::Nanos;

/// Storage that answers within this is doing its job, however often it is asked.
const FAST_IO: Nanos = millis(2);
/// A parent waits in vfork until its child has started, which a busy CPU can delay.
const FAST_SPAWN: Nanos = millis(100);
/// Bounds the names of calls, which a recording can make up.
const MAX_CAUSES: usize = 16;

type Cause = (Reason, Option<String>);

/// Uninterruptible sleep.
#[derive(Clone, Debug)]
pub struct Blocked {
    cost: Nanos,
    run: Nanos,
    /// The time and the number of waits.
    causes: BTreeMap<Cause, (Nanos, u64)>,
}

/// Whether the wait was surely uninterruptible. The records do not say, but these always are.
fn is_uninterruptible(wait: &Wait) -> bool {
    let is_spawn = matches!(wait.syscall.as_deref(), Some("vfork" | "clone" | "clone3"));
    matches!(wait.reason, Reason::Disk | Reason::Memory)
        || (wait.reason == Reason::Child && is_spawn)
}

fn total<'a>(waits: impl IntoIterator<Item = &'a Wait>) -> (Nanos, u64) {
    waits.into_iter().fold((Nanos::ZERO, 0), |(time, count), wait| {
        (time + wait.wait_ns, wait.waits.saturating_add(count))
    })
}

impl Blocked {
    pub fn judge<'a>(subject: &'a Subject, length: Nanos) -> Option<Verdict<'a>> {
        let (usage, run) = (&subject.row.usage, subject.run());
        let cost =
            usage.blocked_ns.filter(|&it| reaches(it, 20, length) && reaches(it, 25, run))?;
        let all = || subject.waits.iter().map(|(wait, _)| *wait);
        let mut waits = Vec::from_iter(all().filter(|wait| is_uninterruptible(wait)));
        if !reaches(total(waits.iter().copied()).0, 50, cost) {
            let may_be = |wait: &&Wait| {
                matches!(wait.reason, Reason::Lock | Reason::Stopped | Reason::Other)
            };
            waits.extend(all().filter(may_be));
        }
        let mut causes = BTreeMap::new();
        for wait in &waits {
            add_cause(&mut causes, (wait.reason, wait.syscall.clone()), total([*wait]));
        }
        let harm = Self { cost, run, causes };
        let is_fast = match harm.main_cause() {
            Some(((Reason::Child, _), &(time, count))) => mean(time, count) < FAST_SPAWN,
            Some((_, &(time, count))) => mean(time, count) < FAST_IO,
            None => mean(cost, usage.switches.unwrap_or(0)) < FAST_IO,
        };
        let members = subject.sharing(|row| row.usage.blocked_ns);
        (!is_fast).then(|| Verdict { waits, ..Verdict::new(subject.id, harm, members) })
    }

    fn main_cause(&self) -> Option<(&Cause, &(Nanos, u64))> {
        let main = self.causes.iter().max_by_key(|(_, (time, _))| *time);
        main.filter(|(_, (time, _))| reaches(*time, 20, self.cost))
    }
}

fn add_cause(
    causes: &mut BTreeMap<Cause, (Nanos, u64)>,
    cause: Cause,
    (time, count): (Nanos, u64),
) {
    if causes.len() < MAX_CAUSES || causes.contains_key(&cause) {
        let sum = causes.entry(cause).or_default();
        *sum = (sum.0 + time, sum.1.saturating_add(count));
    }
}

impl Loss for Blocked {
    const KIND: FindingKind = FindingKind::Blocked;

    fn add(&mut self, later: Self) {
        self.cost += later.cost;
        self.run += later.run;
        later.causes.into_iter().for_each(|(cause, sum)| add_cause(&mut self.causes, cause, sum));
    }

    fn cost(&self) -> Nanos {
        self.cost
    }

    fn describe(&self, name: &str, _: &Row, during: Nanos) -> String {
        let plight =
            format!("{name} was blocked for {} within {during} and {}", self.cost, ran(self.run));
        let Some(((reason, syscall), &(time, count))) = self.main_cause() else {
            return format!("{plight}; in what was not recorded.");
        };
        let what = match reason {
            Reason::Disk => "waiting for the disk",
            Reason::Memory => "waiting for memory",
            Reason::Child => "waiting for children to exec or exit",
            Reason::Lock => "waiting for a lock",
            Reason::Stopped => "frozen",
            _ => "asleep in the kernel",
        };
        let call = syscall.as_ref().map(|call| format!(", in {call}")).unwrap_or_default();
        let each =
            if count > 1 { format!(", {} each time", mean(time, count)) } else { String::new() };
        format!("{plight}; {} of that {what}{call}{each}.", percent(time.min(self.cost), self.cost))
    }
}

/// Time lost to page faults and reclaim.
#[derive(Clone, Debug)]
pub struct Faults {
    cost: Nanos,
    run: Nanos,
    major_faults: u64,
}

impl Faults {
    pub fn judge<'a>(subject: &'a Subject, length: Nanos) -> Option<Verdict<'a>> {
        let (usage, run) = (&subject.row.usage, subject.run());
        let slept = |row: &Row| row.usage.sleep_ns.get(&Reason::Memory).copied();
        let waits = || subject.waits_in(Reason::Memory);
        let cost = total(waits()).0.max(slept(&subject.row).unwrap_or_default());
        let is_main = reaches(cost, 30, usage.blocked_ns.unwrap_or_default());
        (reaches(cost, 10, length) && reaches(cost, 10, run) && is_main).then(|| {
            let harm = Self { cost, run, major_faults: usage.major_faults.unwrap_or(0) };
            let members = subject.sharing(slept);
            Verdict { waits: waits().collect(), ..Verdict::new(subject.id, harm, members) }
        })
    }
}

impl Loss for Faults {
    const KIND: FindingKind = FindingKind::MemoryPressure;

    fn add(&mut self, later: Self) {
        self.cost += later.cost;
        self.run += later.run;
        self.major_faults = self.major_faults.saturating_add(later.major_faults);
    }

    fn cost(&self) -> Nanos {
        self.cost
    }

    /// A program that starts cold faults for a second too, so it must last about two.
    fn is_enough(&self, floor: Nanos, during: Nanos) -> bool {
        reaches(self.cost, 50, floor) && reaches(during, 360, floor)
    }

    fn describe(&self, name: &str, _: &Row, during: Nanos) -> String {
        let faults = match per_second(self.major_faults, during) {
            0 => String::new(),
            rate => format!(", with {rate} major faults a second"),
        };
        format!(
            "{name} waited {} for memory within {during} and {}{faults}.",
            self.cost,
            ran(self.run)
        )
    }
}
