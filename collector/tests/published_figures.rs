//! Raw values that were published from real machines, and the figures that they must give.
//!
//! They come from turbostat's manual page, the kernel's `intel_pstate` guide, and listings on the
//! linux-pm list and in bug trackers.

mod machine;

use machine::*;
use procfreq::model::hardware::Counting;
use procfreq::model::hardware::registers::{self as msr, RaplUnits, Status};
use procfreq::record::Interval;

/// One interval of a CPU whose TSC ticks at its base frequency.
fn clocks(base_mhz: u64, tsc: u64, aperf: u64, mperf: u64) -> Interval {
    let machine = Machine::single(HASWELL).with_clocks();
    machine.set(0, 0xce, (base_mhz / 100) << 8);
    let mut monitor = machine.monitor();
    machine.run(0, tsc, aperf, mperf);
    machine.sample(&mut monitor, tsc * 1000 / base_mhz)
}

fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!((value - expected).abs() <= tolerance, "{value} is not {expected}");
}

#[test]
fn busy_frequency_of_a_core_i7_4770k() {
    assert_eq!(clocks(3500, 35_000_000, 38_988_639, 34_989_824).cpus[0].c0_mhz, Some(3900));
    assert_eq!(clocks(3500, 35_000_000, 7_997_704, 34_989_955).cpus[0].c0_mhz, Some(800));
}

#[test]
fn a_nearly_idle_cpu() {
    let interval = clocks(3500, 46_725_000, 124_457, 124_360);
    let cells = ["Bzy_MHz", "Busy%", "Avg_MHz"].map(|heading| column(&interval, heading).remove(1));
    assert_eq!(cells, ["3503", "0.27", "9"]);
}

#[test]
fn the_trace_in_the_intel_pstate_guide() {
    let interval = clocks(2300, 29_838_618, 1_230_607, 1_143_818);
    assert_near(interval.cpus[0].c0_mhz.unwrap() as f64, 2474.5, 0.5);
    assert_eq!(column(&interval, "Busy%")[1], "3.83");
}

#[test]
fn the_summary_weights_frequency_by_busy_time() {
    // Busy time in thousandths of a percent. The listing's "0.00" is anything below 5.
    let busy = [130, 99_990, 1, 1, 20, 1, 10, 1];
    let mhz = [3900, 3900, 3856, 3861, 3889, 3863, 3869, 3878];
    let locations: Vec<_> = (0..8).map(|cpu| (cpu, 0, 0, cpu / 2)).collect();
    let machine = Machine::intel(HASWELL, &locations).with_clocks();
    let mut monitor = machine.monitor();
    for (cpu, (busy, mhz)) in (0..).zip(busy.into_iter().zip(mhz)) {
        machine.run(cpu, 3_500_000_000, busy * mhz * 10, busy * 35_000);
    }
    let interval = machine.sample(&mut monitor, SECOND);
    let cells = ["Busy%", "Avg_MHz", "Bzy_MHz"].map(|heading| column(&interval, heading).remove(0));
    assert_eq!(cells, ["12.52", "488", "3900"]);
}

#[test]
fn idle_states_of_a_core_i3_4030u() {
    let locations = [(0, 0, 0, 0), (1, 0, 0, 0), (2, 0, 0, 1), (3, 0, 0, 1)];
    let machine = Machine::intel(69, &locations).with_clocks();
    let states = [0x3fc, 0x3fd, 0x3fe];
    states.into_iter().for_each(|state| machine.set_all(state, 0));
    let mut monitor = machine.monitor();
    // In hundredths of a percent of one second at 1900 MHz.
    let ticks = |share: u64| share * 190_000;
    for (cpu, busy) in (0..).zip([849, 165, 500, 500]) {
        machine.run(cpu, ticks(10_000), busy * 186_700, ticks(busy));
    }
    for (cpu, shares) in [(0, [877, 264, 4745]), (2, [121, 0, 3002])] {
        states.into_iter().zip(shares).for_each(|(at, share)| machine.add(cpu, at, ticks(share)));
    }
    let interval = machine.sample(&mut monitor, SECOND);
    assert_eq!(column(&interval, "Bzy_MHz")[1], "1867");
    assert_eq!(column(&interval, "Avg_MHz")[1], "159");
    assert_eq!(column(&interval, "CPU%c1")[1..3], ["32.65", "39.49"]);
    assert_eq!(column(&interval, "CPU%c3"), ["4.99", "8.77", "-", "1.21", "-"]);
    assert_near(column(&interval, "CPU%c7")[0].parse().unwrap(), 38.735, 0.0051);
}

#[test]
fn base_frequency_follows_each_models_bus_clock() {
    for (model, platform_info, mhz) in [(60, 0x80838f3012300, 3500), (26, 0xc0000011401, 2667)] {
        let machine = Machine::single(model).with_clocks();
        machine.set(0, 0xce, platform_info);
        let mut monitor = machine.monitor();
        machine.run(0, SECOND, 1_000_000, 1_000_000);
        assert_eq!(machine.sample(&mut monitor, SECOND).cpus[0].c0_mhz, Some(mhz));
    }
}

fn wrap_seconds(units: RaplUnits, watts: f64) -> f64 {
    let counting = Counting { scale: units.joules, wraps_at: Some(1 << 32), max_per_second: watts };
    counting.wrap_time().unwrap().0 as f64 / 1e9
}

#[test]
fn rapl_units_and_ratings_of_a_haswell() {
    let units = RaplUnits::decode(0xa0e03, false).unwrap();
    assert_eq!((units.watts, units.tdp_watts(0x2a0)), (0.125, Some(84.0)));
    assert_near(units.joules * 1e6, 61.035, 0.0005);
    assert_near(units.seconds * 1e6, 976.6, 0.05);
    assert_near(wrap_seconds(units, 84.0), 3121.0, 0.5);
    let [pl1, pl2] = units.power_limits(0x428348001a82a0);
    assert_eq!((pl1.watts, pl1.window_seconds, pl1.is_enabled), (84.0, 8.0, true));
    assert_eq!((pl2.watts, pl2.is_enabled), (105.0, true));
}

#[test]
fn rapl_units_of_a_ryzen() {
    assert_near(wrap_seconds(RaplUnits::decode(0xa1003, false).unwrap(), 180.0), 364.0, 0.5);
    let machine = Machine::new("AuthenticAMD", 23, 17, &[(0, 0, 0, 0)]);
    machine.set(0, 0xc001_0299, 0xa1003);
    machine.set(0, 0xc001_029b, 1);
    let mut monitor = machine.monitor();
    machine.add(0, 0xc001_029b, 1000);
    assert_eq!(energy(&machine.sample(&mut monitor, SECOND), "package"), Some(15_259));
}

#[test]
fn the_energy_register_of_a_xeon_e3() {
    let machine = Machine::single(42);
    machine.set(0, 0x606, 0xa1003);
    machine.set(0, 0x611, 1);
    let mut monitor = machine.monitor();
    machine.add(0, 0x611, 0x4eb8d4ff);
    let microjoules = energy(&machine.sample(&mut monitor, 30 * SECOND), "package").unwrap();
    assert_near(microjoules as f64 / 1e6, 20_152.8, 0.05);
}

fn temperatures(target: u64, package: u64, core: u64) -> Interval {
    let machine = Machine::single(HASWELL);
    [(0x1a2, target), (0x1b1, package), (0x19c, core), (0x690, 0x3120_0000)]
        .into_iter()
        .for_each(|(address, value)| machine.set(0, address, value));
    machine.sample(&mut machine.monitor(), SECOND)
}

#[test]
fn temperatures_count_down_from_tj_max() {
    let interval = temperatures(0x641400, 0x884c0800, 0x88510000);
    assert_eq!((interval.packages[0].temp_c, interval.cores[0].temp_c), (Some(24), Some(19)));
}

#[test]
fn the_throttling_offset_does_not_move_a_reading() {
    assert_eq!((msr::tj_max(0x2b64100d), msr::throttle_point(0x2b64100d)), (Some(100), Some(57)));
    assert_eq!(temperatures(0x2b64100d, 0x88400000, 0).packages[0].temp_c, Some(36));
}

#[test]
fn logged_limit_reasons_are_not_active_ones() {
    let logged = Status::HASWELL_REASONS.logged(0x3120_0000);
    assert_eq!(Vec::from_iter(logged), ["current", "turbo", "turbo_transition", "utilization"]);
    assert!(temperatures(0x641400, 0x884c0800, 0x88510000).cpus[0].limited_by.is_empty());
}

#[test]
fn a_rapl_unit_of_zero_means_no_rapl() {
    let machine = Machine::single(HASWELL);
    [(0x606, 0), (0x614, 0), (0x611, 7)].into_iter().for_each(|(at, v)| machine.set(0, at, v));
    let mut monitor = machine.monitor();
    assert!(monitor.unavailable()["energy"].contains("unit register reads 0"));
    assert!(machine.sample(&mut monitor, SECOND).packages.is_empty());
}
