//! The record of `report --baseline`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::units::Nanos;

/// One name's CPU time in a baseline and now.
/// `change_ns = cycles_change_ns + clock_change_ns + steal_change_ns`, where a frequency is known.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Comparison {
    /// With neither `comm` nor `cgroup`, it is about the whole command.
    pub comm: Option<String>,
    pub cgroup: Option<String>,
    pub verdict: Verdict,
    pub message: String,
    /// What the times are a mean over.
    pub per: Per,
    pub baseline_run_ns: Nanos,
    pub run_ns: Nanos,
    pub change_ns: i64,
    /// A change no larger than this is inconclusive.
    pub margin_ns: Nanos,
    /// The part of the change that more or fewer cycles explain.
    pub cycles_change_ns: Option<i64>,
    /// The part that a slower or faster clock explains.
    pub clock_change_ns: Option<i64>,
    /// The part that the hypervisor took or gave back.
    pub steal_change_ns: Option<i64>,
    pub baseline_mhz: Option<u64>,
    pub mhz: Option<u64>,
    #[serde(flatten)]
    pub wall: WallChange,
}

/// The keys on wall time, which the comparison of a whole command has.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
#[serde(default)]
pub struct WallChange {
    /// Mean wall time in the baseline.
    pub baseline_real_ns: Option<Nanos>,
    /// Mean wall time now.
    pub real_ns: Option<Nanos>,
    pub real_change_ns: Option<i64>,
    /// A change of wall time no larger than this is inconclusive.
    pub real_margin_ns: Option<Nanos>,
    /// Whether it took `more` or `less` wall time.
    pub real_verdict: Option<Verdict>,
    /// The parts that add up to `real_change_ns`: `work`, `clock`, `steal`, `cpu_wait`,
    /// `waking`, `parallelism`, and `sleep_` with each reason. Estimates.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub real_parts_ns: BTreeMap<String, i64>,
    /// A part no larger than its margin is inconclusive.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub real_part_margins_ns: BTreeMap<String, Nanos>,
}

impl WallChange {
    /// Each part's name, change and margin, the largest first.
    pub fn parts(&self) -> Vec<(&str, i64, Nanos)> {
        let both = self.real_parts_ns.iter().zip(self.real_part_margins_ns.values());
        let mut parts: Vec<_> =
            both.map(|((name, &part), &margin)| (&**name, part, margin)).collect();
        parts.sort_by_key(|(_, part, _)| std::cmp::Reverse(part.unsigned_abs()));
        parts
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    /// It took more time than in the baseline.
    More,
    Less,
    Inconclusive,
    /// The baseline has no such name.
    New,
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Per {
    /// One repetition of `run`.
    Run,
    /// One second of a recording.
    Second,
}

impl Verdict {
    pub fn of_change(change: f64, margin: f64) -> Self {
        match change {
            _ if change.abs() <= margin => Self::Inconclusive,
            0.0.. => Self::More,
            _ => Self::Less,
        }
    }
}

impl Comparison {
    pub fn name(&self) -> &str {
        self.comm.as_deref().or(self.cgroup.as_deref()).unwrap_or("the whole command")
    }
}
