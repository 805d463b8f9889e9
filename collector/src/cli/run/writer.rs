//! Writes a command's intervals and totals, as JSON lines or as tables.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};

use anyhow::Result;

use super::Args;
use crate::analysis::{Analysis, write_findings};
use crate::cli::gaps::write_gaps;
use crate::cli::options::Format;
use crate::live::Conclusion;
use crate::output::command::write_command;
use crate::output::json::JsonLines;
use crate::output::prose::write_notes;
use crate::output::table::Table;
use crate::output::zones::write_zones;
use crate::record::{Command, Interval, Record, RowKind, Start, Timestamp, Zone};
use crate::system::sink::Sink;

/// The rows that a table shows unless `--top` says otherwise. More processes are grouped by program.
const TABLE_ROWS: usize = 15;

pub struct Writer<'a> {
    args: &'a Args,
    sink: Sink,
    /// `None` writes tables.
    json: Option<JsonLines>,
    table: Table,
    /// The kinds of row that it needs.
    pub kinds: Vec<RowKind>,
    start: Start,
    /// When the programs were attached, until `start` has been written.
    unwritten_start: Option<Timestamp>,
    /// Of the running repetition.
    analysis: Analysis,
}

impl<'a> Writer<'a> {
    pub fn open(args: &'a Args) -> Result<Self> {
        let sink = Sink::open(args.output.output.as_deref(), io::stderr())?;
        let fields = args.output.fields.clone().unwrap_or_default();
        let json = (args.output.format_for(&sink) == Format::Json).then(|| JsonLines {
            origin: args.measure.origin(),
            records: args.output.only_records(),
            fields: fields.clone(),
        });
        let mut kinds = args.output.row_kinds(args.rows.by);
        if json.is_none() && kinds == [RowKind::Process] {
            kinds.push(RowKind::Program);
        }
        let table = Table { kind: kinds[0], fields, sort: args.rows.sort, width: sink.size().0 };
        let (start, analysis) = Default::default();
        Ok(Self { args, sink, json, table, kinds, start, unwritten_start: None, analysis })
    }

    pub fn output(&self) -> &File {
        self.sink.file()
    }

    /// It is written with the first records, so that it does not come before the command's output.
    pub fn set_start(&mut self, start: &Start) {
        let hides = self.args.rows.ranking().hides() || self.args.interval.is_some();
        self.start = Start { filtered: start.filtered || hides, ..start.clone() };
        self.unwritten_start = Some(Timestamp::now());
        self.analysis.start(start);
    }

    pub fn write_interval(&mut self, mut interval: Interval) -> Result<()> {
        self.analysis.add(&interval);
        self.choose_rows(&mut interval);
        match &self.json {
            Some(json) => {
                if let Some(ts) = self.unwritten_start.take() {
                    json.write(&mut self.sink, ts, Record::Start(&self.start))?;
                }
                json.write_interval(&mut self.sink, &interval)?;
            }
            None => {
                let height = if self.args.rows.top.is_some() { usize::MAX } else { TABLE_ROWS };
                self.table.write_interval(&mut self.sink, &interval, height)?;
            }
        }
        Ok(self.sink.flush()?)
    }

    pub fn write_totals(&mut self, conclusion: Conclusion, command: &Command) -> Result<()> {
        let Conclusion { interval: mut whole, zones, .. } = conclusion;
        let mut analysis = std::mem::take(&mut self.analysis);
        self.analysis.start(&self.start);
        if self.args.interval.is_none() {
            analysis.add(&whole);
        }
        let filter = self.args.rows.filter();
        let tree = whole.rows(RowKind::Process).iter().filter(|row| row.in_tree);
        let keys: HashSet<_> = tree.map(|row| &row.process_key).collect();
        whole.findings = analysis
            .findings_about(|row| keys.contains(&row.process_key) && filter.admits_row(row));
        self.choose_rows(&mut whole);
        match self.json.clone() {
            Some(json) => self.write_json(json, &whole, &zones, command)?,
            None => self.write_tables(&whole, &zones, command)?,
        }
        Ok(self.sink.flush()?)
    }

    fn choose_rows(&self, interval: &mut Interval) {
        interval.narrow(&self.kinds, &self.args.rows.filter());
        for rows in interval.rows.values_mut() {
            rows.retain(|row| row.in_tree || row.pid.is_none());
        }
        self.args.rows.ranking().apply_to_interval(interval);
    }

    fn write_json(
        &mut self,
        mut json: JsonLines,
        whole: &Interval,
        zones: &[Zone],
        command: &Command,
    ) -> io::Result<()> {
        json.records = self.args.output.records_of_totals();
        if let Some(ts) = self.unwritten_start.take() {
            json.write(&mut self.sink, ts, Record::Start(&self.start))?;
        }
        let rows =
            whole.rows.iter().flat_map(|(kind, rows)| rows.iter().map(|row| kind.total(row)));
        (whole.troubles().iter().map(Record::Notice))
            .chain(rows)
            .chain(whole.waits.iter().map(Record::Wait))
            .chain(zones.iter().map(Record::Zone))
            .chain(whole.findings.iter().map(Record::Finding))
            .chain([Record::Command(command)])
            .try_for_each(|record| json.write(&mut self.sink, whole.ts, record))
    }

    fn write_tables(
        &mut self,
        whole: &Interval,
        zones: &[Zone],
        command: &Command,
    ) -> io::Result<()> {
        let (sink, table, width) = (&mut self.sink, &self.table, self.table.width);
        let (rows, programs) = (whole.rows(table.kind), whole.rows(RowKind::Program));
        let mut room = self.args.rows.top.unwrap_or(TABLE_ROWS);
        writeln!(sink)?;
        if table.kind == RowKind::Process && rows.len() > room {
            room = room.div_ceil(2);
            let by_program =
                Table { kind: RowKind::Program, fields: Default::default(), ..table.clone() };
            by_program.write_totals(sink, programs, room)?;
            writeln!(sink)?;
        }
        table.write_totals(sink, rows, room)?;
        writeln!(sink)?;
        if !zones.is_empty() {
            write_zones(sink, zones, width)?;
            writeln!(sink)?;
        }
        write_command(sink, command, width)?;
        write_notes(sink, &whole.troubles(), width)?;
        if self.unwritten_start.take().is_some() {
            write_gaps(sink, &self.start, Some(table), width)?;
        }
        write_findings(sink, &whole.findings, rows, width)
    }
}
