//! Turns records into text. Nothing here sees the kernel or the hardware.

pub mod columns;
pub mod command;
pub mod cpus;
pub mod fields;
pub mod grid;
pub mod json;
pub mod metrics;
pub mod prose;
pub mod select;
pub mod split;
pub mod table;
pub mod top;
pub mod zones;
