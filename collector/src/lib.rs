//! The frequency every process really ran at, and where its idle time went.
//!
//! Data moves one way: `kernel` and `hardware` → `model` → [`record`] → `output`.
//! The library exists for the binary and its tests. Its interface may change in any release.

mod analysis;
mod cgroup;
pub mod cli;
pub mod cpu_list;
mod doctor;
pub mod hardware;
mod heap;
pub mod kernel;
mod largest;
pub mod live;
pub mod model;
pub mod output;
pub mod perf;
mod read;
pub mod record;
mod report;
mod root;
mod spelling;
mod system;
#[cfg(test)]
pub mod testing;
mod text;
pub mod units;
mod why;
