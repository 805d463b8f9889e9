//! What is kept for the zones that a program marks.

use bytemuck::{Pod, Zeroable};

use crate::{ClockSums, EventCounts};

/// A thread that has said where it keeps its current zone.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ZonedThread {
    /// The address of its word. The program controls it, and what it holds.
    pub word: u64,
    /// The kernel's count of its execs when it said so. After another, the address means nothing.
    pub exec_id: u64,
    /// The zone that it was in at the end of its last slice.
    pub zone: ZoneKey,
    /// Not 0 if that slice ended by the clock and not by the thread's own doing.
    pub was_interrupted: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ZoneKey {
    /// Names the process image.
    pub token: u64,
    /// 0 is no zone.
    pub id: u64,
}

/// What happened while a zone was the innermost. Time off the CPU is exact; the rest is sampled.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct ZoneSums {
    pub runq: u64,
    pub asleep: u64,
    pub blocked: u64,
    pub clock: ClockSums,
    pub slices: u64,
    pub events: EventCounts,
}
