//! Tables for people.

use std::io::{self, Write};

use super::columns::{Column, Span, default_keys};
use super::fields::Fields;
use super::grid::{Align, Grid};
use super::prose::{headline, write_notes};
use crate::record::{Interval, Row, RowKind};
use crate::units::Nanos;

/// Stands for a value that was not measured.
pub const ABSENT: &str = "-";

/// Columns that join the default ones when some row has a value for them.
const WHEN_PRESENT: [&str; 2] = ["ipc", "limited_by"];

/// Default columns that make room for others on a narrow terminal.
const SPARE: [&str; 3] = ["runq_max_ns", "switches", "top_cpu"];

/// How to lay out rows.
#[derive(Clone, Debug)]
pub struct Table {
    pub kind: RowKind,
    pub fields: Fields,
    /// The column that rows are sorted by, which is shown even if it is not a default one.
    pub sort: Option<&'static Column>,
    /// The longest line, in terminal cells.
    pub width: usize,
}

impl Table {
    /// Writes a heading and one line for each row.
    pub fn write_rows(&self, out: &mut dyn Write, rows: &[Row], span: Span) -> io::Result<()> {
        let mut defaults = default_keys(self.kind);
        let is_present = |key: &&str| {
            Column::find(key).is_some_and(|c| rows.iter().any(|row| c.cell(row, span).is_some()))
        };
        let extras =
            WHEN_PRESENT.into_iter().filter(is_present).chain(self.sort.map(|column| column.key));
        for key in extras.chain(["events"]) {
            if !defaults.contains(&key) {
                defaults.push(key);
            }
        }
        let keys = self.fields.apply(&defaults);
        let columns: Vec<&Column> = keys
            .iter()
            .filter(|key| **key != "events")
            .filter_map(|key| Column::named(key))
            .collect();
        // Each perf event gets a column of its own.
        let events: std::collections::BTreeSet<&str> = match keys.contains(&"events") {
            true => {
                rows.iter().flat_map(|row| row.usage.events.keys().map(|name| &**name)).collect()
            }
            false => Default::default(),
        };

        let headings = columns.iter().map(|column| (column.heading(span), column.align()));
        let mut grid = Grid::new(
            headings.chain(events.iter().map(|name| (name.to_uppercase(), Align::Right))),
        );
        for row in rows {
            let counts = events.iter().map(|name| row.usage.events.get(*name).map(u64::to_string));
            let cells = columns.iter().map(|column| column.cell(row, span)).chain(counts);
            grid.push(cells.map(|cell| cell.unwrap_or_else(|| ABSENT.into())));
        }
        let is_asked_for =
            |key| self.fields.names(key) || self.sort.is_some_and(|sort| sort.key == key);
        let is_spare = |place: &usize| {
            SPARE.contains(&columns[*place].key) && !is_asked_for(columns[*place].key)
        };
        grid.shed(&Vec::from_iter((0..columns.len()).filter(is_spare)), self.width);
        grid.write(out, self.width)
    }

    /// Writes an interval's headline, its notices and as many rows as fit in `height` lines.
    pub fn write_interval(
        &self,
        out: &mut dyn Write,
        interval: &Interval,
        height: usize,
    ) -> io::Result<()> {
        writeln!(out, "{}", headline(interval))?;
        let notes = interval.troubles();
        write_notes(out, &notes, self.width)?;

        // The headline, the heading, the line about hidden rows, a blank line and the cursor.
        let room = height.saturating_sub(notes.len() + 5).max(1);
        let rows = interval.rows(self.kind);
        let (shown, hidden) = rows.split_at(rows.len().min(room));
        self.write_rows(out, shown, Span::Interval(interval.interval_ns))?;
        if !hidden.is_empty() {
            let run: Nanos = hidden.iter().filter_map(|row| row.usage.run_ns).sum();
            writeln!(
                out,
                "{} more rows ran {}% of a CPU",
                hidden.len(),
                percent(run, interval.interval_ns)
            )?;
        }
        writeln!(out)
    }
}

/// `part` in percent of `whole`, to one decimal.
pub fn percent(part: Nanos, whole: Nanos) -> String {
    part.share_of(whole).map_or(ABSENT.into(), |share| format!("{:.1}", share * 100.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn default_columns_make_room_for_those_that_were_asked_for() {
        let (fields, sort) = ("+switches".parse().unwrap(), Column::find("idle_exits"));
        let table = Table { kind: RowKind::Process, fields, sort, width: 72 };
        let row =
            Row { pid: Some(4_000_000), comm: Some("fifteen-letters".into()), ..Row::default() };
        let mut out = Vec::new();
        table.write_rows(&mut out, &[row], Span::Total).unwrap();
        let text = String::from_utf8(out).unwrap();
        assert!(
            text.contains("IDLE SWITCH IDLE_EXITS\n") && text.lines().all(|line| line.len() <= 72),
            "{text}"
        );
    }
}
