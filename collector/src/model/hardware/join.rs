//! Writes an interval's hardware figures into its records.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::energy::{self, PackageEnergy};
use super::registers::{Limits, ROUTINE_REASONS};
use super::{Domain, Layout, Quantity, Scope};
use crate::record::{Core, Cpu, Interval, Notice, Package};
use crate::units::{CpuId, Nanos};

/// How much a quantity grew, in its own unit, and in what time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Count {
    pub amount: f64,
    pub elapsed: Nanos,
    /// How many counters were added up.
    parts: u32,
}

impl Count {
    pub fn new(amount: f64, elapsed: Nanos) -> Self {
        Self { amount, elapsed, parts: 1 }
    }

    /// Each part's mean growth per microsecond, which for clock ticks is MHz.
    fn rate(self) -> Option<f64> {
        let micros = self.elapsed.0 as f64 / 1e3;
        (micros > 0.0).then(|| self.amount / f64::from(self.parts) / micros)
    }
}

/// What was measured of one scope.
#[derive(Clone, Debug, Default)]
pub(super) struct Figures {
    /// `None` for a counter that exists but cannot be trusted in this interval.
    counts: BTreeMap<Quantity, Option<Count>>,
    pub temp_c: Option<i64>,
    pub limits: Limits,
    /// The µJ that a package would have used at the lowest power it has been seen to draw.
    pub lowest_energy: Option<f64>,
}

impl Figures {
    /// Adds one part of a figure. If any part is missing, so is the figure.
    pub fn add(&mut self, quantity: Quantity, part: Option<Count>) {
        let add = |(sum, part): (Count, Count)| Count {
            amount: sum.amount + part.amount,
            parts: sum.parts + 1,
            ..sum
        };
        self.counts.entry(quantity).and_modify(|sum| *sum = sum.zip(part).map(add)).or_insert(part);
    }

    pub fn count(&self, quantity: Quantity) -> Option<Count> {
        *self.counts.get(&quantity)?
    }

    fn amount(&self, quantity: Quantity) -> Option<f64> {
        Some(self.count(quantity)?.amount)
    }

    fn measured(&self) -> impl Iterator<Item = (Quantity, Count)> {
        self.counts.iter().filter_map(|(&quantity, &count)| Some((quantity, count?)))
    }

    /// The limits that flags showed, and those that counters prove.
    fn all_limits(&self) -> impl Iterator<Item = &'static str> {
        let proofs =
            [(Quantity::ThermalEvents, "thermal"), (Quantity::Throttled(Domain::Package), "power")];
        let proven = proofs.into_iter().filter(|proof| self.amount(proof.0) > Some(0.0));
        let flagged = self.limits.iter().copied().filter(|name| !ROUTINE_REASONS.contains(name));
        flagged.chain(proven.map(|proof| proof.1))
    }
}

/// What the hardware did in one interval.
#[derive(Clone, Debug, Default)]
pub struct Delta {
    layout: Arc<Layout>,
    figures: BTreeMap<Scope, Figures>,
    /// The rate at which residency counters tick. It is the same on all CPUs.
    tsc_mhz: Option<f64>,
    notices: Vec<Notice>,
}

impl Delta {
    pub(super) fn new(
        layout: Arc<Layout>,
        figures: BTreeMap<Scope, Figures>,
        notices: Vec<Notice>,
    ) -> Self {
        let tsc_mhz = figures.values().find_map(|figures| figures.count(Quantity::Tsc)?.rate());
        Self { layout, figures, tsc_mhz, notices }
    }

    /// Completes the interval's `cpu` records and rows, and adds its cores and packages.
    pub fn join(&self, interval: &mut Interval) {
        let length = interval.interval_ns;
        interval.notices.extend(self.notices.iter().cloned());
        for cpu in &mut interval.cpus {
            self.fill_cpu(cpu, length);
        }
        interval.cores = self.cores(length);
        interval.packages = self.packages(length);
        mark_limits(interval);
        let measured = |package: &Package| {
            let id = package.package_id;
            let lowest = self.figures.get(&Scope::Package(id))?.lowest_energy;
            PackageEnergy::new(package, lowest)
                .filter(|_| !self.layout.partial_packages.contains(&id))
        };
        energy::share_out(interval.packages.iter().filter_map(measured).collect(), interval);
    }

    fn fill_cpu(&self, cpu: &mut Cpu, length: Nanos) {
        let Some(location) = self.layout.locations.get(&cpu.cpu) else { return };
        (cpu.core_id, cpu.package_id) = (Some(location.core_id), Some(location.package_id));
        cpu.core_type.clone_from(&location.core_type);
        let [own, core, package] =
            [Scope::Cpu(cpu.cpu), Scope::Core(location.core), Scope::Package(location.package_id)]
                .map(|scope| self.figures.get(&scope));
        cpu.limited_by = flags(core.into_iter().chain(package).flat_map(Figures::all_limits));
        if let Some(own) = own {
            cpu.smi = own.amount(Quantity::Smi).map(whole);
            self.fill_clocks(cpu, own, length);
        }
        cpu.c1_ns = core.and_then(|core| self.c1(core, cpu.c0_ns, length));
    }

    /// turbostat's `TSC_MHz`, `Avg_MHz`, `Busy%` and `Bzy_MHz`.
    fn fill_clocks(&self, cpu: &mut Cpu, own: &Figures, length: Nanos) -> Option<()> {
        let tsc = own.count(Quantity::Tsc)?;
        let tsc_mhz = tsc.rate()?;
        cpu.tsc_mhz = Some(whole(tsc_mhz));
        let mperf = own.amount(Quantity::Mperf)?;
        let (first, again) = (own.amount(Quantity::Aperf)?, own.amount(Quantity::AperfAgain)?);
        let (aperf, skew) = ((first + again) / 2.0, (first - again).abs() / 2.0);
        let base_mhz = self.layout.base_mhz.unwrap_or(tsc_mhz);
        let mperf_mhz = if self.layout.mperf_at_base { base_mhz } else { tsc_mhz };
        cpu.avg_mhz = Some(whole(tsc_mhz * aperf / tsc.amount));
        cpu.c0_ns = Some(part_of(length, mperf / tsc.amount * tsc_mhz / mperf_mhz));
        cpu.c0_mhz = Some(whole(base_mhz * aperf / mperf));
        cpu.c0_mhz_error = Some(whole(base_mhz * skew / mperf).max(1));
        Some(())
    }

    /// Read where the core counts it. Elsewhere it is what C0 and the deeper states leave over.
    fn c1(&self, core: &Figures, c0: Option<Nanos>, length: Nanos) -> Option<Nanos> {
        if let Some(&counted) = core.counts.get(&Quantity::Residency(1)) {
            return self.residency(counted?, length);
        }
        let deeper = core.counts.iter().filter(|count| matches!(count.0, Quantity::Residency(_)));
        let deeper = deeper.map(|(_, &count)| self.residency(count?, length));
        Some(length - c0? - deeper.reduce(|a, b| Some(a? + b?))??)
    }

    fn residency(&self, ticks: Count, length: Nanos) -> Option<Nanos> {
        Some(part_of(length, ticks.rate()? / self.tsc_mhz?))
    }

    fn states(&self, figures: &Figures, length: Nanos) -> BTreeMap<Arc<str>, Nanos> {
        let state = |(quantity, ticks)| match quantity {
            Quantity::Residency(n) => {
                Some((format!("C{n}").into(), self.residency(ticks, length)?))
            }
            _ => None,
        };
        figures.measured().filter_map(state).collect()
    }

    fn cores(&self, length: Nanos) -> Vec<Core> {
        let mut cores = BTreeMap::<(u32, u32, CpuId), Core>::new();
        for (&cpu, location) in &self.layout.locations {
            let Some(figures) = self.figures.get(&Scope::Core(location.core)) else { continue };
            let new = || Core {
                core_id: location.core_id,
                package_id: location.package_id,
                cpu_ids: Vec::new(),
                cstate_ns: self.states(figures, length),
                temp_c: figures.temp_c,
            };
            let key = (location.package_id, location.core_id, location.core);
            cores.entry(key).or_insert_with(new).cpu_ids.push(cpu);
        }
        let is_measured = |core: &Core| core.temp_c.is_some() || !core.cstate_ns.is_empty();
        cores.into_values().filter(is_measured).collect()
    }

    /// One for each observed package, or none if no package has a figure. A package without
    /// figures stays beside the others, so that a sum over packages knows that it lacks a part.
    fn packages(&self, length: Nanos) -> Vec<Package> {
        let mut packages = BTreeMap::new();
        for package_id in self.layout.locations.values().map(|location| location.package_id) {
            packages.entry(package_id).or_insert(Package { package_id, ..Package::default() });
        }
        for (&id, package) in &mut packages {
            let Some(figures) = self.figures.get(&Scope::Package(id)) else { continue };
            package.cstate_ns = self.states(figures, length);
            package.temp_c = figures.temp_c;
            package.limited_by = flags(figures.all_limits());
            for (quantity, count) in figures.measured() {
                let key = |domain: Domain| Arc::from(<&str>::from(domain));
                if let Quantity::Energy(domain) = quantity {
                    package.energy_uj.insert(key(domain), whole(count.amount));
                } else if let Quantity::Throttled(domain) = quantity {
                    let mean = Nanos(whole(count.amount / f64::from(count.parts)));
                    package.power_throttled_ns.insert(key(domain), mean.min(length));
                }
            }
        }
        let is_measured = |package: &Package| {
            package.temp_c.is_some()
                || !package.cstate_ns.is_empty()
                || !package.energy_uj.is_empty()
                || !package.power_throttled_ns.is_empty()
                || !package.limited_by.is_empty()
        };
        match packages.values().any(is_measured) {
            true => packages.into_values().collect(),
            false => Vec::new(),
        }
    }
}

/// Gives each row the limits of the CPUs that it ran on.
fn mark_limits(interval: &mut Interval) {
    let limited = interval.cpus.iter().filter(|cpu| !cpu.limited_by.is_empty());
    let limits: BTreeMap<_, _> = limited.map(|cpu| (cpu.cpu, &cpu.limited_by)).collect();
    for row in interval.rows.values_mut().flatten() {
        let ran = row.places.iter().filter(|place| place.run > Nanos::ZERO);
        for (name, &is_active) in ran.filter_map(|place| limits.get(&place.cpu).copied()).flatten()
        {
            row.usage.limited_by.insert(name.clone(), is_active);
        }
    }
}

fn flags(limits: impl Iterator<Item = &'static str>) -> BTreeMap<Arc<str>, bool> {
    limits.map(|name| (name.into(), true)).collect()
}

fn whole(amount: f64) -> u64 {
    amount.round() as u64
}

/// Counters are not all read at one instant, so a share can come out a little over 1.
fn part_of(length: Nanos, share: f64) -> Nanos {
    Nanos(whole(length.0 as f64 * share)).min(length)
}
