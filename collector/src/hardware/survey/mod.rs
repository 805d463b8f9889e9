//! Finds the best way to each figure on this machine, or the reason why there is none.
//!
//! A figure has routes, which are tried in order: a perf PMU, sysfs, the registers. A route that
//! would interrupt a CPU which is not observed is never taken.

mod clocks;
mod energy;
mod heat;
mod ratings;
mod routes;

use std::collections::{BTreeMap, BTreeSet};

pub use self::ratings::Ratings;
use self::routes::{Miss, Pmus, Route};
use super::sensor::Sensor;
use super::{Gateway, Processor, Root, Topology, gateway, online_cpus};
use crate::model::hardware::models::Model;
use crate::model::hardware::{Channel, Layout, Location, Scope};
use crate::units::CpuId;

/// What is measured and what is not. If only some CPUs lack a feature, `_partial` ends its name.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Coverage {
    /// Feature → where it comes from.
    pub sources: BTreeMap<String, String>,
    /// Feature → the cause and, if there is one, the remedy.
    pub unavailable: BTreeMap<String, String>,
}

/// The outcome of a survey.
#[derive(Debug, Default)]
pub struct Inventory {
    pub coverage: Coverage,
    /// By package ID.
    pub ratings: BTreeMap<u32, Ratings>,
    pub(super) layout: Layout,
    pub(super) sensors: Vec<Sensor>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Measure,
    /// Perf events that a copied tree lists count as present.
    Describe,
}

/// The online CPUs of a core, a die or a package, in order. Never empty.
type Cpus = Vec<CpuId>;

struct Survey<'a> {
    root: &'a Root,
    gateway: &'a mut dyn Gateway,
    topology: Topology,
    observed: BTreeSet<CpuId>,
    processor: Processor,
    model: Model,
    is_live: bool,
    pmus: Pmus,
    sensors: Vec<Sensor>,
    found: BTreeMap<&'static str, BTreeSet<&'static str>>,
    missed: BTreeMap<&'static str, (Vec<Scope>, Vec<Miss>)>,
}

impl Coverage {
    /// Whether a feature has been noted, as present or as missing.
    pub fn knows(&self, feature: &str) -> bool {
        self.sources.contains_key(feature) || self.unavailable.contains_key(feature)
    }

    /// Notes a feature's source, or why it has none.
    pub fn note(&mut self, feature: &str, outcome: Result<String, String>) {
        match outcome {
            Ok(source) => self.sources.insert(feature.to_owned(), source),
            Err(reason) => self.unavailable.insert(feature.to_owned(), reason),
        };
    }
}

impl Inventory {
    /// What all the online CPUs of a machine, or of a copy of its files, have to offer.
    pub fn describe(root: &Root) -> Self {
        let online = online_cpus(root).unwrap_or_default();
        Self::take(root, &online, &mut *gateway(root), Purpose::Describe)
    }

    /// Each channel's raw value now. Perf events have none: they count from when they were opened.
    pub fn values(&self, root: &Root) -> Vec<(Channel, u64)> {
        let mut gateway = gateway(root);
        let read = |sensor: &Sensor| {
            let (_, values) = sensor.source.read(root, &mut *gateway).ok()?;
            Some(sensor.channels.clone().into_iter().zip(values))
        };
        self.sensors
            .iter()
            .filter(|sensor| !sensor.source.is_perf())
            .filter_map(read)
            .flatten()
            .collect()
    }

    pub(super) fn take(
        root: &Root,
        observed: &[CpuId],
        gateway: &mut dyn Gateway,
        purpose: Purpose,
    ) -> Self {
        let topology = match Topology::read(root) {
            Ok(topology) => topology,
            Err(error) => {
                let unavailable = [("hardware".to_owned(), format!("{error:#}"))].into();
                let coverage = Coverage { unavailable, ..Coverage::default() };
                return Self { coverage, ..Self::default() };
            }
        };
        let processor = Processor::read(root);
        let vendor = processor.vendor.as_deref().unwrap_or_default();
        let model =
            Model::find(vendor, processor.family.unwrap_or(0), processor.model.unwrap_or(0));
        let is_live = root.is_live();
        let has_events = gateway.has_events();
        let is_online = |cpu: &CpuId| topology.locations().contains_key(cpu);
        let survey = Survey {
            root,
            gateway,
            observed: observed.iter().copied().filter(is_online).collect(),
            topology,
            processor,
            model,
            is_live,
            pmus: if has_events || purpose == Purpose::Describe {
                Pmus::read(root)
            } else {
                Pmus::default()
            },
            sensors: Vec::new(),
            found: BTreeMap::new(),
            missed: BTreeMap::new(),
        };
        survey.run()
    }
}

impl Survey<'_> {
    fn run(mut self) -> Inventory {
        let packages = self.observed_groups(|location| location.package_id);
        let ratings: BTreeMap<_, _> =
            packages.iter().map(|(&id, cpus)| (id, self.ratings(cpus))).collect();
        self.find_clocks();
        self.find_idle_states();
        self.find_energy(&ratings);
        self.find_heat(&ratings);

        let is_partial = |cpus: &Cpus| cpus.iter().any(|cpu| !self.observed.contains(cpu));
        let layout = Layout {
            locations: self.observed.iter().map(|&cpu| (cpu, self.location(cpu).clone())).collect(),
            partial_packages: packages.iter().filter(|p| is_partial(p.1)).map(|p| *p.0).collect(),
            base_mhz: ratings.values().find_map(|ratings| ratings.base_mhz),
            mperf_at_base: self.model.mperf_at_base,
        };
        let mut coverage = self.coverage();
        if coverage.sources.contains_key("energy") && !layout.partial_packages.is_empty() {
            let reason = "--cpu leaves out part of a package, so not all of its work is known";
            coverage.note("energy_estimate", Err(reason.to_owned()));
        }
        // Reads of one CPU follow each other, so that it is still awake from the last.
        self.sensors.sort_by_key(|sensor| match sensor.channels[0].scope {
            Scope::Cpu(cpu) | Scope::Core(cpu) => Some(cpu),
            Scope::Package(_) => None,
        });
        Inventory { coverage, ratings, layout, sensors: self.sensors }
    }

    fn location(&self, cpu: CpuId) -> &Location {
        &self.topology.locations()[&cpu]
    }

    /// The cores or packages that have an observed CPU.
    fn observed_groups<K: Ord>(&self, key: impl Fn(&Location) -> K) -> BTreeMap<K, Cpus> {
        let mut groups = self.topology.group_by(key);
        groups.retain(|_, cpus| cpus.iter().any(|cpu| self.observed.contains(cpu)));
        groups
    }

    fn split<K: Ord>(&self, cpus: &[CpuId], key: impl Fn(&Location) -> K) -> Vec<Cpus> {
        let mut parts = BTreeMap::<K, Cpus>::new();
        for &cpu in cpus {
            parts.entry(key(self.location(cpu))).or_default().push(cpu);
        }
        parts.into_values().collect()
    }

    /// The parts of a package that each have their own "package" registers: on Intel, its dies.
    fn power_planes(&self, package: &[CpuId]) -> Vec<Cpus> {
        self.split(package, |location| (!self.model.is_amd).then_some(location.die_id))
    }

    /// Keeps the sensors of a route that works, or the reasons why none does.
    fn record(&mut self, feature: &'static str, scope: Scope, route: Route) {
        match route {
            Ok((origin, sensors)) => {
                self.found.entry(feature).or_default().insert(origin);
                self.sensors.extend(sensors);
            }
            Err(misses) => {
                let (scopes, known) = self.missed.entry(feature).or_default();
                scopes.push(scope);
                for miss in misses {
                    if !known.contains(&miss) {
                        known.push(miss);
                    }
                }
            }
        }
    }

    fn coverage(&self) -> Coverage {
        let mut coverage = Coverage::default();
        for (&feature, origins) in &self.found {
            let origins: Vec<_> = origins.iter().copied().collect();
            coverage.note(feature, Ok(origins.join(", ")));
        }
        for (&feature, (scopes, misses)) in &self.missed {
            let reason = self.reason(misses);
            if self.found.contains_key(feature) {
                let reason = format!("for {}: {reason}", Scope::describe(scopes));
                coverage.note(&format!("{feature}_partial"), Err(reason));
            } else {
                coverage.note(feature, Err(reason));
            }
        }
        coverage
    }

    /// A route that exists and is barred says more than the ones that do not exist.
    fn reason(&self, misses: &[Miss]) -> String {
        let is_any_barred = misses.iter().any(|miss| miss.is_barred);
        if self.processor.is_guest && !is_any_barred {
            return "this virtual machine does not show it; measure on its host".to_owned();
        }
        let telling = misses.iter().filter(|miss| miss.is_barred == is_any_barred);
        telling.map(|miss| miss.cause.as_str()).collect::<Vec<_>>().join("; ")
    }
}
