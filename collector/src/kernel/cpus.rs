//! The observed CPUs: flushing them, and following them offline and back.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use procfreq_common::CpuState;

use super::calibrate::{Latencies, Latency};
use super::counters::Counters;
use super::programs::Programs;
use super::source::SourceChoice;
use super::start::Request;
use crate::cpu_list::format_cpu_list;
use crate::hardware::Topology;
use crate::record::Notice;
use crate::units::CpuId;

/// A CPU's clock can read a few nanoseconds behind the cut, but not for long.
const FLUSH_ATTEMPTS: usize = 100;

pub struct Cpus {
    /// The observed CPUs that are online, with the cycles that a multiply takes on each.
    online: BTreeMap<CpuId, Latency>,
    /// The CPUs whose latency has changed since the last flush.
    recalibrated: BTreeSet<CpuId>,
    /// Those that a notice has named. A CPU that the hypervisor keeps moving gets only one.
    announced: BTreeSet<CpuId>,
    has_flushed: bool,
    latencies: Latencies,
    frequency: Vec<Counters>,
    /// By slot. `None` for an event that could not be opened.
    events: Vec<Option<Counters>>,
}

impl Cpus {
    pub fn new(
        frequency: Vec<Counters>,
        events: Vec<Option<Counters>>,
        latencies: Latencies,
    ) -> Self {
        Self {
            online: BTreeMap::new(),
            recalibrated: BTreeSet::new(),
            announced: BTreeSet::new(),
            has_flushed: false,
            latencies,
            frequency,
            events,
        }
    }

    pub fn online(&self) -> Vec<CpuId> {
        self.online.keys().copied().collect()
    }

    pub fn is_online(&self, cpu: CpuId) -> bool {
        self.online.contains_key(&cpu)
    }

    /// Adds the CPUs that have come online. Those that have gone show when they are flushed.
    pub fn discover(&mut self, request: &Request, notices: &mut Vec<Notice>) -> Result<()> {
        let mut new = request.observed()?;
        new.retain(|cpu| !self.is_online(*cpu));
        if new.is_empty() {
            return Ok(());
        }
        // A CPU on its way up or down can lack its files. The next cut tries again.
        let Ok(topology) = Topology::read(&request.root) else { return Ok(()) };
        for cpu in new {
            let latency = match request.source {
                SourceChoice::ProbeAssuming(ref cycles) => Some(cycles),
                _ => self.latencies.get(&topology.core_type(cpu).map(str::to_owned)),
            };
            self.online.insert(cpu, Latency::new(latency.copied().unwrap_or(0)));
            if self.has_flushed {
                notices.push(Notice::new("cpu_online", format!("CPU {cpu} came online")));
            }
        }
        Ok(())
    }

    /// Makes every CPU pass the latest cut.
    pub fn flush(&mut self, programs: &Programs, notices: &mut Vec<Notice>) -> Result<()> {
        self.has_flushed = true;
        self.announce_recalibrated(notices);
        for (cpu, latency) in self.online.clone() {
            let mut attempts = (0..FLUSH_ATTEMPTS).map(|_| programs.flush(cpu, latency.cycles));
            match attempts.find(|outcome| !matches!(outcome, Ok(Some(0)))).transpose()? {
                Some(Some(_)) => {}
                Some(None) => {
                    self.online.remove(&cpu);
                    notices.push(Notice::new("cpu_offline", format!("CPU {cpu} went offline")));
                }
                None => {
                    bail!("the clock of CPU {cpu} is behind the others; use a stable clock source")
                }
            }
        }
        Ok(())
    }

    fn announce_recalibrated(&mut self, notices: &mut Vec<Notice>) {
        let mut cpus = Vec::from_iter(std::mem::take(&mut self.recalibrated));
        cpus.retain(|&cpu| self.announced.insert(cpu));
        if !cpus.is_empty() {
            let message = format!(
                "a multiply now takes another number of cycles on CPU {}, as on another kind of core; the probe is calibrated again",
                format_cpu_list(&cpus)
            );
            notices.push(Notice::new("probe_recalibrated", message));
        }
    }

    /// Mends what `state` shows to be wrong with the frequency source or the events of `cpu`.
    pub fn revive(&mut self, cpu: CpuId, state: &CpuState) {
        if self.online.get_mut(&cpu).is_some_and(|latency| latency.follow(&state.probe)) {
            self.recalibrated.insert(cpu);
        }
        self.reopen_counters(cpu, state);
    }

    /// Opens again the counters whose last read on `cpu` failed. They die when a CPU goes offline,
    /// and when something else takes their place on the PMU.
    fn reopen_counters(&mut self, cpu: CpuId, state: &CpuState) {
        let frequency = self.frequency.iter_mut().zip(state.counters);
        let events = self
            .events
            .iter_mut()
            .zip(state.events)
            .filter_map(|(counters, last)| Some((counters.as_mut()?, last)));
        for (counters, _) in frequency.chain(events).filter(|(_, last)| *last == 0) {
            // Until it works, the reads keep failing, which the records show.
            if let Err(error) = counters.open(cpu) {
                log::debug!("{error:#}");
            }
        }
    }
}
