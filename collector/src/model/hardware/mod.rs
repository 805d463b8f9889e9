//! Hardware counters → deltas → the hardware keys of the records.
//!
//! A [`Channel`] says what a stream of raw values means. The [`Accumulator`] turns the values of one
//! interval into a [`Delta`], and [`Delta::join`] writes that into the interval's records.

mod accumulator;
mod channel;
mod energy;
mod join;
pub mod models;
pub mod registers;

use std::collections::{BTreeMap, BTreeSet};

pub use self::accumulator::Accumulator;
pub use self::channel::{Channel, Counting, Domain, Meaning, Quantity, Raw, Scope};
pub use self::join::Delta;
use crate::units::CpuId;

/// Where a logical CPU sits.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Location {
    pub package_id: u32,
    pub die_id: u32,
    pub core_id: u32,
    /// The first CPU of its core. Unlike `core_id`, this is unique in the host.
    pub core: CpuId,
    /// `None` unless the processor has several kinds of core.
    pub core_type: Option<String>,
}

/// What stays the same from one interval to the next.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// The observed CPUs.
    pub locations: BTreeMap<CpuId, Location>,
    /// Packages that also have CPUs which are not observed, so that their work is not all known.
    pub partial_packages: BTreeSet<u32>,
    /// The frequency at which APERF keeps pace with MPERF. The TSC rate stands in if it is unknown.
    pub base_mhz: Option<f64>,
    /// MPERF ticks at `base_mhz`, and not at the TSC rate.
    pub mperf_at_base: bool,
}
