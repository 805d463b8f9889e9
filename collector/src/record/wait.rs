//! Why tasks were off the CPU, and the record of who waited for whom.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use crate::units::{CpuId, Nanos};

/// What a task waited in. `cpu` and `quota` are not sleeps, and are only in `wait` records.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    /// A user-space lock or condition variable.
    Futex,
    /// A file lock, a semaphore or a kernel lock.
    Lock,
    /// A read, write, accept or connect on a socket.
    Socket,
    /// A read or write on a pipe.
    Pipe,
    /// epoll, poll, select or an io_uring wait.
    Poll,
    /// A sleep that it asked for.
    Timer,
    /// Storage: reads, writes and syncs.
    Disk,
    /// A page fault, reclaim or a memory limit.
    Memory,
    /// A wait for a child, or vfork.
    Child,
    /// A stop signal, a tracer or a freezer.
    Stopped,
    /// Runnable behind another task.
    Cpu,
    /// Runnable, and held back by a CPU quota.
    Quota,
    /// Anything else, and sleeps too short to be worth a look.
    #[default]
    #[serde(other)]
    Other,
}

impl Reason {
    /// Whether the task was not runnable.
    pub fn is_sleep(self) -> bool {
        !matches!(self, Self::Cpu | Self::Quota)
    }
}

/// What ended a wait.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EndedBy {
    Task,
    Timer,
    Device,
}

/// A scheduling policy.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Policy {
    Normal,
    Batch,
    Idle,
    Fifo,
    Rr,
    Deadline,
    Ext,
}

impl Policy {
    pub fn is_real_time(self) -> bool {
        matches!(self, Self::Fifo | Self::Rr | Self::Deadline)
    }
}

/// One edge of the wait-for graph: who waited, why, for whom, and how long.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Wait {
    /// The process that waited, whatever `--by` is.
    pub pid: Option<u32>,
    /// The thread that waited. Only with `--by thread`.
    pub tid: Option<u32>,
    pub comm: Option<String>,
    pub program: Option<String>,
    pub process_key: Option<String>,
    pub cgroup: Option<String>,
    pub reason: Reason,
    /// The system call that it slept in.
    pub syscall: Option<String>,
    /// The CPU that it waited for.
    pub cpu: Option<CpuId>,
    /// What ended the wait. Left out while it is still open.
    pub on: Option<EndedBy>,
    /// For `cpu`, the process that held the CPU meanwhile. For a sleep, the one that woke it.
    pub on_pid: Option<u32>,
    /// Its thread. Only with `--by thread`.
    pub on_tid: Option<u32>,
    pub on_comm: Option<String>,
    pub on_program: Option<String>,
    pub on_process_key: Option<String>,
    pub on_cgroup: Option<String>,
    /// Its scheduling policy, unless that is `normal`.
    pub on_policy: Option<Policy>,
    /// Its nice value, unless that is 0.
    pub on_nice: Option<i32>,
    /// Time waited, summed over threads. A sleep can have begun before the interval.
    pub wait_ns: Nanos,
    /// How many waits ended. One that is still open is counted when it ends.
    pub waits: u64,
    /// The longest single wait.
    pub wait_max_ns: Nanos,
}

impl Wait {
    /// Whether it is a part of sleeps that had not ended when it was written.
    pub fn is_open_sleep(&self) -> bool {
        self.reason.is_sleep() && self.on.is_none() && self.waits == 0
    }
}
