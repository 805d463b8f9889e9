//! Figures that come through the kernel's PMUs, whose drivers have faults of their own.

mod machine;

use machine::*;
use procfreq::hardware::Monitor;
use procfreq::record::Interval;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const JOULE: u64 = 1_000_000;
const TSC_HZ: u64 = 2_600_000_000;
const SAPPHIRE_RAPIDS: u32 = 0x8f;
const GRANITE_RAPIDS: u32 = 0xad;
const SIERRA_FOREST: u32 = 0xaf;
const TWO_PACKAGES: &[Location] = &[(0, 0, 0, 0), (1, 1, 1, 0)];
/// Where the simulated PMUs find their counters. procfreq knows no register there.
const COUNTER: u32 = 0xf000;
const PLATFORM: u32 = 0x64d;

/// A package that draws steady power, on a 32-bit register with a unit of 2⁻ⁿ J.
struct Package {
    machine: Machine,
    monitor: Monitor,
    unit: u32,
    register: u64,
}

impl Package {
    fn new(machine: Machine, driver: Driver, register: u64) -> Self {
        let (Driver::Rapl(unit) | Driver::Powercap(unit)) = driver else { panic!("{driver:?}") };
        machine.event("power/energy-pkg", driver, COUNTER);
        machine.set(0, COUNTER, register);
        Self { monitor: machine.monitor(), machine, unit, register }
    }

    /// One interval, with the polls that the monitor asks for and the kernel's own timer.
    fn draw(&mut self, watts: u64, seconds: u64) -> Interval {
        let poll_period = self.monitor.poll_period().map(|period| period.as_secs().max(1));
        let timer_period = (1 << (32 - self.unit)) / 400;
        for second in 1..=seconds {
            self.machine.wait(SECOND);
            self.register += watts << self.unit;
            self.machine.set(0, COUNTER, self.register % (1 << 32));
            if second % timer_period == 0 {
                self.machine.overflow_timer();
            }
            if poll_period.is_some_and(|period| second % period == 0) {
                self.monitor.poll();
            }
        }
        self.machine.sample(&mut self.monitor, 0)
    }
}

fn assert_joules(interval: &Interval, expected: u64, slack_uj: u64) {
    let used = energy(interval, "package");
    assert!(
        used.is_some_and(|used| used.abs_diff(expected * JOULE) <= slack_uj),
        "{used:?} µJ for {expected} J: {:?}",
        interval.notices
    );
}

#[test]
fn five_minutes_at_230_watts_outrun_the_kernels_timer_but_not_the_polls() {
    let machine = Machine::new("AuthenticAMD", 25, 17, &[(0, 0, 0, 0)]);
    assert_joules(&Package::new(machine, Driver::Rapl(16), 1).draw(230, 300), 69_000, 0);
}

#[test]
fn a_wrap_that_the_pmu_ignores_loses_no_energy() {
    let machine = Machine::single(GRANITE_RAPIDS);
    machine.zone("intel-rapl:0", "package-0", 1, Some(262_143_328_850));
    let mut package = Package::new(machine, Driver::Powercap(14), (1 << 32) - (500 << 14));
    // The driver's rounded unit makes it 4 millionths low.
    (0..3).for_each(|_| assert_joules(&package.draw(350, 1), 350, 350 * 4));
    assert_joules(&package.draw(350, 3600), 350 * 3600, 350 * 3600 * 4);
}

proptest! {
    #![proptest_config(Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    /// With no powercap zone to give the range, each wrap can add a joule.
    #[test]
    fn each_driver_gives_the_true_energy_at_any_power_and_interval(
        driver in prop::sample::select(&[Driver::Rapl(14), Driver::Rapl(16), Driver::Powercap(14)]),
        start in 1..1u64 << 32,
        intervals in prop::collection::vec((1..900u64, 1..2000u64), 1..4),
    ) {
        let mut package = Package::new(Machine::single(GRANITE_RAPIDS), driver, start);
        for (watts, seconds) in intervals {
            let slack = match driver {
                Driver::Powercap(_) => JOULE + 4 * watts * seconds,
                _ => 0,
            };
            assert_joules(&package.draw(watts, seconds), watts * seconds, slack);
        }
    }
}

/// Two packages whose `power` PMU lists the platform's energy.
fn server(model: u32) -> Machine {
    let machine = Machine::intel(model, TWO_PACKAGES);
    machine.event("power/energy-pkg", Driver::Rapl(14), COUNTER);
    machine.event("power/energy-psys", Driver::Rapl(0), PLATFORM);
    machine.set_all(COUNTER, 1);
    machine
}

/// A second in which each package uses 100 J, and `also` happens.
fn one_second(machine: &Machine, monitor: &mut Monitor, also: impl FnOnce()) -> Interval {
    machine.cpus().iter().for_each(|cpu| machine.add(cpu.0, COUNTER, 100 << 14));
    also();
    machine.sample(monitor, SECOND)
}

#[test]
fn a_platform_counter_that_is_only_listed_is_left_out_with_the_reason() {
    for model in [SAPPHIRE_RAPIDS, SIERRA_FOREST] {
        let machine = server(model);
        // The upper half of the register is no energy.
        [(0x606, 0xa0e03), (PLATFORM, 77 << 32)].iter().for_each(|r| machine.set_all(r.0, r.1));
        let mut monitor = machine.monitor();
        let interval = one_second(&machine, &mut monitor, || {});
        assert_eq!((energy(&interval, "platform"), codes(&interval)), (None, vec![]));
        assert!(monitor.unavailable()["energy_platform"].contains("its MSR reads 0"));
    }
}

#[test]
fn a_guest_whose_kernel_lists_the_platform_counter_has_no_energy() {
    let machine = Machine::single(SAPPHIRE_RAPIDS);
    let cpuinfo = "vendor_id : GenuineIntel\ncpu family : 6\nmodel : 143\nflags : hypervisor";
    machine.write("proc/cpuinfo", cpuinfo);
    machine.event("power/energy-psys", Driver::Rapl(0), PLATFORM);
    let mut monitor = machine.monitor();
    assert!(!table(&machine.sample(&mut monitor, SECOND)).contains("SysWatt"));
    assert!(monitor.unavailable()["energy_platform"].contains("virtual machine"));
}

#[test]
fn the_platform_counter_is_found_on_the_package_that_has_it() {
    let by_register = server(SAPPHIRE_RAPIDS);
    by_register.set_all(0x606, 0xa0e03);
    by_register.set(0, PLATFORM, 77 << 32);
    by_register.set(1, PLATFORM, 5);
    let mut monitor = by_register.monitor();
    let interval = one_second(&by_register, &mut monitor, || by_register.add(1, PLATFORM, 400));
    assert_eq!(column(&interval, "SysWatt")[0], "400.00");

    let by_zone = server(GRANITE_RAPIDS);
    by_zone.zone("intel-rapl:2", "psys-1", 0, None);
    let mut monitor = by_zone.monitor();
    let interval = one_second(&by_zone, &mut monitor, || by_zone.energy("intel-rapl:2", 9 * JOULE));
    assert_eq!(column(&interval, "SysWatt")[0], "9.00");
}

#[test]
fn a_counter_that_is_stuck_never_reads_as_no_power() {
    let machine = Machine::single(0x9e);
    machine.event("power/energy-pkg", Driver::Rapl(14), COUNTER);
    for (event, address) in [("psys", PLATFORM), ("ram", 0x619), ("gpu", 0x641)] {
        machine.event(&format!("power/energy-{event}"), Driver::Rapl(14), address);
        machine.set(0, address, 123);
    }
    machine.set(0, COUNTER, 1);
    let mut monitor = machine.monitor();
    let mut notices = Vec::new();
    for _ in 0..200 {
        machine.add(0, COUNTER, 1 << 14);
        let interval = machine.sample(&mut monitor, SECOND / 100);
        // Graphics that is switched off does draw nothing.
        let used = ["platform", "dram", "graphics"].map(|domain| energy(&interval, domain));
        assert_eq!(used, [None, None, Some(0)]);
        notices.extend(codes(&interval).into_iter().map(str::to_owned));
    }
    assert_eq!(notices, ["counter_stalled"; 2]);
}

/// Two packages. Each CPU has a group of clocks, and each package a single event for its energy.
fn clocked_server() -> Machine {
    let machine = Machine::intel(HASWELL_SERVER, TWO_PACKAGES).with_clocks();
    for (event, address) in [("tsc", TSC), ("aperf", APERF), ("mperf", MPERF), ("smi", 0x34)] {
        machine.event(&format!("msr/{event}"), Driver::Msr, address);
    }
    machine.event("power/energy-pkg", Driver::Rapl(14), COUNTER);
    machine.set_all(COUNTER, 1);
    machine
}

/// The second package's `tsc_mhz`, `c0_mhz`, `smi` and energy after a second of work.
fn second_package(machine: &Machine, monitor: &mut Monitor) -> ([Option<u64>; 4], Vec<String>) {
    let work = || (0..2).for_each(|cpu| machine.run(cpu, TSC_HZ, 3 * SECOND, TSC_HZ));
    let interval = one_second(machine, monitor, work);
    let (cpu, used) = (&interval.cpus[1], interval.packages[1].energy_uj.get("package").copied());
    let mut notices: Vec<_> = codes(&interval).into_iter().map(str::to_owned).collect();
    notices.dedup();
    ([cpu.tsc_mhz, cpu.c0_mhz, cpu.smi, used], notices)
}

const WHOLE: [Option<u64>; 4] = [Some(2600), Some(3000), Some(0), Some(100 * JOULE)];

#[test]
fn a_cpu_that_goes_offline_and_back_within_an_interval_costs_that_interval() {
    let machine = clocked_server();
    let mut monitor = machine.monitor();
    assert_eq!(second_package(&machine, &mut monitor), (WHOLE, vec![]));
    // The energy of this first half must not pass for that of the whole interval.
    machine.add(1, COUNTER, 50 << 14);
    machine.wait(SECOND / 2);
    machine.take_offline(1);
    machine.bring_online(1);
    let restarted = vec!["counter_restarted".to_owned()];
    assert_eq!(second_package(&machine, &mut monitor), ([None; 4], restarted));
    assert_eq!(second_package(&machine, &mut monitor), (WHOLE, vec![]));
}

#[test]
fn counters_come_back_after_reads_that_found_their_cpu_offline() {
    let machine = clocked_server();
    let mut monitor = machine.monitor();
    machine.take_offline(1);
    machine.wait(10 * SECOND);
    monitor.poll();
    assert_eq!(second_package(&machine, &mut monitor).0, [None; 4]);
    machine.bring_online(1);
    assert_eq!(second_package(&machine, &mut monitor).0, [None; 4]);
    assert_eq!(second_package(&machine, &mut monitor), (WHOLE, vec![]));
}
