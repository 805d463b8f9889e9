//! Tables for people.

use std::io::{self, Write};

use super::columns::{Column, SPARE, Span, default_keys};
use super::fields::Fields;
use super::grid::{Align, Grid};
use super::prose::{headline, write_notes};
use crate::record::{Interval, Row, RowKind};
use crate::units::Nanos;

/// Stands for a value that was not measured.
pub const ABSENT: &str = "-";

/// Columns that join the default ones when some row has a value for them.
const WHEN_PRESENT: [&str; 2] = ["ipc", "limited_by"];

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
        if rows.iter().any(is_slowed_by_waking) {
            let place =
                defaults.iter().position(|&key| key == "cpu_wait_ns").map_or(0, |at| at + 1);
            defaults.insert(place, "runq_wake_ns");
        }
        // Every table shows a name, under one key or the other.
        let sort = self.sort.map(|column| column.key).filter(|&key| key != "comm");
        let extras = WHEN_PRESENT.into_iter().filter(is_present).chain(sort);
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
        let empty = defaults.iter().copied().filter(|key| !is_present(key));
        let spare = empty.filter(|key| ["quota_pct", "throttled_ns"].contains(key)).chain(SPARE);
        let place = |key| columns.iter().position(|column| column.key == key);
        grid.shed(spare.filter(|&key| !is_asked_for(key)).filter_map(place), self.width);
        grid.write(out, self.width)
    }

    /// Writes at most `room` totals, and how long the others ran.
    pub fn write_totals(&self, out: &mut dyn Write, rows: &[Row], room: usize) -> io::Result<()> {
        let (shown, hidden) = rows.split_at(rows.len().min(room));
        self.write_rows(out, shown, Span::Total)?;
        if !hidden.is_empty() {
            let run: Nanos = hidden.iter().filter_map(|row| row.usage.run_ns).sum();
            writeln!(out, "{} more rows ran {run}; --top N lists more", hidden.len())?;
        }
        Ok(())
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

/// Whether idle CPUs took so long to wake up for it that the other times no longer add up.
fn is_slowed_by_waking(Row { usage, .. }: &Row) -> bool {
    let all = [usage.run_ns, usage.runq_ns, usage.idle_ns].into_iter().flatten().sum();
    usage.runq_wake_ns.and_then(|waking| waking.share_of(all)) >= Some(0.02)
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
            text.contains(" SWITCH IDLE_EXITS\n") && text.lines().all(|line| line.len() <= 72),
            "{text}"
        );
    }

    fn table(kind: RowKind, width: usize) -> Vec<String> {
        let row = serde_json::json!({
            "pid": 4_000_000, "comm": "python3", "program": "python3 api.py", "mhz": 3000,
            "mhz_error": 30, "cgroup": "/system.slice/postgresql.service", "run_ns": 100_000_000,
            "runq_ns": 300_000_000, "runq_wake_ns": 250_000_000, "runq_max_ns": 30_000_000,
            "runq_hist": {"64": 1000, "32768": 1}, "sleep_ns": {"socket": 5, "futex": 1},
        });
        let table = Table { kind, fields: Fields::default(), sort: None, width };
        let (rows, mut out) = ([serde_json::from_value(row).unwrap()], Vec::new());
        table.write_rows(&mut out, &rows, Span::Interval(Nanos(1_000_000_000))).unwrap();
        let squeeze = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        String::from_utf8(out).unwrap().lines().map(squeeze).collect()
    }

    #[test]
    fn waking_is_not_shown_as_waiting() {
        assert_eq!(
            table(RowKind::Process, 200),
            [
                "PID COMM MHZ +- RUN% WAIT% WAKING% BLOCK% IDLE% SLEEP P99 MAXWAIT SWITCH CPU",
                "4000000 python3 api.py 3000 30 10.0 5.0 25.0 - - socket 64.0us 30.0ms - -"
            ]
        );
    }

    #[test]
    fn a_narrow_table_keeps_the_reason_and_the_longest_wait() {
        for kind in <RowKind as strum::VariantArray>::VARIANTS {
            let heading = &table(*kind, 72)[0];
            assert!(heading.contains("SLEEP") && heading.contains("MAXWAIT"), "{heading}");
        }
        assert!(!table(RowKind::Process, 72)[0].contains("+-"));
    }
}
