//! How large the kernel's tables are.

use procfreq_common::{Buckets, CHUNK, CpuRow, CpuState, Edge, Holders, Thread, pool};

use crate::units::CpuId;

/// Sizes that the user chose.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub threads: Option<u32>,
    pub rows_per_cpu: Option<u32>,
}

/// Room for 20,000 threads that wake at once and starve the collector, beside an epoch's usual rows.
const FEWEST_ROWS: u32 = 26_624;
const EDGES_PER_ROW: u32 = 2;

#[derive(Clone, Debug)]
pub struct Sizes {
    pub threads: u32,
    /// By pool.
    pub chunks: [u32; pool::COUNT],
    /// How many of those an epoch may take before it is ended early.
    pub chunks_before_cut: [u32; pool::COUNT],
    /// One more than the highest number that a CPU can have.
    pub cpu_numbers: u32,
    pub message_bytes: u32,
}

impl Sizes {
    /// `cpus` is how many are observed, `online` how many could be, and `threads` how many exist now.
    pub fn new(limits: Limits, possible: &[CpuId], [cpus, online]: [u32; 2], threads: u32) -> Self {
        // One task can fill the pool as fast on a small host as on a large one, but on a large one
        // the collector finds a free CPU sooner. So the pool grows slower than the host.
        let usual = (f64::from(FEWEST_ROWS) * (f64::from(cpus.max(2)) / 2.0).powf(0.25)) as u32;
        let rows = limits.rows_per_cpu.map_or(usual.max(threads), |rows| rows * cpus);
        // Each CPU holds on to the chunk that it is filling. One that is not observed has exits.
        let chunks = [rows, rows * EDGES_PER_ROW].map(|entries| entries.div_ceil(CHUNK) + online);
        // A large epoch takes much of the loader's memory, too.
        let most = 4096.max(64 * cpus) / CHUNK;
        Self {
            threads: limits.threads.unwrap_or((threads * 2).max(cpus * 256).max(32_768)),
            chunks,
            chunks_before_cut: [most.min(chunks[0] / 4), chunks[1] / 4].map(|count| count.max(1)),
            cpu_numbers: possible.last().map_or(1, |cpu| cpu.0 + 1),
            message_bytes: (1 << 20) * cpus.div_ceil(64).next_power_of_two().min(4),
        }
    }

    /// Where each CPU has one row an epoch, and no thread has an entry.
    pub fn without_tasks(possible: &[CpuId]) -> Self {
        Self {
            threads: 1,
            chunks: [2 * possible.len() as u32, 1],
            chunks_before_cut: [i32::MAX as u32; _],
            message_bytes: 64 << 10,
            ..Self::new(Limits::default(), possible, [1; 2], 0)
        }
    }

    /// The kernel memory that the maps take, without `-e` and histograms.
    pub fn bytes(&self) -> u64 {
        // The index has 64 bytes an entry and buckets of a power of two. The free list has 8.
        let threads = u64::from(self.threads) * (73 + size_of::<Thread>() as u64)
            + 16 * u64::from(self.threads.next_power_of_two());
        let per_cpu = size_of::<(Buckets, CpuState, [Holders; 2])>() as u64;
        let [rows, edges] = self.chunks.map(|chunks| u64::from(chunks * CHUNK));
        rows * size_of::<CpuRow>() as u64
            + edges * size_of::<Edge>() as u64
            + threads
            + u64::from(self.cpu_numbers) * per_cpu
            + u64::from(self.message_bytes)
            + (1 << 20)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus(count: u32) -> Vec<CpuId> {
        (0..count).map(CpuId).collect()
    }

    #[test]
    fn the_maps_of_512_cpus_take_what_the_manual_says() {
        let bytes = Sizes::new(Limits::default(), &cpus(512), [512; 2], 10_000).bytes();
        assert_eq!(bytes / 1_000_000, 196);
    }

    #[test]
    fn cpus_that_are_not_observed_cannot_hold_the_whole_pool() {
        let limits = Limits { rows_per_cpu: Some(1024), threads: None };
        assert_eq!(
            Sizes::new(limits, &cpus(64), [1, 64], 100).chunks[pool::ROWS],
            64 + 1024 / CHUNK
        );
    }

    #[test]
    fn cpus_that_are_only_possible_add_nothing_to_the_pools() {
        let [few, many] =
            [3, 128].map(|count| Sizes::new(Limits::default(), &cpus(count), [3; 2], 100));
        assert_eq!((few.chunks, many.cpu_numbers), (many.chunks, 128));
    }
}
