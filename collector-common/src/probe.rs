//! The probe: the frequency source that times chains of instructions.

use bytemuck::{Pod, Zeroable};

/// The multiplies that one sample of the probe times.
pub const CHAIN_LENGTH: u64 = 1024;
/// Makes the chain of additions about as long in time as the chain of multiplies.
pub const ADDS_PER_MULTIPLY: u64 = 3;

/// The latest result of the probe.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Probe {
    /// The cycles that a multiply takes here. 0 turns the probe off.
    pub latency: u64,
    pub sampled_at: u64,
    /// The median of `samples`.
    pub mhz: u64,
    /// How far the nearer of the other two samples is from it.
    pub scatter: u64,
    pub samples: [u64; 3],
}
