//! A host's intervals, boiled down to the columns of a chart.

mod subject;
#[cfg(test)]
mod tests;

use std::cmp::{Reverse, max_by_key};
use std::collections::BTreeMap;

use foldhash::HashMap;

pub use self::subject::Subject;
use super::host::Period;
use crate::largest::keep_largest;
use crate::output::split::{Part, Split};
use crate::record::{Frequency, Interval, Reason, Row, RowId, RowKind, Wait};
use crate::units::{CpuId, Nanos};

const MAX_COLUMNS: usize = 160;
/// A column keeps at least this many of its most interesting subjects, and at most twice as many.
const KEPT_SUBJECTS: usize = 64;

/// Columns double in width whenever there are too many. Time without records has no column.
#[derive(Debug, Default)]
pub struct Timeline {
    /// A column covers 2^`shift` ms.
    shift: u32,
    columns: BTreeMap<i64, Column>,
}

#[derive(Debug)]
pub struct Column {
    pub period: Period,
    /// The length of its intervals.
    pub length: Nanos,
    pub frequency: Frequency,
    pub cpus: BTreeMap<CpuId, CpuCell>,
    /// By [`Subject::id`].
    pub subjects: HashMap<RowId, Cell>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CpuCell {
    pub busy: Nanos,
    pub length: Nanos,
    pub frequency: Frequency,
}

/// What one subject did in one column.
#[derive(Clone, Debug, Default)]
pub struct Cell {
    pub split: Split,
    pub frequency: Frequency,
    /// The length of the intervals in which it had a row, or is known to have slept throughout.
    known: Nanos,
}

impl Timeline {
    /// `rows` are those to draw, and `kind` is what the report adds them up to.
    pub fn add(&mut self, period: Period, interval: &Interval, kind: RowKind, rows: &[Row]) {
        let length = interval.interval_ns;
        let mut subjects = HashMap::<RowId, Cell>::default();
        for row in rows {
            let cell = subjects.entry(Subject::of_row(kind, row).id()).or_default();
            cell.split += &Split::of(&row.usage);
            cell.frequency += row.usage.frequency;
            cell.known = length;
        }
        let mut longest_sleeps = HashMap::<RowId, &Wait>::default();
        for wait in &interval.waits {
            let id = Subject::who_waited(kind, wait).id();
            if wait.reason.is_sleep() {
                let longest = longest_sleeps.entry(id).or_insert(wait);
                *longest = max_by_key(*longest, wait, |wait| wait.wait_max_ns);
            } else if let (Reason::Quota, Some(cell)) = (wait.reason, subjects.get_mut(&id)) {
                cell.split.blame_quota(wait.wait_ns);
            }
        }
        let cpus = interval.cpus.iter().filter_map(|cpu| {
            Some((cpu.cpu, CpuCell { busy: cpu.busy_ns?, length, frequency: cpu.frequency }))
        });
        let (frequency, cpus) = (interval.summary.frequency, cpus.collect());
        let index = period.to.0.as_millisecond() >> self.shift;
        self.merge(index, Column { period, length, frequency, cpus, subjects });
        longest_sleeps.into_iter().for_each(|(id, wait)| self.add_long_sleep(period, id, wait));
        while self.columns.len() > MAX_COLUMNS {
            self.shift += 1;
            for (index, column) in std::mem::take(&mut self.columns) {
                self.merge(index >> 1, column);
            }
        }
    }

    /// A task has no rows while it sleeps, and the sleep is written later, in `period`. This fills
    /// in the time without rows, back to where the subject was last seen.
    fn add_long_sleep(&mut self, period: Period, id: RowId, wait: &Wait) {
        if wait.wait_max_ns < period.to.since(period.from) {
            return;
        }
        // A sleep that is over ended somewhere within `period`.
        let ended = if wait.is_open_sleep() { period.to } else { period.from };
        let began = ended.before(wait.wait_max_ns);
        let earlier = self.columns.range_mut(..=period.to.0.as_millisecond() >> self.shift);
        for (_, column) in earlier.rev().take_while(|(_, column)| column.period.to > began) {
            let covered = column.period.to.min(ended).since(column.period.from.max(began));
            let cell = column.subjects.entry(id).or_default();
            let was_seen = cell.known > Nanos::ZERO && column.period.to < period.to;
            let time = covered.min(column.length - cell.known);
            cell.split.add(Part::Waiting(wait.reason), time);
            cell.known += time;
            column.trim();
            if was_seen {
                break;
            }
        }
    }

    fn merge(&mut self, index: i64, part: Column) {
        let column = self.columns.entry(index).or_insert_with(|| {
            let (length, frequency, cpus, subjects) = Default::default();
            Column { period: part.period, length, frequency, cpus, subjects }
        });
        column.period = part.period.join(Some(column.period));
        column.length += part.length;
        column.frequency += part.frequency;
        for (cpu, part) in part.cpus {
            let cell = column.cpus.entry(cpu).or_default();
            cell.busy += part.busy;
            cell.length += part.length;
            cell.frequency += part.frequency;
        }
        for (id, part) in part.subjects {
            let cell = column.subjects.entry(id).or_default();
            cell.split += &part.split;
            cell.frequency += part.frequency;
            cell.known += part.known;
        }
        column.trim();
    }

    /// In the order of time.
    pub fn columns(&self) -> Vec<&Column> {
        self.columns.values().collect()
    }
}

impl Column {
    fn trim(&mut self) {
        if self.subjects.len() > 2 * KEPT_SUBJECTS {
            keep_largest(&mut self.subjects, KEPT_SUBJECTS, |(id, cell)| {
                (cell.split.interest(|_| true), Reverse(*id))
            });
        }
    }
}
