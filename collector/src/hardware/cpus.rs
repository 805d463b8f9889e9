//! Which CPUs there are, and where their files lie.

use anyhow::{Result, ensure};

use super::Root;
use crate::units::CpuId;

const CPU_FOLDER: &str = "sys/devices/system/cpu";

/// The path of one of a CPU's attributes.
pub(crate) fn cpu_file(cpu: CpuId, name: &str) -> String {
    format!("{CPU_FOLDER}/cpu{cpu}/{name}")
}

pub fn online_cpus(root: &Root) -> Result<Vec<CpuId>> {
    cpu_set(root, "online")
}

/// The CPUs that could ever be online. Per-CPU eBPF maps have a slot for each.
pub fn possible_cpus(root: &Root) -> Result<Vec<CpuId>> {
    cpu_set(root, "possible")
}

fn cpu_set(root: &Root, name: &str) -> Result<Vec<CpuId>> {
    let file = format!("{CPU_FOLDER}/{name}");
    let cpus = root.cpu_list(&file)?;
    ensure!(!cpus.is_empty(), "{} lists no CPU", root.path(&file).display());
    Ok(cpus)
}
