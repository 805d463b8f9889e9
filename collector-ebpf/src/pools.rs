//! Finds and opens entries in the pools of rows and of edges.

use procfreq_common::{BUCKETS, CHUNK, CpuRow, CpuState, Cursor, Edge, Head, NO_ENTRY, lost, pool};

use crate::growing::{self, Growing};
use crate::maps::{self, chunks_left, clear, cpu_id, entry, load, opaque, store};
use crate::messages;

/// The entries of one bucket that are looked at. Past them, a key gets a second entry.
const MAX_CHAIN: u64 = 8;

pub trait Entry: Growing {
    const POOL: usize;
    /// What is counted if the pool is full.
    const LOSS: usize;
    fn head(&mut self) -> &mut Head;

    /// Itself, if it is open on this CPU and has this key.
    #[inline(always)]
    fn if_open(&mut self, key: u64, row: u32, cpu: &CpuState) -> Option<&mut Self> {
        let head = self.head();
        let is_same_row = Self::POOL == pool::ROWS || head.row == row;
        (head.owner == cpu.owner && head.key == key && is_same_row).then_some(self)
    }
}

impl Entry for CpuRow {
    const POOL: usize = pool::ROWS;
    const LOSS: usize = lost::ROWS_FULL;

    #[inline(always)]
    fn head(&mut self) -> &mut Head {
        &mut self.head
    }
}

impl Entry for Edge {
    const POOL: usize = pool::EDGES;
    const LOSS: usize = lost::WAITS_FULL;

    #[inline(always)]
    fn head(&mut self) -> &mut Head {
        &mut self.head
    }
}

/// The index of this CPU's newest entry with the hash value of a key.
#[inline(always)]
pub fn bucket<E: Entry>(key: u64, row: u32) -> Option<&'static mut u32> {
    let hash = (key ^ u64::from(row) << 12).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 53;
    Some(&mut entry(maps::BUCKETS.get_ptr_mut(0))?[E::POOL][hash as usize % BUCKETS])
}

/// The index of the open entry with this key, or [`NO_ENTRY`].
#[inline(always)]
pub fn find<E: Entry>(key: u64, row: u32, cpu: &CpuState) -> u32 {
    let Some(&mut mut index) = bucket::<E>(key, row) else { return NO_ENTRY };
    for _ in 0..MAX_CHAIN {
        let Some(head) = growing::at::<E>(index).map(E::head) else { break };
        if head.owner != cpu.owner {
            break;
        }
        if head.key == key && head.row == row {
            return index;
        }
        index = head.in_bucket;
    }
    NO_ENTRY
}

/// Opens an entry, and returns its index, or [`NO_ENTRY`] if the pool is full. `fill` gets it
/// cleared, with its index, before the loader can see it.
#[inline(always)]
pub fn open<E: Entry>(
    key: u64,
    row: u32,
    cpu: &mut CpuState,
    fill: impl FnOnce(&mut E, u32),
) -> u32 {
    let cursor = cpu.cursors[E::POOL];
    let needs_chunk = cursor.serial().is_multiple_of(CHUNK);
    let index = if needs_chunk { take_chunk::<E>() } else { cursor.index() + 1 };
    let (Some(bucket), Some(new)) = (bucket::<E>(key, row), growing::make::<E>(index)) else {
        if needs_chunk && index != NO_ENTRY {
            growing::release::<E>(index, CHUNK);
        }
        cpu.totals.lost[E::LOSS] += 1;
        return NO_ENTRY;
    };
    clear(new);
    let (head, serial) = (new.head(), cursor.serial().wrapping_add(1));
    (head.owner, head.key, head.row, head.serial) = (cpu.owner, key, row, serial);
    (head.earlier, head.in_bucket) = (cursor.index(), core::mem::replace(bucket, index));
    fill(new, index);
    store(&mut cpu.cursors[E::POOL].newest, opaque(Cursor::pack(serial, index)));
    index
}

/// The first index of a free chunk, or [`NO_ENTRY`].
#[inline(always)]
fn take_chunk<E: Entry>() -> u32 {
    let first = growing::take::<E>(CHUNK);
    if first == NO_ENTRY {
        return NO_ENTRY;
    }
    // CPUs can lose each other's subtractions, but no number is skipped.
    let left = load(&chunks_left()[E::POOL]) - 1;
    store(&mut chunks_left()[E::POOL], left);
    // Wake the loader while most of the pool is still free for a burst, and again now and then.
    if left <= 0 && left & 15 == 0 {
        messages::ask_for_cut();
    }
    first
}

/// Closes all of this CPU's entries.
#[inline(always)]
pub fn close_all(cpu: &mut CpuState) {
    let owner = ((cpu.owner >> 16) + 1) << 16 | u64::from(cpu_id() as u16);
    store(&mut cpu.owner, owner);
    for cursor in &mut cpu.cursors {
        let serial = cursor.serial();
        store(&mut cursor.closed, serial.into());
    }
}
