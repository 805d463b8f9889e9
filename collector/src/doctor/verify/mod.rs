//! `doctor --verify`: measures a known workload with every source, and compares the results.

mod judge;
mod workload;

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use rustix::thread::{CpuSet, sched_getaffinity};

pub use self::judge::Check;
use self::judge::Trial;
use crate::hardware::{Processor, Root, Topology};
use crate::kernel::{Request, SourceChoice};
use crate::live::{Options, Session};
use crate::perf::Event;
use crate::record::{Filter, MhzSource, RowKind};
use crate::units::CpuId;

/// Takes about a second for each source and each kind of core.
pub fn verify(root: &Root, sources: &[MhzSource]) -> Result<Vec<Check>> {
    let mut choices: Vec<_> = sources.iter().copied().map(SourceChoice::Only).collect();
    if choices.is_empty() {
        // Times are still reported, and can still be checked.
        choices.push(SourceChoice::Auto);
    }
    let processor = Processor::read(root);
    let mut checks = Vec::new();
    for cpu in one_cpu_of_each_kind(&Topology::read(root)?)? {
        let trials = choices.iter().map(|choice| trial(root, choice.clone(), cpu));
        checks.extend(judge::judge(&trials.collect::<Result<Vec<_>>>()?, &processor));
    }
    Ok(checks)
}

/// The last of each kind that this process may use: CPU 0 takes the most interrupts.
fn one_cpu_of_each_kind(topology: &Topology) -> Result<Vec<CpuId>> {
    let allowed = sched_getaffinity(None).context("cannot tell which CPUs procfreq may use")?;
    let is_allowed =
        |cpu: &&CpuId| (cpu.0 as usize) < CpuSet::MAX_CPU && allowed.is_set(cpu.0 as usize);
    let cpus = topology.locations().keys().filter(is_allowed);
    let by_kind: BTreeMap<_, _> = cpus.map(|&cpu| (topology.core_type(cpu), cpu)).collect();
    Ok(by_kind.into_values().collect())
}

fn trial(root: &Root, source: SourceChoice, cpu: CpuId) -> Result<Trial> {
    let events = vec![Event::parse(root, "page-faults").map_err(|problem| anyhow!(problem))?];
    let mut session = Session::start(Options {
        request: Request { root: root.clone(), source, events, ..Request::default() },
        kinds: vec![RowKind::Thread],
        filter: Filter { pids: vec![std::process::id()], ..Filter::default() },
        ..Options::default()
    })?;
    let own = workload::run(cpu)?;
    let interval = session.cut()?;
    Ok(Trial { source: session.start_record().mhz_source, own, interval })
}
