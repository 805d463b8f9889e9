//! The answer of `why`: a tree of shares, and one sentence.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};

use super::Target;
use super::phrases::{at_mhz, percent};
use super::split::{Ending, Kind, Part, Split};
use super::tasks::{Task, Tasks};
use crate::record::{Reason, Timestamp, Wait};
use crate::text::plain;
use crate::units::Nanos;

/// A part is listed if it is this share of the time in which the tasks were not in a cycle.
const SHOWN_SHARE: f64 = 0.03;
/// A wait for a CPU that was this long is listed whatever its share.
const STALL: Nanos = Nanos(10_000_000);
/// After the two largest causes, a part must also be this share of all their time.
const MINOR_SHARE: f64 = 0.02;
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
        ended: Timestamp,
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
            _ => narrator.tasks.name(&split.tasks, target_is_threads(target, split, tasks)),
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
        let chain = narrator.chain(split, true);
        let until =
            ended.known().map(|time| format!(" to {}Z", time.time_of_day())).unwrap_or_default();
        narrator.answer.sentence = match (narrator.threads(split), ran) {
            (Some(count), Some(ran)) => {
                format!(
                    "Over {span}{until}, {name} {ran}, and its {} spent {chain}.",
                    narrator.working(split, count)
                )
            }
            _ if narrator.is_brief(split) => format!(
                "Over {span}{until}, {name} was seen for {}, and spent {chain}.",
                split.total()
            ),
            _ => format!("Over {span}{until}, {name} spent {chain}."),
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
            self.answer.tree.push((depth, None, format!("of {count} threads' worth of time:")));
        } else if self.is_brief(split) {
            self.answer.tree.push((
                depth,
                None,
                format!("of the {} in which it was seen:", split.total()),
            ));
        }
        let (total, whole) = (split.total(), split.outside_cycles());
        let mut causes = 0;
        let is_shown = |part: &&Part| {
            causes += usize::from(!part.kind.is_cycle());
            let is_leading = causes <= 2 && !part.kind.is_cycle();
            let is_large = part.time.share_of(whole).is_none_or(|share| share >= SHOWN_SHARE)
                && (is_leading || part.time.share_of(total) >= Some(MINOR_SHARE));
            is_large || (depth == 0 && is_stall(part))
        };
        for part in split.parts.iter().filter(is_shown).take(MAX_LINES) {
            let text = format!("{}{}", self.tasks.label(part, split), counts(part));
            self.answer.tree.push((depth, part.time.share_of(total), text));
            let new = part.waits.iter().filter(|wait| self.written.insert(wait));
            self.answer.waits.extend(new.map(|&wait| wait.clone()));
            if let Some(followed) = &part.followed {
                self.tree(followed, depth + 1);
            }
        }
        let aside = split.aside.iter().filter_map(|part| {
            let count = part.time.share_of(self.span)?.round();
            (count >= 1.0).then(|| format!("{count} in {}", self.tasks.label(part, split)))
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

    /// What to call the threads whose time amounts to that of `count`.
    fn working(&self, split: &Split, count: f64) -> String {
        let threads = |task: &Task| match task.who.tid {
            Some(_) => 1,
            None => task.row.and_then(|row| row.threads).unwrap_or(1),
        };
        match self.tasks.members(&split.tasks).map(|task| f64::from(threads(task))).sum::<f64>() {
            all if all == count => format!("{count} threads"),
            _ if split.aside.is_empty() => "threads".into(),
            _ => "working threads".into(),
        }
    }

    /// Whether the tasks lived for only a part of the window.
    fn is_brief(&self, split: &Split) -> bool {
        split.total().share_of(self.span) < Some(0.8)
    }

    /// How many threads' time the shares are of, if that is more than one's.
    fn threads(&self, split: &Split) -> Option<f64> {
        split.total().share_of(self.span).map(f64::round).filter(|&count| count > 1.0)
    }

    /// Such as `81% waiting on a socket for db (pid 811), which spent 51% waiting for the disk`.
    fn chain(&self, split: &Split<'a>, is_target: bool) -> String {
        let total = split.total();
        let share = |time: Nanos| percent(time.share_of(total).unwrap_or(0.0));
        let among = |part: &&Part| matches!(part.kind, Kind::Waiting(_, Ending::EachOther));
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
            format!("{} {}{or_timeout}", share(part.time + retries), self.tasks.phrase(part, split))
        }));
        let causes =
            split.parts.iter().filter(|part| convoy.is_none() || !(among(part) || is_retry(part)));
        // `min_by_key` takes the first of equals, and the parts are sorted largest first.
        let cause = causes.min_by_key(|part| Reverse(part.explained(self.span)));
        if let Some(part) = cause {
            let rest = part
                .followed
                .as_ref()
                .map(|next| format!(", which spent {}", self.chain(next, false)));
            clauses.push(format!(
                "{} {}{}",
                share(part.time),
                self.tasks.phrase(part, split),
                rest.unwrap_or_default()
            ));
        }
        let chain = if clauses.is_empty() {
            "no time that was recorded".into()
        } else {
            clauses.join(" and ")
        };
        // A few long waits for a CPU are a small share of the time, and all of the tail latency.
        let is_worth_adding = |part: &&Part| {
            let is_told = cause.is_some_and(|cause| cause.kind == part.kind);
            is_target
                && !is_told
                && is_stall(part)
                && part.time.share_of(total) >= Some(MINOR_SHARE)
        };
        let Some(stall) = split.parts.iter().find(is_worth_adding) else { return chain };
        let (share, phrase) = (share(stall.time), self.tasks.phrase(stall, split));
        format!(
            "{chain}; another {share} of its own time was spent {phrase}, up to {} at a time",
            longest(stall)
        )
    }
}

fn longest(part: &Part) -> Nanos {
    part.waits.iter().map(|wait| wait.wait_max_ns).max().unwrap_or_default()
}

fn is_stall(part: &Part) -> bool {
    matches!(part.kind, Kind::Waiting(reason, _) if !reason.is_sleep()) && longest(part) >= STALL
}

fn counts(part: &Part) -> String {
    let count = part.waits.iter().fold(0, |count: u64, wait| count.saturating_add(wait.waits));
    let longest = longest(part);
    match count {
        0 => String::new(),
        1 => format!("; once, for {longest}"),
        _ => format!("; {count} times, up to {longest}"),
    }
}
