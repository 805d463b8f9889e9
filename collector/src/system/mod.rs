//! Plumbing for processes and files: signals, starting a command, and writing safely as root.

pub mod child;
pub mod hangup;
mod inherited;
mod invoker;
pub mod policy;
pub mod safe_open;
pub mod signals;
pub mod sink;
pub mod stdio;
pub mod zone_file;
