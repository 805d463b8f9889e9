//! What is kept for each CPU.

use bytemuck::{Pod, Zeroable};

use crate::{Grid, MAX_EVENTS, Probe};

/// The kernel's `CPUIDLE_STATE_MAX`.
pub const IDLE_STATES: usize = 10;

/// The indices of [`Totals::lost`].
pub mod lost {
    /// `THREADS` had no room for a thread.
    pub const THREADS_FULL: usize = 0;
    /// A CPU's ring had no room for a row.
    pub const ROWS_FULL: usize = 1;
    /// `ZONES` had no room for a zone.
    pub const ZONES_FULL: usize = 2;
    pub const COUNT: usize = 3;
}

/// A CPU's part of `ROWS`. Only the loader writes it.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Ring {
    pub base: u32,
    pub capacity: u32,
    /// How many rows the loader has taken.
    pub taken: u64,
}

impl Ring {
    pub const MIN_CAPACITY: u32 = 16;

    /// The index in `ROWS` of the row that follows `count` others.
    #[inline(always)]
    pub fn index(&self, count: u64) -> u32 {
        self.base + count.checked_rem(self.capacity.into()).unwrap_or(0) as u32
    }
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
pub struct Cpu {
    /// The grid of the epoch that it is in. `start` is 0 if the CPU is not observed.
    pub grid: Grid,
    /// No instant lies between these two times.
    pub gap: [u64; 2],
    /// How many rows it has opened.
    pub opened: u64,
    /// How many of those it will not write again.
    pub closed: u64,
    /// The two frequency counters as last read. 0 if that read failed.
    pub counters: [u64; 2],
    /// When the hard timer that is being handled began, or 0.
    pub in_timer: u64,
    /// When the device interrupt that is being handled began, or 0.
    pub in_irq: u64,
    /// When the soft interrupt that is being handled began, less `totals.irq` then, and its kind.
    pub in_softirq: crate::Stamp,
    /// The length of the idle period that has just ended, until a task is blamed for it.
    pub idle_ended: u64,
    pub idle_state: u64,
    /// When the current idle period began, or 0.
    pub idle_since: u64,
    /// Not 0 while a flush runs, which a timer can interrupt.
    pub flushing: u64,
    pub probe: Probe,
    pub totals: Totals,
    /// The extra events as last read, plus 1. 0 if that read failed.
    pub events: [u64; MAX_EVENTS],
    /// What each of them counted in the last slice.
    pub counted: [u64; MAX_EVENTS],
    /// `totals` at the latest cut that the CPU has passed.
    pub at_cut: Totals,
    /// How far the core's counter moved while the last flush read the reference counter.
    pub skew: u64,
}
