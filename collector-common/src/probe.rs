//! The probe: the frequency source that times chains of instructions.
//!
//! A chain of multiplies gives the frequency. Now and then a chain of additions, which take one
//! cycle each on any of several execution units, checks how many cycles a multiply really takes.
//! That differs from [`Probe::latency`] if a sibling thread delays one of the chains, or if a guest
//! has been moved to another kind of core.

use bytemuck::{Pod, Zeroable};

/// The multiplies that one sample of the probe times.
pub const CHAIN_LENGTH: u64 = 1024;
/// Makes the chain of additions about as long in time as the chain of multiplies.
pub const ADDS_PER_MULTIPLY: u64 = 3;
/// The error that the probe always states. A doubt that is smaller adds nothing to it.
pub const PROBE_BIAS_PERCENT: u64 = 2;
/// One cycle in [`Probe::checks`].
pub const CHECK_SCALE: u64 = 1000;

/// Keeps the rounding of [`Probe::samples`] far below the error.
const SAMPLE_SCALE: u64 = 16;
/// While the samples are steady, one in this many is checked.
const SAMPLES_PER_CHECK: u16 = 4;
/// A sample this far from the median is always checked.
const UNSTEADY_PERCENT: u64 = 4;
/// A latency that is too high by a cycle puts the additions at least a sixth below the multiplies.
const OTHER_LATENCY_PERCENT: u64 = 15;

/// One CPU's latest samples, and what follows from them.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Probe {
    /// The cycles that a multiply takes here. 0 turns the probe off.
    pub latency: u64,
    pub sampled_at: u64,
    pub mhz: u64,
    /// How far `mhz` can be off beyond [`PROBE_BIAS_PERCENT`], in MHz: the distance from the median
    /// to the nearest other sample, and what the two chains' disagreement adds.
    pub scatter: u64,
    /// Millions of multiplies a second, times 16, newest first.
    pub samples: [u16; 3],
    /// The time of a multiply over that of an addition, times [`CHECK_SCALE`], newest first. 0 if
    /// there has been no such check yet.
    pub checks: [u16; 3],
    /// The additions of those checks, in the unit of `samples`, over [`ADDS_PER_MULTIPLY`].
    pub additions: [u16; 3],
    pub samples_since_check: u16,
    pub padding: [u16; 2],
}

impl Probe {
    /// Takes the nanoseconds of a chain of multiplies. Returns whether to check it with additions.
    #[inline(always)]
    pub fn add_sample(&mut self, multiplies_ns: u64) -> bool {
        let rate = rate(multiplies_ns);
        let (median, _) = median_and_distance(&self.samples);
        push(&mut self.samples, rate);
        self.samples_since_check += 1;
        self.samples_since_check >= SAMPLES_PER_CHECK
            || self.checks[2] == 0
            || rate.abs_diff(median) * 100 > median * UNSTEADY_PERCENT
    }

    /// Takes the nanoseconds of both chains, timed one right after the other.
    #[inline(always)]
    pub fn add_check(&mut self, multiplies_ns: u64, additions_ns: u64) {
        if let Some(ratio) =
            (multiplies_ns * ADDS_PER_MULTIPLY * CHECK_SCALE).checked_div(additions_ns)
        {
            push(&mut self.checks, ratio);
            push(&mut self.additions, rate(additions_ns));
        }
        self.samples_since_check = 0;
    }

    /// Sets `mhz` and `scatter`. The medians drop chains that an interrupt has stretched.
    #[inline(always)]
    pub fn estimate(&mut self) {
        let (rate, distance) = median_and_distance(&self.samples);
        let by_multiplies = rate * self.latency / SAMPLE_SCALE;
        // A check's ratio is wrong if its multiplies were interrupted, and its additions are out of
        // date if the clock has changed since. So the chains disagree only as far as both show it.
        let by_ratio = rate * median_and_distance(&self.checks).0 / (CHECK_SCALE * SAMPLE_SCALE);
        let alone = median_and_distance(&self.additions).0 * ADDS_PER_MULTIPLY / SAMPLE_SCALE;
        let by_additions = match by_ratio {
            0 => by_multiplies,
            _ => by_multiplies.max(by_ratio.min(alone)).min(by_ratio.max(alone)),
        };
        let gap = by_multiplies.abs_diff(by_additions);
        let bias = by_multiplies * PROBE_BIAS_PERCENT / 100;
        // A sibling can only slow a chain, so the faster one is nearer to the truth.
        let (mhz, doubt) = if by_additions > by_multiplies + bias {
            (by_additions, gap)
        } else if by_additions > by_multiplies {
            // This may be noise. If it is not, the additions can be low as well.
            (by_multiplies, 2 * gap)
        } else if gap * 100 < by_multiplies * OTHER_LATENCY_PERCENT {
            // Ordinary work on a sibling delays all instructions alike, which is a third as large
            // a share of a multiply.
            (by_multiplies, gap * 2 / 3)
        } else {
            (by_multiplies, gap)
        };
        self.mhz = mhz;
        self.scatter = distance * self.latency / SAMPLE_SCALE + doubt.saturating_sub(bias);
    }
}

#[inline(always)]
fn rate(chain_ns: u64) -> u64 {
    (CHAIN_LENGTH * 1000 * SAMPLE_SCALE).checked_div(chain_ns).unwrap_or(0)
}

#[inline(always)]
fn push(newest_first: &mut [u16; 3], value: u64) {
    *newest_first = [value.min(u16::MAX.into()) as u16, newest_first[0], newest_first[1]];
}

/// The median, and how far the nearer of the other two values is from it.
#[inline(always)]
fn median_and_distance(values: &[u16; 3]) -> (u64, u64) {
    let (a, b, c) = (u64::from(values[0]), u64::from(values[1]), u64::from(values[2]));
    let (low, high) = (a.min(b).min(c), a.max(b).max(c));
    let median = a + b + c - low - high;
    (median, (median - low).min(high - median))
}
