//! Ratings and settings that explain a host's frequencies. None of them is a measured frequency.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::cpu_list::format_cpu_list;
use crate::hardware::{Inventory, Processor, Ratings, Root, Topology, cpu_file};
use crate::model::hardware::registers::Limits;
use crate::model::hardware::{Channel, Meaning, Quantity, Scope};
use crate::units::CpuId;

#[skip_serializing_none]
#[derive(Debug, Serialize)]
pub struct Facts {
    pub kernel: Option<String>,
    pub cpu_model: Option<String>,
    pub family: Option<u32>,
    pub model: Option<u32>,
    pub is_guest: bool,
    pub nominal_mhz: Option<u64>,
    /// From PLATFORM_INFO.
    pub base_mhz: Option<u64>,
    pub tsc_mhz: Option<u64>,
    /// By core type.
    pub cpufreq: BTreeMap<String, Cpufreq>,
    pub packages: Vec<PackageFacts>,
}

/// The policy of the first CPU of a core type.
#[skip_serializing_none]
#[derive(Debug, Serialize)]
pub struct Cpufreq {
    pub driver: String,
    pub governor: Option<String>,
    pub min_mhz: Option<u64>,
    pub base_mhz: Option<u64>,
    pub max_mhz: Option<u64>,
    /// The most that the policy lets the governor ask for.
    pub allowed_mhz: Option<u64>,
}

#[skip_serializing_none]
#[derive(Debug, Default, Serialize)]
pub struct PackageFacts {
    pub package_id: u32,
    /// As a list such as `0-3,8`.
    pub cpus: String,
    pub tdp_mw: Option<u64>,
    /// The power limits, if they are enabled.
    pub pl1_mw: Option<u64>,
    pub pl2_mw: Option<u64>,
    pub energy_unit_nj: Option<u64>,
    /// Where each domain's counter stands.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub energy_uj: BTreeMap<String, u64>,
    pub temp_c: Option<i64>,
    pub hottest_core_c: Option<i64>,
    pub tj_max_c: Option<i64>,
    pub throttle_point_c: Option<i64>,
    /// How often heat has slowed it since boot.
    pub package_throttles: Option<u64>,
    /// The same, summed over its cores.
    pub core_throttles: Option<u64>,
    /// Limits that were active at some time. They need not be now.
    #[serde(skip_serializing_if = "Limits::is_empty")]
    pub logged_limits: Limits,
}

impl Facts {
    pub fn read(
        root: &Root,
        processor: &Processor,
        topology: &Topology,
        core_types: &BTreeMap<String, Vec<CpuId>>,
        inventory: &Inventory,
    ) -> Self {
        let mut packages = BTreeMap::new();
        for (id, cpus) in topology.group_by(|location| location.package_id) {
            let ratings = inventory.ratings.get(&id).cloned().unwrap_or_default();
            packages.insert(id, PackageFacts::new(id, &cpus, ratings));
        }
        for (channel, value) in inventory.values(root) {
            let id = match channel.scope {
                Scope::Package(id) => Some(id),
                Scope::Core(cpu) | Scope::Cpu(cpu) => {
                    topology.locations().get(&cpu).map(|s| s.package_id)
                }
            };
            if let Some(package) = id.and_then(|id| packages.get_mut(&id)) {
                package.add(channel, value);
            }
        }
        let policy = |(name, cpus): (&String, &Vec<CpuId>)| {
            Some((name.clone(), Cpufreq::read(root, cpus[0])?))
        };
        let base_mhz = inventory.ratings.values().find_map(|ratings| ratings.base_mhz);
        Self {
            kernel: root.with_proc().text("proc/sys/kernel/osrelease").ok(),
            cpu_model: processor.model_name.clone(),
            family: processor.family,
            model: processor.model,
            is_guest: processor.is_guest,
            nominal_mhz: processor.nominal_mhz,
            base_mhz: base_mhz.map(|mhz| mhz.round() as u64),
            tsc_mhz: processor.tsc_mhz,
            cpufreq: core_types.iter().filter_map(policy).collect(),
            packages: packages.into_values().collect(),
        }
    }
}

impl Cpufreq {
    fn read(root: &Root, cpu: CpuId) -> Option<Self> {
        let text = |name: &str| root.text(cpu_file(cpu, &format!("cpufreq/{name}"))).ok();
        let mhz = |name| Some(text(name)?.parse::<u64>().ok()? / 1000);
        Some(Self {
            driver: text("scaling_driver")?,
            governor: text("scaling_governor"),
            min_mhz: mhz("cpuinfo_min_freq"),
            base_mhz: mhz("base_frequency"),
            max_mhz: mhz("cpuinfo_max_freq"),
            allowed_mhz: mhz("scaling_max_freq"),
        })
    }
}

impl PackageFacts {
    fn new(package_id: u32, cpus: &[CpuId], ratings: Ratings) -> Self {
        let milli = |watts: f64| (watts * 1e3).round() as u64;
        let limit = |index: usize| {
            let limit = ratings.power_limits?[index];
            limit.is_enabled.then(|| milli(limit.watts))
        };
        Self {
            package_id,
            cpus: format_cpu_list(cpus),
            tdp_mw: ratings.tdp_watts.map(milli),
            pl1_mw: limit(0),
            pl2_mw: limit(1),
            energy_unit_nj: ratings.rapl_units.map(|units| (units.joules * 1e9).round() as u64),
            tj_max_c: ratings.tj_max,
            throttle_point_c: ratings.throttle_point,
            logged_limits: ratings.logged_limits,
            ..Self::default()
        }
    }

    fn add(&mut self, channel: Channel, value: u64) {
        let (temp_c, throttles) = match channel.scope {
            Scope::Package(_) => (&mut self.temp_c, &mut self.package_throttles),
            _ => (&mut self.hottest_core_c, &mut self.core_throttles),
        };
        *temp_c = channel.meaning.temp_c(value).max(*temp_c);
        match channel.meaning {
            Meaning::Counter(Quantity::ThermalEvents, _) => {
                *throttles = Some(throttles.unwrap_or(0).saturating_add(value));
            }
            Meaning::Counter(Quantity::Energy(domain), counting) => {
                let counts = counting.wraps_at.map_or(value, |range| value % range);
                let total = self.energy_uj.entry(domain.to_string()).or_default();
                *total = total.saturating_add((counts as f64 * counting.scale).round() as u64);
            }
            _ => {}
        }
    }
}
