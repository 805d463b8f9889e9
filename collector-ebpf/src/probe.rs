//! Finds the clock rate without a counter, by timing instructions whose cycles are known.

use core::arch::asm;

use procfreq_common::{ADDS_PER_MULTIPLY, CHAIN_LENGTH, CpuState, Method};

use crate::maps::{config, cpu, now};

/// A sample takes about 2 µs and some are checked, so this keeps the probe near a thousandth of a busy CPU.
pub const PERIOD: u64 = 2_000_000;
/// Samples older than this say nothing about the present.
pub const SHELF_LIFE: u64 = 25_000_000;

/// A short loop stays in the instruction cache. Straight code would time the fetches instead.
const PER_PASS: u64 = 16;
const SHORT: u64 = 2;
const LONG: u64 = SHORT + CHAIN_LENGTH / PER_PASS;

/// Defines a function that times some passes over dependent instructions.
macro_rules! chain {
    ($name:ident, $repeats:expr, $($instruction:literal),+) => {
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $name(passes: u64) -> u64 {
            let began = now();
            // SAFETY: only the named registers change.
            unsafe {
                asm!(
                    "2:",
                    ".rept {repeats}", $($instruction,)+ ".endr",
                    "{pass} += 1",
                    "if {pass} < {passes} goto 2b",
                    x = inout(reg) began | 1 << 62 | 1 => _,
                    y = inout(reg) began | 1 << 61 | 1 => _,
                    pass = inout(reg) 0u64 => _,
                    passes = in(reg) passes.min(LONG),
                    repeats = const $repeats,
                    options(nostack),
                );
            }
            now() - began
        }
    };
}

// Large odd factors, because some cores finish a multiply early when a factor is small.
chain!(multiplies, PER_PASS, "{x} *= {y}");
// Register to register, because some cores fold the addition of a constant away.
chain!(additions, PER_PASS * ADDS_PER_MULTIPLY / 2, "{x} += {y}", "{y} += {x}");

/// Warms the loop, then takes a short run from a long one, which cancels the clock's own cost.
#[inline(always)]
fn time(chain: extern "C" fn(u64) -> u64) -> u64 {
    chain(SHORT);
    let short = chain(SHORT);
    chain(LONG).saturating_sub(short)
}

#[inline(always)]
pub fn time_multiplies() -> u64 {
    time(multiplies)
}

#[inline(always)]
pub fn time_additions() -> u64 {
    time(additions)
}

#[inline(always)]
pub fn is_due(cpu: &CpuState, now: u64) -> bool {
    config!(method) == Method::Probe as u64 && now - cpu.probe.sampled_at >= PERIOD
}

/// Takes a sample, or three if the earlier ones are too old.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn sample_clock(now: u64) -> u64 {
    let Some(cpu) = cpu() else { return 0 };
    let probe = &mut cpu.probe;
    let count = if now - probe.sampled_at > SHELF_LIFE { 3 } else { 1 };
    probe.sampled_at = now;
    if probe.latency == 0 {
        probe.mhz = 0;
        return 0;
    }
    for _ in 0..count {
        take_sample();
    }
    probe.estimate();
    0
}

/// A function of its own, so that the verifier follows it once and not in each pass of a loop.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn take_sample() -> u64 {
    let Some(cpu) = cpu() else { return 0 };
    let multiplies = time_multiplies();
    if cpu.probe.add_sample(multiplies) {
        cpu.probe.add_check(multiplies, time_additions());
    }
    0
}
