//! The options of a live measurement.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use procfreq_common::MAX_EVENTS;

use super::options::{RowOptions, parse_duration};
use super::{BadUsage, say};
use crate::cpu_list::{format_cpu_list, parse_cpu_list};
use crate::hardware::{Root, online_cpus};
use crate::kernel::{Limits, Request, SourceChoice};
use crate::live;
use crate::perf::Event;
use crate::record::{MhzSource, Origin};
use crate::units::CpuId;

/// When to report, and when to stop.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Timing")]
pub struct TimingOptions {
    /// From 10ms to 1h. A bare number is seconds
    #[arg(short, long, value_name = "TIME", default_value = "1s", value_parser = parse_interval)]
    pub interval: Duration,
    /// Stop after N intervals
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Stop after this long
    #[arg(short, long, value_name = "TIME", value_parser = parse_positive)]
    pub duration: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
pub enum Source {
    /// The first of the others that is seen to count
    #[default]
    Auto,
    /// The APERF and MPERF registers
    Aperf,
    /// The PMU's cycle counter
    Cycles,
    /// A timed chain of instructions
    Probe,
}

/// What to measure, and what to call the host.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Measurement")]
pub struct MeasureOptions {
    /// Observe only these CPUs, such as 0-3,8, and never interrupt the others
    #[arg(long, value_name = "LIST", value_parser = |list: &str| parse_cpu_list(list).map_err(|error| error.to_string()))]
    pub cpu: Option<::std::vec::Vec<CpuId>>,
    /// Where the frequency comes from
    #[arg(long, value_enum, default_value_t)]
    pub source: Source,
    /// Count up to 8 more perf events for each row, in perf's spelling
    #[arg(short, long, value_name = "EVENT,...")]
    pub events: Vec<String>,
    /// Where the host's sys and proc are
    #[arg(long, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// What to call the host in records
    #[arg(long, value_name = "NAME")]
    pub hostname: Option<String>,
    /// Add a pair to `labels` in every record
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
    pub label: Vec<(String, String)>,
    /// How many threads the kernel's table holds [default: by the size of the host]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1 << 22), hide_short_help = true)]
    pub max_threads: Option<u32>,
    /// How many rows the kernel's pool holds for each CPU [default: by the size of the host]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(16..=1 << 18), hide_short_help = true)]
    pub max_rows: Option<u32>,
    /// Write diagnostics to stderr
    #[arg(short, long)]
    pub verbose: bool,
}

impl TimingOptions {
    /// A measurement that keeps to these times.
    pub fn apply(&self, options: live::Options) -> live::Options {
        live::Options {
            interval: Some(self.interval),
            count: self.count,
            duration: self.duration,
            ..options
        }
    }
}

impl MeasureOptions {
    pub fn origin(&self) -> Origin {
        live::origin(self.hostname.clone(), self.label.iter().cloned().collect())
    }

    /// Checks the options against the host, and turns diagnostics on if they are asked for.
    /// The result makes the rows that `rows` asks for, and has no interval.
    pub fn live(&self, rows: &RowOptions) -> Result<live::Options> {
        if self.verbose {
            super::verbose::turn_on();
        }
        let root = self.root.clone().map_or_else(Root::host, Root::new);
        if let Some(folder) = &self.root {
            ensure!(
                root.is_live(),
                BadUsage(format!(
                    "--root {}: the running kernel's sys is not mounted there",
                    folder.display()
                ))
            );
        }
        if let Some(wanted) = &self.cpu {
            let online = online_cpus(&root)?;
            let missing: Vec<CpuId> =
                wanted.iter().copied().filter(|cpu| !online.contains(cpu)).collect();
            let problem = if wanted.is_empty() {
                "the list is empty".into()
            } else {
                format!("CPU {} is not online", format_cpu_list(&missing))
            };
            ensure!(
                !wanted.is_empty() && missing.is_empty(),
                BadUsage(format!("--cpu: {problem}; choose from {}", format_cpu_list(&online)))
            );
        }
        let request = Request {
            events: self.parse_events(&root)?,
            cpus: self.cpu.clone(),
            source: match self.source {
                Source::Auto => SourceChoice::Auto,
                Source::Aperf => SourceChoice::Only(MhzSource::Aperf),
                Source::Cycles => SourceChoice::Only(MhzSource::Cycles),
                Source::Probe => SourceChoice::Only(MhzSource::Probe),
            },
            pids: rows.pid.clone(),
            limits: Limits { threads: self.max_threads, rows_per_cpu: self.max_rows },
            root,
            ..Request::default()
        };
        check_pids(&rows.pid)?;
        Ok(live::Options {
            request,
            kinds: vec![rows.by],
            filter: rows.filter(),
            ..live::Options::default()
        })
    }

    fn parse_events(&self, root: &Root) -> Result<Vec<Event>> {
        let mut events: Vec<Event> = Vec::new();
        for name in self.events.iter().flat_map(|list| Event::split_list(list)) {
            let event = Event::parse(root, name)
                .map_err(|problem| BadUsage(format!("--events: {problem}")))?;
            if events.iter().all(|known| known.key() != event.key()) {
                events.push(event);
            }
        }
        ensure!(
            events.len() <= MAX_EVENTS,
            BadUsage(format!(
                "--events: {} were named, and the limit is {MAX_EVENTS}",
                events.len()
            ))
        );
        Ok(events)
    }
}

/// A list from `pgrep` can hold a process that has just exited, so one that exists is enough.
fn check_pids(pids: &[u32]) -> Result<()> {
    use rustix::process::{Pid, PidfdFlags, pidfd_open, test_kill_process};
    let mut missing = Vec::new();
    for (number, pid) in
        pids.iter().filter_map(|&number| Some((number, Pid::from_raw(number as i32)?)))
    {
        if test_kill_process(pid) == Err(rustix::io::Errno::SRCH) {
            missing.push(number.to_string());
            continue;
        }
        // Only the ID of a process's first thread makes a pidfd.
        let is_thread = matches!(
            pidfd_open(pid, PidfdFlags::empty()),
            Err(rustix::io::Errno::INVAL | rustix::io::Errno::NOENT)
        );
        ensure!(
            !is_thread,
            BadUsage(format!("--pid: {number} is a thread; name its process, and add --by thread"))
        );
    }
    if !missing.is_empty() {
        let problem =
            format!("--pid: there is no process {} in this PID namespace", missing.join(", "));
        ensure!(missing.len() < pids.len(), problem);
        say(&problem);
    }
    Ok(())
}

pub fn parse_interval(text: &str) -> Result<Duration, String> {
    let range = Duration::from_millis(10)..=Duration::from_secs(3600);
    Some(parse_duration(text)?)
        .filter(|interval| range.contains(interval))
        .ok_or("it must be from 10ms to 1h".into())
}

fn parse_positive(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|time| !time.is_zero())
        .ok_or("it must be more than 0".into())
}

fn parse_label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text
        .split_once('=')
        .filter(|(key, _)| !key.is_empty())
        .ok_or("write it like team=storage")?;
    Ok((key.into(), value.into()))
}
