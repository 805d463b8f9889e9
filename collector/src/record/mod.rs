//! What procfreq reports. Every output is made from these types and from nothing else.
//!
//! A figure that was not measured is `None` or an empty map, and is left out of the JSON.

mod combine;
mod comparison;
mod figure;
mod filter;
mod frequency;
mod host;
mod id;
mod json_schema;
mod row;
mod time;
mod wait;
mod wall;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

pub use self::combine::sum_present;
pub use self::comparison::{Comparison, Per, Verdict, WallChange};
pub use self::figure::{Figure, Figures, Text, Unit, Value};
pub use self::filter::{COMM_BYTES, Filter, is_below};
pub use self::frequency::{Frequency, MhzSource};
pub use self::host::{Core, Cpu, Package, Start, Summary};
pub use self::id::RowId;
pub use self::json_schema::{JSON_SCHEMA, KEYS};
pub use self::row::{CgroupKeys, Place, Row, RowKind, Usage, best_name};
pub use self::time::Timestamp;
pub use self::wait::{EndedBy, Policy, Reason, Wait};
pub use self::wall::WallTime;
use crate::units::Nanos;

/// The value of `schema` in every record.
pub const SCHEMA: u32 = 1;

/// `PROC_PID_INIT_INO`: the value of `pid_namespace` on the host itself.
pub const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;

/// One line of output.
#[skip_serializing_none]
#[derive(Debug, Serialize, JsonSchema)]
pub struct Line<'a> {
    #[serde(flatten)]
    pub record: Record<'a>,
    /// When the record was made or, for an interval, when that ended. RFC 3339, UTC.
    pub ts: Timestamp,
    /// The interval's number, from 1.
    pub seq: Option<u64>,
    /// The interval's length, as measured.
    pub interval_ns: Option<Nanos>,
    #[serde(flatten)]
    pub origin: &'a Origin,
}

/// The part of a line that depends on its `type`.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema, strum::EnumDiscriminants)]
#[serde(tag = "type", rename_all = "snake_case")]
#[strum_discriminants(
    name(RecordType),
    derive(Hash, PartialOrd, Ord, Deserialize, strum::IntoStaticStr, strum::VariantArray)
)]
#[strum_discriminants(serde(rename_all = "snake_case"), strum(serialize_all = "snake_case"))]
pub enum Record<'a> {
    Start(&'a Start),
    Process(&'a Row),
    Thread(&'a Row),
    Comm(&'a Row),
    Program(&'a Row),
    Cgroup(&'a Row),
    Wait(&'a Wait),
    Cpu(&'a Cpu),
    Core(&'a Core),
    Package(&'a Package),
    Summary(&'a Summary),
    ProcessTotal(&'a Row),
    Command(&'a Command),
    Zone(&'a Zone),
    Comparison(&'a Comparison),
    Finding(&'a Finding),
    Notice(&'a Notice),
}

/// The keys that all records of a run share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Origin {
    /// The version of the record format.
    pub schema: u32,
    pub hostname: String,
    /// Tells one invocation of procfreq from another.
    pub run_id: String,
    /// The pairs given with `--label`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
}

/// The records of one interval.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interval {
    pub seq: u64,
    /// When it ended.
    pub ts: Timestamp,
    pub interval_ns: Nanos,
    /// One list for each kind of row that was asked for.
    pub rows: BTreeMap<RowKind, Vec<Row>>,
    pub waits: Vec<Wait>,
    pub cpus: Vec<Cpu>,
    pub cores: Vec<Core>,
    pub packages: Vec<Package>,
    pub findings: Vec<Finding>,
    pub notices: Vec<Notice>,
    pub summary: Summary,
}

impl Interval {
    /// The rows of one kind. Empty if that kind was not asked for.
    pub fn rows(&self, kind: RowKind) -> &[Row] {
        self.rows.get(&kind).map_or(&[], Vec::as_slice)
    }

    /// Keeps the rows of `kinds`, and of the processes and their waits those that `filter` admits.
    /// Rows of the other kinds are made from admitted tasks in the first place.
    pub fn narrow(&mut self, kinds: &[RowKind], filter: &Filter) {
        filter.retain_waits(&mut self.waits, self.rows.values().flatten());
        self.rows.retain(|kind, _| kinds.contains(kind));
        if let Some(processes) = self.rows.get_mut(&RowKind::Process) {
            processes.retain(|row| filter.admits_row(row));
        }
    }

    /// What went wrong with the measurement itself: the notices, and one for what was lost.
    pub fn troubles(&self) -> Vec<Notice> {
        let loss = self.summary.loss().map(|message| Notice::new("lost", message));
        self.notices.iter().cloned().chain(loss).collect()
    }

    /// Every record, in the order in which they are written. `summary` is the last.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let rows =
            self.rows.iter().flat_map(|(kind, rows)| rows.iter().map(|row| kind.record(row)));
        (self.notices.iter().map(Record::Notice))
            .chain(rows)
            .chain(self.waits.iter().map(Record::Wait))
            .chain(self.cpus.iter().map(Record::Cpu))
            .chain(self.cores.iter().map(Record::Core))
            .chain(self.packages.iter().map(Record::Package))
            .chain(self.findings.iter().map(Record::Finding))
            .chain([Record::Summary(&self.summary)])
    }
}

/// A command that `run` started, with all its descendants.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Command {
    pub comm: String,
    pub exit_code: Option<i32>,
    /// The signal that ended it.
    pub signal: Option<i32>,
    /// Wall time from its start to its exit.
    pub real_ns: Nanos,
    /// How many processes the tree had.
    pub processes: u64,
    #[serde(flatten)]
    pub wall: WallTime,
    /// Its `user_ns` and `sys_ns` are those of the command and the descendants that were waited for.
    #[serde(flatten)]
    pub usage: Usage,
}

/// A named part of a program that `run` started, with the zones within it, summed over threads.
/// Its frequency and events are sampled at ticks and switches.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Zone {
    pub name: String,
    /// The names from the outermost zone to this one, joined by `/`.
    pub path: String,
    /// How many zones are around it.
    pub depth: u64,
    /// How often it was entered. Left out, with its times, if the program ended without saying.
    pub calls: Option<u64>,
    /// Wall time inside it.
    pub total_ns: Option<Nanos>,
    /// Wall time inside it and in none of the zones within it.
    pub self_ns: Option<Nanos>,
    #[serde(flatten)]
    pub usage: Usage,
}

/// Something that cost time, in one sentence with its evidence.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub kind: FindingKind,
    /// The time it cost. Findings are ranked by this.
    pub cost_ns: Nanos,
    pub message: String,
    pub pid: Option<u32>,
    pub comm: Option<String>,
    pub cgroup: Option<String>,
    pub program: Option<String>,
    /// The ancestor of `cgroup` whose quota throttled it, and all other cgroups below that one.
    pub quota_cgroup: Option<String>,
    /// How many processes of one program and cgroup it covers.
    pub processes: Option<u64>,
    /// When it began, to about a second. RFC 3339, UTC.
    pub began_at: Option<Timestamp>,
    /// When it ended, or was last seen.
    pub ended_at: Option<Timestamp>,
    pub culprit_pid: Option<u32>,
    pub culprit_comm: Option<String>,
    pub culprit_program: Option<String>,
    /// Only in the findings that `watch` writes.
    pub evidence: Option<Box<Evidence>>,
}

/// The records behind a finding, from its costliest second. The interval's own records already
/// count this time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Evidence {
    /// When that second ended.
    pub ts: Timestamp,
    pub interval_ns: Nanos,
    /// The processes that lost most, and then those of the culprit.
    pub processes: Vec<Row>,
    /// Their largest waits.
    pub waits: Vec<Wait>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    CpuContention,
    QuotaThrottling,
    Steal,
    LowFrequency,
    Blocked,
    WakeupStorm,
    Smi,
    Stall,
    MemoryPressure,
    InterruptLoad,
    Killed,
}

/// Something happened to the measurement itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Notice {
    /// A stable name for what happened, such as `cpu_offline`.
    pub code: String,
    pub message: String,
}

impl Notice {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.to_owned(), message: message.into() }
    }
}
