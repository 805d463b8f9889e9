//! Finds who held the CPU in the waits that the programs could not divide themselves: those that are
//! still open, and those behind more turns than they keep.
//!
//! The length of such a wait is exact. It is divided by who was on its CPU at the sampling instants
//! that lie in it.

use foldhash::HashMap;
use procfreq_common::{Cause, CpuRow, Edge, Identity, MIN_THROTTLING, Spell, left, reason};

use super::epoch::{CpuEpoch, Epoch};
use crate::units::{CpuId, mul_div};

/// The instants that are looked at in one epoch. It bounds the work where thousands of threads wait.
const SAMPLES: usize = 32_768;
/// The fewest for one thread.
const MIN_SAMPLES: usize = 4;

/// Waits of one thread that have one cause.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Waited {
    pub cause: Cause,
    pub time: u64,
    /// How many of them have ended.
    pub count: u64,
    pub longest: u64,
}

impl From<&Edge> for Waited {
    fn from(edge: &Edge) -> Self {
        let (cause, count) = (Cause(edge.head.key), edge.count.into());
        Self { cause, time: edge.time, count, longest: edge.longest }
    }
}

pub struct Blame<'a> {
    epoch: &'a Epoch,
    by_thread: bool,
    samples_each: usize,
}

/// What names a task in a [`Cause`].
pub fn id_in_edges(who: &Identity, by_thread: bool) -> u32 {
    if by_thread { who.host_tid } else { who.host_pid }
}

fn is_undivided(cause: Cause) -> bool {
    cause.reason() == reason::CPU && cause.other() == 0
}

impl<'a> Blame<'a> {
    pub fn new(epoch: &'a Epoch, by_thread: bool) -> Self {
        let edges = epoch.cpus.iter().flat_map(|cpu| &cpu.edges);
        let undivided = edges.filter(|edge| is_undivided(Cause(edge.head.key))).count();
        let open = epoch.pending.iter().filter(|it| it.spell.ready(epoch.end) < epoch.end).count();
        Self { epoch, by_thread, samples_each: (SAMPLES / (undivided + open + 1)).max(MIN_SAMPLES) }
    }

    /// Gives a CPU's edges to `add`, each with the index of its row.
    pub fn edges_of(&self, cpu: &CpuEpoch, mut add: impl FnMut(usize, Waited)) {
        let mut edges: Vec<&Edge> = cpu.edges.iter().collect();
        edges.sort_unstable_by_key(|edge| edge.head.row);
        for edges in edges.chunk_by(|a, b| a.head.row == b.head.row) {
            let row = edges[0].head.row as usize;
            for waited in edges.iter().map(|&edge| Waited::from(edge)) {
                if is_undivided(waited.cause) {
                    let shares = self.shares_in_row(cpu, row, edges, waited.cause.detail());
                    divide(waited, &shares, |part| add(row, part));
                } else {
                    add(row, waited);
                }
            }
        }
    }

    /// For how long a row's thread waited behind each holder of CPU `on`, beyond what its `edges`
    /// have on each already.
    fn shares_in_row(
        &self,
        cpu: &CpuEpoch,
        row: usize,
        edges: &[&Edge],
        on: u16,
    ) -> Vec<(u32, u64)> {
        let CpuRow { marks, amounts, .. } = &cpu.rows[row];
        let is_waiting = |&at: &usize| cpu.holders.get(at) != Some(&Some(row as u32));
        let instants: Vec<usize> = marks.indices().filter(is_waiting).collect();
        let mut shares = self.sample(CpuId(on.into()), &instants);
        let samples = shares.iter().map(|(_, count)| count).sum();
        let waits = || edges.iter().filter(|edge| Cause(edge.head.key).reason() >= reason::CPU);
        let whole = waits().map(|edge| edge.time).sum::<u64>() + amounts.runq_wake;
        shares.retain(|(holder, _)| *holder != 0);
        let sampled = shares.clone();
        for (holder, share) in &mut shares {
            let known =
                waits().filter(|edge| Cause(edge.head.key) == Cause::behind(on.into(), *holder));
            let time = mul_div(whole, *share, samples).unwrap_or(0);
            *share = time.saturating_sub(known.map(|edge| edge.time).sum());
        }
        if shares.iter().all(|(_, share)| *share == 0) { sampled } else { shares }
    }

    /// Gives to `add` the part from `from` to `until` of a wait that is open at the cut.
    /// Returns the time in it for which the CPU was waking up.
    pub fn open_wait(
        &self,
        spell: &Spell,
        cpu: CpuId,
        from: u64,
        until: u64,
        mut add: impl FnMut(Waited),
    ) -> u64 {
        let ready = spell.ready(until);
        if spell.throttled != 0 {
            let freed = ready.saturating_add(spell.throttled).min(until);
            let causes = [Cause::throttled(), Cause::beside_throttling(cpu.0)];
            for (cause, [began, ended]) in causes.into_iter().zip([[ready, freed], [freed, until]])
            {
                if ended > began.max(from) {
                    add(Waited {
                        cause,
                        time: ended - began.max(from),
                        count: 0,
                        longest: ended - began,
                    });
                }
            }
            return 0;
        }
        // It can have moved before the cut, or between that and the scan.
        let moved_at = spell.moved_at.clamp(ready, until);
        let was_put_aside = spell.left.tag() == left::RUNNABLE && spell.moved_at < ready;
        let stays = [(CpuId(spell.moved_from as u32), ready, moved_at), (cpu, moved_at, until)];
        let mut waking = 0;
        for (cpu, began, ended) in stays.into_iter().filter(|stay| stay.2 > stay.1.max(from)) {
            let idle = self.open_stay(cpu, began, began.max(from), ended, &mut add);
            match was_put_aside && idle >= MIN_THROTTLING + self.epoch.grid.step {
                true => {
                    add(Waited { cause: Cause::throttled(), time: idle, count: 0, longest: idle })
                }
                false => waking += idle,
            }
        }
        waking
    }

    /// Gives to `add` the part from `from` to `until` of a stay on a CPU's queue that `began` no later.
    /// Returns the time in it for which the CPU was idle.
    fn open_stay(
        &self,
        cpu: CpuId,
        began: u64,
        from: u64,
        until: u64,
        add: impl FnMut(Waited),
    ) -> u64 {
        let grid = self.epoch.grid;
        let instants = grid.count_before(from) as usize..grid.count_before(until) as usize;
        let mut shares = self.sample(cpu, &Vec::from_iter(instants));
        let samples = shares.iter().map(|(_, count)| count).sum();
        let idle_samples =
            shares.iter().find(|(holder, _)| *holder == 0).map_or(0, |share| share.1);
        let idle = mul_div(until - from, idle_samples, samples).unwrap_or(0);
        shares.retain(|(holder, _)| *holder != 0);
        let (time, longest) = (until - from - idle, until - began - idle);
        divide(Waited { cause: Cause::behind(cpu.0, 0), time, count: 0, longest }, &shares, add);
        idle
    }

    /// How often each task was on `cpu` at some of `instants`. The idle task is 0.
    fn sample(&self, cpu: CpuId, instants: &[usize]) -> Vec<(u32, u64)> {
        let place = self.epoch.cpus.binary_search_by_key(&cpu, |known| known.cpu);
        let Some(cpu) = place.ok().map(|place| &self.epoch.cpus[place]) else { return Vec::new() };
        let mut counts = HashMap::<u32, u64>::default();
        let samples = instants.len().min(self.samples_each);
        for step in 0..samples {
            // One from each stretch, at a place that no periodic load can keep step with.
            let [first, end] = [step, step + 1].map(|step| step * instants.len() / samples);
            let offset =
                (instants[first] as u64 ^ self.epoch.end).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let at = instants[first + (offset >> 40) as usize % (end - first)];
            let row = cpu.holders.get(at).copied().flatten().map(|row| &cpu.rows[row as usize]);
            *counts
                .entry(row.map_or(0, |row| id_in_edges(&row.who, self.by_thread)))
                .or_default() += 1;
        }
        let mut counts = Vec::from_iter(counts);
        counts.sort_unstable();
        counts
    }
}

/// Divides waits among holders in the ratio of their `shares`. Without any, the holder stays unknown.
fn divide(whole: Waited, shares: &[(u32, u64)], mut add: impl FnMut(Waited)) {
    let total: u64 = shares.iter().map(|(_, share)| share).sum();
    if total == 0 && whole.time > 0 {
        return add(whole);
    }
    let (mut before, mut time_before) = (0, 0);
    for &(holder, share) in shares {
        // The growth of a running total, so that rounding neither loses nor adds a nanosecond.
        before += share;
        let time_after = mul_div(whole.time, before, total).unwrap_or(0);
        let time = time_after - std::mem::replace(&mut time_before, time_after);
        let of = |amount| mul_div(amount, share, total).unwrap_or(0);
        if time > 0 {
            add(Waited {
                cause: Cause::behind(whole.cause.detail().into(), holder),
                time,
                count: of(whole.count).max(whole.count.min(1)),
                longest: of(whole.longest).max(time / whole.count.max(1)),
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use procfreq_common::{Grid, Stamp, WAIT_BUCKETS, wait_bucket};
    use proptest::prelude::*;

    use super::*;

    /// Task 7 holds CPU 0 throughout, and CPU 1 is idle.
    #[test]
    fn an_open_wait_is_blamed_on_the_cpu_that_it_was_spent_on() {
        let holder =
            CpuRow { who: Identity { host_pid: 7, ..Identity::default() }, ..CpuRow::default() };
        let busy =
            CpuEpoch { rows: vec![holder], holders: vec![Some(0); 1024], ..CpuEpoch::default() };
        let epoch = Epoch {
            grid: Grid { start: 0, step: 1_000_000 },
            end: 1_000_000_000,
            cpus: vec![busy, CpuEpoch { cpu: CpuId(1), ..CpuEpoch::default() }],
            ..Epoch::default()
        };
        let left = Stamp::new(900_000_000, left::RUNNABLE);
        let (spell, mut edges) =
            (Spell { left, moved_at: 990_000_000, ..Spell::default() }, Vec::new());
        let waking =
            Blame::new(&epoch, false).open_wait(&spell, CpuId(1), left.time(), epoch.end, |it| {
                edges.push((it.cause, it.time));
            });
        assert_eq!((edges, waking), (vec![(Cause::behind(0, 7), 90_000_000)], 10_000_000));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn dividing_a_wait_keeps_its_time(time in 1..1u64 << 40, shares in prop::collection::vec(0..1000u64, 0..9)) {
            let (whole, mut sum) = (Waited { cause: Cause::behind(3, 0), time, count: 5, longest: time }, 0);
            divide(whole, &Vec::from_iter((1..).zip(shares)), |part| sum += part.time);
            prop_assert_eq!(sum, time);
        }

        #[test]
        fn a_wait_lies_in_the_first_bucket_that_holds_it(bits in 0..WAIT_BUCKETS as u32, offset in -1001..=1001i64) {
            let wait = (1000u64 << bits).saturating_add_signed(offset).min(1000 << (WAIT_BUCKETS - 1));
            prop_assert_eq!(1 << wait_bucket(wait), wait.div_ceil(1000).next_power_of_two());
        }
    }
}
