//! Records about the host and its CPUs.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Frequency, MhzSource};
use crate::units::{CpuId, Nanos};

/// Written once the eBPF programs are attached.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Start {
    /// procfreq's version.
    pub version: String,
    /// The kernel's release.
    pub kernel: String,
    /// Changes each time the host boots.
    pub boot_id: String,
    /// The processor's name.
    pub cpu_model: Option<String>,
    /// How many CPUs are observed.
    pub cpus: u32,
    /// How frequencies are measured. Left out if no source works.
    pub mhz_source: Option<MhzSource>,
    /// The nameplate frequency. It is never used as a measurement.
    pub nominal_mhz: Option<u64>,
    /// The inode number of the PID namespace that all PIDs in the run belong to.
    pub pid_namespace: Option<u64>,
    /// True if an option can hide an active row, so that a missing row does not mean an idle task.
    pub filtered: bool,
    /// True if the run was judged live and its findings are written, so that `report` takes those.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub findings: bool,
    /// What is not measured, and why.
    pub unavailable: BTreeMap<String, String>,
}

/// One logical CPU in one interval.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cpu {
    /// The logical CPU's number.
    pub cpu: CpuId,
    /// The core's number within its package.
    pub core_id: Option<u32>,
    /// The package's number.
    pub package_id: Option<u32>,
    /// The kind of core, on a processor that has several kinds.
    pub core_type: Option<String>,
    /// Time in which it ran a task.
    pub busy_ns: Option<Nanos>,
    /// Time in which it ran no task.
    pub idle_ns: Option<Nanos>,
    /// Time in device interrupt handlers and hard timers. It lies within busy and idle time.
    pub irq_ns: Option<Nanos>,
    /// Time in soft interrupts. It lies within busy and idle time. In a flood of local packets it is an estimate, from one in eight.
    pub softirq_ns: Option<Nanos>,
    /// Time in which it had work and the hypervisor did not run it.
    pub steal_ns: Option<Nanos>,
    #[serde(flatten)]
    pub frequency: Frequency,
    /// Cycles over the whole interval, idle time included.
    pub avg_mhz: Option<u64>,
    /// The rate of the time stamp counter.
    pub tsc_mhz: Option<u64>,
    /// Time in which it was not halted, by MPERF. Interrupts and polling while idle are in it.
    pub c0_ns: Option<Nanos>,
    /// Frequency during `c0_ns`, by APERF and MPERF.
    pub c0_mhz: Option<u64>,
    /// ± MHz in `c0_mhz`, from the two registers not being read at one instant.
    pub c0_mhz_error: Option<u64>,
    /// Time in the hardware's C1 state: halted, while its core was in no deeper state.
    pub c1_ns: Option<Nanos>,
    /// Times it left idle and ran no task.
    pub idle_exits: Option<u64>,
    /// Time by idle state.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub cstate_ns: BTreeMap<Arc<str>, Nanos>,
    /// System management interrupts.
    pub smi: Option<u64>,
    /// Hardware limits that were active.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub limited_by: BTreeMap<Arc<str>, bool>,
    /// Counts of the perf events named with `-e`, while it ran a task.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub events: BTreeMap<Arc<str>, u64>,
}

/// One physical core in one interval.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Core {
    /// The core's number within its package.
    pub core_id: u32,
    /// The package's number.
    pub package_id: u32,
    /// Its observed CPUs. They tell cores apart where `core_id` repeats in a package.
    pub cpu_ids: Vec<CpuId>,
    /// Time by the idle state that the hardware was in.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub cstate_ns: BTreeMap<Arc<str>, Nanos>,
    /// °C at the end of the interval.
    pub temp_c: Option<i64>,
}

/// One processor package in one interval.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Package {
    /// The package's number.
    pub package_id: u32,
    /// Time by the idle state that the hardware was in.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub cstate_ns: BTreeMap<Arc<str>, Nanos>,
    /// Energy by domain. Domains overlap, so they must not be added.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub energy_uj: BTreeMap<Arc<str>, u64>,
    /// The part of the `package` domain's energy that is charged to no task. An estimate.
    pub idle_energy_uj_est: Option<u64>,
    /// Time for which a power limit slowed each domain.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub power_throttled_ns: BTreeMap<Arc<str>, Nanos>,
    /// °C at the end of the interval.
    pub temp_c: Option<i64>,
    /// Hardware limits that were active.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub limited_by: BTreeMap<Arc<str>, bool>,
}

/// The books of one interval: `listed_ns + unlisted_ns + unattributed_ns + idle_ns = capacity_ns`.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Summary {
    /// The interval's length on each observed CPU's clock, summed.
    pub capacity_ns: Nanos,
    /// The sum of the rows' `run_ns`.
    pub listed_ns: Nanos,
    /// Run time of tasks that have no row, because of a filter or a PID namespace.
    pub unlisted_ns: Nanos,
    /// Run time whose task is not known. `lost` says why.
    pub unattributed_ns: Nanos,
    /// Time in which an observed CPU ran no task, summed.
    pub idle_ns: Nanos,
    #[serde(flatten)]
    pub frequency: Frequency,
    /// Times a task left an observed CPU.
    pub switches: u64,
    /// The sum of `lost`.
    pub lost_total: u64,
    /// How often something could not be recorded, by cause.
    pub lost: BTreeMap<String, u64>,
    /// How many `wait` records were left out, because an interval has room for only so many.
    pub waits_left_out: Option<u64>,
    /// CPU time that the collector process used. The eBPF programs' time is not in it.
    pub self_cpu_ns: Option<Nanos>,
    /// The collector's resident memory. The eBPF maps are not in it.
    pub self_rss_bytes: Option<u64>,
}

impl Start {
    /// Whether its PIDs are those of a namespace, and not the host's.
    pub fn has_nested_pids(&self) -> bool {
        self.pid_namespace.is_some_and(|inode| inode != super::HOST_PID_NAMESPACE)
    }
}

impl Summary {
    /// What was lost, in words. `None` if nothing was.
    pub(super) fn loss(&self) -> Option<String> {
        let causes: Vec<String> =
            self.lost.iter().map(|(cause, count)| format!("{cause} {count}")).collect();
        (self.lost_total > 0)
            .then(|| format!("lost: {}; {} unattributed", causes.join(", "), self.unattributed_ns))
    }
}
