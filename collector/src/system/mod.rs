//! Plumbing for processes and files: signals, starting a command, and writing safely as root.

pub mod child;
pub mod hangup;
mod inherited;
mod invoker;
pub mod policy;
pub mod reader;
pub mod safe_open;
pub mod signals;
pub mod sink;
pub mod stdio;
pub mod zone_file;

/// How many threads to use for work that gains nothing from more than `most`.
pub fn threads_up_to(most: usize) -> usize {
    std::thread::available_parallelism().map_or(1, |cpus| cpus.get().min(most))
}
