//! `procfreq watch`.

use std::io::{self, Write};
use std::net::SocketAddr;

use anyhow::Result;

use super::gaps::write_gaps;
use super::measure::{MeasureOptions, TimingOptions};
use super::options::{Format, OutputOptions, RowOptions};
use super::report::room_for_totals;
use super::say;
use super::stream::{Printer, follow};
use crate::analysis::{Analysis, write_findings};
use crate::output::json::JsonLines;
use crate::output::metrics::{Server, parse_address};
use crate::output::select::Ranking;
use crate::output::table::Table;
use crate::record::{Filter, Interval, RecordType, RowKind, Start};
use crate::report::RunningTotals;
use crate::system::sink::Sink;
use crate::system::stdio::stderr;

#[derive(clap::Args, Debug)]
pub struct Args {
    #[command(flatten)]
    timing: TimingOptions,
    #[command(flatten)]
    rows: RowOptions,
    #[command(flatten)]
    output: OutputOptions,
    /// Serve Prometheus metrics. A bare port binds loopback
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    measure: MeasureOptions,
}

enum Layout {
    Json(JsonLines),
    /// It ends with the totals and findings of the whole run.
    Table(Table, Box<RunningTotals>),
    /// Only metrics are served.
    Silent,
}

struct Watch {
    layout: Layout,
    server: Option<Server>,
    /// The kinds of row to write.
    kinds: Vec<RowKind>,
    filter: Filter,
    ranking: Ranking,
    /// `None` if no finding will be written.
    analysis: Option<Analysis>,
    streams_findings: bool,
    /// The running interval was judged in windows.
    has_windows: bool,
    start: Start,
}

pub fn run(Args { timing, rows, output, listen, measure }: Args) -> Result<()> {
    let mut options = timing.apply(measure.live(&rows)?);
    let kinds = output.row_kinds(rows.by);
    let fields = output.fields.clone().unwrap_or_default();
    options.request.histogram = fields.names("mhz_hist");
    options.request.cmdline = fields.names("cmdline");
    options.kinds = kinds.clone();
    if listen.is_some() {
        options.kinds.extend([RowKind::Comm, RowKind::Cgroup]);
    }

    let server = listen.map(Server::bind).transpose()?;
    let sink = Sink::open(output.output.as_deref(), io::stdout())?;
    let asks_for_output =
        output.output.is_some() || output.format.is_some() || output.records.is_some();
    let layout = match output.format_for(&sink) {
        _ if server.is_some() && !asks_for_output => Layout::Silent,
        Format::Json => Layout::Json(JsonLines {
            origin: measure.origin(),
            records: output.only_records(),
            fields,
        }),
        Format::Table => Layout::Table(
            Table { kind: kinds[0], fields, sort: rows.sort, width: sink.size().0 },
            Box::default(),
        ),
    };
    let is_asked_for = output.names(RecordType::Finding);
    let (judges, streams_findings) = match &layout {
        Layout::Json(json) => [is_asked_for || json.records.is_none(); 2].into(),
        Layout::Table(..) => (true, is_asked_for),
        Layout::Silent => (false, false),
    };
    options.windows = judges;
    let watch = Watch {
        analysis: judges.then(Analysis::default),
        has_windows: false,
        layout,
        server,
        kinds,
        filter: rows.filter(),
        ranking: rows.ranking(),
        streams_findings,
        start: Start::default(),
    };
    follow(options, sink, watch)
}

impl Printer for Watch {
    fn start(&mut self, sink: &mut Sink, start: &Start) -> Result<()> {
        if let Some(server) = self.server.as_ref().filter(|_| self.start.version.is_empty()) {
            say(&format!("serving http://{}/metrics", server.local_addr()));
        }
        let filtered = start.filtered || self.ranking.hides();
        self.start = Start { filtered, findings: self.streams_findings, ..start.clone() };
        self.analysis.iter_mut().for_each(|analysis| analysis.start(start));
        match &mut self.layout {
            Layout::Json(json) => json.write_start(sink, &self.start)?,
            Layout::Table(table, _) => {
                write_gaps(&mut stderr(), start, Some(table), table.width)?;
            }
            Layout::Silent => {}
        }
        Ok(())
    }

    fn window(&mut self, window: &Interval) {
        self.analysis.iter_mut().for_each(|analysis| analysis.add(window));
        self.has_windows = true;
    }

    fn interval(&mut self, sink: &mut Sink, interval: Interval) -> Result<()> {
        self.write(sink, interval, false)
    }

    fn last_interval(&mut self, sink: &mut Sink, interval: Interval) -> Result<()> {
        self.write(sink, interval, true)
    }

    fn end(&mut self, sink: &mut Sink) -> Result<()> {
        let Layout::Table(table, totals) = &mut self.layout else { return Ok(()) };
        let findings = self
            .analysis
            .as_ref()
            .map(|analysis| analysis.findings_about(|row| self.filter.admits_row(row)));
        let (intervals, length) = (totals.intervals, totals.length);
        let mut rows = match std::mem::take(totals).finish() {
            Ok(rows) => rows,
            Err(reason) => writeln!(sink, "{reason}\n").map(|()| Vec::new())?,
        };
        self.ranking.apply(&mut rows);
        if intervals > 1 && !rows.is_empty() {
            writeln!(sink, "Totals of {length}")?;
            let room = room_for_totals(sink, self.ranking.top);
            table.write_totals(sink, &rows, room)?;
            writeln!(sink)?;
        }
        Ok(write_findings(sink, &findings.unwrap_or_default(), &rows, table.width)?)
    }
}

impl Watch {
    fn write(&mut self, sink: &mut Sink, mut interval: Interval, is_last: bool) -> Result<()> {
        if let Some(server) = &self.server {
            server.publish(&self.start, &interval);
        }
        if let Some(analysis) = &mut self.analysis {
            match std::mem::take(&mut self.has_windows) {
                true => analysis.add_hardware(&interval),
                false => analysis.add(&interval),
            }
            if self.streams_findings {
                interval.findings = analysis.news(|row| self.filter.admits_row(row), is_last);
            }
        }

        interval.narrow(&self.kinds, &self.filter);
        if let Layout::Table(table, totals) = &mut self.layout {
            totals.add(&interval, table.kind);
        }
        self.ranking.apply_to_interval(&mut interval);
        match &mut self.layout {
            Layout::Json(json) => json.write_interval(sink, &interval)?,
            Layout::Table(table, _) => {
                let (width, height) = sink.size();
                table.width = width;
                table.write_interval(
                    sink,
                    &interval,
                    if self.ranking.top.is_some() { usize::MAX } else { height },
                )?;
                if !interval.findings.is_empty() {
                    write_findings(sink, &interval.findings, [], width)?;
                    writeln!(sink)?;
                }
            }
            Layout::Silent => {}
        }
        Ok(())
    }
}
