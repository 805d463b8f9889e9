//! The time that each tool adds to a context switch.

use anyhow::{Context, Result};

use super::tools::{Rounds, Tool};
use super::{Bench, compare, median};

/// Turns for each of the two threads in one run.
const TURNS: &str = "20000";

/// With its name, and the most that procfreq may add as a share of what it adds.
type Peer = (Tool, &'static str, Option<f64>);

const BASELINE: Peer = (Tool::Baseline, "the baseline", None);

/// Compares the time that tools add to a switch of a ping-pong on one CPU.
fn ping_pong(bench: &Bench, load: &str, ours: Tool, peers: &[Peer]) -> Result<()> {
    let tools: Vec<_> = peers.iter().map(|peer| peer.0).chain([ours]).collect();
    let rounds = Rounds::measure(bench, [load, TURNS], &tools)?;
    println!("{load} ping-pong, bare: {:.0} ns a switch", rounds.bare());
    let added = |tool| rounds.against_bare(tool, |with, bare| with - bare).map(median);
    let ours = added(ours).context("procfreq took no part")?;
    for &(tool, name, target) in peers {
        if let Some(theirs) = added(tool) {
            compare("  added by procfreq", "ns", ours, (name, theirs), target);
        }
    }
    Ok(())
}

pub fn against_libbpf_tools(bench: &Bench) -> Result<()> {
    let peers = [
        (Tool::Libbpf("cpudist"), "cpudist -P", Some(0.5)),
        (Tool::Floor("nothing"), "an empty program", None),
        (Tool::Floor("clock"), "a program that reads the clock", None),
        BASELINE,
    ];
    ping_pong(bench, "yield", Tool::Procfreq, &peers)?;
    let peers = [
        (Tool::Libbpf("runqlat"), "runqlat -P", Some(0.5)),
        (Tool::Offcputime, "offcputime", Some(1.0 / 6.0)),
        BASELINE,
    ];
    ping_pong(bench, "pipe", Tool::Procfreq, &peers)
}

pub fn against_perf(bench: &Bench) -> Result<()> {
    println!("with two counters; it is enough to meet one of the two targets");
    let peers = [
        (Tool::Perf, "perf record -a", Some(1.0 / 3.0)),
        (Tool::Floor("counters"), "the clock and the two reads alone", Some(1.15)),
        (Tool::Libbpf("cpudist"), "cpudist -P", None),
    ];
    ping_pong(bench, "yield", Tool::TwoCounters, &peers)
}
