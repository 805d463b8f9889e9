//! From the two amounts that the programs add up, to cycles and their error.

use std::ops::RangeInclusive;

use procfreq_common::{ClockSums, PROBE_BIAS_PERCENT};

use crate::record::MhzSource;
use crate::units::{Cycles, Nanos};

/// No core runs outside this range, so a figure there means that a counter is broken.
pub const PLAUSIBLE_MHZ: RangeInclusive<f64> = 10.0..=20_000.0;

/// What a multiply chain can be off by for reasons that all its samples share, such as a little
/// work on a sibling thread.
const PROBE_BIAS: f64 = PROBE_BIAS_PERCENT as f64 / 100.0;
/// The time in which the probe's median of three is made of new samples.
const PROBE_RENEWAL_NS: f64 = 12e6;

/// A frequency source that works.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clock {
    pub source: MhzSource,
    /// The frequency is this times `core` over `reference`.
    pub reference_khz: u64,
    /// The relative error of that rate or, for the probe, the clock's step as a share of a sample.
    pub error: f64,
    /// The rate of a guest's single counter while a thread spun at the start. That counter stops
    /// during VM exits, so a lower rate later may be exits, and not a slower core.
    pub spinning_mhz: Option<f64>,
}

/// Cycles, their error and the time they cover.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counted {
    pub cycles: Cycles,
    pub error: Cycles,
    pub measured: Nanos,
}

impl Clock {
    /// The probe adds up MHz × nanoseconds over nanoseconds.
    pub fn probe() -> Self {
        Self { source: MhzSource::Probe, reference_khz: 1000, error: 0.0, spinning_mhz: None }
    }

    /// `skew` is how far the core's counter moves between the two reads of one pair.
    pub fn count(&self, sums: &ClockSums, skew: u64) -> Option<Counted> {
        let (core, measured) = (sums.core as f64, sums.measured as f64);
        let mhz = self.reference_khz as f64 / 1e3 * core / sums.reference as f64;
        if !PLAUSIBLE_MHZ.contains(&mhz) {
            return None;
        }
        let error = match self.source {
            MhzSource::Probe => {
                // Scatter is about a third of the 95 % bound of one median. Noise averages out over
                // many samples, but the chains' disagreement does not, so one third always stays.
                let scatter = sums.scatter as f64 / core;
                let noise =
                    (2.0 * scatter).max(self.error) / (measured / PROBE_RENEWAL_NS).max(1.0).sqrt();
                PROBE_BIAS.max(self.error) + scatter + noise
            }
            // Each slice can be off by the skew, and in the same direction.
            MhzSource::Aperf | MhzSource::Cycles => {
                self.error + sums.counter_reads as f64 * skew as f64 / core
            }
        };
        let uncounted = self.spinning_mhz.map_or(0.0, |spinning| (spinning / mhz - 1.0).max(0.0));
        let cycles = mhz * measured / 1e3;
        Some(Counted {
            cycles: Cycles(cycles.round() as u64),
            error: Cycles((cycles * (error.min(1.0) + uncounted)).round() as u64),
            measured: Nanos(sums.measured),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mhz(reference_khz: u64, core: u64, reference: u64) -> Option<f64> {
        let sums = ClockSums {
            core,
            reference,
            measured: 10_000_000,
            counter_reads: 1,
            ..ClockSums::default()
        };
        let counted =
            Clock { source: MhzSource::Aperf, reference_khz, ..Clock::probe() }.count(&sums, 0)?;
        Some((counted.cycles.0 as f64 / 1e3).round() / 10.0)
    }

    /// Values from traces of a Core i7-4770K and from the kernel's guide to intel_pstate.
    #[test]
    fn published_counter_values_give_their_frequencies() {
        assert_eq!(mhz(3_500_000, 38_988_639, 34_989_824), Some(3900.0));
        assert_eq!(mhz(3_500_000, 7_997_704, 34_989_955), Some(800.0));
        assert_eq!(mhz(3_500_000, 124_457, 124_360), Some(3502.7));
        assert_eq!(mhz(2_300_000, 1_230_607, 1_143_818), Some(2474.5));
    }

    #[test]
    fn a_counter_that_hardly_moves_gives_no_frequency() {
        assert_eq!(
            [mhz(1_000_000, 400, 1_000_000_000), mhz(1_000_000, 0, 0), mhz(1_000_000, 9, 0)],
            [None; 3]
        );
    }

    #[test]
    fn short_slices_have_a_larger_error() {
        let clock = Clock { source: MhzSource::Aperf, reference_khz: 2_000_000, ..Clock::probe() };
        let error = |slices| {
            let sums = ClockSums {
                core: 3_000_000,
                reference: 2_000_000,
                measured: 1_000_000,
                counter_reads: slices,
                ..ClockSums::default()
            };
            clock.count(&sums, 300).unwrap().error
        };
        assert_eq!((error(1), error(1000)), (Cycles(300), Cycles(300_000)));
    }
}
