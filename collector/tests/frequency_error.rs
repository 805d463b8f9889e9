//! `mhz_error` holds the true frequency on simulated cores that mislead the source.

use procfreq::model::clock::Clock;
use procfreq::record::MhzSource;
use procfreq_common::{ADDS_PER_MULTIPLY, CHAIN_LENGTH, ClockSums, Probe};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const PERIOD_NS: u64 = 2_000_000;

/// The cycles that each instruction of the two chains takes, delays included.
#[derive(Clone, Copy, Debug)]
struct Core {
    mhz: f64,
    multiply: f64,
    addition: f64,
}

const QUIET: Core = Core { mhz: 3000.0, multiply: 3.0, addition: 1.0 };

/// The frequency and the error of what the programs have added up.
fn reported(clock: Clock, core: u64, time: u64, scatter: u64) -> (f64, f64) {
    let sums = ClockSums { core, reference: time, measured: time, scatter, counter_reads: 0 };
    let counted = clock.count(&sums, 0).unwrap();
    let mhz = |cycles: u64| cycles as f64 * 1e3 / time as f64;
    (mhz(counted.cycles.0), mhz(counted.error.0))
}

/// Samples once on `core`. Returns whether the sample was checked.
fn sample(probe: &mut Probe, core: Core) -> bool {
    let ns = |cycles: f64| (cycles * CHAIN_LENGTH as f64 * 1e3 / core.mhz).round() as u64;
    let is_checked = probe.add_sample(ns(core.multiply));
    if is_checked {
        probe.add_check(ns(core.multiply), ns(core.addition * ADDS_PER_MULTIPLY as f64));
    }
    probe.estimate();
    is_checked
}

/// A probe that was calibrated to `latency`, and has run on such a core.
fn settled(latency: u64, mhz: f64) -> Probe {
    let mut probe = Probe { latency, ..Probe::default() };
    (0..12).for_each(|_| _ = sample(&mut probe, Core { mhz, multiply: latency as f64, ..QUIET }));
    probe
}

/// The frequency and the error of a task that runs on `core` for a second.
fn one_second(probe: &mut Probe, core: Core) -> (f64, f64) {
    let (mut cycles, mut scatter) = (0, 0);
    for _ in 0..500 {
        sample(probe, core);
        cycles += PERIOD_NS * probe.mhz;
        scatter += PERIOD_NS * probe.scatter;
    }
    reported(Clock::probe(), cycles, 500 * PERIOD_NS, scatter)
}

#[test]
fn a_quiet_core_has_the_least_error_and_one_check_in_four_samples() {
    let mut probe = settled(3, 3000.0);
    assert_eq!(one_second(&mut probe, QUIET), (3000.0, 60.0));
    assert_eq!((0..400).filter(|_| sample(&mut probe, QUIET)).count(), 100);
}

#[test]
fn a_sibling_that_keeps_the_multiplier_busy_does_not_lower_the_frequency() {
    let (mhz, _) = one_second(&mut settled(3, 3000.0), Core { multiply: 4.5, ..QUIET });
    assert!((mhz - 3000.0).abs() < 10.0, "{mhz}");
}

#[test]
fn an_interrupt_in_either_chain_changes_nothing() {
    // A chain seems short if the interrupt hits the run that is subtracted from it.
    let (long, short) = (Core { multiply: 20.0, ..QUIET }, Core { multiply: 1.0, ..QUIET });
    for (core, period) in (3..16)
        .flat_map(|period| [(long, period), (short, period)])
        .chain([(Core { addition: 9.0, ..QUIET }, 13)])
    {
        let mut probe = settled(3, 3000.0);
        for index in 0..200 {
            sample(&mut probe, if index % period == 0 { core } else { QUIET });
            assert_eq!((probe.mhz, probe.scatter), (3000, 0), "{core:?} every {period}");
        }
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 256,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    /// The sibling delays every instruction a little, or the multiplies far more than the rest.
    #[test]
    fn the_error_holds_the_truth_beside_a_sibling(
        mhz in 800.0..5000.0,
        (addition, multiply) in prop_oneof![
            (0.0..0.5).prop_map(|delay: f64| (1.0 + delay, 3.0 + delay)),
            (0.0..3.0, 0.0..0.12).prop_map(|(delay, share): (f64, f64)| (1.0 + delay * share, 3.0 + delay)),
        ],
    ) {
        let (found, error) = one_second(&mut settled(3, mhz), Core { mhz, multiply, addition });
        prop_assert!((found - mhz).abs() <= error, "{found} +-{error}");
    }

    #[test]
    fn the_error_holds_the_truth_on_another_kind_of_core(
        mhz in 800.0..5000.0,
        before in 2..=6u64,
        after in 2..=6u32,
    ) {
        let core = Core { mhz, multiply: after.into(), addition: 1.0 };
        let (found, error) = one_second(&mut settled(before, mhz), core);
        prop_assert!((found - mhz).abs() <= error, "{found} +-{error}");
    }

    #[test]
    fn the_error_holds_the_truth_when_a_guests_counter_stops_in_vm_exits(in_exits in 0..95u64) {
        let clock = Clock {
            source: MhzSource::Cycles,
            reference_khz: 1_000_000,
            error: 0.0,
            spinning_mhz: Some(2600.0),
        };
        let (found, error) = reported(clock, 26_000_000 * (100 - in_exits), 1_000_000_000, 0);
        prop_assert!((found + error - 2600.0).abs() < 0.01, "{found} +-{error}");
    }
}
