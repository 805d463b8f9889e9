//! Divides the time of some tasks into parts, and follows the large ones to those they waited for.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::target::Chosen;
use super::tasks::{Task, TaskSet, Tasks, Who};
use crate::record::{EndedBy, Reason, Row, Wait};
use crate::units::Nanos;

/// A part is followed if it is this share of the time in which the tasks were not in a cycle.
const FOLLOWED_SHARE: f64 = 0.1;
const MAX_FOLLOWED: usize = 3;
/// Past this depth, only the largest part is followed.
const MAX_BRANCHING_DEPTH: usize = 2;
const MAX_DEPTH: usize = 12;
/// A timeout that comes this often is how a lock is retried, as in CPython, and no rest.
const RETRY: Nanos = Nanos(20_000_000);
/// A thread that ran, or waited for others, for this share of the window is not parked.
const WORKING_SHARE: f64 = 0.02;

/// Where the time of some tasks went.
#[derive(Debug, Default)]
pub struct Split<'a> {
    pub tasks: TaskSet,
    /// The sum of their rows, if all have one.
    pub row: Option<Row>,
    /// Largest first.
    pub parts: Vec<Part<'a>>,
    /// The sleep of parked threads, which would drown that of the working ones.
    pub aside: Vec<Part<'a>>,
}

#[derive(Debug)]
pub struct Part<'a> {
    pub kind: Kind<'a>,
    pub time: Nanos,
    pub waits: Vec<&'a Wait>,
    /// Who woke them, or held the CPU.
    pub others: TaskSet,
    /// Where the time of those went.
    pub followed: Option<Split<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind<'a> {
    Running,
    /// An idle CPU was waking up.
    Waking,
    Waiting(Reason, Ending<'a>),
    /// Asleep, in a recording from before reasons were measured.
    Asleep,
    /// Neither a row nor a wait says what it did.
    Unrecorded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending<'a> {
    /// The waker is unknown or irrelevant: the task that completes a disk request did not cause it.
    Unnamed,
    /// It lasted for the whole window.
    Throughout,
    Open,
    /// The window ended in one more of its usual waits.
    Last,
    Timeout,
    Device,
    /// By one of the same tasks.
    EachOther,
    /// By tasks that are further up the chain.
    Cycle(Option<&'a str>),
    /// By the processes of one name and cgroup.
    Task(Option<&'a str>, Option<&'a str>),
    /// It waits for a child, and these are its children.
    Children,
}

/// How sure it is that a sleep is not just a spare thread's rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Interest {
    Work,
    Timed,
    Parked,
}

/// A wait, or what a row has beyond its waits.
struct Piece<'a> {
    kind: Kind<'a>,
    time: Nanos,
    interest: Interest,
    wait: Option<&'a Wait>,
    others: Rc<Others>,
}

/// The tasks at the other end of a wait. A record of small waits names only a program, which can
/// have thousands of processes, so all records with one end share this.
#[derive(Default)]
struct Others {
    set: TaskSet,
    /// There are some, and all are among those who wait.
    are_own: bool,
    /// Some are further up the chain.
    are_above: bool,
}

pub struct Splitter<'s, 'a> {
    tasks: &'s Tasks<'a>,
    span: Nanos,
    /// The tasks further up the chain.
    above: Vec<TaskSet>,
}

impl Kind<'_> {
    /// It leads to tasks whose time is explained already, or repeats a part that has an end.
    pub fn is_cycle(self) -> bool {
        matches!(self, Self::Waiting(_, Ending::EachOther | Ending::Cycle(_) | Ending::Last))
    }
}

impl Split<'_> {
    pub fn total(&self) -> Nanos {
        self.parts.iter().map(|part| part.time).sum()
    }

    /// Its time without the parts that only lead back.
    pub fn outside_cycles(&self) -> Nanos {
        self.parts.iter().filter(|part| !part.kind.is_cycle()).map(|part| part.time).sum()
    }
}

impl Part<'_> {
    /// As much of its time as has a cause at its end. A server's wait for its next request leads
    /// to a client that only waits for the server, and so explains nothing.
    pub fn explained(&self, span: Nanos) -> Nanos {
        match &self.followed {
            _ if self.kind.is_cycle() => Nanos::ZERO,
            None => self.time,
            Some(split) => {
                let found: Nanos = split.parts.iter().map(|part| part.explained(span)).sum();
                let share = found.share_of(self.time.min(span)).unwrap_or(0.0).min(1.0);
                Nanos((self.time.0 as f64 * share) as u64)
            }
        }
    }
}

impl<'s, 'a> Splitter<'s, 'a> {
    pub fn new(tasks: &'s Tasks<'a>, span: Nanos) -> Self {
        Self { tasks, span, above: Vec::new() }
    }

    pub fn split(mut self, chosen: Chosen<'a>) -> Split<'a> {
        let span = self.span;
        self.follow(chosen, span)
    }

    /// `awaited` is how long somebody waited for these tasks.
    fn follow(
        &mut self,
        Chosen { tasks: set, mut groups }: Chosen<'a>,
        awaited: Nanos,
    ) -> Split<'a> {
        let tasks = self.tasks;
        let members = || tasks.members(&set);
        let (mut pieces, mut ends) = (Vec::new(), BTreeMap::<Who, Rc<Others>>::new());
        for task in members() {
            let is_working = self.is_working(task);
            for wait in &task.waits {
                let others = match (wait.reason, wait.on, wait.pid) {
                    (Reason::Child, None, Some(pid)) => self.children(pid, &set),
                    _ => Rc::clone(
                        ends.entry(Who::other_end(wait))
                            .or_insert_with_key(|&who| self.others(who, &set)),
                    ),
                };
                pieces.push(self.piece(task, wait, others, is_working));
            }
            pieces.extend(
                task.row.into_iter().flat_map(|row| self.rest_of(row, &task.waits, is_working)),
            );
        }
        let mut row = Row::sum(members().filter_map(|task| task.row));
        if row.is_none() {
            if groups.is_empty() {
                groups = tasks.groups_within(&set);
            }
            row = Row::sum(groups);
            let waits = Vec::from_iter(members().flat_map(|task| task.waits.iter().copied()));
            pieces.extend(row.iter().flat_map(|row| self.rest_of(row, &waits, false)));
        }
        let lived_throughout = members()
            .filter_map(|task| task.row)
            .all(|row| row.exited != Some(true) && row.started_at < Some(tasks.began));
        let missing = self.span - pieces.iter().map(|piece| piece.time).sum();
        if lived_throughout && missing > Nanos::ZERO {
            // Without a row in an interval, a task was asleep.
            let kind = if row.is_some() { Kind::Asleep } else { Kind::Unrecorded };
            pieces.push(Piece::new(kind, missing, Interest::Work));
        }

        let enough = Nanos(awaited.min(self.span).0 / 2);
        let is_enough = |interest: &Interest| {
            let causes = pieces.iter().filter(|p| p.interest <= *interest && !p.kind.is_cycle());
            causes.map(|piece| piece.time).sum::<Nanos>() >= enough
        };
        // Threads of the target that are stuck must not hide behind others that only tick.
        let levels = if self.above.is_empty() {
            &[Interest::Work][..]
        } else {
            &[Interest::Work, Interest::Timed]
        };
        let level = levels.iter().copied().find(is_enough).unwrap_or(Interest::Parked);
        let (shown, aside): (Vec<_>, Vec<_>) =
            pieces.into_iter().partition(|piece| piece.interest <= level);
        let mut split =
            Split { tasks: set.clone(), row, parts: gather(shown), aside: gather(aside) };

        let whole = split.outside_cycles();
        let leads_on = |part: &&mut Part| {
            matches!(part.kind, Kind::Waiting(_, Ending::Task(..) | Ending::Children))
                && !part.others.is_empty()
                && part.time.share_of(whole) >= Some(FOLLOWED_SHARE)
        };
        let most = match self.above.len() {
            ..MAX_BRANCHING_DEPTH => MAX_FOLLOWED,
            MAX_DEPTH.. => 0,
            _ => 1,
        };
        self.above.push(set);
        for part in split.parts.iter_mut().filter(leads_on).take(most) {
            let chosen = Chosen { tasks: part.others.clone(), groups: Vec::new() };
            part.followed = Some(self.follow(chosen, part.time));
        }
        self.above.pop();
        split
    }

    fn is_above(&self, task: &usize) -> bool {
        self.above.iter().any(|set| set.contains(task))
    }

    fn others(&self, who: Who<'a>, own: &TaskSet) -> Rc<Others> {
        let set = TaskSet::from_iter(self.tasks.matching(who));
        let are_above = set.iter().any(|task| self.is_above(task));
        Rc::new(Others { are_own: !set.is_empty() && set.is_subset(own), are_above, set })
    }

    /// The living children of `pid`, which an open wait for a child leads to.
    fn children(&self, pid: u32, own: &TaskSet) -> Rc<Others> {
        let is_child = |row: &Row| row.ppid == Some(pid) && row.exited != Some(true);
        let mut set = self.tasks.those(|task| task.row.is_some_and(is_child));
        set.retain(|task| !own.contains(task) && !self.is_above(task));
        Rc::new(Others { set, ..Others::default() })
    }

    fn piece(
        &self,
        task: &Task<'a>,
        wait: &'a Wait,
        others: Rc<Others>,
        is_working: bool,
    ) -> Piece<'a> {
        let other = Who::other_end(wait);
        let is_throughout = wait.wait_max_ns.share_of(self.span) >= Some(0.95);
        let is_like = |ended: &&Wait| {
            (ended.reason, &ended.syscall) == (wait.reason, &wait.syscall)
                && ended.waits > 0
                && ended.wait_max_ns.0 >= wait.wait_max_ns.0 / 2
        };
        let has_other = other.pid.is_some() || other.name().is_some();
        let ending = match (wait.reason, wait.on) {
            (
                Reason::Disk | Reason::Memory | Reason::Stopped | Reason::Timer | Reason::Quota,
                _,
            ) => {
                if is_throughout {
                    Ending::Throughout
                } else {
                    Ending::Unnamed
                }
            }
            // Many can have held the CPU, and only together may they be the largest part.
            (Reason::Cpu, _) => Ending::Unnamed,
            _ if has_other && others.are_own => Ending::EachOther,
            _ if has_other && others.are_above => Ending::Cycle(other.name()),
            _ if has_other => Ending::Task(other.name(), other.cgroup),
            (Reason::Child, None) if !others.set.is_empty() => Ending::Children,
            (_, Some(EndedBy::Task)) => Ending::Unnamed,
            (_, Some(EndedBy::Device)) => Ending::Device,
            _ if is_throughout => Ending::Throughout,
            (_, Some(EndedBy::Timer)) => Ending::Timeout,
            (_, None) if task.waits.iter().any(is_like) => Ending::Last,
            (_, None) => Ending::Open,
        };
        let is_retry = !is_one_thread(task) && wait.wait_ns.0 < RETRY.0.saturating_mul(wait.waits);
        let interest = match wait.on {
            _ if is_work(wait) || is_working || ending == Ending::Children => Interest::Work,
            Some(_) if is_retry => Interest::Work,
            Some(_) => Interest::Timed,
            None => Interest::Parked,
        };
        let kind = Kind::Waiting(wait.reason, ending);
        Piece { wait: Some(wait), others, ..Piece::new(kind, wait.wait_ns, interest) }
    }

    /// Whether it is one thread, all of whose sleeps are part of its work.
    fn is_working(&self, task: &Task) -> bool {
        let waited = task
            .waits
            .iter()
            .filter(|wait| wait.reason.is_sleep() && is_work(wait))
            .map(|wait| wait.wait_ns);
        let busy: Nanos = waited.chain(task.row.and_then(|row| row.usage.run_ns)).sum();
        is_one_thread(task) && busy.share_of(self.span) >= Some(WORKING_SHARE)
    }

    /// The time in `row` that none of `waits` covers.
    fn rest_of(&self, row: &Row, waits: &[&Wait], is_working: bool) -> Vec<Piece<'a>> {
        let usage = &row.usage;
        let waited = |is_meant: &dyn Fn(Reason) -> bool| {
            waits
                .iter()
                .filter(|wait| is_meant(wait.reason))
                .map(|wait| wait.wait_ns)
                .sum::<Nanos>()
        };
        let for_cpu = usage.cpu_wait().unwrap_or_default() - waited(&|reason| !reason.is_sleep());
        let rest = if is_working { Interest::Work } else { Interest::Timed };
        let mut pieces = vec![
            Piece::new(Kind::Running, usage.run_ns.unwrap_or_default(), Interest::Work),
            Piece::new(Kind::Waking, usage.runq_wake_ns.unwrap_or_default(), Interest::Work),
            Piece::new(Kind::Waiting(Reason::Cpu, Ending::Unnamed), for_cpu, Interest::Work),
        ];
        pieces.extend(usage.sleep_ns.iter().map(|(&reason, &time)| {
            let interest = if is_never_rest(reason) { Interest::Work } else { rest };
            Piece::new(
                Kind::Waiting(reason, Ending::Unnamed),
                time - waited(&|own| own == reason),
                interest,
            )
        }));
        if usage.sleep_ns.is_empty() {
            let time = usage.idle_ns.unwrap_or_default() - waited(&Reason::is_sleep);
            pieces.push(Piece::new(Kind::Asleep, time, rest));
        }
        pieces
    }
}

impl<'a> Piece<'a> {
    fn new(kind: Kind<'a>, time: Nanos, interest: Interest) -> Self {
        Self { kind, time, interest, wait: None, others: Rc::default() }
    }
}

fn is_one_thread(task: &Task) -> bool {
    task.who.tid.is_some() || task.row.is_some_and(|row| row.threads == Some(1))
}

/// No spare thread is parked in these.
fn is_never_rest(reason: Reason) -> bool {
    !reason.is_sleep()
        || matches!(reason, Reason::Disk | Reason::Memory | Reason::Lock | Reason::Stopped)
}

fn is_work(wait: &Wait) -> bool {
    is_never_rest(wait.reason) || matches!(wait.on, Some(EndedBy::Task | EndedBy::Device))
}

fn gather(pieces: Vec<Piece<'_>>) -> Vec<Part<'_>> {
    let (mut parts, mut added) = (BTreeMap::new(), BTreeSet::new());
    for &Piece { kind, time, wait, ref others, .. } in
        pieces.iter().filter(|p| p.time > Nanos::ZERO)
    {
        let part = parts.entry(kind).or_insert_with(|| {
            let (time, waits, others, followed) = Default::default();
            Part { kind, time, waits, others, followed }
        });
        part.time += time;
        part.waits.extend(wait);
        if !others.set.is_empty() && added.insert((kind, Rc::as_ptr(others))) {
            part.others.extend(&others.set);
        }
    }
    let mut parts = Vec::from_iter(parts.into_values());
    parts.sort_by_key(|part| Reverse(part.time));
    parts
}
