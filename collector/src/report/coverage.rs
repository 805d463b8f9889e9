//! The time for which a run can vouch that a task without a row was idle.

use crate::units::Nanos;

/// A run's complete intervals: those in which every active task has a row.
///
/// They are laid end to end on a clock of their own, in the order of `seq`, so neither a step of
/// the wall clock nor files named in the wrong order can invent idle time.
#[derive(Debug, Default)]
pub struct Coverage {
    stretches: Vec<Stretch>,
}

/// Intervals that came in rising order.
#[derive(Debug)]
struct Stretch {
    first_seq: u64,
    last_seq: u64,
    length: Nanos,
}

/// One interval's place on that clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {
    seq: u64,
    stretch: usize,
    offset: Nanos,
    /// Zero for an interval that is not complete.
    length: Nanos,
}

/// When a task had a row.
#[derive(Clone, Copy, Debug)]
pub struct Presence {
    first: Slot,
    last: Slot,
    listed: Nanos,
}

/// Where each stretch begins, once all intervals are known.
#[derive(Debug)]
pub struct Clock {
    starts: Vec<Nanos>,
    end: Nanos,
}

impl Coverage {
    /// `length` is zero if the interval is not complete.
    pub fn add(&mut self, seq: u64, length: Nanos) -> Slot {
        if self.stretches.last().is_none_or(|last| last.last_seq.checked_add(1) != Some(seq)) {
            self.stretches.push(Stretch { first_seq: seq, last_seq: seq, length: Nanos::ZERO });
        }
        let index = self.stretches.len() - 1;
        let stretch = &mut self.stretches[index];
        let slot = Slot { seq, stretch: index, offset: stretch.length, length };
        stretch.last_seq = seq;
        stretch.length += length;
        slot
    }

    pub fn clock(&self) -> Clock {
        let mut order: Vec<usize> = (0..self.stretches.len()).collect();
        order.sort_by_key(|&index| self.stretches[index].first_seq);
        let mut clock = Clock { starts: vec![Nanos::ZERO; order.len()], end: Nanos::ZERO };
        for index in order {
            clock.starts[index] = clock.end;
            clock.end += self.stretches[index].length;
        }
        clock
    }
}

impl Presence {
    pub fn new(slot: Slot) -> Self {
        Self { first: slot, last: slot, listed: slot.length }
    }

    pub fn add(&mut self, slot: Slot) {
        self.listed += slot.length;
        if slot.seq < self.first.seq {
            self.first = slot;
        }
        if self.is_latest(slot) {
            self.last = slot;
        }
    }

    pub fn is_latest(&self, slot: Slot) -> bool {
        slot.seq >= self.last.seq
    }

    /// The complete intervals of the task's life in which it had no row. A task is active in the
    /// intervals in which it starts and exits, so those are its first and last with a row.
    pub fn unlisted(&self, clock: &Clock, predates_run: bool, exited: bool) -> Nanos {
        let at =
            |slot: Slot| clock.starts.get(slot.stretch).copied().unwrap_or_default() + slot.offset;
        let from = if predates_run { Nanos::ZERO } else { at(self.first) };
        let to = if exited { at(self.last) + self.last.length } else { clock.end };
        to - from - self.listed
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each interval's number, its length if it is complete, and whether the task has a row.
    fn shuffled() -> impl Strategy<Value = Vec<(u64, (u64, bool))>> {
        prop::collection::vec((0..5u64, any::<bool>()), 1..30)
            .prop_map(|intervals| (1..).zip(intervals).collect::<Vec<_>>())
            .prop_shuffle()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn unlisted_time_is_the_same_in_any_order(intervals in shuffled(), old: bool, exited: bool) {
            let mut coverage = Coverage::default();
            let mut presence: Option<Presence> = None;
            for &(seq, (length, listed)) in &intervals {
                let slot = coverage.add(seq, Nanos(length));
                match &mut presence {
                    Some(presence) if listed => presence.add(slot),
                    None if listed => presence = Some(Presence::new(slot)),
                    _ => {}
                }
            }
            prop_assume!(presence.is_some());
            let listed = || intervals.iter().filter(|(_, (_, listed))| *listed).map(|(seq, _)| *seq);
            let is_alive = |seq| (old || listed().any(|at| at < seq)) && (!exited || listed().any(|at| at > seq));
            let idle = intervals.iter().filter(|(seq, (_, listed))| !listed && is_alive(*seq));
            let expected = Nanos(idle.map(|(_, (length, _))| length).sum());
            prop_assert_eq!(presence.unwrap().unlisted(&coverage.clock(), old, exited), expected);
        }
    }
}
