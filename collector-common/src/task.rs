//! What is kept for each thread, and for each thread on each CPU.

use bytemuck::{Pod, Zeroable};

use crate::{Cause, Head, IDLE_STATES, MAX_EVENTS, MIN_SLEEP, Marks, WaitCounts, reason};

/// A time and a two-bit tag in one word, so that a reader on another CPU sees both or neither.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Stamp(pub u64);

impl Stamp {
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub fn new(time: u64, tag: u64) -> Self {
        Self(time << 2 | tag)
    }

    #[inline(always)]
    pub fn time(self) -> u64 {
        self.0 >> 2
    }

    #[inline(always)]
    pub fn tag(self) -> u64 {
        self.0 & 3
    }
}

/// The tags of [`Spell::left`].
pub mod left {
    pub const RUNNABLE: u64 = 0;
    pub const ASLEEP: u64 = 1;
    pub const BLOCKED: u64 = 2;
}

/// The tags of [`Spell::woken`].
pub mod woken_by {
    pub const TASK: u64 = 0;
    pub const TIMER: u64 = 1;
    pub const IRQ: u64 = 2;
    pub const COUNT: usize = 3;
}

/// One stretch off the CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Spell {
    /// When and how it left the CPU. [`Stamp::NONE`] if there is no spell.
    pub left: Stamp,
    /// A wakeup can come just before `left`, while the thread is on its way out.
    pub woken: Stamp,
    /// When it got a CPU again, or 0.
    pub arrived: u64,
    /// Written with `woken`, for a sleep of [`MIN_SLEEP`] or more. Otherwise an earlier sleep's.
    pub cause: Cause,
    /// For how long a quota throttled its queue. It can exceed the wait.
    pub throttled: u64,
    /// When the thread last moved to another queue while it waited, in this spell or an earlier one,
    /// and the CPU whose queue it left.
    pub moved_at: u64,
    pub moved_from: u64,
}

/// When a thread is taken to have left its CPU, if it has slept since before the programs were attached.
pub const BEFORE_THE_START: u64 = 1;

impl Spell {
    /// Whether the thread slept and has been woken.
    #[inline(always)]
    pub fn has_wakeup(&self) -> bool {
        self.left.tag() != left::RUNNABLE && self.woken != Stamp::NONE
    }

    /// When the thread began to wait for a CPU, if the spell is taken to end at `end`.
    #[inline(always)]
    pub fn ready(&self, end: u64) -> u64 {
        let ready = match (self.left.tag(), self.woken) {
            (left::RUNNABLE, _) => self.left.time(),
            (_, Stamp::NONE) => end,
            (_, woken) => woken.time().max(self.left.time()),
        };
        ready.min(end)
    }

    /// Why the thread slept, if it was woken and the sleep was long enough to be looked at.
    #[inline(always)]
    pub fn known_cause(&self) -> Option<Cause> {
        (self.has_wakeup() && self.woken.time() >= self.left.time() + MIN_SLEEP)
            .then_some(self.cause)
    }
}

/// How the scheduler treats a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Priority {
    /// One of the kernel's `SCHED_` constants.
    pub policy: u8,
    pub nice: i8,
}

/// Who a thread is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Identity {
    /// With `host_tid`, names the thread for good. Both are read once: exec changes the kernel's.
    pub born: u64,
    pub process_born: u64,
    /// `process_born` on the boot clock.
    pub process_born_boot: u64,
    /// When `process_comm` and `ppid` were read.
    pub named_at: u64,
    /// When the rest was read.
    pub seen_at: u64,
    /// The cgroup's ID in the v2 hierarchy, or 0.
    pub cgroup: u64,
    /// The cgroup's ID in the CPU controller's v1 hierarchy, or 0.
    pub cpu_cgroup: u64,
    /// The ID of the [`crate::ProgramHead`] that tells what it runs, or 0.
    pub program: u64,
    pub comm: [u64; 2],
    pub process_comm: [u64; 2],
    pub host_tid: u32,
    pub host_pid: u32,
    /// This and the next two are in the loader's PID namespace: 0 for a task outside it.
    pub tid: u32,
    pub pid: u32,
    pub ppid: u32,
    pub uid: u32,
    pub threads: u32,
    /// Not 0 if it descends from a process that the loader started: [`crate::Shared::tree`] then.
    pub tree: u32,
    pub priority: Priority,
    /// That of its process's first thread.
    pub process_priority: Priority,
    /// Not 0 for a kernel thread.
    pub is_kernel: u16,
    /// The share of all its ticks so far that found it in the kernel, of [`WHOLE_SHARE`].
    pub system_share: u16,
}

pub const WHOLE_SHARE: u64 = 1 << 15;

/// What the kernel itself counts for a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct KernelCounts {
    /// Exact. The kernel divides it into user and system time by the ratio of the next two.
    pub cpu_time: u64,
    pub user_ticks: u64,
    pub system_ticks: u64,
    pub major_faults: u64,
}

/// A byte for each of a run of entries of `THREADS`, which is not 0 while the entry is in use.
pub type LiveSlots = [u8; LIVE_RUN as usize];
pub const LIVE_RUN: u32 = 4096;

/// The part of a thread's state that crosses CPUs.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Thread {
    /// The current spell or, once it has `arrived`, the last one until a row has taken it.
    /// `woken` is set on arrival.
    pub spell: Spell,
    /// The latest wakeup since it last got a CPU. Its waker writes it.
    pub woken: Stamp,
    /// The address of the kernel's task, or 0 if the entry is free.
    pub key: u64,
    /// Equal in the rows that may still be added to. It changes with the name, user and cgroup.
    /// 0 only in an entry that has never been used.
    pub token: u64,
    /// The address of its set of cgroups, only to see when that changes.
    pub cgroups: u64,
    /// One more than the kernel's count of its execs when `who.program` was set, or 0.
    pub exec_id: u64,
    /// For how long its queue had been throttled when that was last looked at, or `u64::MAX`.
    pub throttled_seen: u64,
    /// The cause of its last long sleep other than a stop, which can restart that call.
    pub restartable: Cause,
    /// As far as rows have taken them.
    pub counts: KernelCounts,
    /// The row that it last added to.
    pub row: u32,
    /// One more than the number of the CPU it last ran on, or 0.
    pub ran_on: u16,
    /// The CPU whose queue it is on, as far as that is known.
    pub queue: u16,
    /// Its own index.
    pub slot: u32,
    /// Not 0 if it has an entry in `ZONED`.
    pub has_zones: u32,
    pub who: Identity,
}

/// What a frequency is made from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ClockSums {
    /// The run time, less steal, that has a frequency.
    pub measured: u64,
    /// The core's counter or, for the probe, the sum of MHz × nanoseconds.
    pub core: u64,
    /// The reference counter, or the nanoseconds that `core` covers.
    pub reference: u64,
    /// How often the counters were read.
    pub counter_reads: u64,
    /// For the probe, the samples' scatter in the unit of `core`.
    pub scatter: u64,
}

/// Amounts that add up over the slices and spells of a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Amounts {
    pub run: u64,
    pub steal: u64,
    pub clock: ClockSums,
    pub kernel: KernelCounts,
    pub runq: u64,
    /// The part of `runq` in which the CPU was idle, and waking up.
    pub runq_wake: u64,
    pub runq_max: u64,
    pub blocked: u64,
    /// Time asleep or blocked, by reason.
    pub slept: [u64; reason::SLEEPS],
    pub switches: u64,
    pub preemptions: u64,
    pub migrations: u64,
    pub wakeups: [u64; woken_by::COUNT],
    pub idle_exits: u64,
    /// The idle time that those exits ended, by idle state.
    pub idle_ended: [u64; IDLE_STATES],
}

/// What one thread did on one CPU in one epoch. A thread can have several such rows.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct CpuRow {
    /// Its key is the thread's token.
    pub head: Head,
    pub amounts: Amounts,
    /// The waits for a CPU that ended in the epoch, by length.
    pub waits: WaitCounts,
    /// A spell that began before the epoch. The loader divides it, so its times are not in
    /// `amounts`, except for `runq_wake`.
    pub carried: Spell,
    /// When the thread left a CPU for good, or 0.
    pub exited_at: u64,
    /// Not 0 if by then every thread of its process had begun to exit.
    pub group_exiting: u32,
    /// How it ended, as `wait` would tell.
    pub exit_status: u32,
    pub who: Identity,
    pub marks: Marks,
}

/// A row's counts of the extra perf events.
pub type EventCounts = [u64; MAX_EVENTS];

/// The width of a histogram's band.
pub const BAND_MHZ: u64 = 100;
/// A row's measured time by band. The last band has no upper edge.
pub type Histogram = [u64; 64];
