//! The command line.

mod cpus;
mod doctor;
mod gaps;
mod measure;
mod options;
mod report;
mod run;
mod schema;
mod stream;
mod top;
mod verbose;
mod watch;
mod why;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::system::stdio::stderr;
use crate::text::plain;

/// The frequency every process really ran at, and where its idle time went
#[derive(Debug, Parser)]
#[command(name = "procfreq", version, args_conflicts_with_subcommands = true)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    watch: watch::Args,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// One report for each interval, until stopped. This is the default
    Watch(watch::Args),
    /// Where one service's time went, and whom it waited for, live or over recordings
    Why(why::Args),
    /// One report for a command and all its descendants
    Run(run::Args),
    /// Frequency, idle states, power and heat of CPUs, cores and packages
    Cpus(cpus::Args),
    /// An interactive view, live or over a recording
    Top(top::Args),
    /// Totals and findings from recorded JSON lines
    Report(report::Args),
    /// What this host can measure, what it cannot, why, and the remedy
    Doctor(doctor::Args),
    /// Print the JSON Schema of the records
    Schema(schema::Args),
}

/// A mistake in the options that only shows after parsing. It exits with status 2.
#[derive(Debug)]
pub struct BadUsage(pub String);

impl std::fmt::Display for BadUsage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadUsage {}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let mut status = ExitCode::SUCCESS;
    let outcome = match cli.command.unwrap_or(Command::Watch(cli.watch)) {
        Command::Watch(args) => watch::run(args),
        Command::Run(args) => run::run(args, &mut status),
        Command::Why(args) => why::run(args),
        Command::Cpus(args) => cpus::run(args),
        Command::Top(args) => top::run(args),
        Command::Report(args) => report::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Schema(args) => schema::run(args),
    };
    match outcome {
        Ok(()) => status,
        Err(error) if is_closed_pipe(&error) => status,
        Err(error) => {
            say(&format!("{error:#}"));
            ExitCode::from(if error.is::<BadUsage>() { 2 } else { 1 })
        }
    }
}

/// Writes one line to stderr. If that fails there is nobody left to tell.
pub fn say(message: &str) {
    let _ = writeln!(stderr(), "procfreq: {}", plain(message));
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
