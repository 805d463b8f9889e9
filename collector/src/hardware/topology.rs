//! Which CPUs share a core, a die and a package, and what kind of core each is.

use std::collections::BTreeMap;

use anyhow::Result;

use super::cpu_file;
use super::processor::{arm_core_name, hex};
use super::{Root, online_cpus};
use crate::model::hardware::Location;
use crate::perf::Pmu;
use crate::units::CpuId;

/// The online CPUs. IDs have gaps and repeat across packages, so none is ever used as an index.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology {
    locations: BTreeMap<CpuId, Location>,
}

impl Topology {
    pub fn read(root: &Root) -> Result<Self> {
        let online = online_cpus(root)?;
        let mut locations = BTreeMap::new();
        let mut first_with_ids = BTreeMap::new();
        for &cpu in &online {
            if locations.contains_key(&cpu) {
                continue;
            }
            let file = |name: &str| cpu_file(cpu, &format!("topology/{name}"));
            // An ID that the platform does not have is missing or -1.
            let id = |name: &str| root.value::<u32>(file(name));
            let package_id = id("physical_package_id").unwrap_or(0);
            let (die_id, core_id) = (id("die_id").unwrap_or(0), id("core_id").unwrap_or(cpu.0));
            // Core IDs can repeat inside a package, so the sibling list decides where there is one.
            let siblings = (root.cpu_list(&file("thread_siblings_list")))
                .or_else(|_| root.cpu_list(&file("core_cpus_list")));
            let core = match siblings {
                Ok(_) => cpu,
                Err(_) => *first_with_ids.entry((package_id, die_id, core_id)).or_insert(cpu),
            };
            let location = Location { package_id, die_id, core_id, core, core_type: None };
            for thread in siblings.unwrap_or_default().into_iter().chain([cpu]) {
                if online.binary_search(&thread).is_ok() {
                    locations.entry(thread).or_insert_with(|| location.clone());
                }
            }
        }
        for (name, cpus) in core_types(root, &online) {
            for cpu in cpus {
                locations.entry(cpu).and_modify(|location| location.core_type = Some(name.clone()));
            }
        }
        Ok(Self { locations })
    }

    /// The kind of core that `cpu` is, on a processor that has several kinds.
    pub fn core_type(&self, cpu: CpuId) -> Option<&str> {
        self.locations.get(&cpu)?.core_type.as_deref()
    }

    /// Where each online CPU sits.
    pub fn locations(&self) -> &BTreeMap<CpuId, Location> {
        &self.locations
    }

    /// The CPUs, grouped by what `key` makes of their locations.
    pub fn group_by<K: Ord>(&self, key: impl Fn(&Location) -> K) -> BTreeMap<K, Vec<CpuId>> {
        let mut groups = BTreeMap::<K, Vec<CpuId>>::new();
        for (&cpu, location) in &self.locations {
            groups.entry(key(location)).or_default().push(cpu);
        }
        groups
    }
}

/// Empty unless there are several kinds of core.
fn core_types(root: &Root, online: &[CpuId]) -> BTreeMap<String, Vec<CpuId>> {
    let by_pmu: BTreeMap<_, _> =
        Pmu::of_cores(root).into_iter().filter_map(|pmu| Some((pmu.name, pmu.cpus?))).collect();
    if by_pmu.len() > 1 {
        return by_pmu;
    }
    let mut by_midr = BTreeMap::<String, Vec<CpuId>>::new();
    for &cpu in online {
        let text = root.text(cpu_file(cpu, "regs/identification/midr_el1"));
        let Some(midr) = text.ok().as_deref().and_then(hex) else { return BTreeMap::new() };
        by_midr.entry(arm_core_name(midr >> 24 & 0xff, midr >> 4 & 0xfff)).or_default().push(cpu);
    }
    if by_midr.len() > 1 { by_midr } else { BTreeMap::new() }
}
