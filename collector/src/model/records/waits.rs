//! The `wait` records.

use procfreq_common::{Priority, ended_by, reason};

use super::RecordMaker;
use crate::model::calls;
use crate::model::names::Named;
use crate::model::waits::{Key, Sum, Target};
use crate::record::{EndedBy, Policy, Reason, Wait};
use crate::units::Nanos;

pub fn reason_of(code: u8) -> Reason {
    match code {
        reason::FUTEX => Reason::Futex,
        reason::LOCK => Reason::Lock,
        reason::SOCKET => Reason::Socket,
        reason::PIPE => Reason::Pipe,
        reason::POLL => Reason::Poll,
        reason::TIMER => Reason::Timer,
        reason::DISK => Reason::Disk,
        reason::MEMORY => Reason::Memory,
        reason::CHILD => Reason::Child,
        reason::STOPPED => Reason::Stopped,
        reason::CPU => Reason::Cpu,
        reason::QUOTA => Reason::Quota,
        _ => Reason::Other,
    }
}

/// The numbers are from include/uapi/linux/sched.h.
pub fn policy_of(priority: Priority) -> Option<Policy> {
    Some(match priority.policy {
        0 => Policy::Normal,
        1 => Policy::Fifo,
        2 => Policy::Rr,
        3 => Policy::Batch,
        5 => Policy::Idle,
        6 => Policy::Deadline,
        7 => Policy::Ext,
        _ => return None,
    })
}

impl RecordMaker<'_> {
    /// The longest first.
    pub(super) fn waits(&self) -> Vec<Wait> {
        let mut waits: Vec<Wait> =
            self.tally.waits.edges().map(|(key, sum)| self.wait(key, sum)).collect();
        waits.sort_unstable_by_key(|wait| (std::cmp::Reverse(wait.wait_ns), wait.pid, wait.tid));
        waits
    }

    fn wait(&self, key: &Key, sum: &Sum) -> Wait {
        let (waiter, other) = (&sum.waiter, sum.other.as_ref());
        let task = other.filter(|_| matches!(key.target, Target::Task(..)));
        let tid = |named: &Named| self.plan.by_thread.then_some(named.who.tid);
        let program = |named: &Named| named.program_name().map(|name| name.to_string());
        let priority = other.map(|other| other.who.priority);
        Wait {
            pid: Some(waiter.who.pid),
            tid: tid(waiter),
            comm: Some(waiter.process_name().into_owned()),
            program: program(waiter),
            process_key: Some(self.process_key(&waiter.who)),
            cgroup: waiter.cgroup.keys.cgroup.clone(),
            reason: reason_of(key.reason),
            syscall: calls::name(key.call).map(str::to_owned),
            cpu: sum.cpu.1,
            on: match (key.reason, key.ended_by) {
                _ if sum.count == 0 => None,
                (reason::CPU, _) | (_, ended_by::TASK) => Some(EndedBy::Task),
                (reason::QUOTA, _) | (_, ended_by::TIMER) => Some(EndedBy::Timer),
                _ => Some(EndedBy::Device),
            },
            on_pid: task.map(|task| task.who.pid),
            on_tid: task.and_then(tid),
            on_comm: other.map(|other| other.process_name().into_owned()),
            on_program: other.and_then(program),
            on_process_key: task.map(|task| self.process_key(&task.who)),
            on_cgroup: other.and_then(|other| other.cgroup.keys.cgroup.clone()),
            on_policy: priority.and_then(policy_of).filter(|policy| *policy != Policy::Normal),
            on_nice: priority.map(|priority| priority.nice.into()).filter(|nice| *nice != 0),
            wait_ns: Nanos(sum.time),
            waits: sum.count,
            wait_max_ns: Nanos(sum.longest),
        }
    }
}
