//! `procfreq cpus` and the hardware snapshots, against the running kernel.

use std::fs;
use std::time::{Duration, Instant};

use procfreq::hardware::{Monitor, Root, online_cpus};
use procfreq::perf::Event;
use procfreq::record::{Cpu, Interval};
use procfreq::units::CpuId;
use procfreq_tests::{Recording, Workload, assert_timing, procfreq, timed};
use serde_json::Value;

fn last_cpu() -> CpuId {
    CpuId(procfreq_tests::last_cpu() as u32)
}

/// What `procfreq cpus` writes in one interval, while a process spins on the last CPU.
fn cpus_beside_a_spinner(args: &[&str]) -> String {
    let _spinner = Workload::start(&format!("spin 120000 cpu={}", last_cpu()));
    let output = procfreq(&["cpus", "-n1", "-i0.5"]).args(args).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The rate of the clock that [`clock_event`] names, as this process times it.
fn clock_mhz() -> f64 {
    #[cfg(target_arch = "x86_64")]
    {
        let read = || {
            // SAFETY: every x86-64 processor has RDTSC.
            let bracket =
                |_| (Instant::now(), unsafe { std::arch::x86_64::_rdtsc() }, Instant::now());
            (0..9).map(bracket).min_by_key(|read| read.2 - read.0).unwrap()
        };
        let first = read();
        std::thread::sleep(Duration::from_millis(200));
        let last = read();
        (last.1 - first.1) as f64 / (last.0 - first.0).as_secs_f64() / 1e6
    }
    #[cfg(not(target_arch = "x86_64"))]
    1000.0
}

/// A counter of a fixed rate that every host has.
fn clock_event() -> Event {
    let name = if cfg!(target_arch = "x86_64") { "msr/tsc/" } else { "cpu-clock" };
    Event::parse(&Root::host(), name).unwrap()
}

#[track_caller]
fn assert_near(value: f64, expected: f64) {
    assert_timing!((value - expected).abs() <= 0.02 * expected, "{value} is not {expected}");
}

#[test]
fn records_place_each_cpu_and_show_a_busy_one() {
    timed(|| {
        let lines = cpus_beside_a_spinner(&[]);
        let records: Vec<Value> =
            Recording::parse(&lines).0.into_iter().map(|record| record.0).collect();
        let cpus: Vec<_> = records.iter().filter(|record| record["type"] == "cpu").collect();
        assert_eq!(cpus.len(), online_cpus(&Root::host()).unwrap().len());
        for cpu in &cpus {
            let file = format!("/sys/devices/system/cpu/cpu{}/topology/core_id", cpu["cpu"]);
            assert_eq!(cpu["core_id"].to_string(), fs::read_to_string(file).unwrap().trim());
        }
        let busy = cpus.iter().find(|cpu| cpu["cpu"] == last_cpu().0).unwrap();
        assert_eq!(busy["idle_ns"], 0, "{busy}");
        if cfg!(target_arch = "x86_64") {
            assert_near(busy["tsc_mhz"].as_f64().unwrap(), clock_mhz());
        }
        let summary = &records[records.len() - 1];
        assert_eq!((&summary["type"], &summary["listed_ns"]), (&"summary".into(), &0.into()));
        let figures = ["cstate_ns", "energy_uj", "power_throttled_ns", "temp_c", "limited_by"];
        let packages: Vec<_> =
            records.iter().filter(|record| record["type"] == "package").collect();
        let has_figure = |package: &&Value| figures.iter().any(|key| package.get(key).is_some());
        assert!(packages.is_empty() || packages.iter().any(has_figure), "{packages:?}");
        assert!(records.iter().all(|record| record["type"] != "process"));
    });
}

#[test]
fn the_table_has_a_summary_and_only_the_chosen_cpus_and_columns() {
    timed(|| {
        let cpu = last_cpu().to_string();
        let table = cpus_beside_a_spinner(&["--format=table", "--fields=busy_ns", "--cpu", &cpu]);
        let lines = table.trim_end().lines().skip(1).filter(|line| !line.starts_with("note"));
        let lines: Vec<Vec<_>> = lines.map(|line| line.split_whitespace().collect()).collect();
        let [headings, summary, only] = &lines[..] else { panic!("{table}") };
        assert_eq!((&headings[..2], headings[headings.len() - 1]), (&["Core", "CPU"][..], "Busy%"));
        assert_eq!((summary[1], only[1]), ("-", &*cpu));
        assert_near(only[only.len() - 1].parse().unwrap(), 100.0);
    });
}

/// No guest has these PMUs, so a root of our own lists them with every event bound to one real
/// clock. The groups, reads and arithmetic are then the real ones, and every result is known.
#[test]
fn perf_groups_give_known_figures_when_bound_to_one_clock() {
    timed(|| {
        let (cpu, folder) = (last_cpu(), tempfile::tempdir().unwrap());
        let write = |file: &str, text: &str| {
            let path = folder.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        write("proc/cpuinfo", "flags : aperfmperf\n");
        let code = clock_event().code(cpu).unwrap();
        for (pmu, events) in [
            ("msr", "tsc aperf mperf"),
            ("cstate_core", "c6-residency c7-residency"),
            ("cstate_pkg", "c2-residency"),
            ("power", "energy-pkg"),
        ] {
            let pmu = format!("sys/bus/event_source/devices/{pmu}");
            write(&format!("{pmu}/type"), &code.kind.to_string());
            for event in events.split(' ') {
                write(&format!("{pmu}/events/{event}"), &format!("config={}", code.config[0]));
                write(&format!("{pmu}/events/{event}.scale"), "1e-8");
            }
        }
        std::os::unix::fs::symlink("/sys/devices", folder.path().join("sys/devices")).unwrap();
        let root = Root::new(folder.path().to_owned());

        let mut monitor = Monitor::open(&root, &online_cpus(&root).unwrap());
        assert_eq!(monitor.unavailable().get("c0_residency"), None, "this test needs root");
        monitor.rebase();
        let start = Instant::now();
        std::thread::sleep(Duration::from_secs(1));
        let (length, delta) = (start.elapsed(), monitor.sample());
        let cpus = vec![Cpu { cpu, ..Cpu::default() }];
        let mut interval = Interval { interval_ns: length.into(), cpus, ..Interval::default() };
        delta.join(&mut interval);

        assert_eq!(interval.notices, []);
        let (cpu, package, mhz) = (&interval.cpus[0], &interval.packages[0], clock_mhz());
        for figure in [cpu.tsc_mhz, cpu.c0_mhz, cpu.avg_mhz] {
            assert_near(figure.unwrap() as f64, mhz);
        }
        for time in [cpu.c0_ns.unwrap(), interval.cores[0].cstate_ns["C7"], package.cstate_ns["C2"]]
        {
            assert_near(time.0 as f64, length.as_nanos() as f64);
        }
        let watts = package.energy_uj["package"] as f64 / length.as_micros() as f64;
        assert_near(watts, mhz / 100.0);
    });
}

#[test]
fn a_counter_runs_all_the_time_at_its_own_rate() {
    timed(|| {
        let counter = clock_event().open(last_cpu()).expect("this test needs root");
        let mhz = clock_mhz();
        std::thread::sleep(Duration::from_millis(100));
        let reading = counter.read().unwrap();
        assert_eq!(reading.running_ns, reading.enabled_ns);
        assert_near(reading.value as f64 * 1e3 / reading.running_ns as f64, mhz);
    });
}
