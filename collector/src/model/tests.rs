//! However the cuts fall, each process exits once and each spell is counted once.
//!
//! The epochs are made here, from the lives of some threads, by the rules that the programs follow.

use procfreq_common::{
    Cause, CpuRow, Edge, Grid, Head, Identity, MIN_SLEEP, Spell, Stamp, Totals, ended_by, left,
    reason, woken_by,
};
use proptest::prelude::*;

use super::epoch::{CpuEpoch, Epoch, Pending, ProcessKey, ThreadKey};
use super::names::Named;
use super::tally::{Ending, MAX_TASKS, Plan, Tally};
use crate::record::RowKind;
use crate::units::CpuId;

/// All times are multiples of this, so that cuts often fall on the very ends of spells.
const TICK: u64 = MIN_SLEEP;
const START: u64 = 10 * TICK;
/// After every thread has exited. A sleep of one tick is then still worth a record.
const END: u64 = START + 90 * TICK;

/// A thread that has a CPU to itself, and runs whenever it is in no spell.
#[derive(Clone, Debug)]
struct Life {
    who: Identity,
    spells: Vec<Spell>,
    exited_at: u64,
}

/// `steps` has, for each spell, the ticks run before it, how it left, the ticks asleep and waiting.
fn life(tid: u32, pid: u32, steps: &[(u64, u64, u64, u64)]) -> Life {
    let (mut now, mut spells) = (START, Vec::new());
    for &(run, how, asleep, wait) in steps {
        let left_at = now + run * TICK;
        let woken = left_at + if how == left::RUNNABLE { 0 } else { asleep * TICK };
        now = woken + wait * TICK;
        spells.push(Spell {
            left: Stamp::new(left_at, how),
            woken: if how == left::RUNNABLE {
                Stamp::NONE
            } else {
                Stamp::new(woken, woken_by::IRQ)
            },
            arrived: now,
            cause: Cause::new(reason::DISK, 0, ended_by::DEVICE, 0),
            ..Spell::default()
        });
    }
    let who =
        Identity { born: START, host_tid: tid, tid, host_pid: pid, pid, ..Identity::default() };
    Life { who, spells, exited_at: now + TICK }
}

impl Life {
    fn asleep(spell: &Spell) -> u64 {
        spell.ready(spell.arrived) - spell.left.time()
    }

    /// Its time from `start` to `end` outside spells.
    fn run(&self, start: u64, end: u64) -> u64 {
        let within = |from: u64, until: u64| until.min(end).saturating_sub(from.max(start));
        let off: u64 = self.spells.iter().map(|it| within(it.left.time(), it.arrived)).sum();
        within(START, self.exited_at) - off
    }

    /// Its row and edges. A spell goes with the slice that follows it.
    fn cpu_epoch(&self, start: u64, end: u64, is_last_of_process: bool) -> CpuEpoch {
        let (mut row, mut edges) = (CpuRow { who: self.who, ..CpuRow::default() }, Vec::new());
        row.amounts.run = self.run(start, end);
        for spell in self.spells.iter().filter(|spell| (start..end).contains(&spell.arrived)) {
            if spell.left.time() < start {
                row.carried = *spell;
                continue;
            }
            row.amounts.runq += spell.arrived - spell.ready(spell.arrived);
            if spell.has_wakeup() {
                let time = Self::asleep(spell);
                row.amounts.wakeups[woken_by::IRQ as usize] += 1;
                row.amounts.slept[usize::from(reason::DISK)] += time;
                row.amounts.blocked += time * u64::from(spell.left.tag() == left::BLOCKED);
                let head = Head { key: spell.cause.0, ..Head::default() };
                edges.push(Edge { head, time, longest: time, count: 1, ..Edge::default() });
            }
        }
        if (start + 1..=end).contains(&self.exited_at) {
            (row.exited_at, row.group_exiting) = (self.exited_at, is_last_of_process.into());
        }
        let totals = [start, end].map(|until| Totals { until, ..Totals::default() });
        CpuEpoch {
            cpu: CpuId(self.who.tid),
            totals: Some(totals.into()),
            rows: Vec::from_iter((row.amounts.run > 0).then_some(row)),
            edges,
            ..CpuEpoch::default()
        }
    }

    /// A spell that is open at the cut can be seen in the thread, in its next row, or in both.
    fn add_pending(&self, epoch: &mut Epoch, sights: u8) {
        let end = epoch.end;
        for spell in self.spells.iter().filter(|it| it.left.time() < end && end <= it.arrived) {
            let woken = if spell.woken.time() < end { spell.woken } else { Stamp::NONE };
            let in_thread = Spell { woken, arrived: 0, ..*spell };
            for (bit, spell) in [(1, in_thread), (2, *spell)] {
                if sights & bit != 0 && epoch.needs(&spell) {
                    epoch.pending.push(Pending { who: self.who, spell, cpu: CpuId(self.who.tid) });
                }
            }
        }
    }
}

/// The intervals that these cuts give. Each cut has its time, its ending and how spells are seen.
fn intervals(lives: &[Life], mut cuts: Vec<(u64, Ending, u8)>) -> Vec<Tally> {
    cuts.push((END, Ending::Concludes, 1));
    cuts.sort_by_key(|cut| cut.0);
    cuts.dedup_by_key(|cut| cut.0);
    let kinds = vec![RowKind::Process, RowKind::Thread, RowKind::Comm];
    let plan = Plan { kinds, by_thread: true, ..Plan::default() };
    let (mut tally, mut intervals) = (Tally::starting_at(START), Vec::new());
    for (end, ending, sights) in cuts {
        let (start, sleepers_since) = (tally.end, tally.sleepers_since(ending));
        let grid = Grid { start, step: (end - start).div_ceil(1024) };
        let mut epoch = Epoch { grid, end, sleepers_since, ..Epoch::default() };
        for life in lives {
            // Every thread has begun to exit a little before the last one is gone.
            let of_process = lives.iter().filter(|other| other.who.pid == life.who.pid);
            let last_exit = of_process.map(|other| other.exited_at).max().unwrap();
            epoch.cpus.push(life.cpu_epoch(start, end, life.exited_at + 2 * TICK >= last_exit));
            life.add_pending(&mut epoch, sights);
            epoch.alive.extend((life.exited_at > end).then_some(ProcessKey::of(&life.who)));
        }
        epoch.alive.sort_unstable();
        tally.add(&epoch, ending, &plan, |who| Named { who: *who, ..Named::default() });
        intervals.extend((ending != Ending::Continues).then(|| tally.take()));
    }
    intervals
}

/// Each of 3,000 threads waits 0.6 ms in a second. Only process 1 has two of them, and so 0.1 %.
#[test]
fn among_thousands_of_short_waits_those_that_add_up_get_a_record() {
    const WAIT: u64 = 600_000;
    let mut cpu = CpuEpoch { totals: Some(Default::default()), ..CpuEpoch::default() };
    for tid in 1..=3000 {
        let mut row = CpuRow { who: life(tid, tid.max(2) - 1, &[]).who, ..CpuRow::default() };
        row.amounts.runq = WAIT;
        cpu.rows.push(row);
        let head = Head { key: Cause::behind(0, 99).0, row: tid - 1, ..Head::default() };
        cpu.edges.push(Edge { head, time: WAIT, longest: WAIT, count: 1, ..Edge::default() });
    }
    let (grid, end) = (Grid { start: START, step: 1_000_000 }, START + 1_000_000_000);
    let (epoch, mut tally) =
        (Epoch { grid, end, cpus: vec![cpu], ..Epoch::default() }, Tally::starting_at(START));
    tally
        .add(&epoch, Ending::Ends, &Plan::default(), |who| Named { who: *who, ..Named::default() });
    let edges = tally.waits.edges().map(|(_, sum)| (sum.waiter.who.pid, sum.time));
    assert_eq!(Vec::from_iter(edges), [(1, 2 * WAIT)]);
}

#[test]
fn a_group_has_the_time_of_a_process_for_which_there_is_no_room() {
    let plan = Plan { kinds: vec![RowKind::Process, RowKind::Comm], ..Plan::default() };
    let mut tally = intervals(&[life(1, 1, &[])], Vec::new()).remove(0);
    let task = tally.processes.drain().next().unwrap().1;
    let key = |pid| ProcessKey::of(&life(pid, pid, &[]).who);
    tally = Tally::starting_at(START);
    tally.processes.extend((10..).take(MAX_TASKS).map(|pid| (key(pid), task.clone())));
    let (grid, cpus) =
        (Grid { start: START, step: TICK }, vec![life(2, 2, &[]).cpu_epoch(START, END, true)]);
    let epoch = Epoch { grid, end: END, cpus, ..Epoch::default() };
    tally.add(&epoch, Ending::Ends, &plan, |who| Named { who: *who, ..Named::default() });
    let ran = tally.groups[&RowKind::Comm].by_name.values().map(|group| group.account.amounts.run);
    assert_eq!((tally.turned_away.1, ran.sum::<u64>()), (1, TICK));
}

/// A worker sleeps on a timer through a settling, and wakes just before a cut.
#[test]
fn a_workers_long_sleep_on_a_timer_is_written_whole() {
    let mut worker = life(1, 1, &[(1, left::ASLEEP, 80, 1)]);
    let spell = &mut worker.spells[0];
    spell.woken = Stamp::new(spell.woken.time(), woken_by::TIMER);
    spell.cause = Cause::new(reason::TIMER, 0, ended_by::TIMER, 0);
    let woken = spell.arrived;
    let cuts = [
        (START + 9 * TICK, Ending::Continues),
        (START + 40 * TICK, Ending::Settles),
        (woken + 1, Ending::Continues),
    ];
    let intervals = intervals(&[worker], cuts.map(|(at, ending)| (at, ending, 1)).into());
    let edges = intervals.iter().flat_map(|tally| tally.waits.edges());
    assert_eq!(edges.map(|(_, sum)| sum.time).sum::<u64>(), 80 * TICK);
}

fn lives() -> impl Strategy<Value = Vec<Life>> {
    let steps = prop::collection::vec((1..4u64, 0..3u64, 1..12u64, 1..5u64), 0..4);
    prop::collection::vec((1..3u32, steps), 1..5).prop_map(|threads| {
        threads.iter().zip(10..).map(|((pid, steps), tid)| life(tid, *pid, steps)).collect()
    })
}

fn cuts() -> impl Strategy<Value = Vec<(u64, Ending, u8)>> {
    let ending = prop::sample::select(
        &[Ending::Continues, Ending::Ends, Ending::Settles, Ending::Concludes][..],
    );
    prop::collection::vec(
        ((1..70u64).prop_map(|ticks| START + ticks * TICK), ending, 1..4u8),
        0..12,
    )
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn each_process_exits_once_in_its_last_row(lives in lives(), cuts in cuts()) {
        let intervals = intervals(&lives, cuts);
        for life in &lives {
            let key = ProcessKey::of(&life.who);
            let rows = intervals.iter().filter_map(|tally| tally.processes.get(&key));
            let exits: Vec<bool> = rows.map(|process| process.exit.is_some()).collect();
            prop_assert_eq!(exits.iter().position(|exited| *exited), Some(exits.len() - 1));
        }
        for tally in &intervals {
            let groups = tally.groups.values().flat_map(|groups| groups.by_name.values());
            prop_assert_eq!(groups.map(|group| group.processes).sum::<u64>(), tally.processes.len() as u64);
        }
    }

    #[test]
    fn each_spell_is_counted_once(lives in lives(), cuts in cuts()) {
        let intervals = intervals(&lives, cuts);
        for life in &lives {
            let key = ThreadKey::of(&life.who);
            let mut sums = [0; 4];
            for (tally, thread) in intervals.iter().filter_map(|it| Some((it, it.threads.get(&key)?))) {
                let amounts = &thread.account.amounts;
                let parts = [amounts.run, amounts.runq, amounts.blocked, amounts.wakeups.iter().sum()];
                super::add_words(&mut sums, &parts);
                let existed = life.exited_at.min(tally.end) - tally.bounds.start;
                prop_assert_eq!(amounts.run + amounts.runq + amounts.slept[usize::from(reason::DISK)], existed);
            }
            let total = |part: &dyn Fn(&Spell) -> u64| life.spells.iter().map(part).sum::<u64>();
            let sleeps = total(&|spell| spell.has_wakeup().into());
            let runq = total(&|spell| spell.arrived - spell.ready(spell.arrived));
            let blocked = total(&|spell| Life::asleep(spell) * u64::from(spell.left.tag() == left::BLOCKED));
            prop_assert_eq!(sums, [life.run(START, END), runq, blocked, sleeps]);

            let edges = intervals.iter().flat_map(|tally| tally.waits.edges());
            let own = edges.filter(|(key, sum)| key.reason == reason::DISK && sum.waiter.who.tid == life.who.tid);
            let written = own.fold((0, 0), |(time, count), (_, sum)| (time + sum.time, count + sum.count));
            prop_assert_eq!(written, (total(&Life::asleep), sleeps));
        }
    }
}
