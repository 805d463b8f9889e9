//! The findings that concern a whole host.

use super::reaches;
use super::subject::Subject;
use super::words::{about, percent};
use crate::record::{Finding, FindingKind, Interval, Row};
use crate::units::Nanos;

/// The counter says how many system management interrupts there were, not how long they took.
/// Their cost is estimated at this much each.
const SMI_ESTIMATE: Nanos = Nanos(150_000);
/// Healthy firmware takes one now and then.
const MIN_SMIS: u64 = 3;

#[derive(Debug, Default)]
pub struct HostTally {
    smis: u64,
    smis_during: Nanos,
    steal: Nanos,
    /// The intervals in which it was taken, summed over those CPUs.
    steal_during: Nanos,
}

impl HostTally {
    pub fn add(&mut self, interval: &Interval, subjects: &[Subject]) {
        let length = interval.interval_ns;
        // One interrupt stops every CPU, and each of them counts it.
        let smis = interval.cpus.iter().filter_map(|cpu| cpu.smi).max().unwrap_or(0);
        if reaches(Nanos(smis.saturating_mul(1_000_000_000)), 90, length) {
            self.smis = self.smis.saturating_add(smis);
            self.smis_during += length;
        }
        // Steal is the host's finding only when no one row lost enough to have its own.
        let has_victim = || subjects.iter().any(|s| super::Steal::judge(&s.row, length).is_some());
        let stolen = interval.cpus.iter().filter_map(|cpu| cpu.steal_ns);
        let mut stolen = stolen.filter(|steal| reaches(*steal, 10, length)).peekable();
        if stolen.peek().is_some() && !has_victim() {
            for steal in stolen {
                self.steal += steal;
                self.steal_during += length;
            }
        }
    }

    pub fn findings(&self, floor: Nanos) -> Vec<Finding> {
        let Self { smis, smis_during, steal, steal_during } = *self;
        let host = Row::default();
        let smi = (smis >= MIN_SMIS && smis_during >= floor).then(|| {
            let cost = Nanos(SMI_ESTIMATE.0.saturating_mul(smis));
            let message = format!(
                "Firmware stopped the CPUs {smis} times within {smis_during} for system \
                 management interrupts: an estimated {cost}, if each took {SMI_ESTIMATE}."
            );
            about(&host, FindingKind::Smi, cost, message)
        });
        let steal = (steal >= floor).then(|| {
            let share = percent(steal, steal_during);
            let message = format!(
                "The hypervisor withheld {steal} from CPUs that had work, {share} of their time."
            );
            about(&host, FindingKind::Steal, steal, message)
        });
        smi.into_iter().chain(steal).collect()
    }
}
