//! A host's intervals, boiled down to the columns of a chart.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::builder::Period;
use crate::record::{Frequency, Interval, Row, RowId, RowKind};
use crate::units::{CpuId, Nanos};

const MAX_COLUMNS: usize = 160;
/// A column keeps the frequency of at least this many of its busiest rows.
const KEPT_ROWS: usize = 64;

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
    pub frequency: Frequency,
    pub cpus: BTreeMap<CpuId, CpuCell>,
    rows: HashMap<RowId, Frequency>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CpuCell {
    pub busy: Nanos,
    pub length: Nanos,
    pub frequency: Frequency,
}

impl Timeline {
    pub fn add(&mut self, period: Period, interval: &Interval, kind: RowKind, rows: &[Row]) {
        let column = self.column(period.to.0.as_millisecond() >> self.shift, period);
        let cell = |cpu: &crate::record::Cpu| {
            let (length, frequency) = (interval.interval_ns, cpu.frequency);
            Some((cpu.cpu, CpuCell { busy: cpu.busy_ns?, length, frequency }))
        };
        // The frequency of a row that hardly ran says little, and most rows are such.
        let busy =
            rows.iter().filter(|row| row.usage.run_ns > Some(Nanos(interval.interval_ns.0 / 200)));
        let rows = busy.map(|row| (row.id(kind), row.usage.frequency));
        column.add(interval.summary.frequency, interval.cpus.iter().filter_map(cell), rows);
        while self.columns.len() > MAX_COLUMNS {
            self.shift += 1;
            for (index, old) in std::mem::take(&mut self.columns) {
                self.column(index >> 1, old.period).add(old.frequency, old.cpus, old.rows);
            }
        }
    }

    fn column(&mut self, index: i64, period: Period) -> &mut Column {
        let column = self.columns.entry(index).or_insert_with(|| {
            let (frequency, cpus, rows) = Default::default();
            Column { period, frequency, cpus, rows }
        });
        column.period = period.join(Some(column.period));
        column
    }

    /// In the order of time.
    pub fn columns(&self) -> Vec<&Column> {
        self.columns.values().collect()
    }
}

impl Column {
    fn add(
        &mut self,
        frequency: Frequency,
        cpus: impl IntoIterator<Item = (CpuId, CpuCell)>,
        rows: impl IntoIterator<Item = (RowId, Frequency)>,
    ) {
        self.frequency += frequency;
        for (cpu, part) in cpus {
            let cell = self.cpus.entry(cpu).or_default();
            cell.busy += part.busy;
            cell.length += part.length;
            cell.frequency += part.frequency;
        }
        for (key, part) in rows {
            *self.rows.entry(key).or_default() += part;
        }
        if self.rows.len() > 4 * KEPT_ROWS {
            let mut rows: Vec<_> = self.rows.drain().collect();
            rows.sort_by_key(|&(key, frequency)| (Reverse(frequency.measured_ns), key));
            self.rows.extend(rows.into_iter().take(KEPT_ROWS));
        }
    }

    /// The frequency that a total's row had in this column.
    pub fn mhz_of(&self, kind: RowKind, row: &Row) -> Option<u64> {
        self.rows.get(&row.id(kind))?.mhz
    }
}
