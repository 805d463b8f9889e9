//! `report` on large recordings, against DuckDB's sums for each process.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::active_processes::ActiveProcesses;
use super::cost::{Cost, costs, growth};
use super::{Bench, compare};
use crate::shell::{Run, once};

const PROCESSES: usize = 200;
const INTERVAL_MS: u64 = 100;
const SUMS: &str = "SELECT process_key, any_value(comm), sum(run_ns) AS run, sum(runq_ns), \
    sum(blocked_ns), sum(idle_ns), sum(cycles), sum(measured_ns), sum(switches), sum(wakeups) \
    FROM read_ndjson('FILE') WHERE type = 'process' GROUP BY process_key ORDER BY run DESC";

/// Installs DuckDB under `target` if it is not there. Debian has no package of it.
pub fn duckdb() -> Result<PathBuf> {
    let prefix = std::path::absolute("target/duckdb")?;
    once(&prefix, || {
        let create = ["create", "-qy", "-c", "conda-forge", "duckdb-cli", "-p"];
        Command::new("micromamba")
            .args(create)
            .arg(prefix.join("env"))
            .run()
            .context("DuckDB needs micromamba")
    })?;
    Ok(prefix.join("env/bin/duckdb"))
}

pub fn run(bench: &Bench) -> Result<()> {
    measure(bench, "few long tasks", &record(bench)?, 100)?;
    let mut forks = Command::new(&bench.workload)
        .args(["forks", "1000000"])
        .stdout(std::process::Stdio::null())
        .spawn()?;
    let recording =
        Command::new(&bench.procfreq).args(["-n", "5", "-i", &format!("{INTERVAL_MS}ms")]).text();
    forks.kill()?;
    forks.wait()?;
    measure(bench, "many short tasks", &recording?, 20)
}

/// On `megabytes` of the recording, and on ten times that.
fn measure(bench: &Bench, shape: &str, recording: &str, megabytes: u64) -> Result<()> {
    let files = [megabytes, 10 * megabytes].map(|size| (format!("{size}MB"), size * 1_000_000));
    for (name, size) in &files {
        repeat(recording, File::create(bench.scratch.join(name))?, *size)?;
    }
    let (procfreq, duckdb) = (bench.procfreq.to_string_lossy(), duckdb()?);
    let [small, large] = files.each_ref().map(|(name, _)| name.as_str());
    let queries = [small, large].map(|file| SUMS.replace("FILE", file));
    let duckdb = duckdb.to_string_lossy();
    let peer = |index: usize| [&*duckdb, "-jsonlines", "-c", &queries[index]];
    let report = |file, option, value| [&*procfreq, "report", file, option, value];
    let lines = [
        peer(0).to_vec(),
        peer(1).to_vec(),
        report(small, "--format", "json").to_vec(),
        report(large, "--format", "json").to_vec(),
        report(small, "--format", "table").to_vec(),
        report(large, "--format", "table").to_vec(),
        report(small, "--html", "-").to_vec(),
        report(large, "--html", "-").to_vec(),
    ];
    let costs = costs(bench, bench.few_rounds(), lines.each_ref().map(Vec::as_slice))?;
    let (peers, ours) = costs.split_at(2);

    for (form, pair) in ["JSON", "a table", "HTML"].iter().zip(ours.as_chunks::<2>().0) {
        for (((name, _), Cost { wall_ms, cpu_ms, peak_mb }), peer) in
            files.iter().zip(pair).zip(peers)
        {
            let what =
                format!("{shape}, {name} as {form} ({cpu_ms:.0} ms of CPU, {peak_mb:.1} MB)");
            let peer_name =
                format!("DuckDB ({:.0} ms of CPU, {:.1} MB)", peer.cpu_ms, peer.peak_mb);
            compare(&what, "ms", *wall_ms, (&peer_name, peer.wall_ms), Some(1.0));
        }
        growth(form, pair.map(|cost| cost.wall_ms), pair.map(|cost| cost.peak_mb));
    }
    files.iter().try_for_each(|(name, _)| Ok(std::fs::remove_file(bench.scratch.join(name))?))
}

fn record(bench: &Bench) -> Result<String> {
    let mut processes = ActiveProcesses::default();
    processes.grow(bench, PROCESSES, Duration::from_millis(INTERVAL_MS / 2))?;
    Command::new(&bench.procfreq).args(["-n", "20", "-i", &format!("{INTERVAL_MS}ms")]).text()
}

/// Writes a recording's intervals over and over, with new times and numbers, up to `size` bytes.
/// A process that exited is another one each time.
fn repeat(recording: &str, file: File, size: u64) -> Result<()> {
    let (start, rest) = recording.split_once('\n').context("the recording is empty")?;
    let around_stamp = |line| {
        let (head, stamp) = str::rsplit_once(line, r#""ts":"#)?;
        Some((head, &stamp[stamp.find(r#""interval_ns":"#)?..]))
    };
    let lines: Vec<_> = rest.lines().filter_map(around_stamp).collect();
    let intervals = lines.split_inclusive(|(head, _)| head.starts_with(r#"{"type":"summary""#));

    let (mut out, mut written) = (BufWriter::new(file), 0);
    writeln!(out, "{start}")?;
    for (seq, interval) in (1..).zip(intervals.cycle()) {
        let ms = seq * INTERVAL_MS;
        let (hour, minute, second) = (ms / 3_600_000, ms / 60_000 % 60, ms / 1_000 % 60);
        let ts = format!("2027-01-01T{hour:02}:{minute:02}:{second:02}.{:03}Z", ms % 1_000);
        let stamp = format!(r#""ts":"{ts}","seq":{seq},"#);
        let renamed = |head: &str| match head.contains(r#""exited":true"#) {
            true => head.replacen(r#""process_key":""#, &format!(r#""process_key":"{seq}"#), 1),
            false => head.to_owned(),
        };
        let text: String =
            interval.iter().map(|&(head, tail)| renamed(head) + &stamp + tail + "\n").collect();
        out.write_all(text.as_bytes())?;
        written += text.len() as u64;
        if written >= size {
            break;
        }
    }
    // Or the kernel would write it back during the measurement.
    Ok(out.into_inner()?.sync_all()?)
}
