//! Routes to the RAPL energy counters and throttled times.

use std::collections::BTreeMap;

use strum::VariantArray;

use super::routes::{Miss, OrElse, Route, Zero, absent, all_of};
use super::{Cpus, Ratings, Survey};
use crate::hardware::Root;
use crate::hardware::sensor::Sensor;
use crate::model::hardware::registers::RaplUnits;
use crate::model::hardware::{Counting, Domain, Meaning, Quantity, Scope};
use crate::units::CpuId;

const POWERCAP: &str = "sys/class/powercap";

/// The smallest range of a RAPL register: 32 bits of 2⁻¹⁶ J. All others are multiples of it.
const LEAST_RANGE_JOULES: u64 = 1 << 16;
/// More than one core can draw.
const MAX_CORE_WATTS: f64 = 200.0;

/// A domain, its feature, its perf event and its powercap zone.
const NAMES: [(Domain, &str, &str, &str); Domain::VARIANTS.len()] = [
    (Domain::Package, "energy", "energy-pkg", "package"),
    (Domain::Cores, "energy_cores", "energy-cores", "core"),
    (Domain::Graphics, "energy_graphics", "energy-gpu", "uncore"),
    (Domain::Dram, "energy_dram", "energy-ram", "dram"),
    (Domain::Platform, "energy_platform", "energy-psys", "psys"),
];

/// The folder of each powercap zone, by package, domain and die.
type Zones = BTreeMap<(u32, Domain), BTreeMap<Option<u32>, String>>;

/// One domain of one package.
struct Wanted<'a> {
    domain: Domain,
    scope: Scope,
    package: &'a [CpuId],
    /// The sets of CPUs that each have a counter of it.
    parts: Vec<Cpus>,
    max_watts: f64,
    /// The folders of its powercap zones, by die.
    zones: Option<&'a BTreeMap<Option<u32>, String>>,
}

impl Wanted<'_> {
    fn meaning(&self, joules: f64, wraps_at: Option<u64>) -> Meaning {
        let counting =
            Counting { scale: joules * 1e6, wraps_at, max_per_second: self.max_watts * 1e6 };
        Meaning::Counter(Quantity::Energy(self.domain), counting)
    }
}

/// More than a domain can draw. Turbo reaches four times the TDP, and more in small packages.
fn max_watts(domain: Domain, tdp_watts: Option<f64>) -> f64 {
    let package = tdp_watts.map_or(2000.0, |tdp| (10.0 * tdp).clamp(100.0, 5000.0));
    if domain == Domain::Platform { 4.0 * package } else { package }
}

impl Survey<'_> {
    pub(super) fn find_energy(&mut self, ratings: &BTreeMap<u32, Ratings>) {
        let zones = zones(self.root);
        let packages = self.observed_groups(|location| location.package_id);
        let mut most_tdp_watts = None;
        for (&id, package) in &packages {
            let (scope, units) = (Scope::Package(id), ratings[&id].rapl_units);
            let tdp_watts = ratings[&id].tdp_watts.or_else(|| {
                let zone = zones.get(&(id, Domain::Package))?.values().next()?;
                let microwatts: f64 =
                    self.root.value(format!("{zone}/constraint_0_max_power_uw"))?;
                (microwatts > 0.0).then_some(microwatts / 1e6)
            });
            most_tdp_watts = tdp_watts.into_iter().chain(most_tdp_watts).reduce(f64::max);
            for (domain, feature, event, _) in NAMES {
                let per_core = self.model.is_amd && domain == Domain::Cores;
                let (parts, max_watts) = match domain {
                    Domain::Platform => continue,
                    _ if per_core => {
                        (self.split(package, |location| location.core), MAX_CORE_WATTS)
                    }
                    _ => (self.power_planes(package), max_watts(domain, tdp_watts)),
                };
                let zones = zones.get(&(id, domain));
                let wanted = Wanted { domain, scope, package, parts, max_watts, zones };
                let route = match per_core {
                    // AMD's `core` zone in powercap covers only one core of the package.
                    true => (self.energy_by_perf(&wanted, "power_core", "energy-core"))
                        .or_try(|| self.energy_by_registers(&wanted, units)),
                    false => (self.energy_by_perf(&wanted, "power", event))
                        .or_try(|| self.energy_by_powercap(&wanted))
                        .or_try(|| self.energy_by_registers(&wanted, units))
                        .map(|(origin, sensors)| (origin, self.without_mirrors(sensors))),
                };
                // Where there is no RAPL at all, saying so once is enough.
                if route.is_ok() || domain == Domain::Package || self.found.contains_key("energy") {
                    self.record(feature, scope, route);
                }
            }
            self.find_throttled_time(scope, package, units);
        }
        self.find_platform_energy(ratings, &zones, max_watts(Domain::Platform, most_tdp_watts));
    }

    /// A host has one platform counter, on any one of its packages. The first observed package's
    /// record carries it.
    fn find_platform_energy(
        &mut self,
        ratings: &BTreeMap<u32, Ratings>,
        zones: &Zones,
        max_watts: f64,
    ) {
        let [.., (domain, feature, event, _)] = NAMES;
        let packages = self.observed_groups(|location| location.package_id);
        let Some(scope) = packages.keys().next().copied().map(Scope::Package) else { return };
        // An event starts at 0, so it cannot show whether its counter exists. The kernel lists it
        // if any package has one, and on some models always.
        let is_listing_proof = !self.model.always_lists_platform
            && self.topology.group_by(|location| location.package_id).len() == 1;
        let mut route = Err(Vec::new());
        for (&id, package) in &packages {
            let (parts, zones) = (vec![package.clone()], zones.get(&(id, domain)));
            let wanted = Wanted { domain, scope, package, parts, max_watts, zones };
            if is_listing_proof {
                route = self.energy_by_perf(&wanted, "power", event);
            }
            route = (route.or_try(|| self.energy_by_powercap(&wanted)))
                .or_try(|| self.energy_by_registers(&wanted, ratings[&id].rapl_units));
        }
        if route.is_ok() || self.found.contains_key("energy") || self.pmus.lists("power", event) {
            self.record(feature, scope, route);
        }
    }

    /// The kernel knows each model's unit, but its 64-bit totals cannot be trusted. One driver
    /// takes more than half a register's range for a step back, and another does not handle the
    /// wrap. Both are then short by just that range. So a total is followed like the register
    /// itself: polled, and counted modulo the range.
    fn energy_by_perf(&mut self, wanted: &Wanted, pmu: &str, event: &str) -> Route {
        let joules = self.pmus.scale(pmu, event).unwrap_or(0.5f64.powi(32));
        // The driver that ignores the wrap rounds its range down to whole joules.
        let range_joules = (wanted.zones.and_then(|zones| self.range_uj(zones.values().next()?)))
            .map_or(LEAST_RANGE_JOULES, |range| (range / 1_000_000).max(1));
        let wraps_at = (range_joules as f64 / joules).round() as u64;
        let events = [(event, wanted.meaning(joules, Some(wraps_at)))];
        all_of(&wanted.parts, |cpus| self.by_perf(pmu, cpus, wanted.scope, &events))
    }

    fn range_uj(&self, zone: &str) -> Option<u64> {
        self.root.value(format!("{zone}/max_energy_range_uj")).filter(|&range| range > 0)
    }

    fn energy_by_powercap(&mut self, wanted: &Wanted) -> Route {
        let missing = || absent("powercap has no zone for it (try `modprobe intel_rapl_msr`)");
        let mut zones: Vec<_> = wanted.zones.ok_or_else(missing)?.iter().collect();
        // A zone for the whole package sorts first, and AMD's dies all show the same counter.
        if zones[0].0.is_none() || self.model.is_amd {
            zones.truncate(1);
        }
        all_of(&zones, |&(&die, zone)| {
            // The driver reads a zone on its first CPU.
            let is_in_zone =
                |cpu: &&CpuId| die.is_none_or(|die| self.location(**cpu).die_id == die);
            self.may_interrupt(
                *wanted.package.iter().find(is_in_zone).unwrap_or(&wanted.package[0]),
            )?;
            let meaning = wanted.meaning(1e-6, self.range_uj(zone));
            self.by_file("powercap", format!("{zone}/energy_uj"), wanted.scope, meaning)
        })
    }

    fn energy_by_registers(&mut self, wanted: &Wanted, units: Option<RaplUnits>) -> Route {
        let mut register = None;
        if let Some(address) = self.model.energy_register(wanted.domain) {
            let units = units.ok_or_else(|| self.why_no_units(wanted.package))?;
            let joules = self.model.joules_per_count(wanted.domain, &units);
            register = Some((address, wanted.meaning(joules, Some(1 << 32))));
        }
        all_of(&wanted.parts, |cpus| {
            self.by_registers(cpus, wanted.scope, register.as_slice(), Zero::IsDead)
        })
    }

    fn why_no_units(&mut self, package: &[CpuId]) -> Vec<Miss> {
        let register = self.register(package, self.model.unit_register());
        register.err().unwrap_or_else(|| absent("the RAPL unit register reads 0"))
    }

    /// Drops the dies that show another die's counter. A mirror's value lies between two reads of
    /// the original; separate counters are practically never that close.
    fn without_mirrors(&mut self, sensors: Vec<Sensor>) -> Vec<Sensor> {
        let mut kept: Vec<Sensor> = Vec::new();
        for sensor in sensors {
            let mut read =
                |sensor: &Sensor| Some(sensor.source.read(self.root, self.gateway).ok()?.1[0]);
            let mut mirrors = |original: &Sensor| {
                let (before, value, after) = (read(original)?, read(&sensor)?, read(original)?);
                Some((before..=after).contains(&value))
            };
            // Perf events all start from 0, and the kernel offers one for each real counter.
            if sensor.source.is_perf()
                || !kept.iter().any(|original| mirrors(original) == Some(true))
            {
                kept.push(sensor);
            }
        }
        kept
    }

    fn find_throttled_time(&mut self, scope: Scope, package: &[CpuId], units: Option<RaplUnits>) {
        let planes = self.power_planes(package);
        let mut route = self.by_registers(package, scope, &[], Zero::IsValue);
        for &(domain, address) in self.model.throttled {
            let next = units.ok_or_else(|| self.why_no_units(package)).and_then(|units| {
                // DRAM's time is summed over its channels, so it can outrun the clock.
                let (scale, wraps_at) = (units.seconds * 1e9, Some(1 << 32));
                let counting = Counting { scale, wraps_at, max_per_second: 32e9 };
                let register = [(address, Meaning::Counter(Quantity::Throttled(domain), counting))];
                all_of(&planes, |cpus| self.by_registers(cpus, scope, &register, Zero::IsValue))
            });
            if domain == Domain::Package {
                route = next;
            } else if let Ok((_, sensors)) = next {
                self.sensors.extend(sensors);
            }
        }
        self.record("power_throttling", scope, route);
    }
}

fn zones(root: &Root) -> Zones {
    let mut folders = root.names(POWERCAP);
    folders.retain(|folder| folder.starts_with("intel-rapl") && folder.contains(':'));
    // `intel-rapl-mmio` shows the same counters again, so it only fills gaps.
    folders.sort_by_key(|folder| !folder.starts_with("intel-rapl:"));
    let name = |folder: &str| root.text(format!("{POWERCAP}/{folder}/name")).ok();
    let identify = |folder: &str| {
        let own_name = name(folder)?;
        let kind = own_name.split('-').next()?;
        let (domain, ..) = NAMES.into_iter().find(|names| names.3 == kind)?;
        let parent = match folder.rsplit_once(':').filter(|(parent, _)| parent.contains(':')) {
            Some((parent, _)) => name(parent)?,
            None => own_name.clone(),
        };
        // `package-1`, `package-1-die-0`, `psys` or `psys-1`.
        let mut ids = parent.split('-').filter_map(|word| word.parse::<u32>().ok());
        Some((ids.next().unwrap_or(0), domain, ids.next()))
    };
    let mut zones = Zones::new();
    for folder in folders {
        if let Some((package, domain, die)) = identify(&folder) {
            let dies = zones.entry((package, domain)).or_default();
            dies.entry(die).or_insert(format!("{POWERCAP}/{folder}"));
        }
    }
    zones
}
