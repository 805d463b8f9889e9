//! The intervals around the one on screen, in bounded memory.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::analysis::{Analysis, Series};
use crate::record::{Filter, Finding, Interval, Origin, Start};
use crate::units::Nanos;

const MAX_MOMENTS: usize = 600;
/// Rows, waits and CPUs in all the moments that are kept.
const MAX_RECORDS: usize = 20_000;
/// Findings, waits and `why` are drawn from this many intervals, so that they do not flicker.
pub const FINDINGS_SPAN: usize = 10;

/// A finding that lasts is recorded once a minute, so that many intervals of this length have it.
const LONG_INTERVAL: Nanos = Nanos(6_000_000_000);

/// An interval, and the run that it belongs to.
#[derive(Clone, Debug, Default)]
pub struct Moment {
    pub origin: Arc<Origin>,
    pub start: Arc<Start>,
    pub interval: Interval,
}

impl Moment {
    fn records(&self) -> usize {
        let Interval { rows, waits, cpus, .. } = &self.interval;
        rows.values().map(Vec::len).sum::<usize>() + waits.len() + cpus.len()
    }
}

/// The latest moments that were read. They are numbered from 0, dropped ones included.
#[derive(Debug, Default)]
pub struct Timeline {
    moments: VecDeque<Moment>,
    first: usize,
    records: usize,
    /// The number of the moment to show. It lies outside the kept ones while they are read.
    pub cursor: usize,
    /// How many moments there are, once the end of a recording has been seen.
    pub total: Option<usize>,
}

impl Timeline {
    pub fn push(&mut self, moment: Moment) {
        self.records += moment.records();
        self.moments.push_back(moment);
        while self.moments.len() > MAX_MOMENTS
            || (self.records > MAX_RECORDS && self.moments.len() > 1)
        {
            self.records -= self.moments.pop_front().map_or(0, |moment| moment.records());
            self.first += 1;
        }
    }

    /// The number of the next moment to be pushed.
    pub fn end(&self) -> usize {
        self.first + self.moments.len()
    }

    /// The number of the kept moment that is nearest to the cursor.
    pub fn position(&self) -> usize {
        self.cursor.min(self.end().saturating_sub(1)).max(self.first)
    }

    pub fn current(&self) -> Option<&Moment> {
        self.moments.get(self.position() - self.first)
    }

    pub fn current_mut(&mut self) -> Option<&mut Moment> {
        let index = self.position() - self.first;
        self.moments.get_mut(index)
    }

    /// Up to `count` intervals of the current run that end with the current one, oldest first.
    pub fn history(&self, count: usize) -> Vec<&Interval> {
        let origin = self.current().map(|moment| &moment.origin);
        let past = self.moments.iter().take(self.position() - self.first + 1).rev();
        let run = past.filter(|moment| Some(&moment.origin) == origin);
        let mut history: Vec<_> = run.take(count).map(|moment| &moment.interval).collect();
        history.reverse();
        history
    }

    /// The findings of the last [`FINDINGS_SPAN`] intervals, costliest first.
    pub fn findings(&self, filter: &Filter) -> Vec<Finding> {
        let history = self.history(FINDINGS_SPAN);
        // Recorded findings came from processes and single seconds, so they say more than such intervals.
        let is_coarse = history.iter().any(|interval| interval.interval_ns >= LONG_INTERVAL)
            || history.iter().flat_map(|interval| interval.rows.keys()).all(|kind| kind.is_group());
        if self.current().is_some_and(|now| now.start.findings) && is_coarse {
            let mut series = Series::default();
            history
                .iter()
                .flat_map(|interval| &interval.findings)
                .for_each(|f| series.add(f.clone()));
            let rows = || history.iter().flat_map(|interval| interval.rows.values().flatten());
            return series.finish_with(|finding| filter.admits_finding(finding, rows()));
        }
        let mut analysis = Analysis::default();
        self.current().iter().for_each(|moment| analysis.start(&moment.start));
        history.into_iter().for_each(|interval| analysis.add(interval));
        analysis.findings_about(|row| filter.admits_row(row))
    }

    /// Whether the cursor, or the history that its findings need, lies before the kept moments.
    fn needs_earlier(&self) -> bool {
        let margin = if self.moments.len() > FINDINGS_SPAN { FINDINGS_SPAN - 1 } else { 0 };
        self.cursor.saturating_sub(margin) < self.first
    }
}

pub type Moments = Box<dyn Iterator<Item = Result<Moment>>>;

/// A file that is read forwards, and read again from its start to go back far.
pub struct Recording {
    open: Box<dyn Fn() -> Result<Moments>>,
    unread: Moments,
}

impl Recording {
    pub fn new(open: impl Fn() -> Result<Moments> + 'static) -> Result<Self> {
        Ok(Self { unread: open()?, open: Box::new(open) })
    }

    /// Reads towards the cursor for about `patience` at most. Returns whether it got there.
    pub(super) fn seek(&mut self, timeline: &mut Timeline, patience: Duration) -> Result<bool> {
        if timeline.needs_earlier() {
            self.unread = (self.open)()?;
            *timeline =
                Timeline { cursor: timeline.cursor, total: timeline.total, ..Timeline::default() };
        }
        let began = Instant::now();
        while timeline.cursor >= timeline.end() {
            let Some(moment) = self.unread.next().transpose()? else {
                timeline.total = Some(timeline.end());
                timeline.cursor = timeline.position();
                break;
            };
            timeline.push(moment);
            if began.elapsed() >= patience {
                return Ok(timeline.cursor < timeline.end());
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::record::{Row, RowKind};

    fn moment(seq: u64, rows: usize) -> Moment {
        let rows = [(RowKind::Process, vec![Row::default(); rows])].into();
        Moment { interval: Interval { seq, rows, ..Interval::default() }, ..Moment::default() }
    }

    #[test]
    fn large_intervals_shorten_the_history() {
        let mut timeline = Timeline::default();
        (0..5).for_each(|seq| timeline.push(moment(seq, MAX_RECORDS / 2)));
        assert_eq!((timeline.first, timeline.end()), (3, 5));
    }

    #[test]
    fn a_minute_shows_the_findings_that_were_made_from_its_seconds() {
        let mut minute = moment(1, 1);
        minute.start = Arc::new(Start { findings: true, ..Start::default() });
        minute.interval.interval_ns = Nanos(60_000_000_000);
        let finding = serde_json::json!({"kind": "cpu_contention", "cost_ns": 2, "message": "m"});
        minute.interval.findings = vec![serde_json::from_value(finding).unwrap()];
        let mut timeline = Timeline::default();
        timeline.push(minute);
        assert_eq!(timeline.findings(&Filter::default()).len(), 1);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::testing::seeded() })]

        #[test]
        fn every_seek_lands_on_its_interval(length in 1..2000u64, stops in prop::collection::vec(0..2200u64, 1..8)) {
            let open = move || Ok(Box::new((0..length).map(|seq| Ok(moment(seq, 0)))) as Moments);
            let mut recording = Recording::new(open).unwrap();
            let mut timeline = Timeline::default();
            for stop in stops {
                timeline.cursor = stop as usize;
                while !recording.seek(&mut timeline, Duration::ZERO).unwrap() {}
                let last = stop.min(length - 1);
                let seen: Vec<_> = timeline.history(FINDINGS_SPAN).iter().map(|i| i.seq).collect();
                prop_assert_eq!(seen, Vec::from_iter(last.saturating_sub(9)..=last));
                prop_assert!(timeline.moments.len() <= MAX_MOMENTS);
            }
        }
    }
}
