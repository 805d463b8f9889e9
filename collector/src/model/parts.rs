//! Gathers an epoch's rows, edges and open spells by thread.

use foldhash::{HashMap, HashSet};
use procfreq_common::{
    BEFORE_THE_START, Cause, CpuRow, Identity, Marks, Spell, Stamp, ended_by, left, reason,
    woken_by,
};

use super::account::{Account, clip};
use super::blame::{Blame, Waited};
use super::clock::Counted;
use super::epoch::{CpuEpoch, Epoch, Pending, ThreadKey};
use super::names::Named;
use super::tally::{Bounds, Ending, Plan};
use super::task::Exit;
use crate::units::CpuId;

/// What one thread did in one cgroup in one epoch.
#[derive(Clone, Debug, Default)]
pub struct Part {
    pub named: Named,
    pub account: Account,
    pub marks: Marks,
    pub exit: Option<Exit>,
    /// When it exited, every thread of its process had begun to.
    pub is_group_exiting: bool,
    /// The most threads that its process was seen to have.
    pub most_threads: u32,
    /// False for a thread that has only a sleep to be written, and no row.
    pub is_listed: bool,
}

/// An epoch, by thread.
pub struct Gathered {
    pub parts: Vec<Part>,
    /// Each with the index of the part that waited.
    pub waits: Vec<(usize, Waited)>,
    /// What ran on each CPU, in the order of `epoch.cpus`.
    pub by_cpu: Vec<Account>,
}

pub fn gather(
    epoch: &Epoch,
    plan: &Plan,
    bounds: Bounds,
    mut name: impl FnMut(&Identity) -> Named,
) -> Gathered {
    let count = epoch.cpus.iter().map(|cpu| cpu.rows.len()).sum::<usize>() + epoch.pending.len();
    let mut gatherer = Gatherer {
        epoch,
        plan,
        bounds,
        blame: Blame::new(epoch, plan.by_thread),
        index: HashMap::with_capacity_and_hasher(count, Default::default()),
        parts: Vec::with_capacity(count),
        waits: Vec::new(),
    };
    let by_cpu = epoch.cpus.iter().map(|cpu| gatherer.add_rows(cpu)).collect();
    // A spell that ended just after the cut is seen both in its thread and in its row.
    // The row's copy comes later, and is the one that cannot have been read half-written.
    let mut seen = HashSet::default();
    let (open, running): (Vec<&Pending>, Vec<_>) =
        epoch.pending.iter().partition(|pending| pending.spell.left != Stamp::NONE);
    for pending in open.into_iter().rev().chain(running) {
        if seen.insert(ThreadKey::of(&pending.who)) {
            gatherer.add_pending(pending);
        }
    }
    let Gatherer { mut parts, waits, .. } = gatherer;
    for part in &mut parts {
        part.named = name(&part.named.who);
        part.account.divide_cpu_time(part.named.who.system_share);
    }
    Gathered { parts, waits, by_cpu }
}

struct Gatherer<'a> {
    epoch: &'a Epoch,
    plan: &'a Plan,
    bounds: Bounds,
    blame: Blame<'a>,
    index: HashMap<(ThreadKey, u64, u64), usize>,
    parts: Vec<Part>,
    waits: Vec<(usize, Waited)>,
}

impl Gatherer<'_> {
    /// The index of a thread's part.
    fn part(&mut self, who: &Identity) -> usize {
        let key = (ThreadKey::of(who), who.cgroup, who.cpu_cgroup);
        let index = *self.index.entry(key).or_insert(self.parts.len());
        if index == self.parts.len() {
            let named = Named { who: *who, cgroup: self.plan.no_cgroup.clone(), program: None };
            self.parts.push(Part::new(named));
        }
        let part = &mut self.parts[index];
        part.most_threads = part.most_threads.max(who.threads);
        if who.seen_at > part.named.who.seen_at {
            part.named.who = *who;
        }
        index
    }

    fn add_rows(&mut self, cpu: &CpuEpoch) -> Account {
        let mut total = Account::default();
        let mut part_of_row = Vec::with_capacity(cpu.rows.len());
        for (place, row) in cpu.rows.iter().enumerate() {
            let index = self.part(&row.who);
            part_of_row.push(index);
            let part = &mut self.parts[index];
            part.note_row(row);
            if cpu.totals.is_none() {
                continue;
            }
            let counted =
                self.plan.clock.and_then(|clock| clock.count(&row.amounts.clock, cpu.skew));
            for account in [&mut part.account, &mut total] {
                account.add_amounts(cpu.cpu, &row.amounts, counted.unwrap_or_default());
                cpu.event_counts.get(place).inspect(|counts| account.add_events(counts));
            }
            cpu.histograms
                .get(place)
                .filter(|_| counted.is_some())
                .inspect(|bands| part.account.add_histogram(bands));
            let waits = part.account.waits.iter_mut().zip(row.waits);
            waits.for_each(|(sum, count)| *sum += u64::from(count));
            part.marks.0.iter_mut().zip(row.marks.0).for_each(|(word, more)| *word |= more);
            if row.carried.left != Stamp::NONE {
                self.add_spell(index, &row.carried, cpu.cpu);
            }
        }
        if cpu.totals.is_some() {
            self.blame.edges_of(cpu, |row, waited| self.waits.push((part_of_row[row], waited)));
        }
        total
    }

    fn add_pending(&mut self, Pending { who, spell, cpu }: &Pending) {
        let (start, end) = (self.epoch.grid.start, self.epoch.end);
        let is_off = spell.left != Stamp::NONE && (spell.arrived == 0 || spell.arrived >= start);
        let is_ending = self.bounds.ending != Ending::Continues;
        let is_listed = is_ending && self.plan.is_chosen(who)
            || is_off
                && (spell.left.tag() == left::BLOCKED
                    || spell.ready(end) < end
                    || is_ending && spell.left.time() >= self.bounds.start);
        if !(is_listed || is_off && self.bounds.ending >= Ending::Settles && who.is_kernel == 0) {
            return;
        }
        let index = self.part(who);
        self.parts[index].is_listed |= is_listed;
        if is_off {
            let [from, until] = self.add_spell(index, spell, *cpu);
            let waking = self.blame.open_wait(spell, *cpu, from, until, |waited| {
                self.waits.push((index, waited));
            });
            self.parts[index].account.amounts.runq_wake += waking;
        }
    }

    /// Adds this epoch's share of a spell that crosses a cut. Returns when the wait in it began and ended.
    fn add_spell(&mut self, index: usize, spell: &Spell, cpu: CpuId) -> [u64; 2] {
        let (grid, end) = (self.epoch.grid, self.epoch.end);
        let (amounts, [from, until]) = clip(spell, self.bounds.start, grid.start, end);
        let part = &mut self.parts[index];
        if amounts != Default::default() {
            part.account.add_amounts(cpu, &amounts, Counted::default());
            part.marks.set(grid.count_before(from), grid.count_before(until));
        }
        if spell.left.tag() != left::RUNNABLE {
            self.add_sleep(index, spell);
        }
        [from, until]
    }

    /// A sleep that crosses a cut is added when it ends, or else when the interval does.
    fn add_sleep(&mut self, index: usize, spell: &Spell) {
        let (epoch, bounds, part) = (self.epoch, self.bounds, &mut self.parts[index]);
        // Without a wakeup, it is taken to have slept until it arrived.
        let until =
            spell.ready(if spell.arrived == 0 { epoch.end } else { spell.arrived.min(epoch.end) });
        let has_ended = until < epoch.end;
        if until < epoch.grid.start || !has_ended && bounds.ending == Ending::Continues {
            return;
        }
        let is_inspected = spell.arrived == 0 && spell.woken == Stamp::NONE;
        let mut cause = if is_inspected { Some(spell.cause) } else { spell.known_cause() };
        if !has_ended {
            cause = cause.map(|it| Cause::new(it.reason(), it.detail(), ended_by::NOTHING, 0));
        }
        let left_at = spell.left.time();
        let why = cause.map_or(reason::OTHER, Cause::reason);
        if let Some(slept) = part.account.amounts.slept.get_mut(usize::from(why)) {
            *slept += until.saturating_sub(left_at.max(bounds.start));
        }

        // Some sleeps are written at the end of each interval. The others wait for their waker.
        let is_prompt = spell.left.tag() == left::BLOCKED || self.plan.is_chosen(&part.named.who);
        let written_until = match left_at {
            _ if is_prompt => bounds.start,
            // Until it was woken, no settling knew of it.
            BEFORE_THE_START => bounds.measured_from,
            _ if why == reason::TIMER => bounds.concluded_at,
            _ => bounds.settled_at,
        };
        // Whether a sleep on a timer is worth a record shows only in what the task does after it.
        let due_at = if why == reason::TIMER { Ending::Concludes } else { Ending::Settles };
        if let Some(cause) = cause.filter(|_| has_ended || is_prompt || bounds.ending >= due_at) {
            let waited = Waited {
                cause,
                time: until.saturating_sub(left_at.max(written_until)),
                count: has_ended.into(),
                longest: until.saturating_sub(left_at.max(bounds.measured_from)),
            };
            self.waits.push((index, waited));
        }
    }
}

impl Part {
    fn new(named: Named) -> Self {
        Self {
            named,
            account: Account::default(),
            marks: Marks::default(),
            exit: None,
            is_group_exiting: false,
            most_threads: 0,
            is_listed: false,
        }
    }

    fn note_row(&mut self, row: &CpuRow) {
        self.is_listed = true;
        if row.exited_at != 0 {
            self.exit = Some(Exit { at: row.exited_at, status: row.exit_status });
            self.is_group_exiting = row.group_exiting != 0;
            // A thread other than the first has left the count before its last switch.
            let itself = u32::from(row.who.host_tid != row.who.host_pid);
            self.most_threads = self.most_threads.max(row.who.threads + itself);
        }
    }

    /// Whether it hardly ran in an epoch of `length`, and nothing but timers woke it.
    pub fn only_ticks(&self, length: u64) -> bool {
        let amounts = &self.account.amounts;
        let wakeups: u64 = amounts.wakeups.iter().sum();
        // It can have woken just before the cut, and have much work ahead.
        let is_still_up = wakeups == 1 && amounts.switches == amounts.preemptions;
        wakeups == amounts.wakeups[woken_by::TIMER as usize]
            && amounts.run * 100 <= length.min(amounts.slept.iter().sum())
            && !is_still_up
    }
}
