//! Which rows to list, and in what order.

use std::cmp::{Ordering, Reverse};

use super::columns::Column;
use crate::record::{Interval, Row, Usage};
use crate::units::Nanos;

/// Orders rows, and keeps those that matter most.
#[derive(Clone, Debug, Default)]
pub struct Ranking {
    /// `None` sorts by `run_ns`.
    pub sort: Option<&'static Column>,
    pub top: Option<usize>,
    pub min_run: Nanos,
    /// These processes, or their first threads, are listed whatever `top` and `min_run` say.
    pub pinned: Vec<u32>,
}

impl Ranking {
    /// Whether it can hide an active row.
    pub fn hides(&self) -> bool {
        self.top.is_some() || self.min_run > Nanos::ZERO
    }

    pub fn apply(&self, rows: &mut Vec<Row>) {
        let is_pinned = |row: &Row| {
            row.tid.is_none_or(|tid| row.pid == Some(tid))
                && row.pid.is_some_and(|pid| self.pinned.contains(&pid))
        };
        rows.retain(|row| row.usage.run_ns.unwrap_or_default() >= self.min_run || is_pinned(row));
        // Rows are large, so what they are usually ordered by is sorted, and each row moves once.
        let key = |row: &Row| {
            let Usage { run_ns, runq_ns, blocked_ns, .. } = row.usage;
            (Reverse((run_ns, runq_ns, blocked_ns)), row.pid, row.tid)
        };
        let mut order: Vec<_> = rows.iter().map(key).zip(0..).collect();
        order.sort_unstable_by(|(a_key, a): &(_, usize), (b_key, b)| {
            (self.sort.map_or(Ordering::Equal, |column| column.compare(&rows[*a], &rows[*b])))
                .then_with(|| a_key.cmp(b_key))
                .then_with(|| (&rows[*a].comm, a).cmp(&(&rows[*b].comm, b)))
        });
        let mut rank = vec![0; rows.len()];
        order.iter().enumerate().for_each(|(place, &(_, index))| rank[index] = place);
        for index in 0..rows.len() {
            while rank[index] != index {
                let place = rank[index];
                rows.swap(index, place);
                rank.swap(index, place);
            }
        }
        let mut places = 0..;
        rows.retain(|row| places.next() < Some(self.top.unwrap_or(usize::MAX)) || is_pinned(row));
    }

    /// Ranks an interval's rows, and moves the time of those that drop out to `unlisted_ns`.
    pub fn apply_to_interval(&self, interval: &mut Interval) {
        interval.rows.values_mut().for_each(|rows| self.apply(rows));
        let rows = interval.rows.values().next().into_iter().flatten();
        let listed: Nanos = rows.filter_map(|row| row.usage.run_ns).sum();
        let summary = &mut interval.summary;
        let attributed = summary.unlisted_ns + summary.listed_ns;
        summary.unlisted_ns = attributed - listed;
        // Groups also have the time of the processes for which the interval had no room.
        summary.unattributed_ns = summary.unattributed_ns - (listed - attributed);
        summary.listed_ns = listed;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::record::RowKind;

    fn row(pid: u32, run: u64) -> Row {
        Row {
            pid: Some(pid),
            usage: Usage { run_ns: Some(Nanos(run)), ..Usage::default() },
            ..Row::default()
        }
    }

    #[test]
    fn a_pinned_process_outlasts_both_limits() {
        let mut rows = vec![row(1, 0), row(2, 9), row(3, 20), row(4, 30)];
        Ranking { top: Some(1), min_run: Nanos(10), pinned: vec![1], sort: None }.apply(&mut rows);
        assert_eq!(rows, [row(4, 30), row(1, 0)]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn ranking_keeps_the_largest_and_loses_no_time(mut runs in prop::collection::vec(0..50u64, 0..40), top in 0..50usize) {
            let rows = runs.iter().zip(1..).map(|(&run, pid)| row(pid, run)).collect();
            let mut interval = Interval { rows: [(RowKind::Process, rows)].into(), ..Interval::default() };
            let total = Nanos(runs.iter().sum());
            interval.summary.listed_ns = total;
            Ranking { top: Some(top), ..Ranking::default() }.apply_to_interval(&mut interval);

            runs.sort_by(|a, b| b.cmp(a));
            runs.truncate(top);
            let kept: Vec<u64> = interval.rows(RowKind::Process).iter().map(|row| row.usage.run_ns.unwrap().0).collect();
            prop_assert_eq!(kept, runs);
            prop_assert_eq!(interval.summary.listed_ns + interval.summary.unlisted_ns, total);
        }
    }
}
