//! Low frequency: what counts as full speed, and what running below it cost.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use procfreq_common::BAND_MHZ;

use super::harm::Loss;
use super::subject::Scene;
use super::{portion, reaches};
use crate::record::{FindingKind, Frequency, Interval, Row};
use crate::units::{CpuId, Nanos};

/// A clock is low when it stays under this share of the reference, its error included.
const LOW_PERCENT: u64 = 80;
/// Limits are named from a small table. A recording with more than this is not believed.
const MAX_REASONS: usize = 16;

/// The frequencies that a row is held against.
#[derive(Clone, Debug, Default)]
pub struct Clocks {
    pub nominal: Option<u64>,
    /// The highest that was sustained in this interval, and in any so far.
    best_now: Option<u64>,
    best_ever: Option<u64>,
}

/// Time spent at a low clock.
#[derive(Clone, Debug, Default)]
pub struct Slowness {
    /// The time that the same cycles would not have needed at the reference.
    cost: Nanos,
    time: Nanos,
    /// MHz × ns, of the row and of the reference.
    actual: u128,
    reference: u128,
    /// The reference was a measured frequency at some time, and not the nominal one.
    against_peer: bool,
    limits: BTreeSet<Arc<str>>,
    core_type: Option<String>,
    /// Where it last ran most.
    pub cpu: Option<CpuId>,
}

fn active(limits: &BTreeMap<Arc<str>, bool>) -> impl Iterator<Item = &Arc<str>> + Clone {
    limits.iter().filter_map(|(limit, &is_active)| is_active.then_some(limit))
}

/// The limits that were active on a CPU or its package.
pub fn limits_on(
    cpu: Option<CpuId>,
    interval: &Interval,
) -> impl Iterator<Item = &Arc<str>> + Clone {
    let cpu = interval.cpus.iter().find(|known| Some(known.cpu) == cpu);
    let package_id = cpu.and_then(|cpu| cpu.package_id);
    let package = interval.packages.iter().find(|package| Some(package.package_id) == package_id);
    let limits = cpu.map(|cpu| &cpu.limited_by).into_iter().chain(package.map(|it| &it.limited_by));
    limits.flat_map(active)
}

impl Clocks {
    pub fn observe(&mut self, scene: &Scene) {
        let Scene { interval, subjects, .. } = scene;
        let sustained = |frequency: &Frequency| {
            let is_long = reaches(frequency.measured_ns?, 20, interval.interval_ns);
            Some(frequency.mhz?.saturating_sub(frequency.mhz_error.unwrap_or(0)))
                .filter(|_| is_long)
        };
        let rows = subjects.iter().map(|subject| &subject.row.usage.frequency);
        let cpus = interval.cpus.iter().map(|cpu| &cpu.frequency);
        self.best_now = rows.chain(cpus).filter_map(sustained).max();
        self.best_ever = self.best_ever.max(self.best_now);
    }

    pub fn judge(&self, row: &Row, interval: &Interval) -> Option<Slowness> {
        let Frequency { mhz, mhz_error, measured_ns, .. } = row.usage.frequency;
        let (mhz, measured) = (mhz?, measured_ns?);
        if !reaches(measured, 5, interval.interval_ns) {
            return None;
        }
        let cpu = || interval.cpus.iter().find(|cpu| Some(cpu.cpu) == row.usage.top_cpu);
        let limits = active(&row.usage.limited_by).chain(limits_on(row.usage.top_cpu, interval));

        // Turbo comes and goes with load on a healthy host, so an earlier peak is the reference
        // only if the hardware says that it is limited, or if nothing else is known.
        let trusts_peak = self.nominal.is_none() || limits.clone().next().is_some();
        let peer = if trusts_peak { self.best_ever } else { self.best_now };
        let reference = self.nominal.max(peer)?;
        let is_low = |mhz: u64| mhz.saturating_mul(100) < reference.saturating_mul(LOW_PERCENT);

        let mut slow = Slowness { against_peer: peer > self.nominal, ..Slowness::default() };
        let mut count = |mhz: u64, time: Nanos| {
            slow.cost += time - portion(time, Nanos(mhz), Nanos(reference));
            slow.time += time;
            slow.actual = slow.actual.saturating_add(u128::from(mhz) * u128::from(time.0));
        };
        let error = mhz_error.unwrap_or(0);
        if is_low(mhz.saturating_add(error)) {
            count(mhz, measured);
        } else {
            // A good mean can hide a slow stretch.
            let bands = row.usage.mhz_hist.iter().map(|(&edge, &time)| (u64::from(edge), time));
            bands
                .filter(|(edge, _)| is_low((edge + BAND_MHZ).saturating_add(error)))
                .for_each(|(edge, time)| count(edge + BAND_MHZ / 2, time));
        }
        (reaches(slow.cost, 5, interval.interval_ns) && reaches(slow.cost, 10, measured)).then(
            || Slowness {
                reference: u128::from(reference) * u128::from(slow.time.0),
                limits: limits.cloned().collect(),
                core_type: cpu().and_then(|cpu| cpu.core_type.clone()),
                cpu: row.usage.top_cpu,
                ..slow
            },
        )
    }
}

impl Slowness {
    pub fn name_limits(&mut self, limits: impl IntoIterator<Item = Arc<str>>) {
        let room = MAX_REASONS.saturating_sub(self.limits.len());
        self.limits.extend(limits.into_iter().take(room));
    }
}

impl Loss for Slowness {
    const KIND: FindingKind = FindingKind::LowFrequency;

    fn add(&mut self, other: Self) {
        self.cost += other.cost;
        self.time += other.time;
        self.actual = self.actual.saturating_add(other.actual);
        self.reference = self.reference.saturating_add(other.reference);
        self.against_peer |= other.against_peer;
        self.name_limits(other.limits);
        self.cpu = other.cpu;
        self.core_type = other.core_type.or(self.core_type.take());
    }

    fn cost(&self) -> Nanos {
        self.cost
    }

    fn describe(&self, name: &str, _: &Row, _: Nanos) -> String {
        let Self { cost, time, .. } = *self;
        let [mhz, reference] =
            [self.actual, self.reference].map(|sum| sum / u128::from(time.0.max(1)));
        let reference = match self.against_peer {
            true => format!("the {reference} MHz seen on this host"),
            false => format!("the nominal {reference} MHz"),
        };
        let mut message = format!("{name} ran at {mhz} MHz for {time}");
        if let Some(core_type) = &self.core_type {
            message += &format!(" on {core_type} cores");
        }
        message += &format!(", which took {cost} longer than at {reference}");
        if !self.limits.is_empty() {
            let limits: Vec<&str> = self.limits.iter().map(|limit| &**limit).collect();
            message += &format!("; the hardware was limited by {}", limits.join(" and "));
        }
        message + "."
    }
}
