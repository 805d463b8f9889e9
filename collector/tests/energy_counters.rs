//! Energy counters as they misbehave on real hosts, and the sharing of energy among rows.

mod machine;

use machine::*;
use procfreq::record::{Frequency, Interval, Place, Row, RowKind};
use procfreq::units::{CpuId, Cycles, Nanos};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const RANGE: Option<u64> = Some(262_143_328_850);
const JOULE: u64 = 1_000_000;
const TWO_DIES: &[Location] = &[(0, 0, 0, 0), (1, 0, 1, 0)];

#[test]
fn each_domain_wraps_at_its_own_range() {
    let machine = Machine::single(HASWELL);
    machine.zone("intel-rapl:0", "package-0", 262_143_000_000, RANGE);
    machine.zone("intel-rapl:0:0", "core", 5 * JOULE, RANGE);
    machine.zone("intel-rapl:0:1", "dram", 65_711_999_613, Some(65_712_999_613));
    let mut monitor = machine.monitor();
    machine.energy("intel-rapl:0", 9_671_150);
    machine.energy("intel-rapl:0:0", 9 * JOULE);
    machine.energy("intel-rapl:0:1", JOULE);
    let interval = machine.sample(&mut monitor, SECOND);
    let watts =
        ["PkgWatt", "CorWatt", "RAMWatt"].map(|heading| column(&interval, heading).remove(0));
    assert_eq!(watts, ["10.00", "4.00", "2.00"]);
}

#[test]
fn a_wrap_with_no_known_range_is_left_out() {
    let machine = Machine::single(HASWELL);
    machine.zone("intel-rapl:0", "package-0", 262_143_000_000, None);
    let mut monitor = machine.monitor();
    machine.energy("intel-rapl:0", 9_671_150);
    let interval = machine.sample(&mut monitor, SECOND);
    assert_eq!(
        (energy(&interval, "package"), codes(&interval)),
        (None, vec!["counter_stepped_back"])
    );
    machine.energy("intel-rapl:0", 19_671_150);
    assert_eq!(energy(&machine.sample(&mut monitor, SECOND), "package"), Some(10 * JOULE));
}

#[test]
fn a_jump_and_its_fall_are_both_rejected() {
    let machine = Machine::single(HASWELL);
    machine.zone("intel-rapl:0", "package-0", 1000 * JOULE, Some(65_532_610_987));
    machine.write("sys/class/powercap/intel-rapl:0/constraint_0_max_power_uw", 6_000_000);
    let mut monitor = machine.monitor();
    for (joules, used, notices) in [
        (1706, None, vec!["counter_jumped"]),
        (1012, None, vec!["counter_stepped_back"]),
        (1018, Some(6 * JOULE), vec![]),
    ] {
        machine.energy("intel-rapl:0", joules * JOULE);
        let interval = machine.sample(&mut monitor, SECOND);
        assert_eq!((energy(&interval, "package"), codes(&interval)), (used, notices));
    }
}

/// The package's watts if each zone starts at its own value and then uses 68 J in a second.
fn package_watts(machine: &Machine, zones: &[(&str, &str, u64)]) -> String {
    zones.iter().for_each(|&(zone, name, start)| machine.zone(zone, name, start, RANGE));
    let mut monitor = machine.monitor();
    zones.iter().for_each(|&(zone, _, start)| machine.energy(zone, start + 68 * JOULE));
    column(&machine.sample(&mut monitor, SECOND), "PkgWatt").remove(0)
}

#[test]
fn a_mirrored_counter_counts_once_and_separate_dies_add() {
    let dies = |second| {
        [("intel-rapl:0", "package-0-die-0", 77), ("intel-rapl:1", "package-0-die-1", second)]
    };
    assert_eq!(package_watts(&Machine::intel(85, TWO_DIES), &dies(77)), "68.00");
    assert_eq!(package_watts(&Machine::intel(85, TWO_DIES), &dies(123_456)), "136.00");
    assert_eq!(package_watts(&Machine::new("AuthenticAMD", 25, 17, TWO_DIES), &dies(99)), "68.00");
}

#[test]
fn no_other_zone_is_added_to_the_package() {
    let zones = [
        ("intel-rapl:0", "package-0", 1),
        ("intel-rapl-mmio:0", "package-0", 2),
        ("intel-rapl:0:0", "core", 3),
        ("intel-rapl:0:1", "uncore", 4),
        ("intel-rapl:1", "psys", 5),
    ];
    assert_eq!(package_watts(&Machine::single(HASWELL), &zones), "68.00");
}

#[test]
fn units_depend_on_the_model() {
    let (dram, platform) = (("dram", 0x619, 65_536), ("platform", 0x64d, 300));
    for (model, (domain, address, counts), joules) in
        [(63, dram, 1), (79, dram, 1), (143, dram, 4), (143, platform, 300)]
    {
        let machine = Machine::single(model);
        [(0x606, 0xa0e03), (0x611, 1), (address, 1)]
            .into_iter()
            .for_each(|(a, v)| machine.set(0, a, v));
        let mut monitor = machine.monitor();
        machine.add(0, address, counts);
        assert_eq!(energy(&machine.sample(&mut monitor, SECOND), domain), Some(joules * JOULE));
    }
}

#[test]
fn amd_cores_add_up_and_its_dies_do_not() {
    let machine = Machine::new("AuthenticAMD", 25, 17, TWO_DIES);
    machine.set_all(0xc001_0299, 0xa1003);
    [0xc001_029a, 0xc001_029b].into_iter().for_each(|address| machine.set_all(address, 1));
    let mut monitor = machine.monitor();
    for cpu in [0, 1] {
        machine.add(cpu, 0xc001_029a, 3 << 16);
        machine.add(cpu, 0xc001_029b, 90 << 16);
    }
    let interval = machine.sample(&mut monitor, SECOND);
    assert_eq!(
        ["package", "cores"].map(|d| energy(&interval, d)),
        [90, 6].map(|j| Some(j * JOULE))
    );
}

/// A package that draws 256 W, so that its 32-bit register wraps every 1024 s.
fn an_hour_at_256_watts(polls: bool) -> Interval {
    let machine = Machine::single(HASWELL_SERVER);
    machine.set(0, 0x606, 0xa0e03);
    machine.set(0, 0x611, 1);
    let mut monitor = machine.monitor();
    let period = monitor.poll_period().unwrap().as_secs();
    for second in 1..=3600 {
        machine.wait(SECOND);
        machine.set(0, 0x611, (1 + (second << 22)) % (1 << 32));
        if polls && second % period == 0 {
            monitor.poll();
        }
    }
    machine.sample(&mut monitor, 0)
}

#[test]
fn polling_follows_a_register_through_several_wraps() {
    assert_eq!(energy(&an_hour_at_256_watts(true), "package"), Some(256 * 3600 * JOULE));
}

#[test]
fn a_register_that_could_have_wrapped_unseen_is_left_out() {
    let interval = an_hour_at_256_watts(false);
    assert_eq!((energy(&interval, "package"), codes(&interval)), (None, vec!["counter_unwatched"]));
}

/// One second in which each row ran on one CPU: the CPU, the time and the cycles.
fn worked(machine: &Machine, work: &[(u32, u64, u64)]) -> Interval {
    let mut interval = machine.wait(SECOND);
    let place = |&(cpu, run, cycles): &(u32, u64, u64)| Place {
        cpu: CpuId(cpu),
        run: Nanos(run),
        cycles: Cycles(cycles),
        ..Place::default()
    };
    for cpu in &mut interval.cpus {
        let places = || work.iter().map(place).filter(|place| place.cpu == cpu.cpu);
        let (busy, cycles) = (places().map(|p| p.run).sum(), places().map(|p| p.cycles).sum());
        (cpu.busy_ns, cpu.idle_ns) = (Some(busy), Some(Nanos(SECOND) - busy));
        cpu.frequency = Frequency::new(None, cycles, Cycles::ZERO, busy);
    }
    let rows = work.iter().map(|work| Row { places: vec![place(work)], ..Row::default() });
    interval.rows.insert(RowKind::Process, rows.collect());
    interval
}

/// The rows' energy and the idle energy in the last of some seconds, each with its joules.
fn shares(
    observed: &[u32],
    joules: &[u64],
    work: &[(u32, u64, u64)],
) -> (Vec<Option<u64>>, Option<u64>) {
    let machine = Machine::intel(HASWELL, &[(0, 0, 0, 0), (1, 0, 0, 1)]);
    machine.zone("intel-rapl:0", "package-0", 0, RANGE);
    let mut monitor = machine.monitor_of(&observed.iter().copied().map(CpuId).collect::<Vec<_>>());
    let mut interval = Interval::default();
    for second in 1..=joules.len() {
        machine.energy("intel-rapl:0", joules[..second].iter().sum::<u64>() * JOULE);
        interval = worked(&machine, work);
        monitor.sample().join(&mut interval);
    }
    let rows = interval.rows(RowKind::Process).iter().map(|row| row.usage.energy_uj_est);
    (rows.collect(), interval.packages[0].idle_energy_uj_est)
}

#[test]
fn a_row_whose_cycles_are_unknown_has_no_estimate() {
    let work = [(0, SECOND / 2, SECOND), (0, SECOND / 2, 0)];
    assert_eq!(shares(&[0, 1], &[20], &work).0, [Some(10 * JOULE), None]);
}

#[test]
fn an_idle_cpu_is_charged_at_the_lowest_power_seen() {
    let spinner = [(0, SECOND, 3 * SECOND)];
    assert_eq!(shares(&[0, 1], &[20], &spinner), (vec![Some(10 * JOULE)], Some(10 * JOULE)));
    assert_eq!(shares(&[0, 1], &[2, 20], &spinner), (vec![Some(19 * JOULE)], Some(JOULE)));
}

#[test]
fn a_brief_task_does_not_pay_for_an_idle_packages_swing() {
    let (rows, _) = shares(&[0, 1], &[2, 20], &[(0, 1_000_000, 3_000_000)]);
    assert_eq!(rows, [Some(50_000)]);
}

#[test]
fn without_cycles_shares_go_by_time() {
    let (rows, _) =
        shares(&[0, 1], &[30], &[(0, SECOND, 0), (1, SECOND / 4, 0), (1, SECOND / 4 * 3, 0)]);
    assert_eq!(rows, [15_000_000, 3_750_000, 11_250_000].map(Some));
}

#[test]
fn a_package_that_is_partly_observed_gives_no_estimate() {
    assert_eq!(shares(&[0], &[20], &[(0, SECOND, SECOND)]), (vec![None], None));
}

proptest! {
    #![proptest_config(Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn the_parts_add_up_to_the_package(
        joules in prop::collection::vec(1..500u64, 1..4),
        work in prop::collection::vec((0..2u32, 1..SECOND / 20, 1..SECOND / 5), 0..20),
    ) {
        let (rows, idle) = shares(&[0, 1], &joules, &work);
        let parts: Option<u64> = rows.into_iter().chain([idle]).sum();
        prop_assert_eq!(parts, Some(joules[joules.len() - 1] * JOULE));
    }

    #[test]
    fn no_start_or_step_of_a_register_loses_a_count(
        start in 1..1u64 << 32,
        steps in prop::collection::vec(1..1u64 << 16, 1..8),
    ) {
        let machine = Machine::single(HASWELL);
        machine.set(0, 0x606, 0xa0e03);
        machine.set(0, 0x611, start);
        let mut monitor = machine.monitor();
        let mut total = start;
        for step in steps {
            total += step << 8;
            machine.set(0, 0x611, total % (1 << 32));
            let used = energy(&machine.sample(&mut monitor, SECOND), "package");
            prop_assert_eq!(used, Some(step * JOULE / 64));
        }
    }
}
