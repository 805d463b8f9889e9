//! The types that cross between procfreq's eBPF programs and its loader, each defined once.
//!
//! All times are nanoseconds on the kernel's monotonic clock. bytemuck's derives prove that no type
//! has padding. `docs/architecture.md` says who may write what, and when.
#![no_std]

mod config;
mod cpu;
mod instants;
mod probe;
mod task;
mod zone;

pub use config::*;
pub use cpu::*;
pub use instants::*;
pub use probe::*;
pub use task::*;
pub use zone::*;
