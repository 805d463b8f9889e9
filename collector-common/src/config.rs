//! What the loader tells the programs, and what they tell it between cuts.

use bytemuck::{Pod, Zeroable};

use crate::{Grid, Layout};

/// The most perf events that can be read at each switch, besides the two for the frequency.
pub const MAX_EVENTS: usize = 8;

/// The processes whose sleeping threads get an entry at the start too, as one bit for each PID
/// modulo [`SLEEPER_BITS`].
pub type Sleepers = [u64; SLEEPER_BITS as usize / 64];
pub const SLEEPER_BITS: u32 = 2048;

/// In the object, a use of a field of [`Config`] is an instruction that sets a register to this
/// number plus the field's offset.
pub const CONFIG_MARK: usize = 0x7c0f_1000;

/// In the object, the flags of the maps that tables grow into. The loader chooses the real ones.
pub const OVERFLOW_FLAGS_MARK: u32 = 0x7c0f_2000;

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
    /// Not 0 if a waker or a holder is known by its thread's ID, and not by its process's.
    pub by_thread: u64,
    /// Not 0 if the tables of threads, rows and edges go on past their arrays.
    pub may_grow: u64,
    /// The unread bytes in `MESSAGES` at which the loader is woken.
    pub bytes_before_read: u64,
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

/// Read by every CPU. Only the `control` program writes it.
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
    /// The loader's address of its kernel stack, and of its saved registers. They lie as far apart
    /// in every task.
    pub stack: [u64; 2],
    /// The [`crate::Identity::tree`] of the processes that the loader starts now.
    pub tree: u64,
}

/// The first argument of the `control` program.
#[derive(Clone, Copy, Debug)]
#[repr(u64)]
pub enum Op {
    /// Notes the caller as the loader.
    Introduce,
    /// Ends the epoch now. The arguments are the next epoch's [`Grid::step`], and for each pool the
    /// chunks that it may take before the loader is woken.
    Cut,
    /// Returns the nanoseconds that [`crate::CHAIN_LENGTH`] dependent multiplies take.
    TimeMultiplies,
    /// Returns the nanoseconds that the probe's chain of additions takes.
    TimeAdditions,
    /// Looks at a thread that is off the CPU, and returns a [`crate::Sighting`]. The arguments are
    /// its slot in `THREADS`, and its spell's `left` and `woken`.
    Inspect,
    /// Sends the names of a thread's cgroups again. The argument is its slot.
    NameCgroups,
    /// The processes that the loader has started so far are no longer its tree.
    NewTree,
}
