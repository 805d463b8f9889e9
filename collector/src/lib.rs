//! The frequency every process really ran at, and where its idle time went.
//!
//! Data moves one way: `kernel` and `hardware` → `model` → [`record`] → `output`.
//! The library exists for the binary and its tests. Its interface may change in any release.

pub mod analysis;
pub mod cgroup;
pub mod cli;
pub mod cpu_list;
pub mod doctor;
pub mod hardware;
mod heap;
pub mod kernel;
mod largest;
pub mod live;
pub mod model;
pub mod output;
pub mod perf;
pub mod read;
pub mod record;
pub mod report;
mod root;
mod spelling;
pub mod system;
#[cfg(test)]
pub mod testing;
pub mod text;
pub mod units;
pub mod why;
