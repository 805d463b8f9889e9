//! The sums for a thread or a group of threads.

use procfreq_common::{Amounts, EventCounts, Histogram, Spell, WAIT_BUCKETS, WHOLE_SHARE, left};

use super::add_words;
use super::clock::Counted;
use crate::record::Place;
use crate::units::{CpuId, Nanos, mul_div};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Account {
    pub amounts: Amounts,
    pub counted: Counted,
    /// Stands in for [`Self::system_time`] if it has no ticks.
    system_by_share: Nanos,
    /// Waits for a CPU, by `wait_bucket`.
    pub waits: [u64; WAIT_BUCKETS],
    /// Wall time in which at least one of its threads ran or waited.
    pub active: Nanos,
    /// Time that may or may not belong to `active`, because it could not be sampled.
    pub unsampled: Nanos,
    /// Sorted by CPU.
    pub places: Vec<Place>,
    pub events: Option<Box<EventCounts>>,
    pub histogram: Option<Box<Histogram>>,
}

impl Account {
    /// Adds what happened on one CPU.
    pub fn add_amounts(&mut self, cpu: CpuId, amounts: &Amounts, counted: Counted) {
        self.add_totals(amounts, counted);
        self.add_place(Place {
            cpu,
            run: Nanos(amounts.run),
            runq: Nanos(amounts.runq),
            cycles: counted.cycles,
        });
    }

    pub fn add_events(&mut self, counts: &EventCounts) {
        add_words(&mut **self.events.get_or_insert_default(), counts);
    }

    pub fn add_histogram(&mut self, bands: &Histogram) {
        add_words(&mut **self.histogram.get_or_insert_with(|| Box::new([0; _])), bands);
    }

    /// Adds another account. `active` adds up only if the two do not overlap in time.
    pub fn add(&mut self, other: &Account) {
        self.add_totals(&other.amounts, other.counted);
        add_words(&mut self.waits, &other.waits);
        self.system_by_share += other.system_by_share;
        self.active += other.active;
        self.unsampled += other.unsampled;
        other.places.iter().for_each(|place| self.add_place(*place));
        other.events.iter().for_each(|counts| self.add_events(counts));
        other.histogram.iter().for_each(|bands| self.add_histogram(bands));
    }

    /// Divides one thread's CPU time in an epoch by the `system_share` of its ticks so far.
    pub fn divide_cpu_time(&mut self, system_share: u16) {
        let system = mul_div(self.amounts.kernel.cpu_time, system_share.into(), WHOLE_SHARE);
        self.system_by_share = Nanos(system.unwrap_or(0));
    }

    /// The part of its CPU time that is system time. The kernel divides by the ticks of all threads
    /// together, since a short-lived thread seldom meets one.
    pub fn system_time(&self) -> Nanos {
        let counts = self.amounts.kernel;
        mul_div(counts.cpu_time, counts.system_ticks, counts.user_ticks + counts.system_ticks)
            .map_or(self.system_by_share, Nanos)
    }

    /// Running and waiting, summed over threads.
    pub fn busy(&self) -> Nanos {
        Nanos(self.amounts.run) + Nanos(self.amounts.runq)
    }

    fn add_totals(&mut self, amounts: &Amounts, counted: Counted) {
        let longest = self.amounts.runq_max.max(amounts.runq_max);
        add_words(&mut self.amounts, amounts);
        self.amounts.runq_max = longest;
        self.counted.cycles += counted.cycles;
        self.counted.error += counted.error;
        self.counted.measured += counted.measured;
    }

    fn add_place(&mut self, place: Place) {
        match self.places.binary_search_by_key(&place.cpu, |known| known.cpu) {
            Ok(index) => {
                let known = &mut self.places[index];
                (known.run, known.runq, known.cycles) =
                    (known.run + place.run, known.runq + place.runq, known.cycles + place.cycles);
            }
            Err(index) => {
                // Most threads use one CPU, and a vector's first growth would make room for four.
                self.places.reserve_exact(usize::from(self.places.is_empty()));
                self.places.insert(index, place);
            }
        }
    }
}

/// The part of a spell from `start` to `end`, and when the wait in that part began and ended.
/// A wait that began before `start` counts towards the longest one from `interval_start` on.
pub fn clip(spell: &Spell, interval_start: u64, start: u64, end: u64) -> (Amounts, [u64; 2]) {
    let end = if spell.arrived == 0 { end } else { spell.arrived.min(end) };
    let ready = spell.ready(end);
    let mut amounts = Amounts { runq: end.saturating_sub(ready.max(start)), ..Amounts::default() };
    if amounts.runq > 0 {
        amounts.runq_max = end.saturating_sub(ready.max(interval_start));
    }
    if spell.left.tag() == left::BLOCKED {
        amounts.blocked = ready.saturating_sub(spell.left.time().max(start));
    }
    if spell.has_wakeup()
        && (start..end).contains(&ready)
        && let Some(count) = amounts.wakeups.get_mut(spell.woken.tag() as usize)
    {
        *count = 1;
    }
    (amounts, [end - amounts.runq, end])
}

#[cfg(test)]
mod tests {
    use procfreq_common::Stamp;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        /// However the cuts fall, the parts of a spell add up to it.
        #[test]
        fn cuts_divide_a_spell_without_loss(tag in 0..3u64, asleep in 0..500u64, wait in 1..500u64, mut cuts in prop::collection::vec(1..2000u64, 0..6)) {
            let (left_at, arrived) = (100, 100 + asleep + wait);
            let spell = Spell { left: Stamp::new(left_at, tag), woken: Stamp::new(left_at + asleep, 1), arrived, ..Spell::default() };
            cuts.extend([0, 2000]);
            cuts.sort_unstable();
            let mut sum = Account::default();
            for epoch in cuts.windows(2) {
                sum.add_amounts(CpuId(0), &clip(&spell, 0, epoch[0], epoch[1]).0, Counted::default());
            }
            let runq = if tag == left::RUNNABLE { asleep + wait } else { wait };
            prop_assert_eq!((sum.amounts.runq, sum.amounts.runq_max), (runq, runq));
            prop_assert_eq!(sum.amounts.blocked, if tag == left::BLOCKED { asleep } else { 0 });
            prop_assert_eq!(sum.amounts.wakeups, [0, u64::from(tag != left::RUNNABLE), 0]);
        }
    }
}
