//! Perf events by name, and the counters that they open.

mod cost;
mod counter;
mod event;
mod generic;
mod pmu;
mod tracepoint;

pub use self::cost::{Pinned, why_slow};
pub use self::counter::{Counter, Group, Reading};
pub use self::event::Event;
pub use self::pmu::Pmu;
use crate::units::CpuId;

/// What `perf_event_open` needs to know about an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Code {
    /// The PMU's type.
    pub kind: u32,
    /// `config`, `config1` and `config2`.
    pub config: [u64; 3],
    pub exclude_user: bool,
    pub exclude_kernel: bool,
}

/// Starts to count `codes` on `cpu`, for all tasks. An error says its cause and remedy.
pub fn open_group(codes: &[Code], cpu: CpuId) -> Result<Group, String> {
    Group::open(codes, cpu).map_err(|error| event::explain(&error))
}
