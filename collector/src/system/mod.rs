//! Plumbing for processes and files: starting a command, and writing safely as root.

pub mod child;
mod invoker;
pub mod safe_open;
pub mod sink;
pub mod zone_file;
