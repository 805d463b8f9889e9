//! A report as tables, or as JSON lines.

use std::io::{self, Write};

use super::HostReport;
use super::compare::signed;
use crate::analysis::write_findings;
use crate::output::command::write_command;
use crate::output::grid::{Align, Grid};
use crate::output::json::JsonLines;
use crate::output::prose::describe;
use crate::output::table::{ABSENT, Table, percent};
use crate::record::{Comparison, Record, Timestamp, Verdict, WallChange};
use crate::text::plain;
use crate::units::Nanos;

/// Below a comparison's table, this many changes are spelled out.
const SENTENCES: usize = 3;

impl HostReport {
    /// When its last record was made.
    fn ts(&self) -> Timestamp {
        self.period.map(|period| period.to).unwrap_or_default()
    }

    /// What was recorded, and how the host fared, in short phrases.
    pub fn facts(&self) -> Vec<String> {
        let mut facts = Vec::new();
        facts.extend(self.period.map(|period| format!("{:.0} to {:.0}", period.from, period.to)));
        if self.runs > 1 {
            facts.push(format!("{} runs", self.runs));
        }
        if self.intervals > 0 {
            let plural = if self.intervals == 1 { "" } else { "s" };
            facts.push(format!("{} in {} interval{plural}", self.length, self.intervals));
        }
        if self.capacity > Nanos::ZERO {
            facts.push(format!("busy {}%", percent(self.capacity - self.idle, self.capacity)));
            facts.push(describe(&self.frequency));
        }
        facts
    }

    pub fn write_headline(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        let mut line = plain(&self.origin.hostname).into_owned();
        for fact in self.facts() {
            if line.len() + 2 + fact.len() > width {
                writeln!(out, "{}", std::mem::take(&mut line))?;
            }
            line.extend([if line.is_empty() { "" } else { "  " }, &fact]);
        }
        writeln!(out, "{line}")
    }

    /// Writes at most `room` rows of each kind. `table` gives everything but the kind.
    pub fn write_table(&self, out: &mut dyn Write, table: &Table, room: usize) -> io::Result<()> {
        self.write_headline(out, table.width)?;
        for (&kind, rows) in &self.rows {
            Table { kind, ..table.clone() }.write_totals(out, rows, room)?;
        }
        match &self.commands[..] {
            [] => {}
            [command] => write_command(out, command, table.width)?,
            commands => writeln!(out, "The rows are from {} commands.", commands.len())?,
        }
        writeln!(out)?;
        write_findings(out, &self.findings, &self.busiest, table.width)
    }

    /// Writes `comparisons`, and then totals, waits, findings and commands in the order in which `run` does.
    pub fn write_json(
        &self,
        out: &mut impl Write,
        json: &JsonLines,
        comparisons: &[Comparison],
    ) -> io::Result<()> {
        let (json, ts) = (JsonLines { origin: self.origin.clone(), ..json.clone() }, self.ts());
        let rows = self.rows.iter().flat_map(|(kind, rows)| rows.iter().map(|row| kind.total(row)));
        let records = comparisons
            .iter()
            .map(Record::Comparison)
            .chain(rows)
            .chain(self.waits.iter().map(Record::Wait))
            .chain(self.findings.iter().map(Record::Finding))
            .chain(self.commands.iter().map(Record::Command));
        json.write_all(out, ts, &Vec::from_iter(records))
    }
}

pub const COMPARISON_HEADINGS: [&str; 8] =
    ["NAME", "BEFORE", "AFTER", "CHANGE", "+-", "CYCLES", "CLOCK", "VERDICT"];

/// The cells under [`COMPARISON_HEADINGS`].
pub fn comparison_cells(comparison: &Comparison) -> [String; 8] {
    let part = |change: Option<i64>| change.map_or(ABSENT.into(), signed);
    [
        comparison.name().to_owned(),
        comparison.baseline_run_ns.to_string(),
        comparison.run_ns.to_string(),
        signed(comparison.change_ns),
        comparison.margin_ns.to_string(),
        part(comparison.cycles_change_ns),
        part(comparison.clock_change_ns),
        comparison.verdict.to_string(),
    ]
}

/// The sentences of the first comparison, and of the largest changes that are beyond doubt.
pub fn comparison_sentences(comparisons: &[Comparison]) -> impl Iterator<Item = &str> {
    let is_firm = |c: &&Comparison| matches!(c.verdict, Verdict::More | Verdict::Less);
    let others = comparisons.iter().skip(1).filter(is_firm);
    comparisons.first().into_iter().chain(others).take(SENTENCES).map(|c| c.message.as_str())
}

pub fn write_comparison_table(
    out: &mut dyn Write,
    comparisons: &[Comparison],
    width: usize,
    room: usize,
) -> io::Result<()> {
    let Some(first) = comparisons.first() else { return writeln!(out, "Nothing to compare.") };
    write_wall_change(out, &first.wall, width)?;
    writeln!(out, "CPU time per {}, and the parts of its change", first.per)?;
    let align =
        |heading| if matches!(heading, "NAME" | "VERDICT") { Align::Left } else { Align::Right };
    let mut grid = Grid::new(COMPARISON_HEADINGS.map(|heading| (heading, align(heading))));
    comparisons.iter().take(room).for_each(|comparison| grid.push(comparison_cells(comparison)));
    grid.write(out, width)?;
    if comparisons.len() > room {
        writeln!(out, "{} more changed less; --top N lists more", comparisons.len() - room)?;
    }
    writeln!(out)?;
    comparison_sentences(comparisons)
        .try_for_each(|sentence| writeln!(out, "{}", textwrap::fill(&plain(sentence), width)))
}

fn write_wall_change(out: &mut dyn Write, wall: &WallChange, width: usize) -> io::Result<()> {
    let WallChange {
        baseline_real_ns: Some(before),
        real_ns: Some(after),
        real_change_ns: Some(change),
        real_margin_ns: Some(margin),
        ..
    } = *wall
    else {
        return Ok(());
    };
    writeln!(out, "Wall time per run, {before} to {after}, and the estimated parts of its change")?;
    let mut grid = Grid::new([
        ("PART", Align::Left),
        ("CHANGE", Align::Right),
        ("+-", Align::Right),
        ("VERDICT", Align::Left),
    ]);
    for (name, change, margin) in [("wall time", change, margin)].into_iter().chain(wall.parts()) {
        let verdict = Verdict::of_change(change as f64, margin.0 as f64);
        grid.push([name.to_owned(), signed(change), margin.to_string(), verdict.to_string()]);
    }
    grid.write(out, width)?;
    writeln!(out)
}
