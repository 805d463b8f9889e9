//! `procfreq why`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use rustix::process::{Pid, test_kill_process};

use super::measure::{MeasureOptions, parse_interval};
use super::options::{Format, RowOptions, parse_cgroup};
use super::report::Window;
use super::say;
use super::stream::{Printer, follow};
use crate::live;
use crate::output::json::JsonLines;
use crate::read::{Item, Items, Standalone};
use crate::record::{Interval, Origin, Record, RowKind, Start, Wait};
use crate::system::sink::Sink;
use crate::units::Nanos;
use crate::why::{Answer, Graph, Target};

#[derive(clap::Args, Debug)]
#[command(mut_arg("events", |arg| arg.hide(true)))]
#[command(mut_arg("since", |arg| arg.requires("files")), mut_arg("until", |arg| arg.requires("files")))]
pub struct Args {
    /// A PID, the name of a process, script, systemd unit or pod, or the path of a cgroup
    #[arg(value_parser = parse_target)]
    target: Target,
    /// Read these recordings, plain or in gzip, instead of measuring. - is the standard input
    #[arg(value_name = "FILE", conflicts_with_all = ["duration", "MeasureOptions"])]
    files: Vec<PathBuf>,
    /// Watch for this long, from 10ms to 1h. Ctrl-C answers early
    #[arg(short, long, value_name = "TIME", default_value = "3s", value_parser = parse_interval)]
    duration: Duration,
    #[command(flatten)]
    window: Window,
    /// json writes the wait records that the answer follows
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    #[command(flatten)]
    measure: MeasureOptions,
}

pub fn run(args: Args) -> Result<()> {
    let sink = Sink::open(None, io::stdout())?;
    if args.files.is_empty() { watch(args, sink) } else { replay(&args, sink) }
}

fn watch(Args { target, duration, format, measure, .. }: Args, sink: Sink) -> Result<()> {
    if let Target::Pid(id) = target {
        let is_gone = |pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH);
        ensure!(
            !Pid::from_raw(id as i32).is_none_or(is_gone),
            "there is no process {id} in this PID namespace"
        );
    }
    // By thread, a wait leads to the thread that ended it, and not to all of its process.
    let rows = RowOptions { by: RowKind::Thread, ..RowOptions::default() };
    let mut options =
        live::Options { interval: Some(duration), count: Some(1), ..measure.live(&rows)? };
    options.request.all_sleepers = true;
    follow(
        options,
        sink,
        Live { target, format, origin: measure.origin(), graph: Graph::default() },
    )
}

struct Live {
    target: Target,
    format: Format,
    origin: Origin,
    graph: Graph,
}

impl Printer for Live {
    fn start(&mut self, _sink: &mut Sink, _start: &Start) -> Result<()> {
        Ok(())
    }

    fn interval(&mut self, _sink: &mut Sink, interval: Interval) -> Result<()> {
        self.graph.add(&interval);
        Ok(())
    }

    fn end(&mut self, sink: &mut Sink) -> Result<()> {
        let answer = self.graph.explain(&self.target).map_err(|error| anyhow!(error))?;
        Ok(write(sink, self.format, &self.origin, &self.graph, &answer)?)
    }
}

#[derive(Default)]
struct Host {
    origin: Origin,
    graph: Graph,
    /// The waits of a run of a command, which its `command` record follows.
    waits: Vec<Wait>,
    /// The last run that had an interval.
    intervals_of: Option<String>,
}

/// Answers for each host that has the target.
fn replay(args: &Args, mut sink: Sink) -> Result<()> {
    args.window.check()?;
    let hosts = read(args)?;
    let (found, missing): (Vec<_>, Vec<_>) = hosts
        .iter()
        .map(|host| (host, host.graph.explain(&args.target)))
        .partition(|(_, answer)| answer.is_ok());
    let is_empty = found.is_empty();
    for (index, (host, answer)) in
        found.into_iter().chain(missing.into_iter().filter(|_| is_empty)).enumerate()
    {
        let answer = answer.map_err(|error| anyhow!(error))?;
        if hosts.len() > 1 && args.format == Format::Table {
            let name = crate::text::plain(&host.origin.hostname);
            writeln!(sink, "{}On {name}:", if index > 0 { "\n" } else { "" })?;
        }
        write(&mut sink, args.format, &host.origin, &host.graph, &answer)?;
    }
    Ok(sink.flush()?)
}

/// The hosts that have anything in the window. There is at least one.
fn read(Args { files, window, .. }: &Args) -> Result<Vec<Host>> {
    let mut hosts = BTreeMap::<String, Host>::new();
    let mut items = Items::open(files)?;
    for item in &mut items {
        let (origin, item) = item?;
        let host = hosts.entry(origin.hostname.clone()).or_default();
        let ts = match &item {
            Item::Interval(interval) => interval.ts,
            Item::Standalone(ts, _) => *ts,
        };
        match item {
            _ if window.since.is_some_and(|since| ts < since) => continue,
            item if window.until.is_some_and(|until| ts > until) => {
                if let Item::Interval(interval) = item {
                    host.graph.add_later(&interval);
                }
                continue;
            }
            Item::Interval(interval) => {
                host.graph.add(&interval);
                host.intervals_of = Some(origin.run_id.clone());
            }
            // `run -i` has written the same time in intervals already.
            Item::Standalone(..) if host.intervals_of.as_ref() == Some(&origin.run_id) => {}
            Item::Standalone(_, Standalone::Total(kind, row)) => host.graph.add_row(kind, &row),
            Item::Standalone(_, Standalone::Wait(wait)) => host.waits.push(*wait),
            Item::Standalone(_, Standalone::Command(command)) => {
                host.graph.add_waits(&std::mem::take(&mut host.waits), ts, command.real_ns);
            }
            Item::Standalone(..) => {}
        }
        if host.origin != *origin {
            host.origin = Origin::clone(&origin);
        }
    }
    if !items.skipped().is_empty() {
        say(&items.skipped().to_string());
    }
    let hosts = Vec::from_iter(hosts.into_values().filter(|host| host.graph.span > Nanos::ZERO));
    match window.since.or(window.until) {
        _ if !hosts.is_empty() => Ok(hosts),
        Some(_) => bail!(
            "no interval ends between --since and --until; `procfreq report` shows what the input covers"
        ),
        None => bail!("the input has neither intervals nor a command"),
    }
}

fn write(
    sink: &mut Sink,
    format: Format,
    origin: &Origin,
    graph: &Graph,
    answer: &Answer,
) -> io::Result<()> {
    if format == Format::Table {
        return answer.lines(sink.size().0).iter().try_for_each(|line| writeln!(sink, "{line}"));
    }
    let json = JsonLines { origin: origin.clone(), ..JsonLines::default() };
    answer
        .waits
        .iter()
        .try_for_each(|wait| json.write_total(sink, graph.ended, graph.span, Record::Wait(wait)))
}

fn parse_target(text: &str) -> Result<Target, String> {
    match text.trim() {
        "" => Err("name a process or a cgroup".into()),
        path if path.starts_with('/') => parse_cgroup(path).map(Target::Cgroup),
        name => Ok(name
            .parse()
            .ok()
            .filter(|&pid| pid <= 1 << 22)
            .map_or_else(|| Target::Name(name.into()), Target::Pid)),
    }
}
