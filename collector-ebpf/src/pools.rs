//! Finds and opens entries in the pools of rows and of edges.

use aya_ebpf::maps::{Array, Stack};
use procfreq_common::{BUCKETS, CHUNK, CpuRow, CpuState, Cursor, Edge, Head, NO_ENTRY, lost, pool};

use crate::maps::{self, chunks_taken, clear, config, cpu_id, entry, load, opaque, store};
use crate::messages;

/// The entries of one bucket that are looked at. Past them, a key gets a second entry.
const MAX_CHAIN: usize = 8;

pub trait Entry: bytemuck::Pod {
    const POOL: usize;
    /// What is counted if the pool is full.
    const LOSS: usize;
    fn maps() -> (&'static Array<Self>, &'static Stack<u32>);
    fn chunks_before_cut() -> u64;
    fn head(&mut self) -> &mut Head;
}

macro_rules! pooled {
    ($entry:ty, $index:literal == $pool:expr, $loss:expr, $array:ident, $free:ident) => {
        impl Entry for $entry {
            const POOL: usize = {
                assert!($index == $pool);
                $pool
            };
            const LOSS: usize = $loss;

            #[inline(always)]
            fn maps() -> (&'static Array<Self>, &'static Stack<u32>) {
                (&maps::$array, &maps::$free)
            }

            #[inline(always)]
            fn chunks_before_cut() -> u64 {
                config!(chunks_before_cut[$index])
            }

            #[inline(always)]
            fn head(&mut self) -> &mut Head {
                &mut self.head
            }
        }
    };
}
pooled!(CpuRow, 0 == pool::ROWS, lost::ROWS_FULL, ROWS, FREE_ROWS);
pooled!(Edge, 1 == pool::EDGES, lost::WAITS_FULL, EDGES, FREE_EDGES);

#[inline(always)]
pub fn at<E: Entry>(index: u32) -> Option<&'static mut E> {
    entry(E::maps().0.get_ptr_mut(index))
}

/// The entry at `index`, if it is open on this CPU and has this key.
#[inline(always)]
pub fn open_at<E: Entry>(index: u32, key: u64, row: u32, cpu: &CpuState) -> Option<&'static mut E> {
    let found = at::<E>(index)?;
    let head = found.head();
    let is_same_row = E::POOL == pool::ROWS || head.row == row;
    (head.owner == cpu.owner && head.key == key && is_same_row).then_some(found)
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
        let Some(head) = at::<E>(index).map(E::head) else { break };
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
    let index = match cursor.serial() % CHUNK {
        0 => take_chunk::<E>(),
        _ => cursor.index() + 1,
    };
    let (Some(new), Some(bucket)) = (at::<E>(index), bucket::<E>(key, row)) else {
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
    let Ok(Some(chunk)) = E::maps().1.pop() else { return NO_ENTRY };
    // CPUs can lose each other's additions, but no number is skipped.
    let taken = load(&chunks_taken()[E::POOL]) + 1;
    store(&mut chunks_taken()[E::POOL], taken);
    // Wake the loader while most of the pool is still free for a burst, and again now and then.
    if taken >= E::chunks_before_cut() && (taken - E::chunks_before_cut()).is_multiple_of(16) {
        messages::ask_for_cut();
    }
    chunk * CHUNK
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
