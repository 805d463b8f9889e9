//! The speed that kernel paths other than the switch keep while they are watched.

use anyhow::Result;

use super::Bench;
use super::share::Share;
use super::tools::{Rounds, Tool};

/// With its name.
type Peer = (Tool, &'static str);

pub fn run(bench: &Bench) -> Result<()> {
    let empty = [
        (Tool::Floor("softirq"), "one empty program on soft interrupts"),
        (Tool::Floor("softirqs"), "two empty programs on soft interrupts"),
    ];
    path(bench, "loopback TCP messages with no switch", ["tcp", "5000"], 0.975, &empty)?;
    path(bench, "vfork and exit", ["vforks", "1000"], 0.95, &[])?;
    path(bench, "thread creation", ["threads", "1000"], 0.95, &[])
}

fn path(bench: &Bench, what: &str, load: [&str; 2], target: f64, peers: &[Peer]) -> Result<()> {
    let contenders = [&[(Tool::Procfreq, "procfreq"), (Tool::Baseline, "the baseline")], peers];
    let (tools, names): (Vec<_>, Vec<_>) = contenders.concat().into_iter().unzip();
    let rounds = Rounds::measure(bench, load, &tools)?;
    println!("{what}, bare: {:.0} ns each", rounds.bare());
    for (tool, name) in tools.into_iter().zip(names) {
        if let Some(shares) = rounds.against_bare(tool, |with, bare| bare / with) {
            Share::of(shares).print(name, (tool == Tool::Procfreq).then_some(target));
        }
    }
    Ok(())
}
