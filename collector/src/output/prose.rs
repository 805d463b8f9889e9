//! The lines around tables: headlines and notes.

use std::io::{self, Write};

use super::table::percent;
use crate::record::{Frequency, Interval, Notice, Summary};
use crate::text::plain;

pub fn write_notes(out: &mut dyn Write, notices: &[Notice], width: usize) -> io::Result<()> {
    notices.iter().try_for_each(|notice| write_note(out, &notice.message, width))
}

pub fn write_note(out: &mut dyn Write, text: &str, width: usize) -> io::Result<()> {
    let options =
        textwrap::Options::new(width).initial_indent("note: ").subsequent_indent("      ");
    writeln!(out, "{}", textwrap::fill(&plain(text), options))
}

/// One line on the whole host in one interval.
pub fn headline(interval: &Interval) -> String {
    let summary = &interval.summary;
    let (time, busy) = (interval.ts.time_of_day(), busy(summary));
    let frequency = describe(&summary.frequency);
    let (length, switches) = (interval.interval_ns, summary.switches);
    format!("{time}Z  {length}  {busy}  {frequency}  {switches} switches")
}

/// The share of all CPUs' time in which they ran tasks.
pub fn busy(summary: &Summary) -> String {
    format!("busy {}%", percent(summary.capacity_ns - summary.idle_ns, summary.capacity_ns))
}

/// A frequency with its error and source, in words.
pub fn describe(frequency: &Frequency) -> String {
    let Some(mhz) = frequency.mhz else { return "MHz not measured".into() };
    let error = frequency.mhz_error.map(|error| format!(" +-{error}")).unwrap_or_default();
    let source = frequency.mhz_source.map(|source| format!(" ({source})")).unwrap_or_default();
    format!("{mhz}{error} MHz{source}")
}
