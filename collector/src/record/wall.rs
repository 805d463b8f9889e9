//! The keys of `command` that explain its wall time.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::Reason;
use crate::units::Nanos;

/// A process is active while one of its threads runs or is runnable. The estimates are sampled.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WallTime {
    /// Mean CPUs used: the kernel's CPU time of all its processes, over `real_ns`.
    pub cpus_used: Option<f64>,
    /// Wall time in which exactly one of its processes was active. An estimate.
    pub serial_ns_est: Option<Nanos>,
    /// The process that has the largest part of `serial_ns_est`.
    pub alone_pid: Option<u32>,
    pub alone_comm: Option<String>,
    pub alone_program: Option<String>,
    /// Only with `--fields +cmdline`.
    pub alone_cmdline: Option<String>,
    /// That part. An estimate.
    pub alone_ns_est: Option<Nanos>,
    /// When that process was first seen to be alone, since the command began.
    pub alone_from_ns: Option<Nanos>,
    /// When it was last seen to be alone.
    pub alone_until_ns: Option<Nanos>,
    /// `idle_ns` by the reason of the sleeps whose end let the command go on. An estimate.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub idle_reasons_ns_est: BTreeMap<Reason, Nanos>,
    /// The part of `runq_ns` that came from having more active threads than CPUs. An estimate.
    pub runq_own_ns_est: Option<Nanos>,
}
