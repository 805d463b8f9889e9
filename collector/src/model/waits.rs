//! Adds up the edges of the wait-for graph over an interval, and chooses those that matter.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use procfreq_common::{Call, FINE_INSTANTS, ended_by, reason};

use super::blame::{Waited, id_in_edges};
use super::epoch::{Epoch, ProcessKey, ThreadKey};
use super::names::Named;
use super::parts::{Gathered, Part};
use super::tally::Plan;
use crate::units::CpuId;

/// The most `wait` records in an interval, unless every sleeper was asked for.
const MAX_RECORDS: usize = 2000;
const MAX_RECORDS_OF_ALL: usize = 50_000;
/// An interval keeps this many edges for each record that it may write.
const EDGES_PER_RECORD: usize = 3;
/// An edge is written from this part of the interval on.
const SLEEP_DIVISOR: u64 = 100;
const HARM_DIVISOR: u64 = 1000;
/// A single wait for a CPU of this length is always written.
const LONG_WAIT: u64 = 10_000_000;

/// A process or, by thread, a thread, in one cgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Party {
    process: ProcessKey,
    thread: Option<ThreadKey>,
    cgroups: [u64; 2],
}

/// Who an edge leads to. Small edges are merged by knowing less of that.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Task(ProcessKey, Option<ThreadKey>),
    Program(Arc<str>),
    Unnamed,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    waiter: Party,
    pub reason: u8,
    pub call: Call,
    /// For a wait for a CPU, whether it is open or not makes no other edge.
    pub ended_by: u8,
    pub target: Target,
}

#[derive(Clone, Debug)]
pub struct Sum {
    pub waiter: Named,
    pub other: Option<Named>,
    pub time: u64,
    pub count: u64,
    pub longest: u64,
    /// The CPU of the largest part of a wait for one, and that part's time.
    pub cpu: (u64, Option<CpuId>),
}

#[derive(Clone, Debug, Default)]
pub struct Waits {
    /// Boxed, because a map has up to twice the room that it needs, and a sum is large.
    edges: HashMap<Key, Box<Sum>>,
    /// Edges that mattered, and for which there was no room.
    pub left_out: u64,
}

fn limit(plan: &Plan) -> usize {
    if plan.all_sleepers { MAX_RECORDS_OF_ALL } else { MAX_RECORDS }
}

impl Waits {
    /// `length` is that of the interval so far.
    pub fn add(&mut self, gathered: &Gathered, epoch: &Epoch, plan: &Plan, length: u64) {
        let Gathered { parts, waits, .. } = gathered;
        let tasks = Tasks::new(parts, plan.by_thread);
        // A task that wakes another process is a link in a chain, however little it runs.
        let wakers: HashSet<u32> = (waits.iter())
            .filter(|(_, waited)| waited.cause.reason() < reason::CPU)
            .filter_map(|(index, waited)| {
                let waker = tasks.find(waited.cause.other())?.named.who.host_pid;
                (waker != parts[*index].named.who.host_pid).then_some(waker)
            })
            .collect();
        // A storm of forks makes edges by the thousand that can never get a record of their own.
        let planned = length.max(epoch.grid.step * FINE_INSTANTS);
        let least = if plan.all_sleepers { 0 } else { (planned / HARM_DIVISOR).min(LONG_WAIT) };
        let is_fleeting = |part: &Part| {
            let who = &part.named.who;
            let born = if plan.by_thread { who.born } else { who.process_born };
            (plan.by_thread || part.most_threads <= 1)
                && part.exit.is_some_and(|exit| exit.at < born + least)
        };
        let is_negligible = negligible(gathered, epoch, plan);
        let is_kept = |(index, waited): &&(usize, Waited)| {
            !is_fleeting(&parts[*index]) && !is_negligible(&parts[*index], waited)
        };
        for (index, waited) in waits.iter().filter(is_kept) {
            let (part, cause) = (&parts[*index], waited.cause);
            let who = &part.named.who;
            let is_in_tree = plan.only_tree && who.tree == epoch.tree;
            let is_for_timer = cause.ended_by() == ended_by::TIMER
                || cause.ended_by() == ended_by::NOTHING && cause.reason() == reason::TIMER;
            let is_dull = cause.reason() < reason::CPU
                && (who.is_kernel != 0
                    || who.host_pid == epoch.loader
                    || is_for_timer
                        && part.only_ticks(epoch.end.saturating_sub(epoch.grid.start))
                        && !(is_in_tree || plan.is_chosen(who) || wakers.contains(&who.host_pid)));
            if who.pid != 0 && waited.longest > 0 && !is_dull && (is_in_tree || !plan.only_tree) {
                let other = tasks.find(cause.other());
                let is_slight =
                    waited.time.max(waited.longest) < least && other.is_some_and(is_fleeting);
                let (mut key, mut sum) =
                    edge(&part.named, waited, other.map(|it| &it.named), plan.by_thread);
                if is_slight {
                    blur(&mut key, &mut sum, true);
                }
                self.insert(key, Box::new(sum));
                if self.edges.len() >= 2 * EDGES_PER_RECORD * limit(plan) {
                    self.make_room(EDGES_PER_RECORD * limit(plan), length);
                }
            }
        }
    }

    fn insert(&mut self, key: Key, part: Box<Sum>) {
        let Some(sum) = self.edges.get_mut(&key) else { return drop(self.edges.insert(key, part)) };
        sum.waiter.learn(&part.waiter);
        match (&mut sum.other, part.other, key.target) {
            (Some(known), Some(other), Target::Task(..)) => known.learn(&other),
            // Merged edges keep a cgroup only if all have the same.
            (Some(known), Some(other), _) if known.cgroup != other.cgroup => {
                known.cgroup = Arc::default();
            }
            _ => {}
        }
        (sum.time, sum.count) = (sum.time + part.time, sum.count + part.count);
        (sum.longest, sum.cpu) = (sum.longest.max(part.longest), sum.cpu.max(part.cpu));
    }

    /// Merges each waiter's small edges: first those to one program, then all that are left.
    fn merge_small(&mut self, is_small: impl Fn(&Key, &Sum) -> bool) {
        for by_program in [true, false] {
            let is_named = |key: &Key| key.target != Target::Unnamed;
            let small: Vec<_> =
                self.edges.extract_if(|key, sum| is_named(key) && is_small(key, sum)).collect();
            for (mut key, mut sum) in small {
                blur(&mut key, &mut sum, by_program);
                self.insert(key, sum);
            }
        }
    }

    /// Leaves at most `room` edges.
    fn make_room(&mut self, room: usize, length: u64) {
        let cutoff = |edges: &HashMap<Key, Box<Sum>>| {
            let mut ranks: Vec<_> = edges.iter().map(|(key, sum)| rank(key, sum, length)).collect();
            let surplus = ranks.len().checked_sub(room + 1)?;
            Some(*ranks.select_nth_unstable(surplus).1)
        };
        if let Some(cutoff) = cutoff(&self.edges) {
            self.merge_small(|key, sum| rank(key, sum, length) <= cutoff);
        }
        if let Some(cutoff) = cutoff(&self.edges) {
            let dropped = self.edges.extract_if(|key, sum| rank(key, sum, length) <= cutoff);
            self.left_out += dropped.filter(|(key, sum)| matters(key, sum, length)).count() as u64;
        }
    }

    /// Keeps the edges that get a record in an interval of `length`.
    pub fn finish(&mut self, plan: &Plan, length: u64) {
        // A server with a thread for each request has only small edges, and a chain leads through them.
        let length = if plan.all_sleepers { 0 } else { length };
        self.merge_small(|key, sum| !matters(key, sum, length));
        self.edges.retain(|key, sum| matters(key, sum, length));
        self.make_room(limit(plan), length);
    }

    pub fn edges(&self) -> impl Iterator<Item = (&Key, &Sum)> {
        self.edges.iter().map(|(key, sum)| (key, &**sum))
    }
}

/// Thousands of processes that each wait a moment make more edges than an interval keeps, and to
/// merge and drop those would take most of the time. So in such an epoch, a process's waits for a CPU
/// are passed over if together they are too small a part of the epoch to get a record.
fn negligible(gathered: &Gathered, epoch: &Epoch, plan: &Plan) -> impl Fn(&Part, &Waited) -> bool {
    let least = (epoch.end.saturating_sub(epoch.grid.start) / HARM_DIVISOR).min(LONG_WAIT);
    let mut waited = HashMap::<u32, u64>::default();
    if gathered.parts.len() > MAX_RECORDS && !plan.all_sleepers {
        for Part { named, account, .. } in &gathered.parts {
            *waited.entry(named.who.host_pid).or_default() += account.amounts.runq;
        }
    }
    move |part, wait| {
        wait.cause.reason() == reason::CPU
            && !plan.is_chosen(&part.named.who)
            && wait.longest < least
            && waited.get(&part.named.who.host_pid).is_some_and(|&all| all < least)
    }
}

fn edge(waiter: &Named, waited: &Waited, other: Option<&Named>, by_thread: bool) -> (Key, Sum) {
    let (who, cause) = (&waiter.who, waited.cause);
    let thread = |named: &Named| by_thread.then(|| ThreadKey::of(&named.who));
    let is_sleep = cause.reason() < reason::CPU;
    let key = Key {
        waiter: Party {
            process: ProcessKey::of(who),
            thread: thread(waiter),
            cgroups: [who.cgroup, who.cpu_cgroup],
        },
        reason: cause.reason(),
        call: if is_sleep { cause.detail() } else { 0 },
        ended_by: if is_sleep { cause.ended_by() } else { ended_by::NOTHING },
        target: other
            .map_or(Target::Unnamed, |it| Target::Task(ProcessKey::of(&it.who), thread(it))),
    };
    let cpu = (cause.reason() == reason::CPU).then(|| CpuId(cause.detail().into()));
    let Waited { time, count, longest, .. } = *waited;
    let (waiter, other) = (waiter.clone(), other.cloned());
    (key, Sum { waiter, other, time, count, longest, cpu: (time, cpu) })
}

/// Forgets which task an edge leads to, and unless it `keeps_program`, which program too.
fn blur(key: &mut Key, sum: &mut Sum, keeps_program: bool) {
    let program = sum.other.as_ref().and_then(Named::program_name).filter(|_| keeps_program);
    key.target = program.cloned().map_or(Target::Unnamed, Target::Program);
    if key.target == Target::Unnamed {
        sum.other = None;
    }
}

/// A wait that is a loss in itself, where a sleep can also be rest.
fn is_harm(key: &Key) -> bool {
    matches!(key.reason, reason::CPU | reason::QUOTA | reason::DISK | reason::MEMORY)
}

/// The last part of a long sleep matters however short it is, since it names the waker.
fn matters(key: &Key, sum: &Sum, length: u64) -> bool {
    sum.time.max(sum.longest) >= length / if is_harm(key) { HARM_DIVISOR } else { SLEEP_DIVISOR }
        || key.reason >= reason::CPU && sum.longest >= LONG_WAIT
}

/// Harm comes first, then sleeps that have ended, then open ones. The waiter breaks ties.
fn rank(key: &Key, sum: &Sum, length: u64) -> (bool, bool, bool, u64, u32) {
    (matters(key, sum, length), is_harm(key), sum.count > 0, sum.time, sum.waiter.who.host_tid)
}

/// The tasks of an epoch, by what names them in edges. Of a process, it is its busiest thread.
struct Tasks<'a>(HashMap<u32, &'a Part>);

impl<'a> Tasks<'a> {
    fn new(parts: &'a [Part], by_thread: bool) -> Self {
        let mut tasks = HashMap::<u32, &Part>::default();
        for part in parts.iter().filter(|part| part.named.who.pid != 0) {
            let known = tasks.entry(id_in_edges(&part.named.who, by_thread)).or_insert(part);
            if part.account.amounts.run > known.account.amounts.run {
                *known = part;
            }
        }
        Self(tasks)
    }

    fn find(&self, id: u32) -> Option<&'a Part> {
        self.0.get(&id).copied()
    }
}
