//! What each way to use procfreq costs, at a usual size and at ten times that.

use std::fs::{self, File};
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
use super::{Bench, compare, free_port, median};

const ACTIVE: [usize; 2] = [500, 5_000];
const SHORT_LIVED: [&str; 2] = ["1000", "10000"];
/// CPU time is the median of this many windows, of this many seconds.
const WINDOWS: usize = 3;
const SECONDS: u32 = 2;

/// Shell words, each with its peer's. `$1` is procfreq, `$2` a terminal and `$3` a port.
const WATCHERS: [(&str, &str, &str); 6] = [
    ("watch as JSON", "$1", PIDSTAT),
    ("watch --fields", "$1 --fields pid,comm,mhz,run_ns", PIDSTAT),
    ("watch as a table", "$1 --format table", PIDSTAT),
    ("watch, scraped each second", "$1 --records summary --listen $3", PIDSTAT),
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
        anyhow::Ok((watchers(bench)?, doctor(bench)?))
    });
    drop(processes);
    let (usual, large) = (usual?, large?);
    for (((what, ..), usual), large) in WATCHERS.iter().zip(usual.0).zip(large.0) {
        let pair = [usual, large];
        growth(what, pair.map(|one| one.cpu_ms_per_second), pair.map(|one| one.peak_mb));
    }
    growth("doctor", [usual.1.wall_ms, large.1.wall_ms], [usual.1.peak_mb, large.1.peak_mb]);

    under_run(bench, "true", &["true"])?;
    let workload = bench.workload.to_string_lossy();
    let [usual, large] = SHORT_LIVED.map(|count| {
        under_run(bench, &format!("{count} short processes"), &[&workload, "forks", count])
    });
    let pair = [usual?, large?];
    growth("run", pair.map(|cost| cost.wall_ms), pair.map(|cost| cost.peak_mb));
    Ok(())
}

/// All run at once, so that they meet the same host.
fn watchers(bench: &Bench) -> Result<[Steady; WATCHERS.len()]> {
    let (terminal, port) = (terminal()?, free_port()?);
    let mut lines: Vec<_> = WATCHERS.iter().flat_map(|&(_, ours, peer)| [ours, peer]).collect();
    lines.sort_unstable();
    lines.dedup();
    let start = |line: &&str| {
        // In a session of its own, a program takes the first terminal that it opens.
        let mut command = Command::new("setsid");
        command.args(["sh", "-c", &format!("IFS=; exec >/dev/null {line}"), "sh"]);
        command.arg(&bench.procfreq).args([&terminal, &port.to_string()]).env("TERM", "xterm");
        Running::start(&mut command)
    };
    let mut programs = lines.iter().map(start).collect::<Result<Vec<_>>>()?;
    std::thread::sleep(Duration::from_millis(3500));

    let mut rates = vec![Vec::new(); lines.len()];
    for _ in 0..WINDOWS {
        let before = programs.iter().map(Running::cpu_time).collect::<Result<Vec<_>>>()?;
        let began = Instant::now();
        for second in 1..=SECONDS {
            scrape(port)?;
            std::thread::sleep(Duration::from_secs(second.into()).saturating_sub(began.elapsed()));
        }
        for ((program, before), rates) in programs.iter().zip(before).zip(&mut rates) {
            let used = program.cpu_time()?.saturating_sub(before);
            rates.push(used.div_duration_f64(began.elapsed()) * 1e3);
        }
    }
    let mut figures = std::collections::BTreeMap::new();
    for ((line, program), rates) in lines.iter().zip(&mut programs).zip(rates) {
        ensure!(program.is_alive(), "`{line}` ended early");
        let peak_mb = peak_mb(program)?;
        figures.insert(*line, Steady { cpu_ms_per_second: median(rates), peak_mb });
    }
    Ok(WATCHERS.map(|(what, line, peer)| {
        let (ours, theirs) = (figures[line], figures[peer]);
        let what = format!("  {what} ({:.1} MB)", ours.peak_mb);
        let peer = format!("{peer} ({:.1} MB)", theirs.peak_mb);
        compare(&what, "ms/s", ours.cpu_ms_per_second, (&peer, theirs.cpu_ms_per_second), None);
        ours
    }))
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

fn peak_mb(program: &Running) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", program.pid()))?;
    let kib = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
    Ok(kib.context("no peak memory")?.parse::<f64>()? * 1024.0 / 1e6)
}

fn doctor(bench: &Bench) -> Result<Cost> {
    against(bench, "  doctor", &["doctor"], ("lscpu", &["lscpu"]))
}

fn under_run(bench: &Bench, name: &str, command: &[&str]) -> Result<Cost> {
    let ours = [&["run", "-o", "run.jsonl", "--"], command].concat();
    let perf = [&["perf", "stat", "-o", "stat.txt", "--"], command].concat();
    against(bench, &format!("run, on {name}"), &ours, ("perf stat", &perf))
}

/// Compares procfreq, given `arguments`, with a peer, from start to exit.
fn against(bench: &Bench, what: &str, arguments: &[&str], peer: (&str, &[&str])) -> Result<Cost> {
    let procfreq = bench.procfreq.to_string_lossy();
    let line = [&[&*procfreq], arguments].concat();
    let [ours, theirs] = costs(bench, bench.rounds.div_ceil(3), [&line, peer.1])?;
    let label =
        |name, cost: Cost| format!("{name} ({:.0} ms of CPU, {:.1} MB)", cost.cpu_ms, cost.peak_mb);
    compare(&label(what, ours), "ms", ours.wall_ms, (&label(peer.0, theirs), theirs.wall_ms), None);
    Ok(ours)
}
