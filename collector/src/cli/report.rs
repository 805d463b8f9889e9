//! `procfreq report`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::options::{Format, OutputOptions, RowOptions, parse_duration};
use super::{BadUsage, say};
use crate::analysis::write_findings;
use crate::output::json::JsonLines;
use crate::output::table::Table;
use crate::record::{Comparison, RecordType, Timestamp};
use crate::report::compare::compare;
use crate::report::text::write_comparison_table;
use crate::report::{HostReport, Query, Report, html};
use crate::system::safe_open::open_safely;
use crate::system::sink::Sink;
use crate::system::stdio::stdout;
use crate::units::Nanos;

/// A terminal's lines that are left for the headline and the findings, and the fewest rows.
const RESERVED_LINES: usize = 14;
const MIN_ROWS: usize = 10;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Recordings, plain or in gzip. - is the standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    window: Window,
    /// Compare CPU time with this earlier recording, by name or by cgroup
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Also write one self-contained page to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    #[command(flatten)]
    rows: RowOptions,
    #[command(flatten)]
    output: OutputOptions,
}

/// The part of some recordings to read.
#[derive(clap::Args, Debug)]
pub struct Window {
    /// Leave out what ended before this time: RFC 3339 (UTC without an offset), or such as 10m for ten minutes ago
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    pub since: Option<Timestamp>,
    /// Leave out what ended after this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    pub until: Option<Timestamp>,
}

impl Window {
    pub fn check(&self) -> Result<()> {
        if self.since.zip(self.until).is_some_and(|(since, until)| since > until) {
            bail!(BadUsage("--since is later than --until".into()));
        }
        Ok(())
    }
}

pub fn run(mut args: Args) -> Result<()> {
    let kinds = args.output.row_kinds(args.rows.by);
    args.rows.by = kinds[0];
    args.check()?;
    crate::heap::keep_what_is_freed();
    let query = Query {
        by: args.rows.by,
        filter: args.rows.filter(),
        wants_samples: args.baseline.is_some(),
        ..Query::default()
    };
    let read_baseline =
        |path| Report::read(std::slice::from_ref(path), &query).context("--baseline");
    let baseline = args.baseline.as_ref().map(read_baseline).transpose()?;
    let (since, until, wants_timeline) =
        (args.window.since, args.window.until, args.html.is_some());
    let Report { mut hosts, samples, mut notes } =
        Report::read(&args.files, &Query { since, until, wants_timeline, ..query })?;

    for kind in &kinds[1..] {
        notes
            .push(format!("a report has one kind of row; for `{kind}` records, use `--by {kind}`"));
    }
    let ranking = args.rows.ranking();
    hosts.iter_mut().flat_map(|host| host.rows.values_mut()).for_each(|rows| ranking.apply(rows));
    if !args.output.fields.as_ref().is_some_and(|fields| fields.names("cmdline")) {
        hosts.iter_mut().for_each(HostReport::remove_command_lines);
    }
    let mut comparisons = None;
    if let Some(baseline) = baseline {
        notes.extend(baseline.notes.iter().map(|note| format!("baseline: {note}")));
        let all = comparisons.insert(compare(baseline.samples, samples)?);
        let ran_enough =
            |one: &Comparison| one.run_ns.max(one.baseline_run_ns) >= ranking.min_run.max(Nanos(1));
        all.retain(|one| one.wall.real_ns.is_some() || ran_enough(one));
        all.truncate(ranking.top.unwrap_or(usize::MAX));
    }

    if let Some(path) = &args.html {
        write_page(path, &html::page(&hosts, comparisons.as_deref().unwrap_or_default(), &notes))?;
    }
    let written = match args.html.as_deref() {
        Some(path) if is_stream(path) && args.output.output.is_none() => Ok(()),
        _ => args.write(&hosts, comparisons.as_deref()),
    };
    notes.iter().for_each(|note| say(note));
    // The process is about to end, and to free each row would take a tenth of its time.
    std::mem::forget(hosts);
    written
}

impl Args {
    fn check(&self) -> Result<()> {
        if self.files.iter().chain(&self.baseline).filter(|path| is_stream(path)).count() > 1 {
            bail!(BadUsage("the standard input can be read only once; name `-` once".into()));
        }
        self.window.check()?;
        // `report --html a.jsonl b.jsonl` must not destroy a recording.
        if let Some(path) = self.html.as_ref().filter(|path| !is_stream(path) && path.is_file()) {
            let mut head = Vec::new();
            File::open(path)
                .and_then(|file| file.take(html::SIGNATURE.len() as u64).read_to_end(&mut head))
                .with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(
                head.is_empty() || head.eq_ignore_ascii_case(html::SIGNATURE.as_bytes()),
                "--html would overwrite {}, which is not a page; name another file",
                path.display()
            );
        }
        Ok(())
    }

    fn write(&self, hosts: &[HostReport], comparisons: Option<&[Comparison]>) -> Result<()> {
        let mut out = Sink::open(self.output.output.as_deref(), io::stdout())?;
        let fields = self.output.fields.clone().unwrap_or_default();
        let records = self.output.records_of_totals();
        if self.output.format.unwrap_or(Format::usual_for(&out)) == Format::Json {
            let usual = [RecordType::Comparison, RecordType::Finding];
            let of_comparison = || usual.into_iter().chain(self.output.named_totals()).collect();
            let records = records.or(comparisons.map(|_| of_comparison()));
            let json = JsonLines { records, fields, ..JsonLines::default() };
            for (index, host) in hosts.iter().enumerate() {
                // A comparison spans all hosts, so it is written once, in the name of the first.
                let comparisons = comparisons.filter(|_| index == 0).unwrap_or_default();
                host.write_json(&mut out, &json, comparisons)?;
            }
            return Ok(out.flush()?);
        }

        let width = out.size().0;
        let room = room_for_totals(&out, self.rows.top);
        let table = Table { kind: self.rows.by, fields, sort: self.rows.sort, width };
        let only_findings = records == Some(vec![RecordType::Finding]);
        let comparisons = comparisons.filter(|_| !only_findings);
        if let Some(comparisons) = comparisons {
            write_comparison_table(&mut out, comparisons, width, room)?;
        }
        for (index, host) in hosts.iter().enumerate() {
            if index > 0 || comparisons.is_some() {
                writeln!(out)?;
            }
            if comparisons.is_none() && !only_findings {
                host.write_table(&mut out, &table, room)?;
            } else {
                if hosts.len() > 1 {
                    host.write_headline(&mut out, width)?;
                }
                write_findings(&mut out, &host.findings, &host.busiest, width)?;
            }
        }
        Ok(out.flush()?)
    }
}

/// How many rows of totals leave room for the findings below them, unless `--top` has chosen.
pub fn room_for_totals(out: &Sink, top: Option<usize>) -> usize {
    top.map_or(out.size().1.saturating_sub(RESERVED_LINES).max(MIN_ROWS), |_| usize::MAX)
}

fn is_stream(path: &Path) -> bool {
    path == Path::new("-")
}

fn write_page(path: &Path, page: &str) -> Result<()> {
    let mut out: Box<dyn Write> = match is_stream(path) {
        true => Box::new(stdout()),
        false => Box::new(open_safely(path, rustix::fs::OFlags::TRUNC)?),
    };
    writeln!(out, "{page}").with_context(|| format!("cannot write to {}", path.display()))
}

/// Records and tables are in UTC, so a time without an offset is too.
fn parse_time(text: &str) -> Result<Timestamp, String> {
    let text = text.trim();
    let ago = || {
        let span = text.trim_start_matches('-').trim_end_matches("ago");
        // A bare number could be meant as seconds since 1970.
        let span = parse_duration(span).ok().filter(|_| span.trim().parse::<f64>().is_err())?;
        Some(Timestamp::now().before(span.into()))
    };
    text.parse().ok().or_else(ago).ok_or_else(|| {
        "write a time like 2027-03-01T14:05:00Z, \"2027-03-01 15:05+01:00\" or 2027-03-01, or 10m \
         for ten minutes ago"
            .into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_read_as_people_type_them() {
        let noon = jiff::Timestamp::from_second(1_803_902_400).map(Timestamp);
        for text in ["2027-03-01T12:00:00Z", "2027-03-01 13:00+01:00", "2027-03-01 12:00"] {
            assert_eq!(parse_time(text).ok(), noon.as_ref().ok().copied(), "{text}");
        }
        for text in ["1h", "-1h", "60min ago"] {
            let age = parse_time(text).unwrap().0.duration_until(jiff::Timestamp::now());
            assert_eq!(age.as_hours(), 1, "{text}");
        }
        for text in ["", "12:00", "1803902400", "01/03/2027"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
