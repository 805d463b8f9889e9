//! The words for one part of a task's time, and for the tasks in it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::split::{Ending, Kind, Part, Split};
use super::tasks::{TaskSet, Tasks, Who};
use crate::record::{EndedBy, Reason, Wait};
use crate::units::Nanos;

const MAX_HOLDERS: usize = 3;

impl<'a> Tasks<'a> {
    /// A part as a line of the tree, which leads with the reason's own name.
    pub fn label(&self, part: &Part<'a>, split: &Split) -> String {
        let Kind::Waiting(reason, ending) = part.kind else { return self.phrase(part, split) };
        match reason {
            Reason::Cpu => return self.behind(part, split, MAX_HOLDERS),
            Reason::Quota => return self.phrase(part, split),
            _ => {}
        }
        let end = match ending {
            Ending::Throughout => ", throughout".into(),
            Ending::Open | Ending::Last => ", not yet woken".into(),
            Ending::Timeout => ", until a timeout".into(),
            Ending::Device => ", woken by a device".into(),
            Ending::Cycle(_) => {
                format!(", waiting for {} above", self.whom(part, split).unwrap_or_default())
            }
            _ => self
                .whom(part, split)
                .map(|whom| format!(", waiting for {whom}"))
                .unwrap_or_default(),
        };
        format!("{reason}{}{end}", calls(part))
    }

    /// A part as it follows "spent 40%".
    pub fn phrase(&self, part: &Part<'a>, split: &Split) -> String {
        let (reason, ending) = match part.kind {
            Kind::Running => return format!("running{}", at_mhz(split)),
            Kind::Waking => return "waiting for an idle CPU to wake up".into(),
            Kind::Asleep => return "asleep, for a reason that was not recorded".into(),
            Kind::Unrecorded => return "in ways that were not recorded, such as running".into(),
            Kind::Waiting(reason, ending) => (reason, ending),
        };
        let whom = self.whom(part, split);
        let place = match reason {
            Reason::Cpu => return self.behind(part, split, 1),
            Reason::Quota => {
                let quota = split.row.as_ref().and_then(|row| row.quota_pct);
                return format!(
                    "held back by a CPU quota{}",
                    quota.map(|pct| format!(" of {pct}%")).unwrap_or_default()
                );
            }
            Reason::Futex => "waiting on a futex",
            Reason::Lock => "waiting on a lock",
            Reason::Socket => "waiting on a socket",
            Reason::Pipe => "waiting on a pipe",
            Reason::Poll => "waiting in poll",
            Reason::Timer => "asleep on a timer",
            Reason::Disk => "waiting for the disk",
            Reason::Memory => "waiting for memory",
            Reason::Child if whom.is_some() => {
                return format!("waiting for {}", whom.unwrap_or_default());
            }
            Reason::Child => "waiting for a child",
            Reason::Stopped => "stopped by a signal, a tracer or a freezer",
            Reason::Other => "asleep",
        };
        let end = match ending {
            Ending::Throughout => ", without waking".into(),
            Ending::Timeout => " until a timeout".into(),
            Ending::Device if reason == Reason::Socket => " for the network".into(),
            Ending::Device => " for the network or another device".into(),
            _ => whom.map(|whom| format!(" for {whom}")).unwrap_or_default(),
        };
        format!("{place}{}{end}", calls(part))
    }

    /// A wait for a CPU, with at most `most` of those who held it.
    fn behind(&self, part: &Part<'a>, split: &Split, most: usize) -> String {
        let mut holders = BTreeMap::<_, (Nanos, TaskSet, &Wait)>::new();
        for &wait in &part.waits {
            let who = Who::other_end(wait);
            if who.pid.is_some() || who.name().is_some() {
                let new = || (Nanos::ZERO, TaskSet::new(), wait);
                let (time, tasks, _) = holders.entry((who.name(), who.cgroup)).or_insert_with(new);
                *time += wait.wait_ns;
                tasks.extend(self.matching(who));
            }
        }
        let mut holders = Vec::from_iter(holders.into_values());
        holders.sort_by_key(|&(time, ..)| Reverse(time));
        let named = holders.iter().take(most).filter_map(|(time, tasks, wait)| {
            let share = time.share_of(part.time).filter(|&share| share >= 0.1)?;
            let name = match tasks.is_subset(&split.tasks) {
                _ if tasks.is_empty() => one_process(Who::other_end(wait)),
                true => "each other".into(),
                false => self.name(tasks, false),
            };
            let share = if share < 0.9 {
                format!(" for {} of that", percent(share))
            } else {
                String::new()
            };
            Some(format!("{name}{}{share}", priority(wait)))
        });
        for_cpu(&part.waits, &Vec::from_iter(named))
    }

    fn whom(&self, part: &Part<'a>, split: &Split) -> Option<String> {
        let Kind::Waiting(_, ending) = part.kind else { return None };
        let pids = |set| BTreeSet::from_iter(self.members(set).map(|task| task.who.pid));
        Some(match ending {
            Ending::EachOther => "each other".into(),
            Ending::Task(name, _) if part.others.is_empty() => name?.into(),
            Ending::Task(..) | Ending::Cycle(_) => {
                self.name(&part.others, pids(&part.others) == pids(&split.tasks))
            }
            Ending::Children => format!("its child {}", self.name(&part.others, false)),
            _ => return None,
        })
    }

    /// Such as `db (pid 811)` or `postgres (16 processes)`.
    pub fn name(&self, set: &TaskSet, as_threads: bool) -> String {
        let mut members = self.members(set);
        let Some(first) = members.next() else { return "a task".into() };
        let name = first.who.name().unwrap_or("a process");
        let others = if members.any(|task| task.who.name() != first.who.name()) {
            " and others"
        } else {
            ""
        };
        match (self.processes(set), first.who.tid.filter(|_| as_threads)) {
            (1, Some(tid)) if set.len() == 1 => {
                format!(
                    "{} (thread {tid})",
                    first.row.and_then(|row| row.comm.as_deref()).unwrap_or(name)
                )
            }
            (1, Some(_)) => format!("{} threads of {}", set.len(), one_process(first.who)),
            (1, None) => one_process(first.who),
            (count, _) => format!("{name}{others} ({count} processes)"),
        }
    }
}

/// One record in words, such as `waiting for CPU 1, behind batch (pid 815)`.
pub fn describe(wait: &Wait) -> String {
    let other = Who::other_end(wait);
    let whom = other.name().map(|_| one_process(other));
    let call = wait.syscall.as_ref().map(|call| format!(" ({call})")).unwrap_or_default();
    match (wait.reason, whom, wait.on) {
        (Reason::Cpu, whom, _) => {
            for_cpu(&[wait], whom.map(|whom| whom + &priority(wait)).as_slice())
        }
        (Reason::Quota, ..) => "held back by a CPU quota".into(),
        (reason, Some(whom), _) => format!("{reason}{call}, waiting for {whom}"),
        (reason, None, Some(EndedBy::Timer)) if reason != Reason::Timer => {
            format!("{reason}{call}, until a timeout")
        }
        (reason, ..) => format!("{reason}{call}"),
    }
}

fn one_process(who: Who) -> String {
    let pid = who.pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
    format!("{}{pid}", who.name().unwrap_or("a process"))
}

fn for_cpu(waits: &[&Wait], holders: &[String]) -> String {
    let cpus = BTreeSet::from_iter(waits.iter().filter_map(|wait| wait.cpu));
    let cpu =
        cpus.first().filter(|_| cpus.len() == 1).map_or("a CPU".into(), |cpu| format!("CPU {cpu}"));
    let behind = if holders.is_empty() { "" } else { ", behind " };
    format!("waiting for {cpu}{behind}{}", holders.join(", "))
}

fn priority(wait: &Wait) -> String {
    match (wait.on_policy, wait.on_nice) {
        (Some(policy), _) => format!(" with policy {policy}"),
        (None, Some(nice)) => format!(" at nice {nice}"),
        (None, None) => String::new(),
    }
}

/// The one or two system calls that have most of a part's time.
fn calls(part: &Part) -> String {
    let mut times = BTreeMap::<&str, Nanos>::new();
    for wait in &part.waits {
        if let Some(call) = wait.syscall.as_deref().filter(|&call| call != wait.reason.to_string())
        {
            *times.entry(call).or_default() += wait.wait_ns;
        }
    }
    let mut calls =
        Vec::from_iter(times.into_iter().filter(|(_, time)| time.0 >= part.time.0 / 10));
    calls.sort_by_key(|&(_, time)| Reverse(time));
    let names = Vec::from_iter(calls.into_iter().take(2).map(|(call, _)| call));
    if names.is_empty() { String::new() } else { format!(" ({})", names.join(", ")) }
}

pub fn at_mhz(split: &Split) -> String {
    let mhz = split.row.as_ref().and_then(|row| row.usage.frequency.mhz);
    mhz.map(|mhz| format!(" at {mhz} MHz")).unwrap_or_default()
}

pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.005 { "<1%".into() } else { format!("{:.0}%", share * 100.0) }
}
