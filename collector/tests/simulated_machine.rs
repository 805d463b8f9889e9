//! The whole path from registers and sysfs to JSON lines and the table, on simulated machines.

mod machine;

use std::collections::BTreeSet;

use machine::*;
use procfreq::hardware::Topology;
use procfreq::output::json::JsonLines;
use procfreq::record::{Frequency, MhzSource, Place, Row, RowKind};
use procfreq::units::{CpuId, Cycles, Nanos};
use serde_json::{Value, json};

const TSC_HZ: u64 = 2_600_000_000;

/// Two Haswell servers' packages that interleave, each with cores 0 and 8 of two threads.
fn two_packages() -> Machine {
    let locations: Vec<_> = (0..8).map(|cpu| (cpu, cpu % 2, cpu % 2, cpu / 2 % 2 * 8)).collect();
    let machine = Machine::intel(HASWELL_SERVER, &locations).with_clocks();
    let counters =
        [0x34, 0x3fc, 0x3fd, 0x3fe, 0x60d, 0x3f8, 0x3f9, 0x3fa, 0x611, 0x613, 0x619, 0x61b];
    counters.into_iter().for_each(|address| machine.set_all(address, 1));
    let settings =
        [(0xce, 26 << 8), (0x606, 0xa0e03), (0x614, 0x488), (0x1a2, 100 << 16), (0x690, 0)];
    settings.into_iter().for_each(|(address, value)| machine.set_all(address, value));
    [0x19c, 0x1b1].into_iter().for_each(|status| machine.set_all(status, degrees(40)));
    machine
}

/// A thermal status register with a valid reading and no flag.
fn degrees(celsius: u64) -> u64 {
    1 << 31 | (100 - celsius) << 16
}

#[test]
fn two_snapshots_become_json_lines_and_a_table() {
    let machine = two_packages();
    machine.set(0, 0x611, (1 << 32) - (10 << 14));
    machine.set(1, 0x1b1, degrees(40) | 1 << 1);
    let mut monitor = machine.monitor();

    // Package 0 runs flat out at 2000 MHz under its power limit, and its energy register wraps.
    [0, 2, 4, 6].into_iter().for_each(|cpu| machine.run(cpu, TSC_HZ, 2 * SECOND, TSC_HZ));
    machine.set(0, 0x611, 110 << 14);
    machine.add(0, 0x613, 512);
    machine.add(0, 0x619, 8 << 16);
    machine.set(0, 0x1b1, degrees(60) | 3 << 10);
    machine.set(0, 0x19c, degrees(58));
    // Package 1 has one busy CPU and one sleeping core, and on CPU 7 APERF steps back.
    machine.run(1, TSC_HZ, 3_600_000_000, TSC_HZ);
    [3, 5, 7].into_iter().for_each(|cpu| machine.run(cpu, TSC_HZ, 12_000_000, TSC_HZ / 100));
    machine.set(7, APERF, 8_999_999);
    machine.add(3, 0x3fd, TSC_HZ / 10 * 9);
    machine.add(1, 0x611, 40 << 14);
    machine.add(1, 0x619, 3 << 16);
    (0..8).for_each(|cpu| machine.add(cpu, 0x34, 2));

    let mut interval = machine.wait(SECOND);
    let place = |cpu, mhz: u64| Place {
        cpu: CpuId(cpu),
        run: Nanos(SECOND),
        cycles: Cycles(mhz * 1_000_000),
        ..Place::default()
    };
    let rows = [
        ("encoder", vec![place(0, 2000), place(2, 2000), place(4, 2000)]),
        ("database", vec![place(1, 3600)]),
    ];
    // A filter hides the task on CPU 6. Its share must not go to the encoder.
    let all_work: Vec<_> =
        rows.iter().flat_map(|row| row.1.clone()).chain([place(6, 2000)]).collect();
    for cpu in &mut interval.cpus {
        let work = all_work.iter().find(|work| work.cpu == cpu.cpu).copied().unwrap_or_default();
        (cpu.busy_ns, cpu.idle_ns) = (Some(work.run), Some(Nanos(SECOND) - work.run));
        cpu.frequency = Frequency::new(Some(MhzSource::Aperf), work.cycles, Cycles::ZERO, work.run);
    }
    let row = |(comm, places): (&str, _)| Row { comm: Some(comm.into()), places, ..Row::default() };
    interval.rows.insert(RowKind::Process, rows.map(row).into());
    monitor.sample().join(&mut interval);

    let mut out = Vec::new();
    JsonLines::default().write_interval(&mut out, &interval).unwrap();
    let lines: Vec<Value> =
        out.split_inclusive(|&b| b == b'\n').map(|l| serde_json::from_slice(l).unwrap()).collect();
    let expect = |kind: &str, index: usize, keys: Value| {
        let line = lines.iter().filter(|line| line["type"] == kind).nth(index).unwrap();
        for (key, value) in keys.as_object().unwrap() {
            assert_eq!(&line[key], value, "{key} in {line}");
        }
    };
    let power = json!({"power": true});
    expect("notice", 0, json!({"code": "counter_stepped_back"}));
    expect("process", 0, json!({"limited_by": power, "energy_uj_est": 90_000_000}));
    expect("process", 1, json!({"limited_by": null, "energy_uj_est": 10_000_000}));
    expect(
        "cpu",
        6,
        json!({"core_id": 8, "package_id": 0, "limited_by": power, "c0_mhz": 2000, "smi": 2}),
    );
    expect("cpu", 7, json!({"tsc_mhz": 2600, "c0_mhz": null, "avg_mhz": null, "c1_ns": null}));
    expect(
        "core",
        3,
        json!({"cpu_ids": [3, 7], "cstate_ns": {"C3": 0, "C6": 900_000_000, "C7": 0}}),
    );
    expect(
        "package",
        0,
        json!({"energy_uj": {"dram": 8_000_000, "package": 120_000_000}, "temp_c": 60}),
    );
    expect("package", 0, json!({"power_throttled_ns": {"dram": 0, "package": 500_000_000}}));
    expect("package", 1, json!({"limited_by": null, "idle_energy_uj_est": 30_000_000}));

    assert_eq!(interval.notices.len(), 1);
    assert!(table(&interval).contains("note: APERF of CPU 7 stepped back"));
    for (heading, cells) in [
        ("Package", "- 0 0 0 0 1 1 1 1"),
        ("Core", "- 0 0 8 8 0 0 8 8"),
        ("CPU", "- 0 4 2 6 1 5 3 7"),
        ("Avg_MHz", "1661 2000 2000 2000 2000 3600 12 12 -"),
        ("Busy%", "62.75 100.00 100.00 100.00 100.00 100.00 1.00 1.00 0.00"),
        ("Bzy_MHz", "2316 2000 2000 2000 2000 3600 1200 1200 -"),
        ("TSC_MHz", "2600 2600 2600 2600 2600 2600 2600 2600 2600"),
        ("SMI", "16 2 2 2 2 2 2 2 2"),
        ("CPU%c1", "15.43 0.00 0.00 0.00 0.00 0.00 99.00 9.00 -"),
        ("CPU%c6", "22.50 0.00 - 0.00 - 0.00 - 90.00 -"),
        ("CoreTmp", "58 58 - 40 - 40 - 40 -"),
        ("PkgTmp", "60 60 - - - 40 - - -"),
        ("Pkg%pc2", "0.00 0.00 - - - 0.00 - - -"),
        ("PkgWatt", "160.00 120.00 - - - 40.00 - - -"),
        ("RAMWatt", "11.00 8.00 - - - 3.00 - - -"),
        ("PKG_%", "50.00 50.00 - - - 0.00 - - -"),
        ("Limits", "power power power power power - - - -"),
    ] {
        assert_eq!(column(&interval, heading).join(" "), cells, "{heading}");
    }
}

#[test]
fn each_register_is_read_once_at_its_own_scope() {
    let machine = two_packages();
    let mut monitor = machine.monitor();
    machine.state().reads.clear();
    monitor.sample();
    let reads = |address| machine.state().reads.iter().filter(|read| read.1 == address).count();
    assert_eq!([TSC, MPERF, 0x3fd, 0x19c, 0x3f9, 0x611, 0xce].map(reads), [8, 8, 4, 4, 2, 2, 0]);
    // APERF is read on both sides of MPERF.
    assert_eq!(reads(APERF), 16);
}

#[test]
fn a_cpu_that_is_not_observed_is_never_interrupted() {
    let machine = two_packages();
    // The kernel would read this zone on CPU 0.
    machine.zone("intel-rapl:0", "package-0", 1, None);
    let mut monitor = machine.monitor_of(&[CpuId(4)]);
    machine.add(4, 0x611, 7 << 14);
    monitor.poll();
    let interval = machine.sample(&mut monitor, SECOND);
    assert_eq!(BTreeSet::from_iter(machine.state().reads.iter().map(|read| read.0)), [4].into());
    assert_eq!((interval.cores.len(), interval.packages.len()), (1, 1));
    assert_eq!(energy(&interval, "package"), Some(7_000_000));
    assert!(monitor.unavailable()["energy_estimate"].contains("--cpu"));
}

#[test]
fn a_host_with_nothing_to_read_says_why_and_reports_no_zeros() {
    let machine = Machine::single(HASWELL);
    machine.write(
        "proc/cpuinfo",
        "vendor_id : GenuineIntel\ncpu family : 6\nmodel : 63\nflags : hypervisor",
    );
    [0x34, 0x3fc, 0x3fd, 0x3fe, 0x606, 0x611].into_iter().for_each(|at| machine.set(0, at, 0));
    let mut monitor = machine.monitor();
    for feature in ["smi", "core_cstates", "energy", "package_temperature", "power_limits"] {
        assert!(monitor.unavailable()[feature].contains("virtual machine"), "{feature}");
    }
    let interval = machine.sample(&mut monitor, SECOND);
    assert_eq!(json!(interval.cpus), json!([{"cpu": 0, "core_id": 0, "package_id": 0}]));
    assert_eq!(json!(interval.packages), json!([]));
    assert_eq!((interval.cores.len(), interval.notices.len(), monitor.poll_period()), (0, 0, None));
}

#[test]
fn gaps_in_cpu_and_core_numbers_make_no_phantoms() {
    let machine = Machine::intel(HASWELL, &[(0, 0, 0, 6), (2, 0, 0, 8), (3, 0, 0, 14)]);
    machine.set_all(0x1a2, 100 << 16);
    machine.set_all(0x19c, degrees(50));
    let interval = machine.sample(&mut machine.monitor_of(&[0, 1, 2, 3].map(CpuId)), SECOND);
    assert_eq!(column(&interval, "CPU"), ["-", "0", "2", "3"]);
    assert_eq!(Vec::from_iter(interval.cores.iter().map(|core| core.core_id)), [6, 8, 14]);
}

#[test]
fn arm_clusters_that_repeat_core_ids_keep_their_cores_and_types() {
    let machine = Machine::new("", 0, 0, &[(0, 0, 0, 0), (1, 0, 0, 0)]);
    for (cpu, midr) in [(0, "0x00000000412fd050"), (1, "0x00000000414fd0b0")] {
        machine.write(&format!("sys/devices/system/cpu/cpu{cpu}/topology/core_cpus_list"), cpu);
        machine
            .write(&format!("sys/devices/system/cpu/cpu{cpu}/regs/identification/midr_el1"), midr);
    }
    let topology = Topology::read(&machine.root()).unwrap();
    assert_eq!(topology.group_by(|location| location.core).len(), 2);
    let types = [0, 1].map(|cpu| topology.core_type(CpuId(cpu)));
    assert_eq!(types, [Some("Cortex-A55"), Some("Cortex-A76")]);
}

#[test]
fn a_clock_that_fails_costs_one_interval_and_one_notice() {
    let backwards = u64::MAX;
    for (ticks, code) in [
        ([TSC_HZ, backwards, TSC_HZ], "counter_stepped_back"),
        ([1000, TSC_HZ, TSC_HZ], "counter_stalled"),
        ([TSC_HZ, TSC_HZ, 0], "counter_stalled"),
    ] {
        let machine = Machine::single(HASWELL).with_clocks();
        let mut monitor = machine.monitor();
        for (clock, ticks) in [TSC, APERF, MPERF].into_iter().zip(ticks) {
            machine.set(0, clock, 9_000_000u64.wrapping_add(ticks));
        }
        let interval = machine.sample(&mut monitor, SECOND);
        assert_eq!((interval.cpus[0].c0_mhz, codes(&interval)), (None, vec![code]));
        machine.run(0, TSC_HZ, 3 * SECOND, TSC_HZ);
        let interval = machine.sample(&mut monitor, SECOND);
        assert_eq!((interval.cpus[0].c0_mhz, codes(&interval)), (Some(3000), vec![]));
    }
}

#[test]
fn a_lasting_fault_is_told_once_for_all_cpus() {
    let machine = two_packages();
    let mut monitor = machine.monitor();
    let told = [0, 1].map(|_| {
        (0..8).for_each(|cpu| machine.run(cpu, TSC_HZ, TSC_HZ, 0));
        for energy in [0x611, 0x619] {
            (0..2).for_each(|cpu| machine.add(cpu, energy, 1));
        }
        machine.sample(&mut monitor, SECOND).notices
    });
    assert_eq!((told[0].len(), told[1].len()), (1, 0));
    assert!(told[0][0].message.starts_with("MPERF of CPU 0 and 7 more stood still"));
}

#[test]
fn a_failed_read_is_tried_again() {
    let machine = Machine::single(HASWELL).with_clocks();
    let mut monitor = machine.monitor();
    // After a lost read there is no baseline, so the next interval has no figure either.
    for (failures, mhz, notices) in
        [(2, Some(2600), 0), (3, None, 3), (0, None, 0), (0, Some(2600), 0)]
    {
        machine.run(0, TSC_HZ, TSC_HZ, TSC_HZ);
        machine.state().failures = failures;
        let interval = machine.sample(&mut monitor, SECOND);
        assert_eq!((interval.cpus[0].c0_mhz, interval.notices.len()), (mhz, notices));
    }
}

#[test]
fn mperf_ticks_at_the_base_frequency_on_an_alder_lake() {
    let machine = Machine::single(154).with_clocks();
    machine.set(0, 0xce, 25 << 8);
    machine.write("sys/devices/system/cpu/cpu0/cpufreq/base_frequency", 2_100_000);
    [0x660, 0x3fd, 0x3fe].into_iter().for_each(|state| machine.set(0, state, 0));
    let mut monitor = machine.monitor();
    machine.run(0, 2_496_000_000, 2_350_000_000, 1_250_000_000);
    machine.add(0, 0x660, 249_600_000);
    let interval = machine.sample(&mut monitor, SECOND);
    let cells =
        ["Busy%", "Bzy_MHz", "TSC_MHz", "CPU%c1"].map(|name| column(&interval, name).remove(1));
    assert_eq!(cells, ["50.00", "4700", "2496", "10.00"]);
}

#[test]
fn a_limit_counts_only_in_the_intervals_that_it_touched() {
    let machine = Machine::single(HASWELL);
    let (thermal_log, power) = (1 << 17, 1 << 10);
    machine.set(0, 0x690, thermal_log);
    let mut monitor = machine.monitor();
    let mut limits_after = |polled: u64, last: u64| {
        machine.set(0, 0x690, polled);
        machine.wait(SECOND);
        monitor.poll();
        machine.set(0, 0x690, last);
        limits(&machine.sample(&mut monitor, SECOND).cpus[0].limited_by).join(",")
    };
    assert_eq!(limits_after(thermal_log, thermal_log), "");
    // The all-core turbo frequency is no fault.
    assert_eq!(limits_after(thermal_log, thermal_log | 1 << 12), "");
    assert_eq!(limits_after(thermal_log, thermal_log | power), "power");
    assert_eq!(limits_after(thermal_log | power, thermal_log), "power");
    // A sticky bit that is new proves a limit between two reads.
    assert_eq!(limits_after(thermal_log, thermal_log | 1 << 24), "current");
    assert_eq!(limits_after(thermal_log | 1 << 24, thermal_log | 1 << 24), "");
}

#[test]
fn without_registers_sysfs_gives_heat_and_throttling() {
    let machine = Machine::intel(HASWELL, &[(0, 0, 0, 0), (1, 1, 1, 0)]);
    let count =
        |cpu| format!("sys/devices/system/cpu/cpu{cpu}/thermal_throttle/core_throttle_count");
    // hwmon's own numbers are in the order of probing, and old kernels label every package 0.
    for (hwmon, package, core_temp) in [(3, 1, 71_000), (10, 0, 44_600)] {
        let file = |name| format!("sys/class/hwmon/hwmon{hwmon}/{name}");
        machine.write(&file("name"), "coretemp");
        let device = machine.root().path(file("device"));
        std::os::unix::fs::symlink(format!("../../coretemp.{package}"), device).unwrap();
        machine.write(&file("temp1_label"), "Physical id 0");
        machine.write(&file("temp1_input"), core_temp + 1000);
        machine.write(&file("temp2_label"), "Core 0");
        machine.write(&file("temp2_input"), core_temp);
        machine.write(&count(package), 5);
    }
    let mut monitor = machine.monitor();
    machine.write(&count(1), 6);
    let interval = machine.sample(&mut monitor, SECOND);
    assert_eq!(column(&interval, "CoreTmp"), ["71", "45", "71"]);
    assert_eq!(column(&interval, "PkgTmp"), ["72", "46", "72"]);
    assert_eq!(column(&interval, "Limits"), ["thermal", "-", "thermal"]);
}

#[test]
fn an_amd_package_shows_tdie_before_tctl() {
    let machine = Machine::new("AuthenticAMD", 23, 1, &[(0, 0, 0, 0)]);
    let files = [("name", "k10temp"), ("temp1_label", "Tctl"), ("temp1_input", "15000")];
    for (name, value) in
        files.into_iter().chain([("temp2_label", "Tdie"), ("temp2_input", "-5000")])
    {
        machine.write(&format!("sys/class/hwmon/hwmon0/{name}"), value);
    }
    assert_eq!(machine.sample(&mut machine.monitor(), SECOND).packages[0].temp_c, Some(-5));
}

#[test]
fn the_newest_client_processors_have_their_registers_read() {
    // Bartlett Lake, Wildcat Lake, the rugged Panther Lake and both Nova Lakes.
    for (family, model, has_pc8) in
        [(6, 0xd7, true), (6, 0xd5, false), (6, 0xe5, false), (18, 1, false), (18, 3, false)]
    {
        let machine = Machine::new("GenuineIntel", family, model, &[(0, 0, 0, 0)]).with_clocks();
        [0x60d, 0x3f8, 0x3f9, 0x630, 0x632, 0x611].into_iter().for_each(|at| machine.set(0, at, 1));
        machine.set(0, 0x606, 0xa0e03);
        let mut monitor = machine.monitor();
        machine.run(0, TSC_HZ, TSC_HZ, TSC_HZ);
        machine.add(0, 0x611, 15 << 14);
        machine.add(0, 0x632, TSC_HZ / 2);
        let interval = machine.sample(&mut monitor, SECOND);
        assert_eq!(energy(&interval, "package"), Some(15_000_000), "{family}-{model:x}");
        let states = &interval.packages[0].cstate_ns;
        assert_eq!((states["C10"], states.contains_key("C8")), (Nanos(SECOND / 2), has_pc8));
    }
}

#[test]
fn packages_without_figures_have_no_records_and_still_number_their_cpus() {
    let machine = Machine::intel(HASWELL, &[(0, 0, 0, 0), (1, 1, 1, 0)]);
    let interval = machine.sample(&mut machine.monitor(), SECOND);
    assert_eq!(json!(interval.packages), json!([]));
    assert_eq!(column(&interval, "Package"), ["-", "0", "1"]);
}
