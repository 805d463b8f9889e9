//! What is kept for each CPU.

use bytemuck::{Pod, Zeroable};

use crate::{ClockSums, Cursor, Grid, INSTANTS, MAX_EVENTS, Probe, pool};

/// The kernel's `CPUIDLE_STATE_MAX`.
pub const IDLE_STATES: usize = 10;

/// The indices of [`Totals::lost`].
pub mod lost {
    /// `THREADS` had no room for a thread.
    pub const THREADS_FULL: usize = 0;
    /// `ROWS` had no room for a row.
    pub const ROWS_FULL: usize = 1;
    /// `ZONES` had no room for a zone.
    pub const ZONES_FULL: usize = 2;
    /// `EDGES` had no room for an edge.
    pub const WAITS_FULL: usize = 3;
    pub const COUNT: usize = 4;
}

/// Counts that only grow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Totals {
    /// The time up to which `idle`, `unattributed` and the rows account for the CPU.
    pub until: u64,
    pub idle: u64,
    /// Run time for which there was no row.
    pub unattributed: u64,
    /// The kernel's count of stolen time, as far as slices have taken it.
    pub steal: u64,
    pub switches: u64,
    pub irq: u64,
    pub softirq: u64,
    /// Idle periods after which no task ran.
    pub empty_idle_exits: u64,
    pub in_state: [u64; IDLE_STATES],
    pub lost: [u64; lost::COUNT],
    /// Failed reads of the frequency counters.
    pub counter_faults: u64,
    /// Failed reads of each extra event.
    pub event_faults: [u64; MAX_EVENTS],
}

/// One CPU's state. Only programs that run on that CPU write it.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct CpuState {
    /// The grid of the epoch that it is in. `start` is 0 if the CPU is not observed.
    pub grid: Grid,
    /// No instant lies between these two times.
    pub gap: [u64; 2],
    /// The [`crate::Head::owner`] of its open entries: how often it has closed them, times 2^16,
    /// plus its number.
    pub owner: u64,
    pub cursors: [Cursor; pool::COUNT],
    /// Not 0 while the idle task is on it.
    pub is_idle: u64,
    /// The two frequency counters as last read. 0 if that read failed.
    pub counters: [u64; 2],
    /// When the hard timer that is being handled began, or 0.
    pub in_timer: u64,
    /// The address of that timer.
    pub timer: u64,
    /// When the device interrupt that is being handled began, or 0.
    pub in_irq: u64,
    /// When the soft interrupt that is being handled began, less `totals.irq` then, and its kind.
    /// The time is 0 for one that is not timed.
    pub in_softirq: crate::Stamp,
    /// A soft interrupt that begins before this time is the tail of an interrupt.
    pub tail_until: u64,
    /// A value of `tail_until` that is known to have passed.
    pub tail_passed: u64,
    /// How many soft interrupts the one that is being handled stands for. 0 if it is not timed.
    pub softirq_weight: u64,
    /// The soft interrupts of this epoch that delivered a packet from this host.
    pub local_packets: u64,
    /// A [`softirq`] constant for the soft interrupt that is being handled.
    pub softirq_origin: u64,
    /// The length of the idle period that has just ended, until a task is blamed for it.
    pub idle_ended: u64,
    pub idle_state: u64,
    /// When the current idle period began, or 0.
    pub idle_since: u64,
    /// A pointer that is written here is read back as a plain number. Only with interrupts off.
    pub scratch: u64,
    /// Not 0 while a flush runs, which a timer can interrupt.
    pub flushing: u64,
    pub probe: Probe,
    pub totals: Totals,
    /// The extra events as last read, plus 1. 0 if that read failed.
    pub events: [u64; MAX_EVENTS],
    /// What each of them counted in the last slice.
    pub counted: [u64; MAX_EVENTS],
    /// What the frequency source gave for the last slice of a thread that has zones.
    pub clocked: ClockSums,
    /// `totals` at the latest cut that the CPU has passed.
    pub at_cut: Totals,
    /// How far the core's counter moved while the last flush read the reference counter.
    pub skew: u64,
}

impl CpuState {
    /// Its number, once it has closed its entries for the first time.
    #[inline(always)]
    pub fn id(&self) -> u32 {
        self.owner as u16 as u32
    }

    /// The index in `HOLDERS` of the running epoch's entry. The last epoch's differs in bit 0.
    #[inline(always)]
    pub fn holders_index(&self) -> u32 {
        self.id() * 2 + (self.owner >> 16) as u32 % 2
    }
}

/// What raised a soft interrupt.
pub mod softirq {
    pub const OTHER: u64 = 0;
    /// An interrupt or a timer, and not the current task.
    pub const INTERRUPT: u64 = 1;
    /// It delivers packets, and no interrupt came just before it.
    pub const LOCAL_PACKET: u64 = 2;
}

/// A task's stay on a CPU. It lasts until the next one begins.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Turn {
    pub since: u64,
    /// As in [`crate::Cause::other`]. 0 is the idle task.
    pub holder: u64,
}

pub const TURNS: u64 = 8;

/// A CPU's latest turns, which tell whom a thread has waited behind.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Turns {
    pub ring: [Turn; TURNS as usize],
    /// How many there have been.
    pub count: u64,
    /// Keeps the next CPU's out of these cache lines.
    pub unused: [u64; 7],
}

impl Turns {
    /// The current turn for 0, the one before it for 1, and so on.
    #[inline(always)]
    pub fn back(&self, steps: u64) -> &Turn {
        &self.ring[(self.count.wrapping_sub(steps) % TURNS) as usize]
    }
}

/// A run of sampling instants at which one row's thread was on the CPU. It is stored at the index
/// of its last instant, so that a slice costs one write however long it is.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Held {
    /// The row's [`crate::Head::serial`]. What earlier epochs left names no row of this one.
    pub serial: u32,
    pub first: u32,
}

pub type Holders = [Held; INSTANTS as usize];
