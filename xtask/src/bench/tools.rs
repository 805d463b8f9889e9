//! The tools that watch a load, in alternating rounds with none.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::process::Running;
use super::{Bench, alternate, median};
use crate::pipelines::stage::wait_for;
use crate::shell::Run;

/// Runs of a workload for each attachment.
const RUNS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Tool {
    None,
    Procfreq,
    /// Left out unless `--baseline` names one.
    Baseline,
    TwoCounters,
    /// The example `floor`, with this argument.
    Floor(&'static str),
    Libbpf(&'static str),
    Offcputime,
    Perf,
}

impl Tool {
    fn attach(self, bench: &Bench) -> Result<Option<Running>> {
        let watch = |program| Running::attached(Command::new(program).args(["--source", "probe"]));
        Ok(Some(match self {
            Self::None => return Ok(None),
            Self::Procfreq => watch(&bench.procfreq)?,
            Self::Baseline => watch(bench.baseline.as_ref().context("no baseline")?)?,
            Self::TwoCounters => Running::ready(&mut Command::new(&bench.two_counters))?,
            Self::Floor(work) => Running::ready(Command::new(&bench.floor).arg(work))?,
            // These print their first line once they are attached.
            Self::Libbpf(name) => Running::ready(Command::new("stdbuf").args(["-oL", name, "-P"]))?,
            Self::Offcputime => {
                // It prints nothing until it ends, and then takes long to name its stacks.
                let running = Running::start(&mut Command::new("offcputime"))?.killed_at_the_end();
                wait_for("offcputime to attach", || {
                    Ok(running.descriptors()?.find(|info| info.contains("link_type:")))
                })?;
                running
            }
            Self::Perf => {
                // perf needs tracefs, which is mounted for it alone.
                let line = "mount -t tracefs none /sys/kernel/tracing; exec perf record -q -a --no-buildid -o \"$0\" \
                            -e '{sched:sched_switch,msr/tsc/,msr/tsc/}:S' -- sh -c 'echo attached; exec sleep 60'";
                Running::ready(
                    Command::new("unshare")
                        .args(["-m", "sh", "-c", line])
                        .arg(bench.scratch.join("perf.data")),
                )?
            }
        }))
    }

    /// Takes one measurement while the tool is attached.
    pub fn during(self, bench: &Bench, measure: impl FnOnce() -> Result<f64>) -> Result<f64> {
        let mut attached = self.attach(bench)?;
        // The kernel is still freeing the maps of the tool before. And on a busy host, a load is
        // slowed for up to 300 ms after procfreq's start, which is not its steady cost.
        let is_procfreq = matches!(self, Self::Procfreq | Self::Baseline | Self::TwoCounters);
        std::thread::sleep(Duration::from_millis(if is_procfreq { 330 } else { 60 }));
        let figure = measure()?;
        ensure!(attached.as_mut().is_none_or(Running::is_alive), "a tool ended early");
        Ok(figure)
    }
}

/// The nanoseconds that a workload printed in each round, bare and under each tool.
pub struct Rounds {
    tools: Vec<Tool>,
    times: Vec<Vec<f64>>,
}

impl Rounds {
    /// Runs `workload KIND COUNT` on one CPU.
    pub fn measure(bench: &Bench, [kind, count]: [&str; 2], tools: &[Tool]) -> Result<Self> {
        let mut tools = [&[Tool::None], tools].concat();
        tools.retain(|tool| *tool != Tool::Baseline || bench.baseline.is_some());
        let cpu = format!("cpu={}", std::thread::available_parallelism()?.get() - 1);
        let time = |_| {
            let text = Command::new(&bench.workload).args([kind, count, &cpu]).text()?;
            Ok(text.lines().last().context("the workload printed nothing")?.parse()?)
        };
        let times = alternate(bench.rounds, &tools, |tool| {
            tool.during(bench, || (0..RUNS).map(time).collect::<Result<_>>().map(median))
        })?;
        Ok(Self { tools, times })
    }

    pub fn bare(&self) -> f64 {
        median(self.times[0].clone())
    }

    /// For each round, `relate(with the tool, bare)`, since the host's speed drifts between rounds.
    /// Nothing for a tool that took no part.
    pub fn against_bare(&self, tool: Tool, relate: fn(f64, f64) -> f64) -> Option<Vec<f64>> {
        let times = &self.times[self.tools.iter().position(|other| *other == tool)?];
        Some(times.iter().zip(&self.times[0]).map(|(&with, &bare)| relate(with, bare)).collect())
    }
}
