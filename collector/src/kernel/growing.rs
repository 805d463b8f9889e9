//! A table that begins as an array and goes on in a hash map: that of threads, of rows or of edges.

use std::io;

use anyhow::Result;
use aya::Ebpf;
use bytemuck::Pod;
use procfreq_common::FreeRun;

use super::sizes::Size;
use super::table::Table;

/// Free indices past the array are handed out in runs of this many, so that listing them is quick.
const OVERFLOW_RUN: u32 = 256;

pub struct Growing<V> {
    array: Table<u32, V>,
    overflow: Table<u32, V>,
    /// The unused indices of the array, and those past it.
    free: [Table<(), FreeRun>; 2],
    size: Size,
}

/// The maps of the table `name`, with the entries that each needs. `unit` indices are freed at a time.
pub fn maps(name: &str, size: Size, unit: u32) -> [(String, u32); 4] {
    let past_it = size.limit - size.array;
    [
        (name.into(), size.array),
        // One more for the entry that the programs use to have the kernel stock a CPU.
        (format!("MORE_{name}"), past_it + 1),
        (format!("FREE_{name}"), size.array / unit),
        (format!("FREE_MORE_{name}"), past_it / unit + 1),
    ]
}

impl<V: Pod> Growing<V> {
    /// Makes all of the table free, the array in runs of `run`. A CPU holds a whole run for a moment,
    /// and another must not find the stack empty meanwhile.
    pub fn new(ebpf: &mut Ebpf, name: &str, size: Size, run: u32) -> Result<Self> {
        let [array, overflow, free, free_past_it] = maps(name, size, 1).map(|(name, _)| name);
        let table = Self {
            array: Table::take(ebpf, &array)?,
            overflow: Table::take(ebpf, &overflow)?,
            free: [Table::take(ebpf, &free)?, Table::take(ebpf, &free_past_it)?],
            size,
        };
        for (start, end, run) in [(0, size.array, run), (size.array, size.limit, OVERFLOW_RUN)] {
            for first in (start..end).step_by(run as usize).rev() {
                table.release(FreeRun { first, count: run.min(end - first) })?;
            }
        }
        Ok(table)
    }

    pub fn release(&self, run: FreeRun) -> io::Result<()> {
        self.free[usize::from(run.first >= self.size.array)].set((), run)
    }

    /// Fills `values` from index `first`. An entry that has never been used is all zeros.
    pub fn read_range(&self, first: u32, values: &mut [V]) -> io::Result<()> {
        let count = values.len().min(self.size.array.saturating_sub(first) as usize);
        let (in_array, past_it) = values.split_at_mut(count);
        if count > 0 {
            self.array.read_range(first, in_array)?;
        }
        for (value, index) in past_it.iter_mut().zip(first + count as u32..) {
            match self.overflow.read(index, value) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => *value = V::zeroed(),
                outcome => outcome?,
            }
        }
        Ok(())
    }
}
