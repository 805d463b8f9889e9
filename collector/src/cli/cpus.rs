//! `procfreq cpus`.

use std::io;

use anyhow::{Result, ensure};

use super::BadUsage;
use super::gaps::write_gaps;
use super::measure::{MeasureOptions, TimingOptions};
use super::options::{Format, OutputOptions, RowOptions};
use super::stream::{Printer, follow};
use crate::output::cpus::write_cpus;
use crate::output::json::JsonLines;
use crate::record::{Interval, RecordType, Start};
use crate::system::sink::Sink;
use crate::system::stdio::stderr;

/// The types of record that this command has.
const RECORDS: [RecordType; 6] = {
    use RecordType::*;
    [Start, Cpu, Core, Package, Summary, Notice]
};

#[derive(clap::Args, Debug)]
pub struct Args {
    #[command(flatten)]
    timing: TimingOptions,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    measure: MeasureOptions,
}

struct Cpus {
    format: Format,
    /// The table takes its fields from here, too.
    json: JsonLines,
}

pub fn run(Args { timing, output, measure }: Args) -> Result<()> {
    ensure!(
        output.records.iter().flatten().all(|choice| RECORDS.contains(&choice.kind)),
        BadUsage(
            "--records: `cpus` has start, cpu, core, package, summary and notice; `watch` has the rest".into()
        )
    );
    let mut options = timing.apply(measure.live(&RowOptions::default())?);
    options.request.only_cpus = true;
    options.request.add_instructions()?;
    let sink = Sink::open(output.output.as_deref(), io::stdout())?;
    let format = output.format_for(&sink);
    let (records, fields) = (output.only_records(), output.fields.unwrap_or_default());
    let json = JsonLines { origin: measure.origin(), records, fields };
    follow(options, sink, Cpus { format, json })
}

impl Printer for Cpus {
    fn start(&mut self, sink: &mut Sink, start: &Start) -> Result<()> {
        // No task has a row, so a reader must not take a missing row for an idle task.
        let start = &Start { filtered: true, ..start.clone() };
        Ok(match self.format {
            Format::Json => self.json.write_start(sink, start),
            Format::Table => write_gaps(&mut stderr(), start, None, sink.size().0),
        }?)
    }

    fn interval(&mut self, sink: &mut Sink, interval: Interval) -> Result<()> {
        Ok(match self.format {
            Format::Json => self.json.write_interval(sink, &interval),
            Format::Table => write_cpus(sink, &interval, &self.json.fields),
        }?)
    }
}
