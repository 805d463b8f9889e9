//! `procfreq watch`.

use std::io::{self, Write};
use std::net::SocketAddr;

use anyhow::Result;

use super::gaps::write_gaps;
use super::measure::{MeasureOptions, TimingOptions};
use super::options::{Format, OutputOptions, RowOptions};
use super::say;
use super::stream::{Printer, follow};
use crate::analysis::{Analysis, write_findings};
use crate::output::json::JsonLines;
use crate::output::metrics::{Server, parse_address};
use crate::output::select::Ranking;
use crate::output::table::Table;
use crate::record::{Filter, Interval, RecordType, RowKind, Start};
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
    /// It ends with the findings of the whole run.
    Table(Table, Box<Analysis>),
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
    streams_findings: bool,
    start: Start,
}

pub fn run(Args { timing, rows, output, listen, measure }: Args) -> Result<()> {
    let mut options = timing.apply(measure.live(&rows)?);
    let kinds = output.row_kinds(rows.by);
    let fields = output.fields.clone().unwrap_or_default();
    options.request.histogram = fields.names("mhz_hist");
    options.kinds = kinds.clone();
    if listen.is_some() {
        options.kinds.extend([RowKind::Comm, RowKind::Cgroup]);
    }

    let server = listen.map(Server::bind).transpose()?;
    let sink = Sink::open(output.output.as_deref(), io::stdout())?;
    let asks_for_output =
        output.output.is_some() || output.format.is_some() || output.records.is_some();
    let streams_findings = output.names(RecordType::Finding);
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
    let watch = Watch {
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
        self.start = Start { filtered: start.filtered || self.ranking.hides(), ..start.clone() };
        match &mut self.layout {
            Layout::Json(json) => json.write_start(sink, &self.start)?,
            Layout::Table(table, analysis) => {
                analysis.start(start);
                write_gaps(&mut stderr(), start, Some(table), table.width)?;
            }
            Layout::Silent => {}
        }
        Ok(())
    }

    fn interval(&mut self, sink: &mut Sink, mut interval: Interval) -> Result<()> {
        if let Some(server) = &self.server {
            server.publish(&self.start, &interval);
        }
        if let Layout::Table(_, analysis) = &mut self.layout {
            analysis.add(&interval);
        }
        if self.streams_findings {
            let mut analysis = Analysis::default();
            analysis.start(&self.start);
            analysis.add(&interval);
            interval.findings = analysis.findings_about(|row| self.filter.admits_row(row));
        }

        interval.narrow(&self.kinds, &self.filter);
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
                    write_findings(sink, &interval.findings, width)?;
                    writeln!(sink)?;
                }
            }
            Layout::Silent => {}
        }
        Ok(())
    }

    fn end(&mut self, sink: &mut Sink) -> Result<()> {
        if let Layout::Table(table, analysis) = &self.layout {
            write_findings(
                sink,
                &analysis.findings_about(|row| self.filter.admits_row(row)),
                table.width,
            )?;
        }
        Ok(())
    }
}
