//! A process that measures its own frequency, in user space and with none of procfreq's code.
//!
//! The probe times integer multiplies and additions. This times floating-point multiplies, which
//! run on other units, and counts their cycles against exclusive ors, which take one each.

use std::arch::asm;
use std::time::{Duration, Instant, SystemTime};

const PER_PASS: u64 = 100;
/// About 200 µs of the longer chain.
const PASSES: u64 = 2500;

macro_rules! chain {
    ($name:ident, $x86:literal, $arm:literal) => {
        /// The seconds that one instruction of the chain took.
        fn $name() -> f64 {
            let began = Instant::now();
            #[cfg(target_arch = "x86_64")]
            chain!(@loop xmm_reg, $x86, "dec {n}\njnz 2b /* {x} {y} {f} {g} */");
            #[cfg(target_arch = "aarch64")]
            chain!(@loop vreg, $arm, "subs {n}, {n}, 1\nb.ne 2b /* {x} {y} {f:d} {g:d} */");
            began.elapsed().as_secs_f64() / (PASSES * PER_PASS) as f64
        }
    };
    // The loop is part of the assembly, or a debug build would pass the values through memory.
    // Every operand has to be used, so a comment names them all.
    (@loop $float:ident, $pair:literal, $repeat:literal) => {
        // SAFETY: only the flags and the named registers change.
        unsafe {
            asm!(
                "2:", ".rept 50", $pair, ".endr", $repeat,
                x = inout(reg) 0x9e37_79b9_7f4a_7c15u64 => _,
                y = inout(reg) 0xd6e8_feb8_6659_fd93u64 => _,
                f = inout($float) 1.1f64 => _,
                g = in($float) 1.000_000_001f64,
                n = inout(reg) PASSES => _,
                options(nomem, nostack),
            )
        }
    };
}

chain!(
    multiply,
    "mulsd {f}, {g}\nmulsd {f}, {g}",
    "fmul {f:d}, {f:d}, {g:d}\nfmul {f:d}, {f:d}, {g:d}"
);
chain!(xor, "xor {x}, {y}\nxor {y}, {x}", "eor {x}, {x}, {y}\neor {y}, {y}, {x}");

/// Times chains, with a pause between them. Prints each one's Unix time in ms, and its MHz.
pub fn time_chains(time: Duration, pause: Duration) {
    // The quickest of each has been delayed least.
    let quickest = |a: (f64, f64), b: (f64, f64)| (a.0.min(b.0), a.1.min(b.1));
    let (multiply_time, xor_time) = (0..31).map(|_| (multiply(), xor())).reduce(quickest).unwrap();
    let latency = (multiply_time / xor_time).round();
    crate::ready();
    let (began, mut samples) = (Instant::now(), Vec::new());
    while began.elapsed() < time {
        samples.push((latency / multiply() / 1e6, SystemTime::UNIX_EPOCH.elapsed().unwrap()));
        if !pause.is_zero() {
            std::thread::sleep(pause);
        }
    }
    let lines: Vec<String> =
        samples.iter().map(|(mhz, at)| format!("{} {mhz:.0}", at.as_millis())).collect();
    println!("{}", lines.join("\n"));
}
