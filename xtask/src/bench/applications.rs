//! The throughput that real servers keep while they are watched.
//!
//! A server and its load generator each have a CPU, and keep running while procfreq comes and goes.
//! Each request and each reply is one TCP segment, so the kernel's count of those is the throughput.
//! That count is the whole host's, which must be otherwise quiet.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::share::Share;
use super::tools::Tool;
use super::{Bench, alternate, median};
use crate::drills::servers::{self, DATABASE, REDIS_LOAD};
use crate::drills::stage::Stage;

/// Short, so that the host's speed drifts little between a bare window and its watched one.
const WINDOW: Duration = Duration::from_millis(150);
/// How long each application is measured for each of `--rounds`. It takes about 200 pairs of
/// windows to resolve 1 %.
const TIME_PER_ROUND: Duration = Duration::from_secs(12);
/// A stage kills its programs after a minute, so a longer measurement takes several.
const TIME_PER_STAGE: Duration = Duration::from_secs(45);
const ON_ITS_CPU: &str = "taskset -c $B";

/// Starts a server, and returns the script that loads it.
type Serve = fn(&mut Stage) -> Result<String>;

const APPLICATIONS: [(&str, Serve); 3] = [
    ("Redis GET, 50 clients", |stage| stage.redis(ON_ITS_CPU).map(|()| REDIS_LOAD.into())),
    ("nginx, 50 connections of wrk", |stage| {
        stage.nginx(ON_ITS_CPU, 1)?;
        Ok("wrk -t 1 -c 50 -d 60 http://127.0.0.1:$PORT/".into())
    }),
    ("PostgreSQL, 8 clients of pgbench -S", |stage| {
        stage.postgres(ON_ITS_CPU, ".")?;
        // With all of its rows, so that each query finds one.
        stage.run(&format!("pgbench -i -q {DATABASE}; psql -c checkpoint {DATABASE}"))?;
        Ok(format!("pgbench -n -S -M prepared -c 8 -T 60 {DATABASE}"))
    }),
];

pub fn run(bench: &Bench) -> Result<()> {
    let shared = servers::prepare(&crate::drills::install()?)?;
    for (name, serve) in APPLICATIONS {
        let (mut pairs, mut left) = (Vec::new(), TIME_PER_ROUND * u32::try_from(bench.rounds)?);
        while !left.is_zero() {
            let time = left.min(TIME_PER_STAGE);
            let mut stage = Stage::new(&bench.procfreq, shared.path())?;
            let measured = serve(&mut stage).and_then(|load| {
                stage.start(&format!("taskset -c $A {load}"))?;
                stage.settle();
                bare_and_watched(bench, time)
            });
            pairs.extend(measured.with_context(|| format!("{name}:\n{}", stage.transcript(true)))?);
            left -= time;
        }
        let bare = median(pairs.iter().map(|[bare, _]| *bare).collect());
        println!("{name}, bare: {bare:.0} requests a second");
        let shares = pairs.iter().map(|[bare, watched]| watched / bare).collect();
        Share::of(shares).print("procfreq", Some(0.98));
    }
    Ok(())
}

/// The requests a second in as many pairs of windows as fit in `time`.
fn bare_and_watched(bench: &Bench, time: Duration) -> Result<Vec<[f64; 2]>> {
    let (began, mut pairs) = (Instant::now(), Vec::new());
    while began.elapsed() < time {
        // Two rounds, so that each goes first once.
        let rates = alternate(2, &[Tool::None, Tool::Procfreq], |tool| tool.during(bench, rate))?;
        pairs.extend([0, 1].map(|round| [rates[0][round], rates[1][round]]));
    }
    Ok(pairs)
}

fn rate() -> Result<f64> {
    let (before, began) = (data_segments()?, Instant::now());
    std::thread::sleep(WINDOW);
    let requests = (data_segments()? - before) / 2.0;
    ensure!(requests >= 10.0, "the load has stopped");
    Ok(requests / began.elapsed().as_secs_f64())
}

/// The TCP segments sent so far, without bare acknowledgements and retransmissions.
fn data_segments() -> Result<f64> {
    let text = std::fs::read_to_string("/proc/net/netstat")?;
    let mut rows =
        text.lines().filter(|line| line.starts_with("TcpExt:")).map(|row| row.split(' '));
    let column = rows
        .next()
        .zip(rows.next())
        .and_then(|(names, values)| names.zip(values).find(|(name, _)| *name == "TCPOrigDataSent"));
    Ok(column.context("the kernel has no count of TCP segments")?.1.parse()?)
}
