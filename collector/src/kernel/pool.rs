//! Takes a CPU's entries out of a pool, and gives their chunks back.

use std::io;

use anyhow::Result;
use aya::Ebpf;
use bytemuck::Pod;
use procfreq_common::{CHUNK, Cursor, FreeRun, Head};

use super::growing::Growing;
use super::sizes::Size;

/// The table of rows or of edges. Each of its entries begins with a [`Head`].
pub struct Pool<E> {
    entries: Growing<E>,
    /// By CPU number, the serial of the last entry that has been taken.
    taken: Vec<u32>,
}

/// Entries that follow each other within one chunk.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub first: u32,
    pub count: u32,
}

/// A CPU's entries that have not been taken, oldest first.
pub struct Unread<E> {
    pub entries: Vec<E>,
    /// Where they lie in the pool, in the same order.
    pub runs: Vec<Run>,
}

impl<E> Unread<E> {
    pub fn indices(&self) -> impl Iterator<Item = u32> {
        self.runs.iter().flat_map(|run| run.first..run.first + run.count)
    }
}

fn head<E: Pod>(entry: &E) -> &Head {
    bytemuck::from_bytes(&bytemuck::bytes_of(entry)[..size_of::<Head>()])
}

impl<E: Pod> Pool<E> {
    /// Makes all of the pool `name` free.
    pub fn new(ebpf: &mut Ebpf, name: &str, size: Size, cpu_numbers: u32) -> Result<Self> {
        let entries = Growing::new(ebpf, name, size, CHUNK)?;
        Ok(Self { entries, taken: vec![0; cpu_numbers as usize] })
    }

    /// How many of a CPU's unread entries are closed.
    pub fn closed(&self, cpu: u32, cursor: &Cursor) -> usize {
        // After a CPU has gone offline, more has been taken than it has closed.
        ((cursor.closed as u32).wrapping_sub(self.taken[cpu as usize]) as i32).max(0) as usize
    }

    /// Follows the entries back from the newest.
    pub fn read(&self, cpu: u32, cursor: &Cursor) -> io::Result<Unread<E>> {
        let mut left = cursor.serial().wrapping_sub(self.taken[cpu as usize]);
        let mut unread = Unread { entries: vec![E::zeroed(); left as usize], runs: Vec::new() };
        let mut last = cursor.index();
        while left > 0 {
            let count = left.min(last % CHUNK + 1);
            let run = Run { first: last + 1 - count, count };
            left -= count;
            let place = &mut unread.entries[left as usize..][..count as usize];
            self.entries.read_range(run.first, place)?;
            last = head(&place[0]).earlier;
            unread.runs.push(run);
        }
        unread.runs.reverse();
        Ok(unread)
    }

    /// Takes the first `count` entries, and frees each chunk that this finishes.
    /// Returns the entries that are left for later.
    pub fn take(&mut self, cpu: u32, unread: &mut Unread<E>, count: usize) -> io::Result<Vec<E>> {
        let count = count.min(unread.entries.len());
        let taken = &mut self.taken[cpu as usize];
        *taken = taken.wrapping_add(count as u32);
        for last in unread.indices().take(count).filter(|index| index % CHUNK == CHUNK - 1) {
            self.entries.release(FreeRun { first: last + 1 - CHUNK, count: CHUNK })?;
        }
        Ok(unread.entries.split_off(count))
    }
}
