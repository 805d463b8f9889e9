//! `cargo xtask bench`: procfreq's cost beside its peers', in the same run.
//!
//! The rounds of all contenders alternate, and each figure is a median. Nothing here is a CI gate.

mod active_processes;
mod applications;
mod collector;
mod cost;
mod interfaces;
mod paths;
mod process;
mod report;
mod share;
mod soak;
mod start;
mod switches;
mod tools;
mod zones;

use std::net::TcpListener;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::shell::{Run, apt_install, as_root, build, cargo, release_binary};

const PACKAGES: [&str; 5] = ["libbpf-tools", "linux-perf", "procps", "sysstat", "time"];

#[derive(clap::Args, Debug)]
pub struct Args {
    /// [default: all but soak]
    suites: Vec<Suite>,
    /// How often to measure each contender. Suites whose rounds are long take a fifth as many
    #[arg(long, default_value = "15")]
    rounds: NonZeroUsize,
    /// Another procfreq, such as the last release, as one more contender
    #[arg(long, value_name = "PROGRAM", overrides_with = "baseline")]
    #[arg(value_parser = |path: &str| std::path::absolute(path))]
    baseline: Option<PathBuf>,
    /// The built programs. The task calls itself with these, as root.
    #[arg(long, hide = true, num_args = 5)]
    programs: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Suite {
    /// Nanoseconds added to a context switch
    Switch,
    /// The same, with two counters read
    Counters,
    /// The speed of loopback TCP, of vfork and of thread creation, bare and watched
    Paths,
    /// Start-up time, memory, CPU time and the size of recordings
    Collector,
    /// `report` on few long tasks and on many short ones, against DuckDB
    Report,
    /// `watch`, `top`, a scrape, `cpus`, `doctor`, `why` and `run`, at two sizes
    Interfaces,
    /// The throughput of Redis, nginx and PostgreSQL, bare and watched
    Applications,
    /// The cost of a zone, alone and under `run`
    Zones,
    /// Twenty minutes of churn; fails unless memory and descriptors stay flat
    Soak,
}

pub struct Bench {
    procfreq: PathBuf,
    baseline: Option<PathBuf>,
    workload: PathBuf,
    two_counters: PathBuf,
    floor: PathBuf,
    zone_cost: PathBuf,
    rounds: usize,
    /// Removed afterwards.
    scratch: PathBuf,
}

impl Bench {
    /// procfreq, and then the baseline if there is one.
    fn versions(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.procfreq].into_iter().chain(&self.baseline)
    }

    /// For measurements that take long.
    fn few_rounds(&self) -> usize {
        self.rounds.div_ceil(5)
    }
}

pub fn run(args: Args) -> Result<()> {
    if let Some(baseline) = &args.baseline {
        ensure!(baseline.is_file(), "the baseline {} is not a file", baseline.display());
    }
    let Ok([procfreq, workload, two_counters, floor, zone_cost]) =
        <[PathBuf; 5]>::try_from(args.programs)
    else {
        apt_install(&PACKAGES)?;
        if args.suites.is_empty() || args.suites.contains(&Suite::Report) {
            report::duckdb()?;
        }
        if args.suites.is_empty() || args.suites.contains(&Suite::Applications) {
            crate::drills::install()?;
        }
        let programs = [
            release_binary("procfreq")?,
            release_binary("workload")?,
            example("two_counters")?,
            example("floor")?,
            example("cost")?,
        ];
        return as_root(std::env::current_exe()?)
            .args(std::env::args().skip(1))
            // Once more, as an absolute path: the working folder has changed.
            .args(args.baseline.iter().flat_map(|path| [Path::new("--baseline"), path]))
            .arg("--programs")
            .args(programs)
            .run();
    };
    let scratch = std::env::temp_dir().join(format!("procfreq-bench-{}", std::process::id()));
    std::fs::create_dir(&scratch)?;
    let (baseline, rounds) = (args.baseline, args.rounds.get());
    let bench =
        Bench { procfreq, baseline, workload, two_counters, floor, zone_cost, rounds, scratch };
    let usual = Suite::value_variants().iter().filter(|suite| **suite != Suite::Soak);
    let suites = if args.suites.is_empty() { usual.copied().collect() } else { args.suites };
    let outcome = suites.iter().try_for_each(|suite| {
        let began = Instant::now();
        match suite {
            Suite::Switch => switches::against_libbpf_tools(&bench),
            Suite::Counters => switches::against_perf(&bench),
            Suite::Paths => paths::run(&bench),
            Suite::Soak => soak::run(&bench),
            Suite::Collector => collector::run(&bench),
            Suite::Report => report::run(&bench),
            Suite::Interfaces => interfaces::run(&bench),
            Suite::Applications => applications::run(&bench),
            Suite::Zones => zones::run(&bench),
        }?;
        println!("suite {suite:?} took {:.0} s\n", began.elapsed().as_secs_f64());
        Ok(())
    });
    std::fs::remove_dir_all(&bench.scratch)?;
    outcome
}

fn example(name: &str) -> Result<PathBuf> {
    let built = build(cargo().args(["build", "--release", "--workspace", "--example", name]))?;
    built
        .into_iter()
        .map(|artifact| artifact.path)
        .next()
        .with_context(|| format!("cargo built no {name}"))
}

fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Measures each contender once in each round, and returns their figures by contender.
fn alternate<T, F: Clone>(
    rounds: usize,
    contenders: &[T],
    mut measure: impl FnMut(&T) -> Result<F>,
) -> Result<Vec<Vec<F>>> {
    let mut figures = vec![Vec::new(); contenders.len()];
    for round in 0..rounds {
        // Who goes first changes, so that none always follows the same other.
        for index in (0..contenders.len()).map(|turn| (turn + round) % contenders.len()) {
            figures[index].push(measure(&contenders[index])?);
        }
    }
    Ok(figures)
}

fn verdict(target: f64, is_met: bool) -> String {
    format!(", target {}: {}", (target * 1e3).round() / 1e3, if is_met { "met" } else { "MISSED" })
}

/// Prints one comparison.
fn compare(what: &str, unit: &str, ours: f64, (peer, theirs): (&str, f64), target: Option<f64>) {
    if ours < 0.0 || theirs <= 0.0 {
        return println!("{what}: {ours:.1} {unit}; {peer}: {theirs:.1} {unit}; lost in the noise");
    }
    let ratio = ours / theirs;
    let verdict = target.map(|target| verdict(target, ratio <= target));
    println!(
        "{what}: {ours:.1} {unit}; {peer}: {theirs:.1} {unit}; ratio {ratio:.3}{}",
        verdict.unwrap_or_default()
    );
}
