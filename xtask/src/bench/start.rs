//! How long procfreq takes to start.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::process::Running;
use super::{Bench, alternate, compare, median};
use crate::shell::Run;

pub fn run(bench: &Bench) -> Result<()> {
    launch(bench)?;
    one_run_after_another(bench)
}

/// The median milliseconds of the peer, of procfreq and of the baseline, if there is one. `time`
/// gets the procfreq to try, or none for the peer.
fn medians(bench: &Bench, time: impl Fn(Option<Command>) -> Result<Duration>) -> Result<Vec<f64>> {
    let contenders: Vec<_> = [None].into_iter().chain(bench.versions().map(Some)).collect();
    let figures = alternate(bench.rounds, &contenders, |program| {
        // The kernel is still undoing the attachment before.
        std::thread::sleep(Duration::from_millis(100));
        Ok(time(program.map(Command::new))?.as_secs_f64() * 1e3)
    })?;
    Ok(figures.into_iter().map(median).collect())
}

fn launch(bench: &Bench) -> Result<()> {
    let times = medians(bench, |procfreq| {
        let began = Instant::now();
        let _running = match procfreq {
            Some(mut procfreq) => Some(Running::ready(&mut procfreq)?),
            // One interval of no length.
            None => Command::new("cpudist").args(["0", "1"]).text().map(|_| None)?,
        };
        Ok(began.elapsed())
    })?;
    let what = "launch to `start`";
    compare(what, "ms", times[1], ("cpudist, start to exit", times[0]), Some(2.0));
    if let Some(&baseline) = times.get(2) {
        compare(what, "ms", times[1], ("the baseline", baseline), None);
    }
    Ok(())
}

fn one_run_after_another(bench: &Bench) -> Result<()> {
    let times = medians(bench, |procfreq| {
        let verb = if procfreq.is_some() { "run" } else { "stat" };
        let mut command = procfreq.unwrap_or_else(|| Command::new("perf"));
        command.args([verb, "-o"]).arg(bench.scratch.join(verb)).args(["--", "true"]).text()?;
        let began = Instant::now();
        command.text().map(|_| began.elapsed())
    })?;
    let what = "`run -- true` straight after another";
    compare(what, "ms", times[1], ("perf stat", times[0]), None);
    if let Some(&baseline) = times.get(2) {
        compare(what, "ms", times[1], ("the baseline", baseline), Some(0.5));
    }
    Ok(())
}
