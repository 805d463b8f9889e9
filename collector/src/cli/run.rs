//! `procfreq run`.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use procfreq_zones::protocol::Ledger;

use super::gaps::write_gaps;
use super::measure::MeasureOptions;
use super::options::{Format, OutputOptions, RowOptions};
use super::{BadUsage, say};
use crate::analysis::{Analysis, write_findings};
use crate::kernel::Zones;
use crate::live::{Conclusion, Session};
use crate::output::columns::Span;
use crate::output::json::JsonLines;
use crate::output::prose::{write_command, write_notes};
use crate::output::table::Table;
use crate::output::zones::write_zones;
use crate::record::{
    Command, Finding, Interval, Notice, Record, Row, RowKind, Start, Timestamp, Usage, Wait, Zone,
};
use crate::system::child::{Ended, Launcher};
use crate::system::sink::Sink;
use crate::system::zone_file::ZoneFile;
use crate::units::Nanos;

/// The rows that a table shows unless `--top` says otherwise.
const TABLE_ROWS: usize = 15;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    /// Run it N times, so that `report --baseline` knows the spread. A failure ends the series
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Observe zones on a kernel before 6.14 too, where that slows every system call of the host
    #[arg(long)]
    zones: bool,
    #[command(flatten)]
    rows: RowOptions,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    measure: MeasureOptions,
}

/// One run of the command.
struct Outcome {
    ts: Timestamp,
    notices: Vec<Notice>,
    rows: BTreeMap<RowKind, Vec<Row>>,
    waits: Vec<Wait>,
    zones: Vec<Zone>,
    findings: Vec<Finding>,
    command: Command,
}

/// Sets `status` to the command's as soon as that is known.
pub fn run(args: Args, status: &mut ExitCode) -> Result<()> {
    ensure!(
        args.rows.pid.is_empty(),
        BadUsage("--pid does not apply to `run`; use `procfreq watch --pid`".into())
    );
    let mut options = args.measure.live(&args.rows)?;
    let fields = args.output.fields.clone().unwrap_or_default();
    options.request.histogram = fields.names("mhz_hist");
    options.request.cmdline = fields.names("cmdline");
    options.kinds = args.output.row_kinds(args.rows.by);
    options.only_tree = true;
    options.request.zones = if args.zones { Zones::Always } else { Zones::IfFree };
    options.request.add_instructions()?;
    let mut sink = Sink::open(args.output.output.as_deref(), io::stderr())?;
    let json = (args.output.format_for(&sink) == Format::Json).then(|| JsonLines {
        origin: args.measure.origin(),
        records: args.output.records_of_totals(),
        fields: fields.clone(),
    });
    let table =
        Table { kind: options.kinds[0], fields, sort: args.rows.sort, width: sink.size().0 };

    let launcher = Launcher::new();
    let mut session = Session::start(options)?;
    let start = Start {
        filtered: session.start_record().filtered || args.rows.ranking().hides(),
        ..session.start_record().clone()
    };
    let started_at = Timestamp::now();
    for repetition in 1..=args.repeat {
        if repetition > 1 {
            session.cut()?;
        }
        // A full or read-only temporary folder must not keep the command from running.
        let zone_file = ZoneFile::new(launcher.uid());
        let ended = match launcher
            .run(&args.command, &Vec::from_iter(zone_file.as_ref().map(ZoneFile::variable)))
        {
            Ok(ended) => ended,
            Err(error) => {
                say(&format!("cannot run {}: {error}", args.command[0].display()));
                *status =
                    ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
                return Ok(());
            }
        };
        *status = ExitCode::from(
            ended.status.code().or(ended.status.signal().map(|signal| 128 + signal)).unwrap_or(1)
                as u8,
        );
        let outcome =
            conclude(&mut session, &args, &start, &ended, zone_file.and_then(|file| file.read()))?;
        match &json {
            Some(json) => {
                if repetition == 1 {
                    json.write(&mut sink, started_at, Record::Start(&start))?;
                }
                write_json(&mut sink, json, &outcome)?;
            }
            None => write_table(
                &mut sink,
                &table,
                &args,
                (repetition == 1).then_some(&start),
                &outcome,
            )?,
        }
        sink.flush()?;
        if ended.was_interrupted && ended.status.signal() == Some(libc::SIGINT) {
            // A shell stops its script only if the foreground process dies of the interrupt.
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::INT)?;
        }
        if !ended.status.success() || ended.was_interrupted {
            break;
        }
    }
    Ok(())
}

fn conclude(
    session: &mut Session,
    args: &Args,
    start: &Start,
    ended: &Ended,
    ledger: io::Result<Ledger>,
) -> Result<Outcome> {
    let no_file = ledger.as_ref().err().map(|error| {
        Notice::new("zones_incomplete", format!("zones cannot be reported: {error}; set TMPDIR"))
    });
    let Conclusion { mut interval, tree: usage, exits_without_rows, zones } =
        session.conclude(ended.pid, ended.real.into(), &ledger.unwrap_or_default())?;
    interval.notices.extend(no_file);
    let tree = || interval.rows(RowKind::Process).iter().filter(|row| row.in_tree);
    let program =
        std::path::Path::new(&args.command[0]).file_name().unwrap_or_default().to_string_lossy();
    let command = Command {
        comm: tree()
            .find(|row| row.pid == Some(ended.pid))
            .and_then(|row| row.comm.clone())
            .unwrap_or(program.into()),
        exit_code: ended.status.code(),
        signal: ended.status.signal(),
        real_ns: ended.real.into(),
        processes: tree().count() as u64 + exits_without_rows,
        wall: Default::default(),
        usage: Usage { user_ns: Some(ended.user.into()), sys_ns: Some(ended.sys.into()), ..usage },
    };

    let filter = args.rows.filter();
    let mut analysis = Analysis::default();
    analysis.start(start);
    analysis.add(&interval);
    let keys: HashSet<_> = tree().map(|row| row.process_key.clone()).collect();
    let findings =
        analysis.findings_about(|row| keys.contains(&row.process_key) && filter.admits_row(row));

    interval.waits.retain(|wait| keys.contains(&wait.process_key));
    interval.narrow(&args.output.row_kinds(args.rows.by), &filter);
    for rows in interval.rows.values_mut() {
        rows.retain(|row| row.in_tree || row.pid.is_none());
        args.rows.ranking().apply(rows);
    }
    let notices = interval.troubles();
    let Interval { ts, rows, waits, .. } = interval;
    Ok(Outcome { ts, notices, rows, waits, zones, findings, command })
}

fn write_json(sink: &mut Sink, json: &JsonLines, outcome: &Outcome) -> io::Result<()> {
    let rows = outcome.rows.iter().flat_map(|(kind, rows)| rows.iter().map(|row| kind.total(row)));
    (outcome.notices.iter().map(Record::Notice))
        .chain(rows)
        .chain(outcome.waits.iter().map(Record::Wait))
        .chain(outcome.zones.iter().map(Record::Zone))
        .chain(outcome.findings.iter().map(Record::Finding))
        .chain([Record::Command(&outcome.command)])
        .try_for_each(|record| json.write(sink, outcome.ts, record))
}

fn write_table(
    sink: &mut Sink,
    table: &Table,
    args: &Args,
    start: Option<&Start>,
    outcome: &Outcome,
) -> io::Result<()> {
    writeln!(sink)?;
    let rows = outcome.rows.get(&table.kind).map_or(&[][..], Vec::as_slice);
    let (shown, hidden) = rows.split_at(rows.len().min(args.rows.top.unwrap_or(TABLE_ROWS)));
    table.write_rows(sink, shown, Span::Total)?;
    if !hidden.is_empty() {
        let run: Nanos = hidden.iter().filter_map(|row| row.usage.run_ns).sum();
        writeln!(sink, "{} more rows ran {run}; see --top and --by comm", hidden.len())?;
    }
    writeln!(sink)?;
    if !outcome.zones.is_empty() {
        write_zones(sink, &outcome.zones, table.width)?;
        writeln!(sink)?;
    }
    write_command(sink, &outcome.command)?;
    write_notes(sink, &outcome.notices, table.width)?;
    start.map_or(Ok(()), |start| write_gaps(sink, start, Some(table), table.width))?;
    write_findings(sink, &outcome.findings, rows, table.width)
}
