//! The frequency keys, and the one right way to combine them.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Figures;
use super::combine::{derived, sum};
use super::figure::figures;
use crate::units::{Cycles, Nanos, mul_div};

/// How a frequency was measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MhzSource {
    /// The APERF and MPERF registers, read at each context switch.
    Aperf,
    /// The PMU's cycle counter, read at each context switch.
    Cycles,
    /// A timed chain of dependent instructions.
    Probe,
}

figures! {
    /// Effective frequency while on a CPU. Live records have all of these keys or none.
    #[derive(Clone, Copy)]
    pub struct Frequency {
        /// Effective frequency while on a CPU: 1000 × `cycles` / `measured_ns`.
        mhz: Option<u64>, derived, Count "MHZ";
        /// ± MHz that hold the true value at least 19 times in 20.
        mhz_error: Option<u64>, derived, Count "+-";
        /// How it was measured.
        mhz_source: Option<MhzSource>, derived, List "SOURCE";
        /// Core cycles received.
        cycles: Option<Cycles>, sum, Count "CYCLES", metric "cycles_total";
        /// The on-CPU time that `cycles` covers, stolen time left out.
        measured_ns: Option<Nanos>, sum, Share "MEASURED", metric "measured_seconds_total";
        /// The error of a sum, before it is rounded to `mhz_error`. Not written.
        #[serde(skip)]
        error: Option<Cycles>, sum;
        /// It is a sum of parts from which `--fields` took `cycles` or `measured_ns`. Not written.
        #[serde(skip)]
        lacks_amounts: bool, derived;
    }
}

impl Frequency {
    /// From `cycles`, give or take `error`, in `measured`. Empty if either amount is zero.
    pub fn new(source: Option<MhzSource>, cycles: Cycles, error: Cycles, measured: Nanos) -> Self {
        if cycles == Cycles::ZERO || measured == Nanos::ZERO {
            return Self::default();
        }
        let mhz = |cycles: Cycles| cycles.0 as f64 * 1e3 / measured.0 as f64;
        Self {
            mhz: Some(mhz(cycles).round() as u64),
            // `mhz` is rounded, so its error is never 0.
            mhz_error: Some((mhz(error).round() as u64).max(1)),
            mhz_source: source,
            cycles: Some(cycles),
            measured_ns: Some(measured),
            ..Self::default()
        }
    }

    /// The cycles of all of `run` that was not stolen. Some of it may not have been measured.
    pub fn cycles_in(&self, run: Option<Nanos>, steal: Option<Nanos>) -> Option<f64> {
        let own = run.unwrap_or_default() - steal.unwrap_or_default();
        let stretch = self.measured_ns.and_then(|measured| own.share_of(measured));
        Some(self.cycles?.0 as f64 * stretch.unwrap_or(1.0).max(1.0))
    }

    pub(super) fn add(&mut self, other: &Self) {
        *self += *other;
    }

    /// A copy that has its error in cycles.
    fn summable(self) -> Self {
        let in_cycles = || mul_div(self.mhz_error?, self.measured_ns?.0, 1000).map(Cycles);
        Self { error: self.error.or_else(in_cycles), ..self }
    }
}

/// Adds cycles and time; MHz are never averaged. Errors may share a cause, so they add in full.
/// A part without a frequency is passed over: `measured_ns` says what the sum covers.
impl AddAssign for Frequency {
    fn add_assign(&mut self, other: Self) {
        if other == Self::default() {
            return;
        }
        if *self == Self::default() {
            return *self = other;
        }
        let mut sum = self.summable();
        sum.combine(&other.summable());
        let (source, error) =
            (sum.mhz_source.filter(|&own| other.mhz_source == Some(own)), sum.error);
        *self = match sum.cycles.zip(sum.measured_ns) {
            Some((cycles, measured)) => {
                let new = Self::new(source, cycles, error.unwrap_or_default(), measured);
                Self { mhz_error: error.and(new.mhz_error), error, ..new }
            }
            None => {
                Self { mhz: None, mhz_error: None, mhz_source: source, lacks_amounts: true, ..sum }
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_is_weighted_by_time() {
        let source = Some(MhzSource::Probe);
        let mut sum = Frequency::default();
        sum += Frequency::new(source, Cycles(36_000), Cycles(360), Nanos(9_000));
        sum += Frequency::new(source, Cycles(1_000), Cycles(140), Nanos(1_000));
        sum += Frequency::default();
        assert_eq!((sum.mhz, sum.mhz_error, sum.mhz_source), (Some(3700), Some(50), source));
    }

    #[test]
    fn the_error_of_a_long_sum_is_rounded_once() {
        let second = |error: u64| {
            Frequency::new(
                None,
                Cycles(3_000_000_000),
                Cycles(error * 1_000_000),
                Nanos(1_000_000_000),
            )
        };
        let mut sum = Frequency::default();
        (0..3600).for_each(|n| sum += second(if n < 100 { 40 } else { 80 }));
        assert_eq!(sum.mhz_error, Some(79));
    }

    #[test]
    fn parts_that_lack_their_amounts_give_no_frequency() {
        let total = |parts: [&str; 3]| {
            let mut sum = Frequency::default();
            parts.into_iter().for_each(|part| sum += serde_json::from_str(part).unwrap());
            serde_json::to_string(&sum).unwrap()
        };
        assert_eq!(total([r#"{"mhz":800}"#, r#"{"mhz":3000}"#, r#"{"mhz":3000}"#]), "{}");
        assert_eq!(total([r#"{"mhz":800}"#, "{}", "{}"]), r#"{"mhz":800}"#);
        assert_eq!(total([r#"{"cycles":2}"#; 3]), r#"{"cycles":6}"#);
    }

    #[test]
    fn time_that_was_not_measured_has_cycles_too() {
        let half = Frequency::new(None, Cycles(3_000), Cycles(0), Nanos(1_000));
        assert_eq!(half.cycles_in(Some(Nanos(2_500)), Some(Nanos(500))), Some(6_000.0));
        assert_eq!(half.cycles_in(None, None), Some(3_000.0));
    }

    #[test]
    fn nothing_measured_is_not_zero_mhz() {
        let none = Frequency::new(Some(MhzSource::Cycles), Cycles(0), Cycles(0), Nanos(5));
        assert_eq!(serde_json::to_string(&none).unwrap(), "{}");
    }
}
