//! A thread that does known things, and measures them by itself.

use std::arch::asm;
use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use rustix::thread::{CpuSet, gettid, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

use crate::units::{CpuId, Nanos};

const SPIN: Duration = Duration::from_millis(600);
const SLEEP: Duration = Duration::from_millis(200);
/// Large enough that the allocator maps it afresh.
const TOUCHED_BYTES: usize = 40 << 20;
/// Passes of 16 instructions in one timed chain: about 100 µs of multiplies.
const PASSES: u64 = 6000;

/// The workload's own account of its life.
#[derive(Clone, Copy, Debug, Default)]
pub struct Account {
    pub cpu: CpuId,
    pub tid: u32,
    /// `None` if instructions take no whole number of cycles here, as in an emulator.
    pub mhz: Option<f64>,
    /// By the kernel's CPU clock.
    pub ran: Nanos,
    pub slept: Nanos,
    pub page_faults: u64,
}

/// Runs a new thread on `cpu`, which faults pages in, spins and sleeps. Returns once it has ended.
pub fn run(cpu: CpuId) -> Result<Account> {
    let thread =
        std::thread::Builder::new().name("procfreq-verify".into()).spawn(move || work(cpu))?;
    thread.join().map_err(|_| anyhow!("the workload panicked"))?
}

fn work(cpu: CpuId) -> Result<Account> {
    let mut only = CpuSet::new();
    only.set(cpu.0 as usize);
    sched_setaffinity(None, &only).with_context(|| format!("cannot run on CPU {cpu}"))?;
    drop(black_box(vec![1u8; TOUCHED_BYTES]));

    let start = Instant::now();
    let (mut multiplies, mut xors) = (Vec::new(), Vec::new());
    while start.elapsed() < SPIN {
        multiplies.push(ns_each(multiply));
        xors.push(ns_each(xor));
    }
    let asleep = Instant::now();
    std::thread::sleep(SLEEP);
    let slept = asleep.elapsed().into();

    // SAFETY: `rusage` holds only integers, so zeros are a valid value.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: `usage` is valid for the call, which cannot fail with these arguments.
    unsafe { libc::getrusage(libc::RUSAGE_THREAD, &mut usage) };
    Ok(Account {
        cpu,
        tid: gettid().as_raw_nonzero().get() as u32,
        mhz: mhz(&mut multiplies, &mut xors),
        ran: Duration::try_from(clock_gettime(ClockId::ThreadCPUTime))?.into(),
        slept,
        page_faults: (usage.ru_minflt + usage.ru_majflt) as u64,
    })
}

/// An exclusive or takes one cycle, which tells how many a floating-point multiply takes. The
/// multiplies are the better clock, since a busy sibling thread hardly delays them. The probe uses
/// neither instruction, so it cannot share a mistake with this.
fn mhz(multiplies: &mut [f64], xors: &mut [f64]) -> Option<f64> {
    multiplies.sort_by(f64::total_cmp);
    xors.sort_by(f64::total_cmp);
    let fast = multiplies.len() / 10;
    let ratio = multiplies.get(fast)? / xors.get(fast)?;
    let is_whole = (1.5..8.0).contains(&ratio) && (ratio - ratio.round()).abs() < 0.4;
    is_whole.then(|| 1e3 * ratio.round() / multiplies[multiplies.len() / 2])
}

fn ns_each(chain: fn()) -> f64 {
    let start = Instant::now();
    chain();
    start.elapsed().as_nanos() as f64 / (PASSES * 16) as f64
}

/// Defines a function that runs one instruction many times, each waiting for the one before.
/// `asm!` wants every operand used, so a comment in it names them all.
macro_rules! chain {
    ($name:ident, $x86:literal, $arm:literal) => {
        fn $name() {
            #[cfg(target_arch = "x86_64")]
            chain!(xmm_reg, $x86, "/* {x} {y} {f} {g} */", "dec {n}", "jnz 2b");
            #[cfg(target_arch = "aarch64")]
            chain!(vreg, $arm, "/* {x} {y} {f:d} {g:d} */", "subs {n}, {n}, 1", "b.ne 2b");
        }
    };
    ($float:ident, $step:literal, $unused:literal, $count:literal, $repeat:literal) => {
        // SAFETY: it changes only the flags and the registers that it names.
        unsafe {
            asm!(
                "2:", ".rept 16", $step, ".endr", $count, $repeat, $unused,
                x = inout(reg) 3u64 => _,
                y = in(reg) 0x9e37_79b9_7f4a_7c15u64,
                f = inout($float) 1.1f64 => _,
                g = in($float) 1.000_000_001f64,
                n = inout(reg) PASSES => _,
                options(nomem, nostack),
            )
        }
    };
}

chain!(multiply, "mulsd {f}, {g}", "fmul {f:d}, {f:d}, {g:d}");
chain!(xor, "xor {x}, {y}", "eor {x}, {x}, {y}");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_multiply_must_take_a_whole_number_of_cycles() {
        assert_eq!(mhz(&mut [0.75, 0.75, 9.0], &mut [0.26, 0.25, 0.4]), Some(4000.0));
        assert_eq!(mhz(&mut [1.1], &mut [1.0]), None);
        assert_eq!(mhz(&mut [], &mut []), None);
    }
}
