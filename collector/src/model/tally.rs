//! Adds up epochs into an interval.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use procfreq_common::{Identity, lost};

use super::account::Account;
use super::activity::Activity;
use super::add_words;
use super::books::CpuBooks;
use super::clock::Clock;
use super::epoch::{Epoch, ProcessKey, ThreadKey};
use super::groups::GroupsByKind;
use super::names::{Cgroup, Named};
use super::parts::{self, Part};
use super::task::Task;
use super::waits::Waits;
use super::wall_time::WallSamples;
use crate::record::{Filter, Notice, RowKind};
use crate::units::{CpuId, Nanos};

/// The most processes, and the most threads, that an interval holds before it turns exited ones
/// away. It bounds memory while a reader is stalled.
pub const MAX_TASKS: usize = 200_000;
/// Processes whose rows nobody asked for are kept as evidence for findings. From this many on, only
/// those are added that are alive, were killed, or were active for [`MIN_EVIDENCE`].
const MANY_UNASKED: usize = 1024;
const MAX_UNASKED: usize = 20_000;
const MIN_EVIDENCE: Nanos = Nanos(10_000_000);

/// What to add up.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub clock: Option<Clock>,
    /// The kinds of row to make.
    pub kinds: Vec<RowKind>,
    /// Processes get rows even if `kinds` does not have them.
    pub keeps_evidence: bool,
    /// Chooses the members of all rows but those of processes.
    pub filter: Filter,
    /// Members must descend from the process that procfreq has started last.
    pub only_tree: bool,
    /// Some CPUs are not observed.
    pub is_partial: bool,
    /// As in the kernel's `Request`.
    pub by_thread: bool,
    pub all_sleepers: bool,
    /// Stands for a cgroup that is not known.
    pub no_cgroup: Arc<Cgroup>,
}

impl Plan {
    /// The plan for the windows within an interval, which have only what findings are made from.
    pub fn for_windows(&self) -> Self {
        Self { kinds: Vec::new(), keeps_evidence: true, ..self.clone() }
    }

    /// Whether the filter admits a part of `process`, which goes by `name`.
    fn admits(&self, process: &Named, part: &Part, name: &str) -> bool {
        let names = [Some(name), process.program_name().map(|name| &**name)];
        self.filter.admits(Some(process.who.pid), names, &part.named.cgroup.keys)
    }

    /// Whether a thread is listed even while it sleeps.
    pub fn is_chosen(&self, who: &Identity) -> bool {
        self.filter.pids.contains(&who.pid) || self.all_sleepers && who.is_kernel == 0
    }
}

/// What a cut means for an interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Ending {
    #[default]
    Continues,
    Ends,
    /// It ends, and has a `wait` record for what has passed of the open sleeps, but for timers.
    Settles,
    /// The measurement or a command is over, so those on timers get one too.
    Concludes,
}

/// The times that a spell is clipped to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    pub measured_from: u64,
    /// The end of the last interval that settled, and of the last that concluded.
    pub settled_at: u64,
    pub concluded_at: u64,
    /// The interval's start.
    pub start: u64,
    /// That of the latest epoch.
    pub ending: Ending,
}

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub bounds: Bounds,
    pub end: u64,
    pub suspended: u64,
    /// The `tree` of the identities that descend from procfreq.
    pub tree_id: u32,
    pub cpus: BTreeMap<CpuId, CpuBooks>,
    /// Every process of our PID namespace, whatever the filter says, if the plan has such rows.
    pub processes: HashMap<ProcessKey, Box<Task>>,
    pub threads: HashMap<ThreadKey, Box<Task>>,
    pub groups: GroupsByKind,
    pub waits: Waits,
    /// The descendants of procfreq.
    pub tree: Account,
    /// When which of them were active.
    pub wall: WallSamples,
    /// The run time of tasks past [`MAX_TASKS`], and how many there were.
    pub turned_away: (Nanos, u64),
    /// The processes among those that have exited.
    pub exits_turned_away: u64,
    /// By cause, on all CPUs.
    pub lost: [u64; lost::COUNT],
    /// Times that a thread's cgroup or program had no name, because the ring of messages was full.
    pub names_lost: u64,
    pub recursion_misses: u64,
    pub notices: Vec<Notice>,
    /// With `--cpu`, an exit is reported only for a process that is already listed. These are they.
    listed: HashSet<ProcessKey>,
    /// How many of `processes` are kept only as evidence.
    unasked: usize,
}

impl Tally {
    /// An empty tally for a measurement that begins at `time`.
    pub fn starting_at(time: u64) -> Self {
        let bounds = Bounds {
            measured_from: time,
            settled_at: time,
            concluded_at: time,
            start: time,
            ..Bounds::default()
        };
        Self { bounds, end: time, ..Self::default() }
    }

    /// Returns this interval, and begins the next.
    pub fn take(&mut self) -> Tally {
        let Bounds { measured_from, settled_at, concluded_at, ending, .. } = self.bounds;
        let mut next = Self::starting_at(self.end);
        next.bounds.measured_from = measured_from;
        if ending < Ending::Settles {
            next.bounds.settled_at = settled_at;
        }
        if ending < Ending::Concludes {
            next.bounds.concluded_at = concluded_at;
        }
        next.listed = std::mem::take(&mut self.listed);
        std::mem::replace(self, next)
    }

    pub fn length(&self) -> Nanos {
        Nanos(self.end) - Nanos(self.bounds.start)
    }

    /// The `sleepers_since` that an epoch needs for this `ending`.
    pub fn sleepers_since(&self, ending: Ending) -> Option<u64> {
        match ending {
            Ending::Continues => None,
            Ending::Ends => Some(self.bounds.start),
            Ending::Settles | Ending::Concludes => Some(0),
        }
    }

    pub fn add(
        &mut self,
        epoch: &Epoch,
        ending: Ending,
        plan: &Plan,
        name: impl FnMut(&Identity) -> Named,
    ) {
        (self.bounds.ending, self.end, self.suspended) = (ending, epoch.end, epoch.suspended);
        self.tree_id = epoch.tree;
        let gathered = parts::gather(epoch, plan, self.bounds, name);
        self.add_books(epoch, &gathered.by_cpu);
        self.waits.add(&gathered, epoch, plan, self.length().0);
        if plan.only_tree {
            self.wall.add_tree(&gathered, epoch, plan.by_thread);
        }
        if ending != Ending::Continues {
            self.waits.finish(plan, self.length().0);
        }

        // Sorted, each process is one run of parts, and each of its threads is one run within that.
        let is_visible = |part: &&Part| part.is_listed && part.named.who.pid != 0;
        let mut parts: Vec<&Part> = gathered.parts.iter().filter(is_visible).collect();
        let process = |part: &Part| ProcessKey::of(&part.named.who);
        parts.sort_by_cached_key(|part| (process(part), ThreadKey::of(&part.named.who)));
        let mut tree = Activity::default();
        for parts in parts.chunk_by(|a, b| process(a) == process(b)) {
            self.add_process(parts, epoch, plan, &mut tree);
        }
        self.listed.retain(|key| epoch.is_alive(*key));
        self.tree.add(&tree.finish(&epoch.grid, epoch.end));
        self.groups.values_mut().for_each(|groups| groups.end_epoch(epoch));
    }

    /// `rows` has what ran on each CPU.
    fn add_books(&mut self, epoch: &Epoch, rows: &[Account]) {
        for (cpu, rows) in epoch.cpus.iter().zip(rows) {
            if let Some((before, after)) = &cpu.totals {
                let books = self.cpus.entry(cpu.cpu).or_default();
                books.add(epoch.grid.start, before, after, rows);
                books.skew = books.skew.max(cpu.skew);
                add_words(
                    &mut self.lost,
                    &std::array::from_fn(|cause| after.lost[cause] - before.lost[cause]),
                );
            }
        }
        add_words(&mut self.lost, &epoch.lost_elsewhere);
        self.names_lost += epoch.names_lost;
        self.recursion_misses += epoch.recursion_misses;
        for notice in &epoch.notices {
            if !self.notices.contains(notice) {
                self.notices.push(notice.clone());
            }
        }
    }

    fn add_process(&mut self, parts: &[&Part], epoch: &Epoch, plan: &Plan, tree: &mut Activity) {
        let key = ProcessKey::of(&parts[0].named.who);
        let mut process = Task::combine(parts, epoch);
        // Threads die in any order, so the last to begin its exit need not be the last to end it.
        let is_over = parts.iter().any(|part| part.is_group_exiting) && !epoch.is_alive(key);
        process.exit = process.exit.filter(|_| is_over);
        if plan.is_partial {
            let is_unseen = process.account.places.is_empty() && !self.listed.contains(&key);
            if is_unseen && !plan.is_chosen(&process.named.who) {
                return;
            }
            self.listed.insert(key);
        }
        if plan.only_tree && process.named.who.tree != epoch.tree {
            return self.add_evidence(key, process);
        }
        for part in parts.iter().filter(|_| plan.only_tree) {
            tree.add(ThreadKey::of(&part.named.who), &part.account, &part.marks);
        }
        self.add_to_groups(parts, &process.named, plan);
        let is_asked_for = plan.only_tree || plan.kinds.contains(&RowKind::Process);
        let is_full = is_full(self.processes.len() - self.unasked, is_over);
        if is_asked_for && is_full && !self.processes.contains_key(&key) {
            self.turned_away.0 += Nanos(process.account.amounts.run);
            self.turned_away.1 += 1;
            self.exits_turned_away += u64::from(is_over);
            return;
        }

        if plan.kinds.contains(&RowKind::Thread) {
            self.add_threads(parts, &process.named, epoch, plan);
        }
        if is_asked_for {
            merge(&mut self.processes, key, process);
        } else if plan.keeps_evidence {
            self.add_evidence(key, process);
        }
    }

    fn add_to_groups(&mut self, parts: &[&Part], process: &Named, plan: &Plan) {
        for &kind in plan.kinds.iter().filter(|kind| kind.is_group()) {
            let name = process.process_name();
            for part in parts.iter().filter(|part| plan.admits(process, part, &name)) {
                self.groups.entry(kind).or_default().add(kind, process, part);
            }
        }
    }

    fn add_threads(&mut self, parts: &[&Part], process: &Named, epoch: &Epoch, plan: &Plan) {
        let key_of = |part: &Part| ThreadKey::of(&part.named.who);
        for parts in parts.chunk_by(|a, b| key_of(a) == key_of(b)) {
            let (key, mut thread) = (key_of(parts[0]), Task::combine(parts, epoch));
            thread.named.program = process.program.clone();
            let name = thread.named.thread_name();
            if !self.threads.contains_key(&key) {
                if !parts.iter().any(|part| plan.admits(process, part, &name)) {
                    continue;
                }
                // The books have its time as unlisted.
                if is_full(self.threads.len(), thread.exit.is_some()) {
                    self.turned_away.1 += 1;
                    continue;
                }
            }
            merge(&mut self.threads, key, thread);
        }
    }

    /// Keeps a process that gets no row in the output, because it may be part of a finding.
    fn add_evidence(&mut self, key: ProcessKey, process: Task) {
        if !self.processes.contains_key(&key) {
            let amounts = &process.account.amounts;
            let is_slight = process.exit.is_some_and(|exit| exit.signal().is_none())
                && process.account.busy() + Nanos(amounts.blocked) < MIN_EVIDENCE;
            if self.unasked >= if is_slight { MANY_UNASKED } else { MAX_UNASKED } {
                return;
            }
            self.unasked += 1;
        }
        merge(&mut self.processes, key, process);
    }
}

/// A live task still gets in for a while, so that a storm of exits cannot hide a new spinner.
fn is_full(tasks: usize, has_exited: bool) -> bool {
    tasks >= if has_exited { MAX_TASKS } else { MAX_TASKS + MAX_TASKS / 4 }
}

fn merge<K: Eq + Hash>(tasks: &mut HashMap<K, Box<Task>>, key: K, task: Task) {
    match tasks.get_mut(&key) {
        Some(known) => known.add(&task),
        None => drop(tasks.insert(key, Box::new(task))),
    }
}
