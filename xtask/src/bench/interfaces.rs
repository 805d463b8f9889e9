//! What each way to use procfreq costs, at a usual size and at ten times that.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use super::active_processes::ActiveProcesses;
use super::cost::{Cost, costs, growth};
use super::process::Running;
use super::{Bench, alternate, compare, free_port, median};
use crate::shell::Run;

const ACTIVE: [usize; 2] = [500, 5_000];
const SHORT_LIVED: [&str; 2] = ["1000", "10000"];
/// For how long each round takes a watcher's CPU time.
const SECONDS: u64 = 3;

/// Shell words, each with its peer's. `$1` is procfreq, `$2` a terminal and `$3` a port.
const WATCHERS: [(&str, &str, &str); 7] = [
    ("watch as JSON", "$1", PIDSTAT),
    ("watch --fields", "$1 --fields pid,comm,mhz,run_ns", PIDSTAT),
    ("watch as a table", "$1 --format table", PIDSTAT),
    ("watch, scraped each second", "$1 --records summary --listen $3", PIDSTAT),
    ("the flight recorder", "$1 -i 60s --by cgroup", PIDSTAT),
    ("top in a terminal", "$1 top <>$2 >&0", "top -b -d 1"),
    ("cpus", "$1 cpus", "mpstat -P ALL 1"),
];
const PIDSTAT: &str = "pidstat -u -w 1";

#[derive(Clone, Copy)]
struct Steady {
    cpu_ms_per_second: f64,
    peak_mb: f64,
}

pub fn run(bench: &Bench) -> Result<()> {
    let mut processes = ActiveProcesses::default();
    let [usual, large] = ACTIVE.map(|size| {
        processes.grow(bench, size, Duration::from_millis(500))?;
        println!("beside {size} active processes:");
        anyhow::Ok((watchers(bench)?, doctor(bench)?, why(bench)?))
    });
    drop(processes);
    let (usual, large) = (usual?, large?);
    for (((what, ..), usual), large) in WATCHERS.iter().zip(usual.0).zip(large.0) {
        let pair = [usual, large];
        growth(what, pair.map(|one| one.cpu_ms_per_second), pair.map(|one| one.peak_mb));
    }
    let by_wall = |what, pair: [Cost; 2]| {
        growth(what, pair.map(|cost| cost.wall_ms), pair.map(|cost| cost.peak_mb));
    };
    by_wall("doctor", [usual.1, large.1]);
    let [live, recorded] = [0, 1].map(|way| [usual.2[way], large.2[way]]);
    // Live, it mostly waits.
    growth("why, live", live.map(|cost| cost.cpu_ms), live.map(|cost| cost.peak_mb));
    by_wall("why, over a recording", recorded);

    under_run(bench, "run, on true", None, &["true"])?;
    let workload = bench.workload.to_string_lossy();
    for (what, interval) in [("run", None), ("run -i 100ms", Some("100"))] {
        let [usual, large] = SHORT_LIVED.map(|count| {
            let what = format!("{what}, on {count} short processes");
            under_run(bench, &what, interval, &[&workload, "forks", count])
        });
        by_wall(what, [usual?, large?]);
    }
    Ok(())
}

/// One at a time. Together they would keep thousands of processes waiting for a CPU, and so make
/// more than ten times the work for each other.
fn watchers(bench: &Bench) -> Result<[Steady; WATCHERS.len()]> {
    let mut lines: Vec<_> = WATCHERS.iter().flat_map(|&(_, ours, peer)| [ours, peer]).collect();
    lines.sort_unstable();
    lines.dedup();
    let rounds = alternate(bench.few_rounds(), &lines, |line| watcher(bench, line))?;
    let medians = rounds.iter().map(|rounds| Steady {
        cpu_ms_per_second: median(rounds.iter().map(|it| it.cpu_ms_per_second).collect()),
        peak_mb: median(rounds.iter().map(|it| it.peak_mb).collect()),
    });
    let figures: BTreeMap<_, _> = lines.into_iter().zip(medians).collect();
    Ok(WATCHERS.map(|(what, line, peer)| {
        let (ours, theirs) = (figures[line], figures[peer]);
        let what = format!("  {what} ({:.1} MB)", ours.peak_mb);
        let peer = format!("{peer} ({:.1} MB)", theirs.peak_mb);
        compare(&what, "ms/s", ours.cpu_ms_per_second, (&peer, theirs.cpu_ms_per_second), None);
        ours
    }))
}

fn watcher(bench: &Bench, line: &str) -> Result<Steady> {
    let (terminal, port) = (terminal()?, free_port()?);
    // In a session of its own, a program takes the first terminal that it opens.
    let mut command = Command::new("setsid");
    command.args(["sh", "-c", &format!("IFS=; exec >/dev/null {line}"), "sh"]);
    command.arg(&bench.procfreq).args([&terminal, &port.to_string()]).env("TERM", "xterm");
    let mut program = Running::start(&mut command)?;
    // Past the first report, and halfway to the next, so that the time holds whole reports.
    std::thread::sleep(Duration::from_millis(1700));

    let (before, began) = (program.cpu_time()?, Instant::now());
    for second in 1..=SECONDS {
        if line.contains("--listen") {
            scrape(port)?;
        }
        std::thread::sleep(Duration::from_secs(second).saturating_sub(began.elapsed()));
    }
    let used = program.cpu_time()?.saturating_sub(before);
    ensure!(program.is_alive(), "`{line}` ended early");
    let cpu_ms_per_second = used.div_duration_f64(began.elapsed()) * 1e3;
    Ok(Steady { cpu_ms_per_second, peak_mb: program.megabytes("VmHWM:")? })
}

/// The path of a new terminal, whose output is thrown away.
fn terminal() -> Result<String> {
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    unlockpt(&master)?;
    tcsetwinsize(&master, Winsize { ws_row: 50, ws_col: 160, ws_xpixel: 0, ws_ypixel: 0 })?;
    let path = ptsname(&master, [])?.into_string()?;
    std::thread::spawn(move || io::copy(&mut File::from(master), &mut io::sink()));
    Ok(path)
}

fn scrape(port: u16) -> Result<()> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).context("cannot scrape")?;
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    ensure!(answer.starts_with("HTTP/1.1 200"), "a scrape got {:?}", answer.lines().next());
    Ok(())
}

fn doctor(bench: &Bench) -> Result<Cost> {
    against(bench, "  doctor", &["doctor"], ("lscpu", &["lscpu"]))
}

/// Live for a second, and over a recording of three intervals. The target is ten of the processes.
fn why(bench: &Bench) -> Result<[Cost; 2]> {
    let recording = Command::new(&bench.procfreq).args(["-n", "3", "-i", "500ms"]).text()?;
    std::fs::write(bench.scratch.join("why.jsonl"), &recording)?;
    let procfreq = bench.procfreq.to_string_lossy();
    let why = [&*procfreq, "why", "service-0"];
    let lines = [&["-d", "1s"][..], &["why.jsonl"]].map(|rest| [&why[..], rest].concat());
    let [live, recorded] = costs(bench, bench.few_rounds(), lines.each_ref().map(Vec::as_slice))?;
    let over = format!("over a recording of {:.1} MB", recording.len() as f64 / 1e6);
    for (way, cost) in [("live for 1 s", live), (&over, recorded)] {
        println!("{}: {:.1} ms", label(&format!("  why, {way}"), cost), cost.wall_ms);
    }
    Ok([live, recorded])
}

fn under_run(
    bench: &Bench,
    what: &str,
    interval_ms: Option<&str>,
    command: &[&str],
) -> Result<Cost> {
    let (mut ours, mut perf) =
        (vec!["run", "-o", "run.jsonl"], vec!["perf", "stat", "-o", "stat.txt"]);
    let interval = interval_ms.map(|ms| (format!("{ms}ms"), ms));
    if let Some((with_unit, ms)) = &interval {
        ours.extend(["-i", with_unit]);
        perf.extend(["-I", ms]);
    }
    let [ours, perf] = [ours, perf].map(|start| [&start[..], &["--"], command].concat());
    against(bench, what, &ours, ("perf stat", &perf))
}

fn label(name: &str, cost: Cost) -> String {
    format!("{name} ({:.0} ms of CPU, {:.1} MB)", cost.cpu_ms, cost.peak_mb)
}

/// Compares procfreq, given `arguments`, with a peer, from start to exit.
fn against(bench: &Bench, what: &str, arguments: &[&str], peer: (&str, &[&str])) -> Result<Cost> {
    let procfreq = bench.procfreq.to_string_lossy();
    let line = [&[&*procfreq], arguments].concat();
    let [ours, theirs] = costs(bench, bench.few_rounds(), [&line, peer.1])?;
    compare(&label(what, ours), "ms", ours.wall_ms, (&label(peer.0, theirs), theirs.wall_ms), None);
    Ok(ours)
}
