//! The totals of a live measurement, for the table that ends it.

use super::totals::{Conversion, Totals};
use crate::record::{Interval, Row, RowKind, Timestamp};
use crate::units::Nanos;

/// A total takes 1 to 2 kB, and a measurement may never end.
const MAX_TOTALS: usize = 20_000;

#[derive(Debug, Default)]
pub struct RunningTotals {
    totals: Totals,
    began: Option<Timestamp>,
    pub intervals: u64,
    pub length: Nanos,
    /// There were more rows than it has room for.
    is_full: bool,
}

impl RunningTotals {
    /// `interval` must have the row of each active task that the totals are about.
    pub fn add(&mut self, interval: &Interval, kind: RowKind) {
        self.began.get_or_insert(interval.ts.before(interval.interval_ns));
        self.intervals += 1;
        self.length += interval.interval_ns;
        if self.totals.len() > MAX_TOTALS {
            (self.totals, self.is_full) = (Totals::default(), true);
        }
        if !self.is_full {
            let is_complete = interval.summary.unattributed_ns == Nanos::ZERO;
            self.totals
                .begin(interval.seq, if is_complete { interval.interval_ns } else { Nanos::ZERO });
            for row in interval.rows(kind) {
                self.totals.add(Conversion { from: kind, to: kind }, row.clone());
            }
        }
    }

    /// The error says why there are none.
    pub fn finish(self) -> Result<Vec<Row>, String> {
        match self.is_full {
            true => {
                Err(format!("No totals: there were over {MAX_TOTALS} rows. Try `--by program`."))
            }
            false => Ok(self.totals.finish(self.began).map(|(_, row)| row).collect()),
        }
    }
}
