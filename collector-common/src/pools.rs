//! The pools that rows and edges come from.
//!
//! A pool is a table, in chunks. A CPU takes a free chunk, fills it in order, and takes another,
//! so any one CPU can use the whole pool. The loader gives a chunk back once it has read all of it.

use bytemuck::{Pod, Zeroable};

pub mod pool {
    pub const ROWS: usize = 0;
    pub const EDGES: usize = 1;
    pub const COUNT: usize = 2;
}

/// The entries in a chunk.
pub const CHUNK: u32 = 32;
/// No pool reaches this far, so looking it up finds nothing.
pub const NO_ENTRY: u32 = u32::MAX;

/// Unused entries of a pool, or of the table of threads, that follow each other.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct FreeRun {
    pub first: u32,
    pub count: u32,
}

/// The start of every entry.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Head {
    /// The entry is open while this equals its CPU's [`crate::CpuState::owner`].
    pub owner: u64,
    /// With `row`, what the entry is found by.
    pub key: u64,
    /// For an edge, the index of the row whose thread waited. For a row, 0.
    pub row: u32,
    /// Its number on its CPU, from 1. It wraps.
    pub serial: u32,
    /// The index of the entry that its CPU opened before it.
    pub earlier: u32,
    /// The index of the entry that came before it in its hash bucket.
    pub in_bucket: u32,
}

/// How far a CPU has come in a pool.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Cursor {
    /// The serial and the index of its newest entry, in one word so that the loader sees both.
    pub newest: u64,
    /// The serial of the last entry that it will not write again.
    pub closed: u64,
}

impl Cursor {
    #[inline(always)]
    pub fn pack(serial: u32, index: u32) -> u64 {
        u64::from(serial) << 32 | u64::from(index)
    }

    #[inline(always)]
    pub fn serial(&self) -> u32 {
        (self.newest >> 32) as u32
    }

    #[inline(always)]
    pub fn index(&self) -> u32 {
        self.newest as u32
    }
}

/// For each hash value, the index of the newest entry that has it. Each CPU has its own.
pub type Buckets = [[u32; BUCKETS]; pool::COUNT];
pub const BUCKETS: usize = 2048;
