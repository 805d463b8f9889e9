//! The answer of `why`: a tree of shares, and one sentence.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::Target;
use super::split::{Ending, Kind, Part, Split};
use super::tasks::{TaskSet, Tasks, Who};
use crate::record::{EndedBy, Reason, Wait};
use crate::text::plain;
use crate::units::Nanos;

/// A part is listed if it is this share of the time in which the tasks were not in a cycle.
const SHOWN_SHARE: f64 = 0.03;
/// A wait for a CPU that was this long is listed whatever its share.
const STALL: Nanos = Nanos(10_000_000);
const MAX_LINES: usize = 7;
/// From this share on, the sentence says that tasks waited for each other.
const CONVOY_SHARE: f64 = 0.3;
const INDENT: usize = 6;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub heading: String,
    /// Each line's depth, its share if it has one, and its text.
    tree: Vec<(usize, Option<f64>, String)>,
    pub notes: Vec<String>,
    pub sentence: String,
    /// The totals of the edges behind the lines.
    pub waits: Vec<Wait>,
}

struct Narrator<'s, 'a> {
    tasks: &'s Tasks<'a>,
    span: Nanos,
    answer: Answer,
    written: HashSet<&'a Wait>,
}

impl Answer {
    pub(super) fn new<'a>(
        target: &Target,
        split: &Split<'a>,
        tasks: &Tasks<'a>,
        span: Nanos,
    ) -> Self {
        let mut narrator =
            Narrator { tasks, span, answer: Self::default(), written: HashSet::new() };
        let names =
            BTreeSet::from_iter(tasks.members(&split.tasks).filter_map(|task| task.who.name()));
        let name = match (target, tasks.processes(&split.tasks)) {
            (Target::Cgroup(path), _) => format!("cgroup /{}", path.trim_start_matches('/')),
            (Target::Name(name), 0) => name.clone(),
            (Target::Name(name), count) if names.len() > 1 => {
                let names = Vec::from_iter(names.into_iter().take(5)).join(", ");
                narrator.answer.notes.push(format!(
                    "This adds up several programs; name one to see it alone: {names}."
                ));
                format!("{name} ({count} processes)")
            }
            _ => narrator.name(&split.tasks, target_is_threads(target, split, tasks)),
        };
        let ran = split
            .row
            .as_ref()
            .and_then(|row| Some((row.usage.run_ns?.share_of(span)?, at_mhz(split))));
        let ran = ran.map(|(share, mhz)| match share {
            0.0 => "never ran".to_owned(),
            _ => format!("ran {} of a CPU{mhz}", percent(share)),
        });
        narrator.answer.heading = format!(
            "{name}, {span}{}",
            ran.as_ref().map_or(String::new(), |ran| format!(": {ran}"))
        );
        narrator.tree(split, 0);
        let chain = narrator.chain(split);
        narrator.answer.sentence = match (narrator.threads(split), ran) {
            (Some(count), Some(ran)) => {
                format!("Over {span}, {name} {ran}, and its {count} threads spent {chain}.")
            }
            _ => format!("Over {span}, {name} spent {chain}."),
        };
        if tasks.all.iter().all(|task| task.waits.is_empty()) {
            narrator.answer.notes.push("There are no `wait` records, so nobody is named.".into());
        }
        narrator.answer
    }

    /// All of it, wrapped to `width` cells and safe for a terminal.
    pub fn lines(&self, width: usize) -> Vec<String> {
        let mut lines = Vec::new();
        let mut write = |lead: &str, text: &str| {
            let indent = " ".repeat(lead.len());
            let options = textwrap::Options::new(width.max(lead.len() + 30)).break_words(false);
            let options = options.word_splitter(textwrap::WordSplitter::NoHyphenation);
            let text = plain(text);
            let wrapped =
                textwrap::wrap(&text, options.initial_indent(lead).subsequent_indent(&indent));
            lines.extend(wrapped.into_iter().map(String::from));
        };
        write("", &self.heading);
        for (depth, share, text) in &self.tree {
            let share = share.map(percent).unwrap_or_default();
            write(&format!("{:1$}{share:>5}  ", "", depth * INDENT), text);
        }
        self.notes.iter().for_each(|note| write("note: ", note));
        lines.push(String::new());
        // One line, so that it can be pasted.
        lines.push(plain(&self.sentence).into_owned());
        lines
    }
}

fn target_is_threads(target: &Target, split: &Split, tasks: &Tasks) -> bool {
    match target {
        Target::Pid(id) => tasks.members(&split.tasks).all(|task| task.who.pid != Some(*id)),
        _ => matches!(target, Target::Thread(_)),
    }
}

impl<'a> Narrator<'_, 'a> {
    fn tree(&mut self, split: &Split<'a>, depth: usize) {
        if let Some(count) = self.threads(split) {
            self.answer.tree.push((depth, None, format!("of the time of {count} threads:")));
        } else if split.total().share_of(self.span) < Some(0.8) {
            self.answer.tree.push((
                depth,
                None,
                format!("of the {} in which it was seen:", split.total()),
            ));
        }
        let (total, whole) = (split.total(), split.outside_cycles());
        let is_shown = |part: &&Part| {
            let is_stall = |wait: &&Wait| !wait.reason.is_sleep() && wait.wait_max_ns >= STALL;
            part.time.share_of(whole).is_none_or(|share| share >= SHOWN_SHARE)
                || (depth == 0 && part.waits.iter().any(is_stall))
        };
        for part in split.parts.iter().filter(is_shown).take(MAX_LINES) {
            let text = format!("{}{}", self.label(part, split), counts(part));
            self.answer.tree.push((depth, part.time.share_of(total), text));
            let new = part.waits.iter().filter(|wait| self.written.insert(wait));
            self.answer.waits.extend(new.map(|&wait| wait.clone()));
            if let Some(followed) = &part.followed {
                self.tree(followed, depth + 1);
            }
        }
        let aside = split.aside.iter().filter_map(|part| {
            let count = part.time.share_of(self.span)?.round();
            (count >= 1.0).then(|| format!("{count} in {}", self.label(part, split)))
        });
        let aside = Vec::from_iter(aside.take(3));
        if !aside.is_empty() {
            self.answer.tree.push((
                depth,
                None,
                format!("besides, threads at rest: {}", aside.join("; ")),
            ));
        }
    }

    /// How many threads' time the shares are of, if that is more than one's.
    fn threads(&self, split: &Split) -> Option<f64> {
        split.total().share_of(self.span).map(f64::round).filter(|&count| count > 1.0)
    }

    /// Such as `81% waiting on a socket for db (pid 811), which spent 51% waiting for the disk`.
    fn chain(&self, split: &Split<'a>) -> String {
        let total = split.total();
        let share = |time: Nanos| percent(time.share_of(total).unwrap_or(0.0));
        let among = |part: &&Part| matches!(part.kind, Kind::Waiting(reason, Ending::EachOther) if reason.is_sleep());
        let convoy = split.parts.iter().find(among);
        // Those who queue for a lock with a timeout mostly wake by that, and queue again.
        let is_retry = |part: &Part| {
            part.kind == Kind::Waiting(Reason::Futex, Ending::Timeout)
                && convoy.is_some_and(|convoy| {
                    convoy.kind == Kind::Waiting(Reason::Futex, Ending::EachOther)
                        && convoy.time.0 >= part.time.0 / 50
                })
        };
        let retries: Nanos =
            split.parts.iter().filter(|part| is_retry(part)).map(|part| part.time).sum();
        let convoy =
            convoy.filter(|convoy| (convoy.time + retries).share_of(total) >= Some(CONVOY_SHARE));
        let mut clauses = Vec::from_iter(convoy.map(|part| {
            let or_timeout =
                if retries.share_of(total) >= Some(SHOWN_SHARE) { " or a timeout" } else { "" };
            format!("{} {}{or_timeout}", share(part.time + retries), self.phrase(part, split))
        }));
        let causes =
            split.parts.iter().filter(|part| convoy.is_none() || !(among(part) || is_retry(part)));
        // Of equals, the first is the largest.
        if let Some(part) = causes.min_by_key(|part| Reverse(part.explained(self.span))) {
            let rest =
                part.followed.as_ref().map(|next| format!(", which spent {}", self.chain(next)));
            clauses.push(format!(
                "{} {}{}",
                share(part.time),
                self.phrase(part, split),
                rest.unwrap_or_default()
            ));
        }
        if clauses.is_empty() { "no time that was recorded".into() } else { clauses.join(" and ") }
    }

    /// A part as a line of the tree, which leads with the reason's own name.
    fn label(&self, part: &Part<'a>, split: &Split) -> String {
        let Kind::Waiting(reason, ending) = part.kind else { return self.phrase(part, split) };
        if !reason.is_sleep() {
            return self.phrase(part, split);
        }
        let end = match ending {
            Ending::Throughout => ", throughout".into(),
            Ending::Open => ", not yet woken".into(),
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
    fn phrase(&self, part: &Part<'a>, split: &Split) -> String {
        let (reason, ending) = match part.kind {
            Kind::Running => return format!("running{}", at_mhz(split)),
            Kind::Waking => return "waiting for an idle CPU to wake up".into(),
            Kind::Asleep => return "asleep, for a reason that was not recorded".into(),
            Kind::Unrecorded => return "running, or in waits that were not recorded".into(),
            Kind::Waiting(reason, ending) => (reason, ending),
        };
        let whom = self.whom(part, split);
        let place = match reason {
            Reason::Cpu => return behind(&part.waits, whom),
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
            Reason::Child if whom.is_some() => "waiting",
            Reason::Child => "waiting for a child",
            Reason::Stopped => "stopped by a signal, a tracer or a freezer",
            Reason::Other => "asleep",
        };
        let end = match ending {
            Ending::Throughout => ", in a sleep that lasted throughout".into(),
            Ending::Timeout => " until a timeout".into(),
            Ending::Device if reason == Reason::Socket => " for the network".into(),
            Ending::Device => " for the network or another device".into(),
            _ => whom.map(|whom| format!(" for {whom}")).unwrap_or_default(),
        };
        format!("{place}{}{end}", calls(part))
    }

    fn whom(&self, part: &Part<'a>, split: &Split) -> Option<String> {
        let Kind::Waiting(_, ending) = part.kind else { return None };
        let pids = |set| BTreeSet::from_iter(self.tasks.members(set).map(|task| task.who.pid));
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
    fn name(&self, set: &TaskSet, as_threads: bool) -> String {
        let mut members = self.tasks.members(set);
        let Some(first) = members.next() else { return "a task".into() };
        let name = first.who.name().unwrap_or("a process");
        let others = if members.any(|task| task.who.name() != first.who.name()) {
            " and others"
        } else {
            ""
        };
        match (self.tasks.processes(set), first.who.tid.filter(|_| as_threads)) {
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
        (Reason::Cpu, whom, _) => behind(&[wait], whom),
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

fn behind(waits: &[&Wait], whom: Option<String>) -> String {
    let cpus = BTreeSet::from_iter(waits.iter().filter_map(|wait| wait.cpu));
    let cpu =
        cpus.first().filter(|_| cpus.len() == 1).map_or("a CPU".into(), |cpu| format!("CPU {cpu}"));
    let Some(whom) = whom else { return format!("waiting for {cpu}") };
    let priority = waits.first().and_then(|wait| match (wait.on_policy, wait.on_nice) {
        (Some(policy), _) => Some(format!(" with policy {policy}")),
        (None, nice) => Some(format!(" at nice {}", nice?)),
    });
    format!("waiting for {cpu}, behind {whom}{}", priority.unwrap_or_default())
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

fn counts(part: &Part) -> String {
    let count = part.waits.iter().fold(0, |count: u64, wait| count.saturating_add(wait.waits));
    let longest = part.waits.iter().map(|wait| wait.wait_max_ns).max().unwrap_or_default();
    match count {
        0 => String::new(),
        1 => format!("; once, for {longest}"),
        _ => format!("; {count} times, up to {longest}"),
    }
}

fn at_mhz(split: &Split) -> String {
    let mhz = split.row.as_ref().and_then(|row| row.usage.frequency.mhz);
    mhz.map(|mhz| format!(" at {mhz} MHz")).unwrap_or_default()
}

fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.005 { "<1%".into() } else { format!("{:.0}%", share * 100.0) }
}
