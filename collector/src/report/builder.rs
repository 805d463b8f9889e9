//! One pass over some recordings, and what it learns about each host.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail};
use foldhash::HashMap;
use strum::VariantArray;

use super::compare::Samples;
use super::findings::Findings;
use super::host::{HostReport, Period};
use super::totals::{Conversion, Totals};
use crate::analysis::busiest;
use crate::read::{Item, Items, Standalone};
use crate::record::{Filter, Interval, Notice, Origin, Row, RowId, RowKind, Start, Timestamp};
use crate::units::Nanos;
use crate::why::Edges;

/// Notices are summed up by code, for this many codes.
const MAX_NOTICE_CODES: usize = 8;

/// What to read out of recordings.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub by: RowKind,
    pub filter: Filter,
    /// Bounds on `ts`, both included.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub wants_timeline: bool,
    pub wants_samples: bool,
}

#[derive(Debug)]
pub struct Report {
    pub hosts: Vec<HostReport>,
    /// For a comparison. Empty unless the query wants it.
    pub samples: Samples,
    /// What the reader of the figures should know about the input.
    pub notes: Vec<String>,
}

#[derive(Default)]
struct Host {
    report: HostReport,
    findings: Findings,
    edges: Edges,
    runs: BTreeMap<String, Run>,
    /// The first of each code, and how many there were.
    notices: BTreeMap<String, (String, u64)>,
    unattributed: Nanos,
}

#[derive(Default)]
struct Run {
    /// From `start`: whether rows can be hidden, and whether some tasks have no PID here.
    is_filtered: bool,
    is_in_pid_namespace: bool,
    /// Its own totals would then count everything twice.
    has_interval_rows: bool,
    has_intervals: bool,
    /// The totals of a repetition that has not ended. Several kinds of them can tell of the same time.
    pending: Vec<(RowKind, Box<Row>)>,
    origin: Arc<Origin>,
    /// Of its intervals, or else of its other records.
    period: Option<Period>,
    totals: Totals,
    /// Intervals in which a task can have been active without a row.
    incomplete: u64,
    /// What `run -i` wrote after its intervals, and whether that covers all of them.
    own_totals: Totals,
    has_ended: bool,
}

#[derive(Default)]
struct ReportBuilder {
    hosts: BTreeMap<String, Host>,
    samples: Samples,
    /// Of everything in the input.
    period: Option<Period>,
    kinds: KindsMet,
}

/// Whether some rows could be turned into the kind that was asked for, and whether some could not.
#[derive(Default)]
struct KindsMet {
    right: bool,
    wrong: bool,
}

impl KindsMet {
    fn choose(
        &mut self,
        query: &Query,
        is_recorded: impl Fn(RowKind) -> bool,
    ) -> Option<Conversion> {
        let conversion = Conversion::choose(query.by, &query.filter, &is_recorded);
        self.right |= conversion.is_some();
        self.wrong |= conversion.is_none() && RowKind::VARIANTS.iter().copied().any(is_recorded);
        conversion
    }
}

impl Report {
    pub fn read(paths: &[PathBuf], query: &Query) -> Result<Self> {
        let mut items = Items::open(paths)?;
        let mut builder = ReportBuilder::default();
        for item in &mut items {
            let (origin, item) = item?;
            builder.add(&origin, item, query);
        }
        for run in builder.hosts.values_mut().flat_map(|host| host.runs.values_mut()) {
            run.add_pending(query, &mut builder.kinds, &mut builder.samples);
        }
        let mut notes = Vec::from_iter(
            Some(items.skipped()).filter(|s| !s.is_empty()).map(ToString::to_string),
        );
        if builder.kinds.wrong && !builder.kinds.right {
            let by = query.by;
            bail!("the recorded rows cannot be added up by {by}; record with `--by {by}`");
        }
        let is_named = builder.hosts.len() > 1;
        let hosts = builder.hosts.into_values().filter(|host| host.report.runs > 0);
        let hosts: Vec<_> = hosts.map(|host| host.finish(query, is_named, &mut notes)).collect();
        match builder.period {
            Some(Period { from, to }) if hosts.is_empty() => bail!(
                "no record lies between --since and --until; the input covers {from:.3} to {to:.3}"
            ),
            None if hosts.is_empty() => bail!(
                "the input has no measurement to report on{}",
                notes.first().map(|note| format!("; {note}")).unwrap_or_default()
            ),
            _ => {}
        }
        let kinds: BTreeSet<_> = hosts.iter().flat_map(|host| host.rows.keys()).collect();
        for kind in kinds.into_iter().filter(|&&kind| kind != query.by) {
            notes.push(format!(
                "what was recorded with `--by {kind}` has no processes, and is listed by {kind}"
            ));
        }
        if !query.filter.is_empty() && hosts.iter().all(|host| host.rows.is_empty()) {
            notes.push("no recorded row matches the filter".into());
        }
        Ok(Self { hosts, samples: builder.samples, notes })
    }
}

impl ReportBuilder {
    fn add(&mut self, origin: &Arc<Origin>, mut item: Item, query: &Query) {
        let host = self.hosts.entry(origin.hostname.clone()).or_default();
        host.findings.add(&origin.run_id, &mut item, query);
        let run = host.runs.entry(origin.run_id.clone()).or_default();
        let (ts, length) = match &item {
            Item::Standalone(_, Standalone::Start(start)) => {
                run.is_filtered = start.filtered;
                run.is_in_pid_namespace = start.has_nested_pids();
                host.report.start = Some(Start::clone(start));
                return;
            }
            Item::Standalone(_, Standalone::Wait(_)) if run.has_intervals => {
                return;
            }
            Item::Standalone(ts, Standalone::Command(command)) => (ts, command.real_ns),
            Item::Standalone(ts, _) => (ts, Nanos::ZERO),
            Item::Interval(interval) => (&interval.ts, interval.interval_ns),
        };
        let period = ts.known().map(|end| Period::ending(end, length));
        self.period = period.map(|period| period.join(self.period)).or(self.period);
        let end = period.map(|period| period.to);
        if query.since.is_some_and(|since| end < Some(since))
            || query.until.is_some_and(|until| end.is_none_or(|end| end > until))
        {
            return;
        }
        run.period = period.map(|period| period.join(run.period)).or(run.period);
        if host.report.runs == 0 || host.report.origin.run_id != origin.run_id {
            host.report.origin = Origin::clone(origin);
            host.report.runs = 1;
        }

        match item {
            Item::Interval(interval) => {
                let is_recorded = |kind| !interval.rows(kind).is_empty();
                let conversion = self.kinds.choose(query, is_recorded);
                run.has_interval_rows |= RowKind::VARIANTS.iter().copied().any(is_recorded);
                (run.has_intervals, run.has_ended) = (true, false);
                let samples = query.wants_samples.then_some(&mut self.samples);
                host.add_interval(origin, *interval, period, conversion, query, samples);
            }
            Item::Standalone(_, Standalone::Total(kind, row)) => {
                run.origin = Arc::clone(origin);
                run.pending.push((kind, row));
            }
            Item::Standalone(_, Standalone::Command(command)) => {
                run.add_pending(query, &mut self.kinds, &mut self.samples);
                run.totals.end_repetition();
                run.own_totals.end_repetition();
                run.has_ended = true;
                // `--fields` can have taken its figures.
                let is_whole = command.real_ns > Nanos::ZERO && command.usage.run_ns.is_some();
                if query.wants_samples {
                    let whole = Some(&*command).filter(|_| is_whole && query.filter.is_empty());
                    self.samples.end_repetition(origin, whole);
                }
                host.report
                    .commands
                    .extend(Some(*command).filter(|it| is_whole && it.processes > 0));
            }
            Item::Standalone(_, Standalone::Notice(notice)) => host.add_notice(notice),
            Item::Standalone(_, Standalone::Wait(wait)) => host.edges.add([*wait]),
            Item::Standalone(_, Standalone::Start(_) | Standalone::Finding(_)) => {}
        }
    }
}

impl Host {
    fn add_interval(
        &mut self,
        origin: &Origin,
        mut interval: Interval,
        period: Option<Period>,
        conversion: Option<Conversion>,
        query: &Query,
        samples: Option<&mut Samples>,
    ) {
        let (report, summary) = (&mut self.report, &interval.summary);
        report.intervals += 1;
        report.length += interval.interval_ns;
        report.capacity += summary.capacity_ns;
        report.idle += summary.idle_ns;
        report.frequency += summary.frequency;
        self.unattributed += summary.unattributed_ns;
        interval.notices.drain(..).for_each(|notice| self.add_notice(notice));

        let mut rows =
            conversion.and_then(|way| interval.rows.remove(&way.from)).unwrap_or_default();
        let Some(run) = self.runs.get_mut(&origin.run_id) else { return };
        let is_complete = run.lists_everything(&interval, &rows);
        run.incomplete += u64::from(!is_complete);
        run.totals
            .begin(interval.seq, if is_complete { interval.interval_ns } else { Nanos::ZERO });
        if !query.filter.is_empty() {
            rows.retain(|row| query.filter.admits_row(row));
        }
        let kind = conversion.map_or(query.by, |way| way.to);
        if let Some(period) = period.filter(|_| query.wants_timeline) {
            self.report.timeline.add(period, &interval, kind, &rows);
        }
        self.edges.add(interval.waits);
        if let Some(samples) = samples {
            samples.add_interval(kind, &rows, interval.interval_ns);
        }
        if let Some(conversion) = conversion {
            rows.into_iter().for_each(|row| run.totals.add(conversion, row));
        }
    }

    fn add_notice(&mut self, Notice { code, message }: Notice) {
        if self.notices.len() < MAX_NOTICE_CODES || self.notices.contains_key(&code) {
            self.notices.entry(code).or_insert((message, 0)).1 += 1;
        }
    }

    fn finish(self, query: &Query, is_named: bool, notes: &mut Vec<String>) -> HostReport {
        let mut report = self.report;
        let mut runs: Vec<Run> = self.runs.into_values().collect();
        runs.sort_by_key(|run| run.period.map(|period| period.from));
        report.runs = runs.iter().filter(|run| run.period.is_some()).count().max(1);
        let (mut overlaps, mut incomplete) = (false, 0);
        // Where each row is in `report.rows`, for a later run to add to it.
        let mut places: HashMap<RowId, usize> = HashMap::default();
        for mut run in runs {
            // A command's intervals list only its tree, so they cannot tell how long it was idle.
            if run.has_ended && run.own_totals.len() > 0 && query.since.or(query.until).is_none() {
                (run.totals, run.incomplete) = (run.own_totals, 0);
            }
            incomplete += run.incomplete;
            if let Some(period) = run.period {
                overlaps |= report.period.is_some_and(|before| before.to > period.from);
                report.period = Some(period.join(report.period));
            }
            for (id, row) in run.totals.finish(run.period.map(|period| period.from)) {
                let rows = report.rows.entry(id.kind).or_default();
                match places.entry(id) {
                    Entry::Occupied(place) => rows[*place.get()] += &row,
                    Entry::Vacant(place) => {
                        place.insert(rows.len());
                        rows.push(row);
                    }
                }
            }
        }

        report.waits = self.edges.totals().into_iter().cloned().collect();
        query.filter.retain_waits(&mut report.waits, report.rows.values().flatten());
        report.findings = self.findings.finish(&query.filter, report.rows.values().flatten());
        if report.findings.is_empty() {
            report.busiest = busiest(report.rows.values().flatten());
        }
        if !query.filter.is_empty() {
            report.commands.clear();
        }

        let host = if is_named { format!("{}: ", report.origin.hostname) } else { String::new() };
        let mut note = |text: String| notes.push(format!("{host}{text}"));
        if overlaps && report.intervals > 0 {
            note("runs overlap in time, and what two of them saw is counted twice".into());
        }
        if incomplete > 0 && !report.rows.is_empty() {
            note(format!(
                "rows may be missing from {incomplete} of {} intervals; there, a task without a row is not \
                 counted as idle",
                report.intervals
            ));
        }
        if self.unattributed > Nanos::ZERO {
            note(format!("{} of run time belongs to no known task", self.unattributed));
        }
        if self.edges.forgotten > Nanos::ZERO {
            note(format!(
                "the shortest waits, {} in all, are left out of the totals",
                self.edges.forgotten
            ));
        }
        for (code, (message, count)) in self.notices {
            note(format!("{count} x {code}, first: {message}"));
        }
        report
    }
}

impl Run {
    fn add_pending(&mut self, query: &Query, kinds: &mut KindsMet, samples: &mut Samples) {
        let rows = std::mem::take(&mut self.pending);
        let is_recorded = |kind| rows.iter().any(|(recorded, _)| *recorded == kind);
        let Some(conversion) = kinds.choose(query, is_recorded) else { return };
        let totals = if self.has_interval_rows { &mut self.own_totals } else { &mut self.totals };
        for (kind, row) in rows {
            if kind == conversion.from && query.filter.admits_row(&row) {
                if query.wants_samples {
                    samples.add_total(&self.origin, conversion.to, &row);
                }
                totals.add(conversion, *row);
            }
        }
    }

    /// Whether every active task has a row. The summary shows rows that were hidden when the
    /// recording was made, even if `start` is lost, and rows that were removed since.
    fn lists_everything(&self, interval: &Interval, rows: &[Row]) -> bool {
        let summary = &interval.summary;
        let found: Nanos = rows.iter().filter_map(|row| row.usage.run_ns).sum();
        !self.is_filtered
            && summary.capacity_ns > Nanos::ZERO
            && (summary.unlisted_ns == Nanos::ZERO || self.is_in_pid_namespace)
            && summary.unattributed_ns == Nanos::ZERO
            && found >= summary.listed_ns
    }
}
