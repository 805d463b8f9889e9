//! What the hardware says about itself: topology, idle states, energy, heat and limits.
//!
//! Every file is reached through one [`Root`], and every register and perf event through one
//! [`Gateway`]. Nothing here writes.

mod cpuidle;
mod cpus;
mod gateway;
mod monitor;
mod processor;
mod sensor;
mod survey;
mod topology;

pub use self::cpuidle::idle_state_names;
pub(crate) use self::cpus::cpu_file;
pub use self::cpus::{online_cpus, possible_cpus};
pub use self::gateway::{EventGroup, Gateway, gateway};
pub use self::monitor::Monitor;
pub use self::processor::Processor;
pub use self::survey::{Coverage, Inventory, Ratings};
pub use self::topology::Topology;
pub use crate::root::Root;
