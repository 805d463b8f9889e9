//! Where time went, in parts that do not overlap. Charts and bars are drawn from these.

use std::cmp::Reverse;
use std::fmt;
use std::ops::AddAssign;

use crate::record::{Finding, Reason, Row, RowKind, Usage, Wait, best_name};
use crate::units::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Running,
    /// Runnable while an idle CPU woke up. Nobody held that CPU.
    Waking,
    Waiting(Reason),
    /// In uninterruptible sleep, where no reasons were recorded.
    Blocked,
    /// In any other sleep whose reason was not recorded.
    Asleep,
}

impl Part {
    /// Whether the task had work to do, and was kept from it.
    pub fn is_delay(self) -> bool {
        use Reason::{Cpu, Disk, Memory, Quota};
        matches!(self, Self::Blocked | Self::Waiting(Cpu | Quota | Disk | Memory))
    }

    /// Whether the task was neither runnable nor delayed. Healthy tasks spend most time so.
    pub fn is_rest(self) -> bool {
        !self.is_delay() && !matches!(self, Self::Running | Self::Waking)
    }

    /// How much a second of it says about an incident, from 0 to 1. It only decides what is shown.
    pub fn interest(self) -> f64 {
        use Reason::{Child, Futex, Lock, Pipe, Socket, Stopped};
        match self {
            _ if self.is_delay() => 1.0,
            Self::Running | Self::Waiting(Lock | Stopped) => 0.5,
            Self::Waiting(Futex | Socket | Pipe | Child) => 0.1,
            _ => 0.01,
        }
    }

    /// One word, which is also its class in the page's style sheet.
    pub fn key(self) -> String {
        match self {
            Self::Running => "run".into(),
            Self::Waking => "waking".into(),
            Self::Waiting(reason) => reason.to_string(),
            Self::Blocked => "blocked".into(),
            Self::Asleep => "asleep".into(),
        }
    }

    /// Bars begin with running, go on with delays, and end with rest.
    fn place(self) -> impl Ord {
        let is_sleep = matches!(self, Self::Waiting(reason) if reason.is_sleep());
        (self.is_rest(), self.is_delay(), is_sleep, self)
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Running => f.write_str("running"),
            Self::Waking => f.write_str("an idle CPU waking"),
            Self::Waiting(Reason::Cpu) => f.write_str("waiting for a CPU"),
            Self::Waiting(Reason::Quota) => f.write_str("held by a quota"),
            Self::Waiting(Reason::Other) => f.write_str("other sleep"),
            _ => f.write_str(&self.key()),
        }
    }
}

/// Time by part, summed over threads, in the order of a bar. Parts without time are left out.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Split(Vec<(Part, Nanos)>);

impl Split {
    pub fn of(usage: &Usage) -> Self {
        let [run, runq, waking, blocked, idle] =
            [usage.run_ns, usage.runq_ns, usage.runq_wake_ns, usage.blocked_ns, usage.idle_ns]
                .map(Option::unwrap_or_default);
        let mut split = Self::default();
        split.add(Part::Running, run);
        split.add(Part::Waking, waking.min(runq));
        split.add(Part::Waiting(Reason::Cpu), runq - waking);
        usage.sleep_ns.iter().for_each(|(&reason, &time)| split.add(Part::Waiting(reason), time));
        // Uninterruptible sleep has its reasons among the others.
        let blocked = if usage.sleep_ns.is_empty() { blocked } else { Nanos::ZERO };
        split.add(Part::Blocked, blocked);
        split.add(Part::Asleep, idle - blocked - usage.sleep_ns.values().copied().sum());
        split
    }

    /// Like [`Self::of`], with the row's own among `waits` to say what a quota held back.
    pub fn with_waits(kind: RowKind, row: &Row, waits: &[Wait]) -> Self {
        let mut split = Self::of(&row.usage);
        let held = waits_of(kind, row, waits).filter(|wait| wait.reason == Reason::Quota);
        split.blame_quota(held.map(|wait| wait.wait_ns).sum());
        split
    }

    pub fn add(&mut self, part: Part, time: Nanos) {
        match self.0.iter_mut().find(|(known, _)| *known == part) {
            Some((_, sum)) => *sum += time,
            None if time == Nanos::ZERO => {}
            None => {
                let at = self.0.partition_point(|(known, _)| known.place() < part.place());
                self.0.insert(at, (part, time));
            }
        }
    }

    /// A row does not say how much of its wait for a CPU was a quota's doing. Its waits do.
    pub fn blame_quota(&mut self, time: Nanos) {
        let Some(at) = self.0.iter().position(|&(part, _)| part == Part::Waiting(Reason::Cpu))
        else {
            return;
        };
        let (part, waited) = self.0.remove(at);
        self.add(part, waited - time);
        self.add(Part::Waiting(Reason::Quota), time.min(waited));
    }

    pub fn parts(&self) -> impl Iterator<Item = (Part, Nanos)> + '_ {
        self.0.iter().copied()
    }

    pub fn longest_first(&self) -> Vec<(Part, Nanos)> {
        let mut parts = self.0.clone();
        parts.sort_by_key(|&(_, time)| Reverse(time));
        parts
    }

    pub fn time(&self, is_counted: impl Fn(Part) -> bool) -> Nanos {
        self.parts().filter(|&(part, _)| is_counted(part)).map(|(_, time)| time).sum()
    }

    /// The time of some parts, weighted by [`Part::interest`].
    pub fn interest(&self, is_counted: impl Fn(Part) -> bool) -> Nanos {
        self.parts()
            .filter(|&(part, _)| is_counted(part))
            .map(|(part, time)| Nanos((time.0 as f64 * part.interest()) as u64))
            .sum()
    }
}

impl AddAssign<&Split> for Split {
    fn add_assign(&mut self, other: &Split) {
        other.parts().for_each(|(part, time)| self.add(part, time));
    }
}

/// What to call the subject of a finding, and its culprit.
pub fn parties(finding: &Finding) -> [Option<&str>; 2] {
    let victim = best_name(finding.comm.as_deref(), finding.program.as_deref());
    let culprit = best_name(finding.culprit_comm.as_deref(), finding.culprit_program.as_deref());
    [victim.or(finding.cgroup.as_deref()), culprit]
}

/// The waits of the tasks that `row` stands for.
pub fn waits_of<'a>(kind: RowKind, row: &Row, waits: &'a [Wait]) -> impl Iterator<Item = &'a Wait> {
    waits.iter().filter(move |wait| {
        let keys = wait.process_key.as_ref().zip(row.process_key.as_ref());
        let is_process =
            row.pid.is_some() && wait.pid == row.pid && keys.is_none_or(|(a, b)| a == b);
        match kind {
            RowKind::Process => is_process,
            RowKind::Thread => is_process && wait.tid == row.tid,
            RowKind::Comm => wait.comm == row.comm,
            RowKind::Program => {
                wait.program.as_ref().or(wait.comm.as_ref()) == row.program.as_ref()
            }
            RowKind::Cgroup => wait.cgroup == row.cgroup.cgroup,
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_threads_parts_add_up_and_waking_is_no_delay(
            [run, cpu, waking, disk, poll, unlisted, quota] in any::<[u32; 7]>().prop_map(|all| all.map(u64::from)),
            has_reasons: bool,
        ) {
            let reasons = [(Reason::Disk, Nanos(disk)), (Reason::Poll, Nanos(poll))];
            let mut split = Split::of(&Usage {
                run_ns: Some(Nanos(run)),
                runq_ns: Some(Nanos(cpu + waking)),
                runq_wake_ns: Some(Nanos(waking)),
                blocked_ns: Some(Nanos(disk)),
                idle_ns: Some(Nanos(disk + poll + unlisted)),
                sleep_ns: reasons.into_iter().filter(|_| has_reasons).collect(),
                ..Usage::default()
            });
            split.blame_quota(Nanos(quota));
            prop_assert_eq!(split.time(|_| true).0, run + cpu + waking + disk + poll + unlisted);
            prop_assert_eq!(split.time(Part::is_delay).0, cpu + disk);
            prop_assert_eq!(split.time(|part| part == Part::Waiting(Reason::Quota)).0, quota.min(cpu));
        }
    }
}
