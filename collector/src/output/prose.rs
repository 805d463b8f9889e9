//! The lines around tables: headlines, notes and a command's totals.

use std::io::{self, Write};

use super::table::{ABSENT, percent};
use super::text::plain;
use crate::record::{Command, Frequency, Interval, Notice, Summary};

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

/// Writes the totals of a command and its descendants.
pub fn write_command(out: &mut dyn Write, command: &Command) -> io::Result<()> {
    let Command { usage, real_ns, processes, .. } = command;
    let end = match (command.exit_code, command.signal) {
        (Some(code), _) => format!("exit code {code}"),
        (None, Some(signal)) => format!("signal {signal}"),
        (None, None) => "no status".into(),
    };
    let noun = if *processes == 1 { "process" } else { "processes" };
    writeln!(out, "{}: {end}, {processes} {noun}", plain(&command.comm))?;
    writeln!(out, "  frequency  {}", describe(&usage.frequency))?;
    let [user_ns, sys_ns] = [usage.user_ns, usage.sys_ns]
        .map(|time| time.map_or(ABSENT.into(), |time| time.to_string()));
    writeln!(out, "  time       {real_ns} real, {user_ns} user, {sys_ns} sys")?;
    let times = [
        (usage.run_ns, "ran"),
        (usage.steal_ns, "stolen"),
        (usage.runq_ns, "waited"),
        (usage.blocked_ns, "blocked"),
        (usage.idle_ns, "idle"),
    ];
    let times: Vec<String> =
        times.iter().filter_map(|(time, what)| Some(format!("{} {what}", (*time)?))).collect();
    writeln!(out, "  scheduler  {}", times.join(", "))?;
    usage.events.iter().try_for_each(|(name, count)| writeln!(out, "  event      {count} {name}"))
}
