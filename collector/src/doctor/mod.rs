//! What a host can measure, what it cannot, why, and the remedy.

mod facts;
mod kernel;
mod text;
mod verify;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Serialize;

use self::facts::Facts;
use self::verify::Check;
use crate::hardware::{Coverage, Inventory, Processor, Root, Topology, idle_state_names};
use crate::units::CpuId;

/// All that `doctor` prints.
#[derive(Debug, Serialize)]
pub struct Diagnosis {
    topology: Counts,
    idle_states: Vec<String>,
    #[serde(flatten)]
    coverage: Coverage,
    facts: Facts,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    checks: Vec<Check>,
}

/// Of the online CPUs.
#[derive(Debug, Serialize)]
struct Counts {
    packages: usize,
    dies: usize,
    cores: usize,
    cpus: usize,
    core_types: BTreeMap<String, Vec<CpuId>>,
}

impl Diagnosis {
    /// If `root` is a copy of a machine's files, nothing but those files is looked at.
    pub fn of(root: &Root) -> Result<Self> {
        let topology = Topology::read(root)
            .context("found no CPUs; sysfs must be mounted, and --root must name the folder that holds `sys`")?;
        let processor = Processor::read(root);
        let inventory = Inventory::describe(root);
        // perf, too, calls the only kind of core `cpu`.
        let core_types =
            topology.group_by(|location| location.core_type.clone().unwrap_or("cpu".into()));
        let facts = Facts::read(root, &processor, &topology, &core_types, &inventory);
        let mut coverage = inventory.coverage;
        kernel::examine(root, &processor, &mut coverage);
        Ok(Self {
            topology: Counts {
                packages: topology.group_by(|location| location.package_id).len(),
                dies: topology.group_by(|location| (location.package_id, location.die_id)).len(),
                cores: topology.group_by(|location| location.core).len(),
                cpus: topology.locations().len(),
                core_types,
            },
            idle_states: idle_state_names(root),
            coverage,
            facts,
            checks: Vec::new(),
        })
    }

    /// Measures a known workload with each frequency source that works, and adds the checks.
    pub fn verify(&mut self, root: &Root) -> Result<()> {
        let sources = kernel::SOURCES.into_iter().map(|(source, _)| source);
        let works =
            sources.filter(|source| self.coverage.sources.contains_key(&source.to_string()));
        self.checks = verify::verify(root, &works.collect::<Vec<_>>())?;
        Ok(())
    }

    /// The names of the checks that failed.
    pub fn failures(&self) -> Vec<&str> {
        self.checks.iter().filter(|check| !check.passed).map(|check| &*check.name).collect()
    }
}
