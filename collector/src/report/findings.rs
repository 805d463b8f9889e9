//! A host's findings: those that its recordings hold, or else those that their intervals give.

use std::collections::BTreeMap;

use super::Query;
use crate::analysis::{Analysis, Series};
use crate::read::{Item, Standalone};
use crate::record::{Filter, Finding, Row, Timestamp};

#[derive(Default)]
pub struct Findings {
    series: Series,
    /// By run. `None` for a run that was judged live, second by second and with every process.
    /// Its records cannot give a better finding, only a poorer one.
    analyses: BTreeMap<String, Option<Analysis>>,
}

impl Findings {
    /// Takes the findings out of an item. They count for the time that they tell of, which can be
    /// long before they were written.
    pub fn add(&mut self, run_id: &str, item: &mut Item, query: &Query) {
        let analysis = self.analyses.entry(run_id.into()).or_insert(Some(Analysis::default()));
        let (ts, recorded) = match item {
            Item::Standalone(_, Standalone::Start(start)) => {
                *analysis = analysis.take().filter(|_| !start.findings);
                return analysis.iter_mut().for_each(|analysis| analysis.start(start));
            }
            Item::Standalone(ts, Standalone::Finding(finding)) => (*ts, vec![(**finding).clone()]),
            Item::Standalone(..) => return,
            Item::Interval(interval) => (interval.ts, std::mem::take(&mut interval.findings)),
        };
        let overlaps = |from: Timestamp, to: Timestamp| {
            query.since.is_none_or(|since| to >= since)
                && query.until.is_none_or(|until| from.known().is_some_and(|from| from <= until))
        };
        for finding in recorded {
            *analysis = None;
            if overlaps(finding.began_at.unwrap_or(ts), finding.ended_at.unwrap_or(ts)) {
                self.series.add(finding);
            }
        }
        if let (Some(analysis), Item::Interval(interval)) = (analysis, item)
            && overlaps(ts, ts)
        {
            analysis.add(interval);
        }
    }

    /// `totals` are the rows that `filter` admits.
    pub fn finish<'a>(
        mut self,
        filter: &Filter,
        totals: impl Iterator<Item = &'a Row> + Clone,
    ) -> Vec<Finding> {
        for analysis in self.analyses.into_values().flatten() {
            let episodes = analysis.episodes(|row| filter.admits_row(row));
            episodes.into_iter().for_each(|finding| self.series.add(finding));
        }
        self.series.finish_with(|finding| filter.admits_finding(finding, totals.clone()))
    }
}
