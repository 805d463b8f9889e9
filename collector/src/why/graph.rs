//! The rows and waits of one host over a window of time, added up.

use foldhash::HashMap;

use super::split::Splitter;
use super::tasks::Tasks;
use super::{Answer, Edges, Target};
use crate::largest::keep_largest;
use crate::record::{Interval, Row, RowId, RowKind, Timestamp, Wait};
use crate::units::Nanos;

/// Past this many rows, the less active half is forgotten.
const MAX_ROWS: usize = 200_000;

#[derive(Debug, Default)]
pub struct Graph {
    /// The length of the window.
    pub span: Nanos,
    pub ended: Timestamp,
    rows: HashMap<RowId, Box<Row>>,
    edges: Edges,
    /// Something was lost while it was recorded, or forgotten here.
    has_gaps: bool,
}

impl Graph {
    /// Adds the next interval of the window.
    pub fn add(&mut self, interval: &Interval) {
        for (&kind, rows) in &interval.rows {
            rows.iter().for_each(|row| self.add_row(kind, row));
        }
        let summary = &interval.summary;
        self.has_gaps |= summary.lost_total > 0 || summary.waits_left_out > Some(0);

        // A sleep that ended here has no more of this interval than its task's row has for the reason.
        let mut slept = HashMap::<_, Nanos>::default();
        if interval.waits.iter().any(|wait| wait.wait_max_ns > self.span) {
            for row in interval.rows.values().flatten().filter(|row| row.pid.is_some()) {
                for (&reason, &time) in &row.usage.sleep_ns {
                    *slept.entry((row.pid, row.tid, reason)).or_default() += time;
                }
            }
        }
        let length = interval.interval_ns;
        self.extend(&interval.waits, interval.ts, length, |wait| {
            let slept = wait.on.and_then(|_| slept.get(&(wait.pid, wait.tid, wait.reason)));
            slept.map_or(length, |&slept| slept.min(length))
        });
    }

    pub fn add_row(&mut self, kind: RowKind, row: &Row) {
        let total = self.rows.entry(row.id(kind));
        total.and_modify(|total| **total += row).or_insert_with(|| Box::new(row.clone()));
        if self.rows.len() > MAX_ROWS {
            keep_largest(&mut self.rows, MAX_ROWS / 2, |(_, row)| row.usage.run_ns);
            self.has_gaps = true;
        }
    }

    /// Makes the window longer by `length`, in which `waits` were written.
    pub fn add_waits(&mut self, waits: &[Wait], ended: Timestamp, length: Nanos) {
        self.extend(waits, ended, length, |_| length);
    }

    /// `within` is the most of `length` that one sleep of a record can have taken.
    fn extend(
        &mut self,
        waits: &[Wait],
        ended: Timestamp,
        length: Nanos,
        within: impl Fn(&Wait) -> Nanos,
    ) {
        self.edges.add(waits.iter().map(|wait| {
            let ((long, rest), most) = (long_sleeps(wait), self.span + within(wait));
            match wait.reason.is_sleep() && long.each > most {
                true => long.cut_to(most, rest, wait),
                false => wait.clone(),
            }
        }));
        self.span += length;
        self.ended = self.ended.max(ended);
    }

    /// Takes from an interval after the window the sleeps that reach back into it. A sleep is
    /// written when it ends, so a task that slept through the window has no record in it.
    pub fn add_later(&mut self, interval: &Interval) {
        let gap = interval.ts.since(self.ended);
        self.edges.add(interval.waits.iter().filter_map(|wait| {
            let (long, _) = long_sleeps(wait);
            let within = (long.each - gap).min(self.span);
            let reaches_back = wait.reason.is_sleep() && within > Nanos::ZERO;
            reaches_back.then(|| long.cut_to(within, Nanos::ZERO, wait))
        }));
    }

    /// The error says that there is no such target, and names the nearest.
    pub fn explain(&self, target: &Target) -> Result<Answer, String> {
        let rows = self.rows.iter().map(|(id, row)| (id.kind, &**row));
        let tasks = Tasks::new(rows, self.edges.totals(), self.ended.before(self.span));
        let chosen = target.choose(&tasks)?;
        let split = Splitter::new(&tasks, self.span).split(chosen);
        let mut answer = Answer::new(target, &split, &tasks, self.span, self.ended);
        if self.has_gaps || self.edges.forgotten > Nanos::ZERO {
            answer
                .notes
                .push("There was no room for some rows or waits, so parts may be missing.".into());
        }
        Ok(answer)
    }
}

/// Sleeps of one length.
#[derive(Clone, Copy)]
struct Sleeps {
    count: u64,
    each: Nanos,
}

/// A record as its longest sleeps, and the rest of its time. It has only their sum and their
/// maximum, so several are taken to be that long only if their mean is near it.
fn long_sleeps(wait: &Wait) -> (Sleeps, Nanos) {
    let each = wait.wait_max_ns.min(wait.wait_ns);
    let fit = (wait.wait_ns + Nanos(each.0 / 2)).0.checked_div(each.0).unwrap_or(0);
    let count = if fit >= wait.waits { fit } else { 1 };
    (Sleeps { count, each }, wait.wait_ns - Nanos(each.0.saturating_mul(count)))
}

impl Sleeps {
    fn cut_to(self, length: Nanos, rest: Nanos, wait: &Wait) -> Wait {
        let time = Nanos(length.0.saturating_mul(self.count));
        let waits = if rest == Nanos::ZERO { wait.waits.min(self.count) } else { wait.waits };
        Wait { wait_ns: time + rest, waits, wait_max_ns: length, ..wait.clone() }
    }
}
