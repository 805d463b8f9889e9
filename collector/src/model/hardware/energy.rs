//! Estimates each row's share of its packages' energy.
//!
//! A package's energy is split in two. Idle CPUs are charged their share of the lowest power that
//! the package has been seen to draw, and graphics its own; neither goes to any task. The rest is
//! shared among the tasks by the cycles that they received in that package.

use std::collections::BTreeMap;

use super::Domain;
use crate::record::{Cpu, Interval, Package, Place, Row};
use crate::units::{CpuId, Cycles, Nanos, mul_div};

/// No core draws more. This keeps a nearly idle package's ups and downs off the few tasks in it.
const MAX_WATTS_PER_BUSY_CPU: f64 = 50.0;

/// One package's energy in one interval, in µJ.
#[derive(Debug)]
pub(super) struct PackageEnergy {
    package_id: u32,
    total: u64,
    graphics: u64,
    at_lowest_power: f64,
}

/// What the tasks of one package are charged, and the work that it is spread over.
#[derive(Debug)]
struct Charge {
    energy: u64,
    /// Work is counted in cycles. Without a frequency source it is counted in time.
    by_cycles: bool,
    work: u64,
}

impl PackageEnergy {
    pub fn new(package: &Package, at_lowest_power: Option<f64>) -> Option<Self> {
        let energy = |domain: Domain| package.energy_uj.get(<&str>::from(domain)).copied();
        let total = energy(Domain::Package)?;
        Some(Self {
            package_id: package.package_id,
            total,
            graphics: energy(Domain::Graphics).unwrap_or(0),
            at_lowest_power: at_lowest_power.unwrap_or(total as f64),
        })
    }

    fn charge(&self, cpus: &[&Cpu]) -> Option<Charge> {
        let busy: Nanos = cpus.iter().map(|cpu| cpu.busy_ns).sum::<Option<_>>()?;
        let idle: Nanos = cpus.iter().map(|cpu| cpu.idle_ns).sum::<Option<_>>()?;
        let without_graphics = self.total.saturating_sub(self.graphics) as f64;
        let idle_energy =
            self.at_lowest_power.min(without_graphics) * idle.share_of(busy + idle)?;
        let most = MAX_WATTS_PER_BUSY_CPU * busy.0 as f64 / 1e3;
        let working = cpus.iter().filter(|cpu| cpu.busy_ns > Some(Nanos::ZERO));
        let cycles: Option<Cycles> = working.map(|cpu| cpu.frequency.cycles).sum();
        Some(Charge {
            energy: ((without_graphics - idle_energy).min(most).round() as u64).min(self.total),
            by_cycles: cycles.is_some(),
            work: cycles.map_or(busy.0, |cycles| cycles.0),
        })
    }
}

impl Charge {
    /// `None` if the task ran there, but its cycles were not measured.
    fn work_in(&self, place: &Place) -> Option<u64> {
        Some(if self.by_cycles { place.cycles.0 } else { place.run.0 }).filter(|&work| work > 0)
    }
}

/// Sets the packages' `idle_energy_uj_est` and the rows' `energy_uj_est`.
pub(super) fn share_out(packages: Vec<PackageEnergy>, interval: &mut Interval) {
    let mut charges = Vec::new();
    let mut charge_of = BTreeMap::new();
    for measured in packages {
        let id = measured.package_id;
        let cpus: Vec<_> = interval.cpus.iter().filter(|cpu| cpu.package_id == Some(id)).collect();
        let Some(charge) = measured.charge(&cpus) else { continue };
        for package in interval.packages.iter_mut().filter(|package| package.package_id == id) {
            package.idle_energy_uj_est = Some(measured.total - charge.energy);
        }
        charge_of.extend(cpus.iter().map(|cpu| (cpu.cpu, charges.len())));
        charges.push(charge);
    }
    for rows in interval.rows.values_mut().filter(|_| !charges.is_empty()) {
        charge_rows(rows, &charges, &charge_of);
    }
}

/// Each row gets the growth of a running total, so that rounding neither loses nor adds a µJ.
fn charge_rows(rows: &mut [Row], charges: &[Charge], charge_of: &BTreeMap<CpuId, usize>) {
    let mut work_done = vec![0u64; charges.len()];
    for row in rows {
        // A sum that lacks one package would pass for the whole, so it is left out.
        let mut sum = Some(0u64);
        for place in row.places.iter().filter(|place| place.run > Nanos::ZERO) {
            let share = charge_of.get(&place.cpu).and_then(|&index| {
                let (charge, done) = (&charges[index], &mut work_done[index]);
                let due = |done| mul_div(charge.energy, done, charge.work).unwrap_or(0);
                let before = due(*done);
                *done = done.saturating_add(charge.work_in(place)?).min(charge.work);
                Some(due(*done) - before)
            });
            sum = sum.zip(share).map(|(sum, share)| sum.saturating_add(share));
        }
        row.usage.energy_uj_est = sum;
    }
}
