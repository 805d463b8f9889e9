//! The histogram of a cgroup's waits for a CPU.

use prometheus::proto;

use crate::record::Usage;
use crate::units::Nanos;

pub const NAME: &str = "runq_wait_seconds";
pub const HELP: &str =
    "Single waits for a CPU, by length. An idle CPU's waking up is part of them.";
/// Every other bucket of `runq_hist`, since each is a series of every cgroup.
const BOUNDS_US: [u64; 8] = [16, 64, 256, 1 << 10, 1 << 12, 1 << 14, 1 << 16, 1 << 18];

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    /// How many waits were no longer than each bound.
    within: [u64; BOUNDS_US.len()],
    count: u64,
    sum: Nanos,
}

impl Histogram {
    pub fn add(&mut self, usage: &Usage) {
        self.sum += usage.runq_ns.unwrap_or_default();
        for (&length, &count) in &usage.runq_hist {
            self.count += count;
            let buckets = self.within.iter_mut().zip(BOUNDS_US);
            buckets.filter(|(_, bound)| length <= *bound).for_each(|(within, _)| *within += count);
        }
    }

    /// `None` until it has a wait.
    pub fn encode(&self) -> Option<proto::Histogram> {
        let bucket = |(&within, bound): (&u64, u64)| {
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(bound as f64 / 1e6);
            bucket.set_cumulative_count(within);
            bucket
        };
        let mut histogram = proto::Histogram::default();
        histogram.set_bucket(self.within.iter().zip(BOUNDS_US).map(bucket).collect());
        histogram.set_sample_count(self.count);
        histogram.set_sample_sum(self.sum.0 as f64 / 1e9);
        (self.count > 0).then_some(histogram)
    }
}
