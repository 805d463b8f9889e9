//! How large the kernel's tables are.

use procfreq_common::{Buckets, CHUNK, CpuRow, CpuState, Edge, Holders, Thread, pool};

use crate::units::CpuId;

/// Sizes that the user chose. Such a table is allocated whole at the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub threads: Option<u32>,
    pub rows_per_cpu: Option<u32>,
}

/// Room for 20,000 threads that wake at once and starve the collector, beside an epoch's usual rows.
const FEWEST_ROWS: u32 = 36_864;
const EDGES_PER_ROW: u32 = 2;
const FEWEST_THREADS: u32 = 32_768;

/// The entries of a table that can grow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    /// Those that are allocated at the start.
    pub array: u32,
    pub limit: u32,
}

#[derive(Clone, Debug)]
pub struct Sizes {
    pub threads: Size,
    /// In whole chunks.
    pub pools: [Size; pool::COUNT],
    /// The observed CPUs.
    cpus: u32,
    /// One more than the highest number that a CPU can have.
    pub cpu_numbers: u32,
    pub message_bytes: u32,
}

impl Sizes {
    /// `cpus` is how many are observed, `online` how many could be, and `threads` how many exist now.
    pub fn new(limits: Limits, possible: &[CpuId], [cpus, online]: [u32; 2], threads: u32) -> Self {
        let size = |chosen: Option<u32>, usual: u32, most: u32| {
            let limit = chosen.unwrap_or(most);
            Size { array: chosen.unwrap_or(usual.min(limit)), limit }
        };
        // One task can fill the pool as fast on a small host as on a large one, but on a large one
        // the collector finds a free CPU sooner. So the pool grows slower than the host.
        let most = (f64::from(FEWEST_ROWS) * (f64::from(cpus.max(2)) / 2.0).powf(0.25)) as u32;
        let chosen = limits.rows_per_cpu.map(|rows| rows * cpus);
        let rows = size(chosen, usual_rows(cpus, threads).max(4096), most.max(threads));
        // Each CPU holds on to the chunk that it is filling. One that is not observed has exits.
        let in_chunks = |entries: u32| (entries.div_ceil(CHUNK) + online) * CHUNK;
        let most_threads = FEWEST_THREADS.max(threads * 2).max(cpus * 256);
        Self {
            threads: size(limits.threads, (threads * 2).max(cpus * 64).max(8192), most_threads),
            pools: [1, EDGES_PER_ROW].map(|each| Size {
                array: in_chunks(rows.array * each),
                limit: in_chunks(rows.limit * each),
            }),
            cpus,
            cpu_numbers: possible.last().map_or(1, |cpu| cpu.0 + 1),
            message_bytes: (1 << 20) * cpus.div_ceil(64).next_power_of_two().min(4),
        }
    }

    /// Where each CPU has one row an epoch, and no thread has an entry.
    pub fn without_tasks(possible: &[CpuId]) -> Self {
        let fixed = |entries| Size { array: entries, limit: entries };
        Self {
            threads: fixed(1),
            // So many that the chunks in use never call for an early cut.
            pools: [fixed(6 * possible.len() as u32 * CHUNK), fixed(CHUNK)],
            message_bytes: 64 << 10,
            ..Self::new(Limits::default(), possible, [2 * possible.len() as u32; 2], 0)
        }
    }

    /// For a kernel that cannot allocate memory inside the scheduler.
    pub fn allocate_whole(&mut self) {
        self.pools.iter_mut().chain([&mut self.threads]).for_each(|size| size.array = size.limit);
    }

    pub fn may_grow(&self) -> bool {
        self.pools.iter().chain([&self.threads]).any(|size| size.array < size.limit)
    }

    /// By pool, the chunks that an epoch may take before it is ended early. Each cut reads all
    /// `threads` that have an entry, so these alone must not call for more cuts.
    pub fn chunks_before_cut(&self, threads: u32) -> [u32; pool::COUNT] {
        let [rows, edges] = self.pools.map(|size| size.limit / 3);
        // A large epoch takes much of the loader's memory, too.
        [rows.min(usual_rows(self.cpus, threads)), edges].map(|entries| (entries / CHUNK).max(1))
    }

    /// The kernel memory that the maps take at the start, without `-e` and histograms.
    pub fn bytes(&self) -> u64 {
        let buckets = |entries: u32| 16 * u64::from(entries.next_power_of_two());
        let table = |size: Size, entry: usize| {
            u64::from(size.array) * entry as u64 + buckets(size.limit - size.array + 1)
        };
        // The index of threads has 64 bytes an entry, and their free list 8.
        let index = u64::from(self.threads.limit) * 73 + buckets(self.threads.limit);
        let per_cpu = size_of::<(Buckets, CpuState, [Holders; 2])>() as u64;
        table(self.pools[pool::ROWS], size_of::<CpuRow>())
            + table(self.pools[pool::EDGES], size_of::<Edge>())
            + table(self.threads, size_of::<Thread>())
            + index
            + u64::from(self.cpu_numbers) * per_cpu
            + u64::from(self.message_bytes)
            + (1 << 20)
    }
}

/// The rows of an epoch in which each of `threads` runs on two CPUs, and some more come and go.
fn usual_rows(cpus: u32, threads: u32) -> u32 {
    2 * threads + 2048.max(32 * cpus)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus(count: u32) -> Vec<CpuId> {
        (0..count).map(CpuId).collect()
    }

    fn usual(count: u32, threads: u32) -> Sizes {
        Sizes::new(Limits::default(), &cpus(count), [count; 2], threads)
    }

    #[test]
    fn the_maps_begin_under_16_mb_for_2_cpus_and_under_128_mb_for_512() {
        let [small, large] = [usual(2, 1000), usual(512, 10_000)].map(|sizes| sizes.bytes());
        assert!(small < 16_000_000 && large < 128_000_000, "{small} and {large}");
    }

    #[test]
    fn an_epoch_holds_its_threads_and_leaves_room_for_a_burst() {
        let sizes = usual(2, 100);
        let rows = |threads| sizes.chunks_before_cut(threads)[pool::ROWS] * CHUNK;
        assert!(rows(5000) >= 2 * 5000);
        assert!(sizes.pools[pool::ROWS].limit - rows(30_000) > 20_000);
    }

    #[test]
    fn without_tasks_a_chunk_for_each_cpu_calls_for_no_early_cut() {
        for count in [1, 2, 64, 512] {
            assert!(Sizes::without_tasks(&cpus(count)).chunks_before_cut(0)[pool::ROWS] > count);
        }
    }

    #[test]
    fn chosen_sizes_do_not_grow_and_leave_unobserved_cpus_a_chunk_each() {
        let limits = Limits { rows_per_cpu: Some(1024), threads: Some(50_000) };
        let sizes = Sizes::new(limits, &cpus(64), [1, 64], 100);
        assert_eq!((sizes.pools[pool::ROWS].array, sizes.may_grow()), (1024 + 64 * CHUNK, false));
    }

    #[test]
    fn cpus_that_are_only_possible_add_nothing_to_the_pools() {
        let [few, many] =
            [3, 128].map(|count| Sizes::new(Limits::default(), &cpus(count), [3; 2], 100));
        assert_eq!((few.pools, many.cpu_numbers), (many.pools, 128));
    }
}
