//! Finds how many cycles a multiply takes, and whether the probe can be trusted here at all.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::RangeInclusive;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use procfreq_common::{ADDS_PER_MULTIPLY, CHECK_SCALE, Op, Probe};

use super::programs::Programs;
use crate::hardware::Topology;
use crate::units::{CpuId, Nanos};

const PAIRS: usize = 21;
const ATTEMPTS: usize = 8;
/// How far from a whole number the ratio may be. A busy sibling thread slows additions a little.
const TOLERANCE: f64 = 0.15;
/// The largest step of the clock, as a share of a sample.
const MAX_STEP: f64 = 0.06;
/// The cycles that a 64-bit multiply takes on any known core.
const LATENCIES: RangeInclusive<f64> =
    if cfg!(target_arch = "x86_64") { 3.0..=6.0 } else { 2.0..=6.0 };
/// How near to a whole number every check must be for the latency to change, as a share of it.
const NEW_LATENCY_TOLERANCE: f64 = 0.04;
/// Long enough for all three checks to be new ones.
const NEW_LATENCY_TIME: Nanos = Nanos(100_000_000);

pub const EMULATED: &str =
    "this CPU is emulated, so its instructions take no fixed number of cycles";

#[derive(Clone, Copy, Debug, PartialEq)]
struct Calibration {
    /// The cycles that a multiply takes.
    latency: u64,
    /// The clock's step as a share of a sample.
    step: f64,
}

/// The cycles that a multiply takes, by kind of core.
pub type Latencies = BTreeMap<Option<String>, u64>;

/// The latency that one CPU's probe is given. It follows a guest to another kind of core.
#[derive(Clone, Copy, Debug, Default)]
pub struct Latency {
    /// 0 if the probe is off on this CPU.
    pub cycles: u64,
    /// Another latency that the probe's checks have shown at every look, and since when.
    candidate: Option<(u64, u64)>,
}

impl Latency {
    pub fn new(cycles: u64) -> Self {
        Self { cycles, ..Self::default() }
    }

    /// Takes another latency once the probe's checks have shown it for [`NEW_LATENCY_TIME`]. A busy
    /// sibling moves them too, but not evenly to a whole number. Returns whether it has changed.
    pub fn follow(&mut self, probe: &Probe) -> bool {
        let ratios = probe.checks.map(|check| f64::from(check) / CHECK_SCALE as f64);
        let whole = ratios[0].round();
        let is_even =
            ratios.iter().all(|ratio| (ratio / whole - 1.0).abs() <= NEW_LATENCY_TOLERANCE);
        let shown = whole as u64;
        if !is_even || !LATENCIES.contains(&whole) || shown == self.cycles {
            self.candidate = None;
            return false;
        }
        match self.candidate {
            Some((cycles, since)) if cycles == shown => {
                if probe.sampled_at.saturating_sub(since) >= NEW_LATENCY_TIME.0 {
                    *self = Self::new(shown);
                }
            }
            _ => self.candidate = Some((shown, probe.sampled_at)),
        }
        self.cycles == shown
    }
}

/// Calibrates the probe once for each kind of core, and returns the largest step of the clock too.
pub fn calibrate_all(
    programs: &Programs,
    topology: &Topology,
    observed: &[CpuId],
) -> Result<(Latencies, f64)> {
    // Another CPU has to be woken for each sample.
    let here = CpuId(rustix::thread::sched_getcpu() as u32);
    let (mut latencies, mut step) = (Latencies::new(), 0f64);
    for &cpu in observed.iter().filter(|cpu| **cpu == here).chain(observed) {
        let kind = topology.core_type(cpu).map(str::to_owned);
        if let Entry::Vacant(entry) = latencies.entry(kind) {
            let calibration = calibrate(programs, cpu)?;
            log::debug!("CPU {cpu}: {calibration:?}");
            entry.insert(calibration.latency);
            step = step.max(calibration.step);
        }
    }
    Ok((latencies, step))
}

/// Calibrates the probe for the kind of core that `cpu` is.
fn calibrate(programs: &Programs, cpu: CpuId) -> Result<Calibration> {
    ensure!(!is_emulated(), EMULATED);
    let attempt = || {
        let time = |op| {
            programs.run(Some(cpu), op, &[])?.with_context(|| format!("CPU {cpu} went offline"))
        };
        let pairs = (0..PAIRS).map(|_| Ok((time(Op::TimeMultiplies)?, time(Op::TimeAdditions)?)));
        judge(&pairs.collect::<Result<Vec<_>>>()?, clock_step(assorted_durations()))
    };
    (1..ATTEMPTS).fold(attempt(), |outcome, _| outcome.or_else(|_| attempt()))
}

/// Judges the nanoseconds that chains of multiplies and of additions took.
fn judge(pairs: &[(u32, u32)], clock_step: u32) -> Result<Calibration> {
    let median = |mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    let sample = median(pairs.iter().map(|pair| pair.0.into()).collect());
    let step = f64::from(clock_step) / sample;
    ensure!(
        step <= MAX_STEP,
        "the kernel's clock is too coarse to time a microsecond; use a clock source such as tsc"
    );
    let ratios = pairs.iter().map(|&(multiplies, additions)| {
        f64::from(multiplies) * ADDS_PER_MULTIPLY as f64 / f64::from(additions)
    });
    let ratio = median(ratios.collect());
    let latency = ratio.round();
    if !LATENCIES.contains(&latency) || (ratio - latency).abs() > TOLERANCE {
        bail!(
            "a multiply takes {ratio:.2} additions' time, which is no whole number of cycles; the CPU may be emulated"
        );
    }
    Ok(Calibration { latency: latency as u64, step })
}

/// Times loops of many lengths, up to about a microsecond, on the clock that the programs use too.
fn assorted_durations() -> Vec<u32> {
    let time = |length| {
        let began = Instant::now();
        (0..length).for_each(|count| _ = std::hint::black_box(count));
        began.elapsed().subsec_nanos()
    };
    (0..400).map(time).collect()
}

/// The step of the clock that gave these durations: the smallest gap between them, other than the
/// one or two nanoseconds that rounding makes. A fine clock has only such gaps.
fn clock_step(mut durations: Vec<u32>) -> u32 {
    const ROUNDING: u32 = 2;
    durations.sort_unstable();
    let clusters: Vec<&[u32]> = durations.chunk_by(|a, b| b - a <= ROUNDING).collect();
    if clusters.iter().any(|cluster| cluster[cluster.len() - 1] - cluster[0] > 2 * ROUNDING) {
        return 1;
    }
    let gaps = clusters.windows(2).map(|pair| pair[1][0] - pair[0][0]);
    gaps.min().unwrap_or(u32::MAX)
}

/// QEMU turns a guest's multiply into the host's, so the ratio can look right by chance.
#[cfg(target_arch = "x86_64")]
pub fn is_emulated() -> bool {
    let leaf = std::arch::x86_64::__cpuid(0x4000_0000);
    bytemuck::bytes_of(&[leaf.ebx, leaf.ecx, leaf.edx]) == b"TCGTCGTCGTCG"
}

/// QEMU's own CPU has implementer 0, which is reserved for software. Where it poses as a real core,
/// the rate of its timer gives it away.
#[cfg(target_arch = "aarch64")]
pub fn is_emulated() -> bool {
    const QEMU_TIMER_HZ: u64 = 62_500_000;
    let timer_hz: u64;
    // SAFETY: Linux lets user space read this register.
    unsafe { std::arch::asm!("mrs {}, cntfrq_el0", out(reg) timer_hz, options(nomem, nostack)) };
    let midr = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1");
    timer_hz == QEMU_TIMER_HZ || midr.is_ok_and(|midr| midr.starts_with("0x0000000000"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_ratio_is_the_latency_whatever_the_outliers() {
        let mut noisy = [(750, 760); 21];
        (noisy[0], noisy[5]) = ((9000, 750), (740, 0));
        assert_eq!(judge(&noisy, 10).unwrap(), Calibration { latency: 3, step: 10.0 / 750.0 });
        assert_eq!(judge(&[(1366, 1024)], 1).unwrap().latency, 4);
    }

    /// The latency after looks, a second apart, at a probe that was calibrated to 3 cycles.
    fn followed(looks: &[[u16; 3]]) -> u64 {
        let mut latency = Latency::new(3);
        for (second, &checks) in (1..).zip(looks) {
            let before = latency.cycles;
            let probe = Probe { checks, sampled_at: second * 1_000_000_000, ..Probe::default() };
            // A CPU that has been idle shows the same checks again, which proves nothing.
            let has_changed = latency.follow(&probe) | latency.follow(&probe);
            assert_eq!(has_changed, latency.cycles != before);
        }
        latency.cycles
    }

    #[test]
    fn a_lasting_whole_number_becomes_the_latency() {
        let (three, five) = ([3010, 2980, 3000], [4950, 5020, 5060]);
        assert_eq!(followed(&[three, five, five]), 5);
        assert_eq!(followed(&[five, five, three, three]), 3);
        assert_eq!(followed(&[five, three, five]), 3);
    }

    #[test]
    fn a_busy_sibling_does_not_change_the_latency() {
        for checks in [[3500; 3], [4000, 3700, 4400], [1000; 3], [9000; 3], [0; 3]] {
            assert_eq!(followed(&[checks; 4]), 3, "{checks:?}");
        }
    }

    #[test]
    fn an_emulator_is_declined() {
        assert!(judge(&[(900, 1100)], 1).unwrap_err().to_string().contains("2.45"));
    }

    #[test]
    fn a_coarse_clock_is_declined() {
        assert!(judge(&[(558, 558)], 279).unwrap_err().to_string().contains("too coarse"));
        assert!(judge(&[(0, 0)], clock_step(vec![0; 9])).is_err());
    }

    #[test]
    fn the_step_shows_through_rounding_and_outliers() {
        let stepped = |step: f64| {
            (20..400)
                .map(|ns| ((f64::from(ns) / step).floor() * step) as u32 + ns % 2)
                .chain([9000])
                .collect()
        };
        assert_eq!([0.4, 10.0, 40.0].map(stepped).map(clock_step), [1, 10, 40]);
    }
}
