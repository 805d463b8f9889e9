//! Adds up `wait` records by edge, in bounded memory.

use std::cmp::Reverse;
use std::collections::hash_map::{Entry, OccupiedEntry};
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;

use crate::largest::keep_largest;
use crate::record::Wait;
use crate::units::Nanos;

/// Past this many edges, the shorter half is forgotten.
pub const MAX_EDGES: usize = 50_000;

#[derive(Debug, Default)]
pub struct Edges {
    /// By all the keys that name the two ends and the reason.
    ended: HashMap<u64, Box<Wait>>,
    /// The parts of sleeps that have not ended yet, by who sleeps in what.
    open: HashMap<u64, Box<Wait>>,
    /// The time of the edges that were forgotten.
    pub forgotten: Nanos,
}

impl Edges {
    /// Takes the records of one interval, or of one run of a command. Oldest first.
    pub fn add(&mut self, waits: impl IntoIterator<Item = Wait>) {
        let (open, mut ended): (Vec<_>, Vec<_>) =
            waits.into_iter().map(Box::new).partition(|wait| wait.is_open_sleep());
        // A sleep that began in an earlier interval is likely the longest of its kind.
        ended.sort_by_cached_key(|wait| Reverse(wait.wait_max_ns));
        for mut wait in ended {
            let sleeper = sleeper(&wait);
            if let Entry::Occupied(earlier) = self.open.entry(sleeper) {
                close(&mut wait, earlier);
            }
            sum(&mut self.ended, edge(sleeper, &wait), wait);
        }
        open.into_iter().for_each(|wait| sum(&mut self.open, sleeper(&wait), wait));
        for edges in [&mut self.ended, &mut self.open].into_iter().filter(|e| e.len() > MAX_EDGES) {
            let shorter = keep_largest(edges, MAX_EDGES / 2, |(_, wait)| wait.wait_ns);
            self.forgotten += shorter.iter().map(|(_, wait)| wait.wait_ns).sum();
        }
    }

    /// Longest first.
    pub fn totals(&self) -> Vec<&Wait> {
        let mut all = Vec::from_iter(self.ended.iter().chain(&self.open));
        all.sort_by_key(|&(key, wait)| (Reverse(wait.wait_ns), *key));
        all.into_iter().map(|(_, wait)| &**wait).collect()
    }
}

/// Gives `wait` the earlier parts of the sleeps that it ended. Threads of one process share their
/// records, so the short waits of one must not take the time of another that is still parked.
fn close(wait: &mut Wait, mut earlier: OccupiedEntry<u64, Box<Wait>>) {
    let open = earlier.get_mut();
    if wait.wait_max_ns < open.wait_max_ns && wait.tid.is_none() {
        return;
    }
    let threads = wait.waits.max(1);
    let most = Nanos(open.wait_max_ns.0.saturating_mul(threads));
    let taken = if wait.tid.is_some() { open.wait_ns } else { open.wait_ns.min(most) };
    wait.wait_ns += taken;
    open.wait_ns = open.wait_ns - taken;
    if open.wait_ns == Nanos::ZERO {
        earlier.remove();
    }
}

fn sum(edges: &mut HashMap<u64, Box<Wait>>, key: u64, part: Box<Wait>) {
    match edges.entry(key) {
        Entry::Vacant(new) => drop(new.insert(part)),
        Entry::Occupied(known) => {
            let known = known.into_mut();
            **known = Wait {
                wait_ns: known.wait_ns + part.wait_ns,
                waits: known.waits.saturating_add(part.waits),
                wait_max_ns: known.wait_max_ns.max(part.wait_max_ns),
                ..*part
            };
        }
    }
}

fn sleeper(wait: &Wait) -> u64 {
    let name = wait.pid.is_none().then_some((&wait.comm, &wait.program));
    let who = (wait.pid, wait.tid, &wait.process_key, name, &wait.cgroup);
    FixedState::default().hash_one((who, wait.reason, &wait.syscall))
}

fn edge(sleeper: u64, wait: &Wait) -> u64 {
    let name = wait.on_pid.is_none().then_some((&wait.on_comm, &wait.on_program, &wait.on_cgroup));
    let on = (wait.on, wait.on_pid, wait.on_tid, &wait.on_process_key, name);
    FixedState::default().hash_one((sleeper, wait.cpu, on))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::record::{EndedBy, Reason};

    fn wait(on_pid: Option<u32>, time: u64, longest: u64) -> Wait {
        Wait {
            pid: Some(1),
            reason: Reason::Futex,
            on: on_pid.map(|_| EndedBy::Task),
            on_pid,
            wait_ns: Nanos(time),
            waits: on_pid.map_or(0, |_| 1),
            wait_max_ns: Nanos(longest),
            ..Wait::default()
        }
    }

    fn totals(intervals: Vec<Vec<Wait>>) -> Vec<Wait> {
        let mut edges = Edges::default();
        intervals.into_iter().for_each(|waits| edges.add(waits));
        edges.totals().into_iter().cloned().collect()
    }

    #[test]
    fn open_parts_go_to_the_task_that_ends_the_sleep() {
        let parts = [wait(None, 10, 10), wait(None, 10, 20), wait(Some(2), 5, 25)];
        assert_eq!(totals(parts.map(|part| vec![part]).into()), [wait(Some(2), 25, 25)]);
    }

    #[test]
    fn a_parked_thread_keeps_its_time() {
        let found =
            totals(vec![vec![wait(None, 30, 10)], vec![wait(Some(2), 1, 1), wait(Some(3), 2, 12)]]);
        assert_eq!(found, [wait(None, 20, 10), wait(Some(3), 12, 12), wait(Some(2), 1, 1)]);
    }

    #[test]
    fn a_storm_of_processes_cannot_hide_a_long_wait() {
        let mut edges = Edges::default();
        edges.add([wait(Some(0), 9, 9)]);
        edges.add((1..=2 * MAX_EDGES as u32).map(|pid| wait(Some(pid), 1, 1)));
        let kept = edges.totals();
        assert!(kept.len() <= MAX_EDGES && kept[0].wait_ns == Nanos(9));
        assert_eq!(edges.forgotten.0 as usize + kept.len(), 2 * MAX_EDGES + 1);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_time_is_lost_or_counted_twice(parts in prop::collection::vec((prop::option::of(1..4u32), 1..50u64, 1..50u64), 0..30)) {
            let waits = Vec::from_iter(parts.iter().map(|&(on, time, longest)| wait(on, time, longest)));
            let found = totals(waits.chunks(3).map(Vec::from).collect());
            let time = |waits: &[Wait]| waits.iter().map(|wait| wait.wait_ns).sum::<Nanos>();
            prop_assert_eq!(time(&found), time(&waits));
        }
    }
}
