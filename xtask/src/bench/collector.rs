//! What the collector process itself costs.
//!
//! The baseline runs at the same time as procfreq, so that both meet the same host. Each list of
//! figures has procfreq's first, and then the baseline's if there is one.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};

use super::process::{Running, field};
use super::{Bench, compare, median, verdict};
use crate::pipelines::stage::wait_for;
use crate::shell::Run;

const SLEEPERS: &str = "10000";

pub fn run(bench: &Bench) -> Result<()> {
    // These two need a quiet host, and the kernel takes a while to clean up after the others.
    service(bench)?;
    quiet_and_after_threads(bench)?;
    super::start::run(bench)?;
    beside_sleepers(bench)?;
    beside_forks(bench)
}

/// `limit` is the most that procfreq's figure should be.
fn print(what: &str, unit: &str, figures: &[f64], limit: Option<f64>) {
    let verdict = limit.map(|limit| verdict(limit, figures[0] <= limit)).unwrap_or_default();
    let baseline = figures.get(1).map(|figure| format!("; the baseline: {figure:.3} {unit}"));
    println!("{what}: {:.3} {unit}{verdict}{}", figures[0], baseline.unwrap_or_default());
}

fn each<T>(items: &[T], figure: impl Fn(&T) -> Result<f64>) -> Result<Vec<f64>> {
    items.iter().map(figure).collect()
}

/// Starts each version, and returns them and their recordings once all are attached.
fn record(bench: &Bench, name: &str, options: &[&str]) -> Result<(Vec<Running>, Vec<PathBuf>)> {
    let start = |(index, program)| {
        let file = bench.scratch.join(format!("{name}-{index}.jsonl"));
        let running = Running::start(Command::new(program).args(options).arg("-o").arg(&file))?;
        wait_for("the `start` record", || Ok((file.metadata()?.len() > 0).then_some(())))?;
        Ok((running, file))
    };
    bench.versions().enumerate().map(start).collect()
}

/// The percentage of a CPU that each program takes during the next seconds.
fn cpu_percent(programs: &[Running], seconds: u64) -> Result<Vec<f64>> {
    let used = || each(programs, |program| Ok(program.cpu_time()?.as_secs_f64()));
    let (before, began) = (used()?, Instant::now());
    sleep(Duration::from_secs(seconds));
    let (after, elapsed) = (used()?, began.elapsed().as_secs_f64());
    Ok(after.iter().zip(before).map(|(after, before)| (after - before) / elapsed * 100.0).collect())
}

/// The lines of a recording's first intervals, without the records that open it.
fn intervals(file: &PathBuf, count: usize) -> Result<Vec<String>> {
    let text = fs::read_to_string(file)?;
    let lines: Vec<_> = text.split_inclusive('\n').filter(|line| !is(line, "start")).collect();
    let mut ends = (0..lines.len()).filter(|&index| is(lines[index], "summary"));
    let end = ends.nth(count - 1).context("the recording has too few intervals")?;
    Ok(lines[..=end].iter().filter(|line| !is(line, "notice")).map(|&line| line.into()).collect())
}

fn is(line: &str, kind: &str) -> bool {
    line.starts_with(&format!(r#"{{"type":"{kind}""#))
}

/// The packaged options, but with a shorter interval, of which one is measured. Reports are then
/// more frequent, so the CPU's share is an upper bound. Rows are written once an interval, and
/// findings whenever they happen, so each is scaled to a day in its own way.
fn service(bench: &Bench) -> Result<()> {
    const SECONDS: u64 = 10;
    const DAY: f64 = 86_400.0;
    let unit = fs::read_to_string("packaging/systemd/procfreq.service")?;
    let packaged = unit.lines().find_map(|line| line.strip_prefix("Environment=\"OPTIONS="));
    let packaged = packaged.context("the unit has no options")?.trim_end_matches('"');
    let mut options: Vec<_> = packaged.split(' ').collect();
    let at = options.iter().position(|word| *word == "-i").context("the unit has no -i")? + 1;
    let short = format!("{SECONDS}s");
    let usual: f64 = std::mem::replace(&mut options[at], &short).trim_end_matches('s').parse()?;

    let (programs, files) = record(bench, "service", &options)?;
    // The window holds each one's first report, and no one's start.
    sleep(Duration::from_millis(500));
    let percent = cpu_percent(&programs, SECONDS)?;
    drop(programs);
    let daily = each(&files, |file| {
        let period = |line| if is(line, "finding") { SECONDS as f64 } else { usual };
        Ok(intervals(file, 1)?
            .iter()
            .map(|line| line.len() as f64 * DAY / period(line) / 1e6)
            .sum())
    })?;
    print(&format!("the service ({packaged}), at most"), "% of a CPU", &percent, Some(0.1));
    print("the service, estimated from one interval", "MB a day", &daily, Some(50.0));
    Ok(())
}

/// With default options: on a quiet host, and then once many threads have come and gone.
fn quiet_and_after_threads(bench: &Bench) -> Result<()> {
    const SECONDS: u64 = 4;
    let (programs, files) = record(bench, "quiet", &[])?;
    sleep(Duration::from_millis(1500));
    let before = cpu_percent(&programs, SECONDS)?;
    let resident = each(&programs, |program| program.megabytes("VmRSS:"))?;
    print("steady resident memory", "MB", &resident, Some(10.0));
    print("peak memory", "MB", &each(&programs, |program| program.megabytes("VmHWM:"))?, None);
    print("kernel memory for maps", "MB", &each(&programs, map_megabytes)?, Some(16.0));

    let sizes = each(&files, |file| {
        Ok(intervals(file, SECONDS as usize)?.concat().len() as f64 / SECONDS as f64 / 1e3)
    })?;
    let what = "a default recording of a quiet host";
    match sizes[..] {
        [ours, baseline] => compare(what, "kB/s", ours, ("the baseline", baseline), Some(2.0)),
        _ => print(what, "kB/s", &sizes, None),
    }

    Command::new(&bench.workload).args(["sleep", "1500", "15000"]).text()?;
    // The intervals that report their exits are not what is measured.
    sleep(Duration::from_secs(3));
    let after = cpu_percent(&programs, SECONDS)?;
    let ratios: Vec<_> = after.iter().zip(&before).map(|(after, before)| after / before).collect();
    print("CPU on a quiet host", "%", &before, None);
    print("CPU after 15,000 threads have come and gone", "of before", &ratios, Some(1.5));
    Ok(())
}

fn map_megabytes(program: &Running) -> Result<f64> {
    // A map can have several descriptors.
    let size = |info: String| Some((field(&info, "map_id:")? as u64, field(&info, "memlock:")?));
    let maps: BTreeMap<_, _> = program.descriptors()?.filter_map(size).collect();
    ensure!(!maps.is_empty(), "procfreq has no maps");
    Ok(maps.values().sum::<f64>() / 1e6)
}

/// The peak can come with the last report, so GNU time takes it at the exit.
fn beside_forks(bench: &Bench) -> Result<()> {
    let start = |(index, program)| {
        let file = bench.scratch.join(format!("peak-{index}"));
        let mut command = Command::new("time");
        command.args(["-f", "%M", "-o"]).arg(&file).arg(program).process_group(0);
        Ok((Running::attached(command.args(["-i", "60s", "--by", "cgroup", "-n", "5"]))?, file))
    };
    let started: Result<(Vec<_>, Vec<_>)> = bench.versions().enumerate().map(start).collect();
    let (programs, files) = started?;
    let forked = Command::new(&bench.workload).args(["forks", "100000"]).text();
    for program in programs {
        // GNU time ignores the signal, and waits.
        kill_process_group(Pid::from_raw(program.pid() as i32).context("no PID")?, Signal::INT)?;
    }
    forked?;
    let peaks =
        each(&files, |file| Ok(fs::read_to_string(file)?.trim().parse::<f64>()? * 1024.0 / 1e6))?;
    print("peak memory at -i 60s --by cgroup, 100,000 forks", "MB", &peaks, Some(40.0));
    Ok(())
}

/// The threads start after procfreq, so that it has an entry for each: its worst case.
fn beside_sleepers(bench: &Bench) -> Result<()> {
    let (mut programs, _) = record(bench, "sleepers", &[])?;
    let mut top = Command::new("sh");
    top.args(["-c", "exec top -H -b -d 1 >/dev/null"]).stdin(Stdio::null());
    programs.insert(0, Running::start(&mut top)?);
    let _sleepers =
        Running::ready(Command::new(&bench.workload).args(["sleep", "60000", SLEEPERS]))?;
    sleep(Duration::from_secs(2));

    let windows = (0..3).map(|_| cpu_percent(&programs, 2)).collect::<Result<Vec<_>>>()?;
    let ms = |index: usize| median(windows.iter().map(|window| window[index] * 10.0).collect());
    // top waits a second after each refresh, so it makes fewer of them.
    let top = ms(0) / (1.0 - ms(0) / 1e3);
    let what = "CPU for an interval, 10,000 sleeping threads";
    compare(what, "ms", ms(1), ("top -H", top), Some(0.05));
    if bench.baseline.is_some() {
        compare(what, "ms", ms(1), ("the baseline", ms(2)), None);
    }
    Ok(())
}
