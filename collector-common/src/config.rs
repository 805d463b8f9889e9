//! What the loader tells the programs, and what they tell it between cuts.

use bytemuck::{Pod, Zeroable};

use crate::Grid;

/// The most perf events that can be read at each switch, besides the two for the frequency.
pub const MAX_EVENTS: usize = 8;

/// The processes whose sleeping threads get an entry at the start too, as one bit for each PID
/// modulo [`SLEEPER_BITS`].
pub type Sleepers = [u64; SLEEPER_BITS as usize / 64];
pub const SLEEPER_BITS: u32 = 2048;

/// In the object, a use of a field of [`Config`] is an instruction that sets a register to this
/// number plus the field's offset.
pub const CONFIG_MARK: usize = 0x7c0f_1000;

/// Written into the instructions before the programs load. The verifier sees the values and drops
/// the code they rule out. Each must fit in a signed 32-bit number.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Config {
    pub layout: Layout,
    /// A [`Method`].
    pub method: u64,
    /// The rate of the reference counter, in kHz.
    pub reference_khz: u64,
    /// How many of the `EVENT` maps are in use.
    pub events: u64,
    /// Not 0 if `HISTOGRAMS` has an entry for each row.
    pub histogram: u64,
    /// Not 0 if tasks are not told apart. Each CPU then has one row, which is nobody's.
    pub only_cpus: u64,
    /// Not 0 if `bpf_probe_read_kernel` may be called. Lockdown forbids it.
    pub may_probe: u64,
    /// Not 0 if `MESSAGES` may be written.
    pub may_send: u64,
    /// Not 0 if the loader is not in the host's PID namespace.
    pub nested_pids: u64,
    /// Not 0 if the CPU controller has a cgroup v1 hierarchy of its own.
    pub cpu_cgroup_v1: u64,
    /// The `prctl` option by which a thread registers its zones, or 0 if zones are not observed.
    pub zone_option: u64,
    /// The number of the `prctl` system call.
    pub prctl: u64,
}

/// How the programs get the two amounts whose ratio is the frequency.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u64)]
pub enum Method {
    None,
    /// The core's counter over a counter of a fixed rate.
    TwoCounters,
    /// The core's counter over on-CPU time.
    OneCounter,
    /// A timed chain of multiplies.
    Probe,
}

/// Byte offsets in the running kernel's structures, from its BTF. Each is named for the structure
/// and the member. An optional one is [`Layout::ABSENT`] if the kernel lacks it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub task_state: u64,
    pub task_cpu: u64,
    pub task_pid: u64,
    pub task_tgid: u64,
    pub task_comm: u64,
    pub task_start_time: u64,
    pub task_start_boottime: u64,
    pub task_group_leader: u64,
    pub task_real_parent: u64,
    pub task_real_cred: u64,
    pub task_signal: u64,
    pub task_thread_pid: u64,
    pub task_exec_id: u64,
    /// The registers of a system call's first three arguments.
    pub regs_arguments: [u64; 3],
    pub cred_uid: u64,
    pub signal_live: u64,
    pub signal_nr_threads: u64,
    pub pid_level: u64,
    pub pid_numbers: u64,
    pub upid_size: u64,
    pub upid_nr: u64,
    pub upid_ns: u64,
    pub hrtimer_is_soft: u64,
    /// Optional, with the next two.
    pub rq_steal: u64,
    pub task_cfs_rq: u64,
    pub cfs_rq_rq: u64,
    /// Optional, with all that follow.
    pub task_cgroups: u64,
    pub css_set_dfl_cgrp: u64,
    /// The CPU controller's entry in `css_set.subsys`. Optional by itself, too.
    pub css_set_cpu: u64,
    pub css_cgroup: u64,
    pub cgroup_kn: u64,
    pub kernfs_id: u64,
    pub kernfs_name: u64,
    pub kernfs_parent: u64,
}

impl Layout {
    pub const ABSENT: u64 = u64::MAX;
}

/// Read by every CPU, and written by [`Op::Cut`] and [`Op::Introduce`] alone.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Shared {
    /// Its `start` is the latest cut.
    pub grid: Grid,
    /// The boot clock less the monotonic clock: the time spent suspended.
    pub suspended: u64,
    /// The address of the loader's PID namespace.
    pub pid_namespace: u64,
    pub pid_level: u32,
    /// The loader's process ID on the host.
    pub loader: u32,
}

/// The first argument of the `control` program.
#[derive(Clone, Copy, Debug)]
#[repr(u64)]
pub enum Op {
    /// Notes the caller as the loader.
    Introduce,
    /// Ends the epoch now. The argument is the next epoch's [`Grid::step`].
    Cut,
    /// Makes this CPU pass the latest cut, and starts to observe it. The argument is the cycles that
    /// a multiply takes on it, or 0. Returns 1 if it has passed the cut.
    Flush,
    /// Returns the nanoseconds that [`crate::CHAIN_LENGTH`] dependent multiplies take.
    TimeMultiplies,
    /// Returns the nanoseconds that the probe's chain of additions takes.
    TimeAdditions,
    /// Returns 1 if a thread is runnable and its spell is unchanged. The arguments are its slot in
    /// `THREADS`, and its spell's `left` and `woken`.
    IsRunnable,
}

/// The deepest cgroup whose path is reported.
pub const MAX_CGROUP_DEPTH: u32 = 32;
/// Set in the ID of a cgroup of the CPU controller's v1 hierarchy, whose IDs repeat those of v2.
pub const CGROUP_V1: u64 = 1 << 63;

/// One step of a cgroup's path. The steps come from the cgroup itself up to the root.
///
/// These share the `MESSAGES` ring with the doorbell, which is any message of another size.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct PathStep {
    pub cgroup: u64,
    /// 0 for the cgroup's own name, 1 for its parent's, and so on.
    pub height: u32,
    /// Not 0 for the root, which has no name.
    pub is_root: u32,
    pub name: [u8; 256],
}
