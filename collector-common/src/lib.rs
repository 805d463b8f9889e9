//! The types that cross between procfreq's eBPF programs and its loader, each defined once.
//!
//! All times are nanoseconds on the kernel's monotonic clock. bytemuck's derives prove that no type
//! has padding. `docs/architecture.md` says who may write what, and when.
#![no_std]

mod config;
mod cpu;
mod instants;
mod layout;
mod messages;
mod pools;
mod probe;
mod task;
mod wait;
mod zone;

pub use config::*;
pub use cpu::*;
pub use instants::*;
pub use layout::*;
pub use messages::*;
pub use pools::*;
pub use probe::*;
pub use task::*;
pub use wait::*;
pub use zone::*;
