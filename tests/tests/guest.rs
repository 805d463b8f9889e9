//! Tests that would harm a real host, or need its hardware. `cargo xtask vm` runs them under QEMU.

use std::fs;
use std::path::Path;
use std::process::Command;

use procfreq_tests::*;

fn in_guest() -> String {
    guest().expect("this test changes the host; run it with `cargo xtask vm`")
}

fn set_online(cpu: u32, is_online: bool) {
    in_guest();
    fs::write(
        format!("/sys/devices/system/cpu/cpu{cpu}/online"),
        if is_online { "1" } else { "0" },
    )
    .unwrap();
}

fn cpus_of(recording: &Recording) -> Vec<Vec<u64>> {
    let mut sets: Vec<Vec<u64>> = recording
        .intervals()
        .iter()
        .map(|interval| interval.of_type("cpu").map(|cpu| cpu.int("cpu")).collect())
        .collect();
    sets.dedup();
    sets
}

/// Records while CPU 1 goes offline, comes back and gets a spinner, which is returned too.
fn record_an_outage(args: &[&str]) -> (Recording, Workload) {
    let watch = Watch::start(args);
    sleep_ms(500);
    set_online(1, false);
    sleep_ms(1500);
    set_online(1, true);
    let spinner = Workload::start("spin 20000 cpu=1");
    sleep_ms(1500);
    let recording = watch.stop();
    recording.assert_complete();
    assert_eq!(cpus_of(&recording), [vec![0, 1], vec![0], vec![0, 1]]);
    (recording, spinner)
}

#[test]
#[ignore = "for a guest"]
fn a_cpu_goes_offline_and_comes_back() {
    timed(|| {
        let (recording, spinner) = record_an_outage(&["-i", "200ms", "-e", "cpu-clock"]);
        let codes: Vec<_> =
            recording.of_type("notice").map(|notice| notice["code"].as_str().unwrap()).collect();
        assert!(codes.contains(&"cpu_offline") && codes.contains(&"cpu_online"), "{codes:?}");
        for cpu in recording.of_type("cpu") {
            assert_timing!(
                cpu.int("busy_ns") + cpu.int("idle_ns") <= cpu.int("interval_ns") + 20 * MS,
                "a spike: {}",
                cpu.0
            );
        }
        // The counter died with the CPU. It counts nanoseconds again, or is left out; it is never wrong.
        let rows = recording.rows_of(spinner.pid());
        let counted: Vec<_> = rows
            .iter()
            .filter(|row| row["events"].is_object() && row.int("run_ns") > 100 * MS)
            .collect();
        assert_timing!(counted.len() >= 3, "{rows:?}");
        // An emulated CPU can pause between the two readings, which moves time to the next row.
        assert_time_near(
            "cpu-clock",
            counted.iter().map(|row| row["events"]["cpu_clock"].as_u64().unwrap()).sum(),
            counted.iter().map(|row| row.int("run_ns")).sum(),
            0.1,
        );
    });
}

#[test]
#[ignore = "for a guest"]
fn cpus_follows_a_cpu_offline_and_back() {
    let (recording, _spinner) = record_an_outage(&["cpus", "-i", "200ms"]);
    let last = recording.of_type("cpu").last().unwrap();
    assert_eq!(last.int("idle_ns"), 0, "{}", last.0);
}

#[test]
#[ignore = "for a guest"]
#[cfg(target_arch = "x86_64")]
fn hardware_counters_return_after_a_cpu_goes_offline_and_back_within_an_interval() {
    let watch = Watch::start(&["cpus", "-i", "3s", "-n", "3"]);
    sleep_ms(200);
    set_online(1, false);
    set_online(1, true);
    let recording = watch.wait();
    recording.assert_complete();
    assert_eq!(cpus_of(&recording), [[0, 1]]);
    let has_tsc = |number: u64| -> Vec<bool> {
        let records = recording.of_type("cpu").filter(|cpu| cpu["cpu"] == number);
        records.map(|cpu| cpu.get("tsc_mhz").is_some()).collect()
    };
    assert_eq!([0, 1].map(has_tsc), [[true; 3], [false, true, true]]);
    assert!(recording.of_type("notice").any(|notice| notice["code"] == "counter_restarted"));
}

#[test]
#[ignore = "for a guest"]
fn a_cpu_that_is_offline_at_the_start_is_observed_once_it_is_back() {
    timed(|| {
        set_online(1, false);
        let watch = Watch::start(&["-i", "200ms"]);
        sleep_ms(500);
        set_online(1, true);
        let spinner = Workload::start("spin 20000 cpu=1");
        sleep_ms(1200);
        let recording = watch.stop();
        recording.assert_complete();
        assert_eq!(
            (recording.one("start").int("cpus"), cpus_of(&recording)),
            (1, vec![vec![0], vec![0, 1]])
        );
        assert_timing!(recording.total(spinner.pid(), "run_ns") > 500 * MS, "{recording:?}");
    });
}

#[test]
#[ignore = "for a guest"]
fn cpu_0_can_be_offline() {
    timed(|| {
        set_online(0, false);
        let spinner = Workload::start("spin 20000");
        let recording = Watch::record(&["-i", "500ms", "-n", "2", "-e", "cpu-clock"]);
        set_online(0, true);
        recording.assert_complete();
        assert_eq!(cpus_of(&recording), [[1]]);
        let row = recording.intervals()[1].process(spinner.pid());
        assert_time_near(
            "cpu-clock",
            row["events"]["cpu_clock"].as_u64().unwrap(),
            row.int("run_ns"),
            0.1,
        );
    });
}

#[test]
#[ignore = "for a guest"]
fn cpus_that_are_only_possible_add_no_capacity() {
    timed(|| {
        assert_eq!(fs::read_to_string("/sys/devices/system/cpu/possible").unwrap(), "0-127\n");
        let spinner = Workload::start("spin 20000 cpu=1");
        let recording = Watch::record(&["-i", "500ms", "-n", "1", "-e", "cpu-clock"]);
        recording.assert_complete();
        assert_eq!(cpus_of(&recording), [[0, 1]]);
        let summary = recording.one("summary");
        assert_time_near(
            "capacity",
            summary.int("capacity_ns"),
            2 * summary.int("interval_ns"),
            0.05,
        );
        let row = recording.rows_of(spinner.pid())[0];
        assert_time_near(
            "cpu-clock",
            row["events"]["cpu_clock"].as_u64().unwrap(),
            row.int("run_ns"),
            0.1,
        );
    });
}

#[test]
#[ignore = "for a guest"]
fn a_task_that_moves_between_cgroups_leaves_its_time_in_each() {
    timed(|| {
        in_guest();
        let top = ["/sys/fs/cgroup/cpu", "/sys/fs/cgroup"].map(Path::new);
        let top = top.iter().find(|folder| folder.exists()).unwrap();
        let spinner = Workload::start("spin 60000 cpu=1");
        let kernel_ns = || {
            let stat = fs::read_to_string(format!("/proc/{}/schedstat", spinner.pid())).unwrap();
            stat.split(' ').next().unwrap().parse::<u64>().unwrap()
        };
        let enter = |name: &str| {
            fs::create_dir_all(top.join(name)).unwrap();
            fs::write(top.join(name).join("cgroup.procs"), spinner.pid().to_string()).unwrap();
            kernel_ns()
        };
        // Both moves fall in one interval, and the task never has to leave its CPU.
        let watch = Watch::start(&["-i", "1h", "--by", "cgroup"]);
        let moves = [("first", 1000), ("second", 2000), ("", 0)].map(|(name, ms)| {
            let entered = enter(name);
            sleep_ms(ms);
            entered
        });
        let recording = watch.stop();
        recording.assert_complete();
        for (path, stay) in ["/first", "/second"].into_iter().zip(moves.windows(2)) {
            let row = recording.of_type("cgroup").find(|row| row["cgroup"] == path);
            let row = row.unwrap_or_else(|| panic!("{path} is missing from {recording:?}"));
            assert_time_near(path, row.own_run(), stay[1] - stay[0], 0.1);
        }
    });
}

#[test]
#[ignore = "for a guest"]
fn a_pid_is_chosen_by_its_number_in_the_namespace() {
    in_guest();
    let script = "echo 56 > /proc/sys/kernel/ns_last_pid
                  $PROCFREQ_WORKLOAD spin 20000 name=insider > /dev/null &
                  exec $PROCFREQ -i 300ms -n 1 --pid 57";
    let recording =
        Watch::spawn(Command::new("unshare").args(["-fp", "--mount-proc", "sh", "-c", script]))
            .wait();
    recording.assert_complete();
    let row = recording.one("process");
    assert!(row["pid"] == 57 && row["comm"] == "insider" && row.int("run_ns") > 0, "{}", row.0);
}

#[test]
#[ignore = "for a guest"]
fn a_step_of_the_wall_clock_moves_only_the_timestamps() {
    timed(|| {
        in_guest();
        let step = |seconds: i64| {
            let mut now = rustix::time::clock_gettime(rustix::time::ClockId::Realtime);
            now.tv_sec += seconds;
            rustix::time::clock_settime(rustix::time::ClockId::Realtime, now).unwrap();
            sleep_ms(500);
        };
        let watch = Watch::start(&["-i", "100ms"]);
        [0, 86_400, -86_400].into_iter().for_each(step);
        let recording = watch.stop();
        recording.assert_complete();
        assert_timing!(
            recording.of_type("summary").all(|summary| summary.int("interval_ns") < 1000 * MS),
            "{recording:?}"
        );
        let mut days: Vec<_> = recording
            .of_type("summary")
            .map(|summary| &summary["ts"].as_str().unwrap()[..10])
            .collect();
        days.dedup();
        assert!(days.len() >= 3, "{days:?}");
    });
}

#[test]
#[ignore = "for a guest"]
fn under_emulation_the_probe_declines_and_only_a_pmu_gives_a_frequency() {
    timed(|| {
        let output = procfreq(&["--source", "probe", "-n", "1"]).output().unwrap();
        assert!(
            output.status.code() == Some(1)
                && String::from_utf8(output.stderr).unwrap().contains("emulated")
        );

        let spinner = Workload::start("spin 20000");
        let recording = Watch::record(&["-i", "500ms", "-n", "2"]);
        for row in recording.rows_of(spinner.pid()) {
            assert_timing!(row.share("run_ns") > 0.7, "{}", row.0);
            if in_guest() == "arm64" {
                // QEMU's PMU counts at 1 GHz.
                assert_eq!(row["mhz_source"], "cycles");
                assert_time_near("MHz", row.int("mhz"), 1000, 0.02);
                assert!(row.int("mhz").abs_diff(1000) <= row.int("mhz_error"), "{}", row.0);
            } else {
                assert!(
                    row.get("mhz").is_none()
                        && recording.one("start")["unavailable"]["mhz"].is_string()
                );
            }
        }
    });
}

/// Loads `r0 = *(u64 *)(r10 - 8); exit` as a raw tracepoint, and returns the verifier's log.
fn verdict_on_a_read_of_unwritten_stack() -> String {
    const BPF_PROG_LOAD: libc::c_int = 5;
    const RAW_TRACEPOINT: u64 = 17;
    let program: [u64; 2] = [0xfff8_a079, 0x95];
    let mut log = vec![0u8; 4096];
    // The start of `bpf_attr`: type and length, code, licence, log level and size, log.
    let attributes = [
        RAW_TRACEPOINT | (program.len() as u64) << 32,
        program.as_ptr() as u64,
        c"GPL".as_ptr() as u64,
        1 | (log.len() as u64) << 32,
        log.as_mut_ptr() as u64,
    ];
    // SAFETY: the attributes point to buffers that outlive the call, with their true lengths.
    unsafe { libc::syscall(libc::SYS_bpf, BPF_PROG_LOAD, &attributes, size_of_val(&attributes)) };
    String::from_utf8_lossy(&log).trim_end_matches('\0').to_owned()
}

#[test]
#[ignore = "for a guest"]
fn an_old_verifier_takes_the_programs_of_every_command() {
    let verdict = verdict_on_a_read_of_unwritten_stack();
    assert!(verdict.contains("invalid read from stack"), "this verifier is not old: {verdict}");
    // The verifier skips code that the options turn off, so each set of options is another program.
    let spinner = Workload::start("spin 120000 cpu=1");
    let pid = spinner.pid().to_string();
    for options in [
        "watch",
        "watch --by thread -e page-faults,cpu-clock",
        "watch --by cgroup --cpu 1",
        // Tables that do not grow, as before Linux 6.1.
        "watch --max-threads 1024 --max-rows 1024 --fields +mhz_hist,cmdline",
        &format!("watch --pid {pid}"),
        "cpus -e page-faults",
    ] {
        let args: Vec<_> = options.split(' ').chain(["-i", "300ms", "-n", "2"]).collect();
        let recording = Watch::record(&args);
        recording.assert_complete();
        // After a refusal procfreq tries smaller programs, and takes their success for a lockdown.
        let start = recording.one("start");
        assert!(!start["unavailable"].to_string().contains("lockdown"), "{options}: {}", start.0);
        let ran =
            |row: &Record| ["run_ns", "busy_ns"].iter().any(|key| row[key].as_u64() > Some(0));
        assert!(recording.0.iter().any(ran), "{options}: {recording:?}");
    }
    // The guest has no APERF, so two clocks stand in for the counters.
    let clock =
        procfreq::perf::Event::parse(&procfreq::hardware::Root::host(), "cpu-clock").unwrap();
    let source = procfreq::kernel::SourceChoice::AperfFrom(clock.clone(), clock);
    let request = procfreq::kernel::Request { source, ..Default::default() };
    let session =
        procfreq::live::Session::start(procfreq::live::Options { request, ..Default::default() });
    assert!(!format!("{:?}", session.unwrap().start_record().unavailable).contains("lockdown"));

    let mut in_a_namespace = Command::new("unshare");
    in_a_namespace
        .args(["-fp", "--mount-proc"])
        .arg(procfreq_path())
        .args(["-i", "300ms", "-n", "1"]);
    Watch::spawn(&mut in_a_namespace).wait().assert_complete();
    assert_eq!(run(&["--zones"], &["true"]).0.one("command").int("processes"), 1);
    assert_eq!(run(&[], &["true"]).0.one("command").int("processes"), 1);
}

#[test]
#[ignore = "for a guest"]
fn a_slow_core_dump_is_no_wait_for_memory() {
    in_guest();
    const PATTERN: &str = "/proc/sys/kernel/core_pattern";
    let before = fs::read(PATTERN).unwrap();
    fs::write(PATTERN, "|/bin/sleep 2").unwrap();
    let watch = Watch::start(&["-i", "1h"]);
    let spinner = Workload::start("spin 60000");
    sleep_ms(200);
    signal(spinner.pid(), rustix::process::Signal::ABORT);
    sleep_ms(1500);
    let recording = watch.stop();
    fs::write(PATTERN, before).unwrap();
    let slept = &recording.rows_of(spinner.pid())[0]["sleep_ns"];
    let [other, memory] = ["other", "memory"].map(|reason| slept[reason].as_u64().unwrap_or(0));
    assert!(other > 500 * MS && memory < other, "{slept}");
}

#[test]
#[ignore = "for a guest"]
fn debians_kernel_has_a_field_for_steal() {
    in_guest();
    let recording = Watch::record(&["-i", "10ms", "-n", "1"]);
    let reason = recording.one("start")["unavailable"]["steal"].to_string();
    assert!(!reason.contains("CONFIG_"), "{reason}");
}

fn calls_to(cpu: usize) -> u64 {
    let interrupts = fs::read_to_string("/proc/interrupts").unwrap();
    let line = interrupts.lines().find(|line| line.contains("Function call interrupts")).unwrap();
    line.split_whitespace().nth(1 + cpu).unwrap().parse().unwrap()
}

/// A guest has no other load that would send these interrupts.
#[test]
#[ignore = "for a guest"]
fn each_observed_cpu_is_interrupted_at_most_twice_an_interval_and_no_other_is() {
    in_guest();
    let _busy = Workload::start("spin 30000 cpu=1");
    let calls = |cpus| {
        let watch = Watch::spawn(
            Command::new("taskset")
                .arg("1")
                .arg(procfreq_path())
                .args(["-i", "100ms", "--cpu", cpus]),
        );
        sleep_ms(500);
        let before = calls_to(1);
        sleep_ms(3000);
        let count = calls_to(1) - before;
        watch.stop().assert_complete();
        count
    };
    let (observed, unobserved) = (calls("0-1"), calls("0"));
    println!("interrupts in 30 intervals: {observed} observed, {unobserved} not observed");
    // One call ends the CPU's slice, and on x86 another reads its clocks.
    assert!((15..=80).contains(&observed) && unobserved <= 2);
}

#[test]
#[ignore = "for a guest"]
fn many_cpus_work_within_a_soft_limit_of_64_descriptors() {
    set_online(5, false);
    // These CPUs are emulated in turns, so a spinner would hold up every call between two of them.
    let napper = Workload::start("nap 10000 20000 cpu=63");
    let limited = |limit: &str| {
        let mut command = Command::new("sh");
        command
            .args(["-c", &format!("ulimit {limit} 64; exec $0 -n 2 -e page-faults,cpu-clock")])
            .arg(procfreq_path());
        command
    };
    let recording = Watch::spawn(&mut limited("-Sn")).wait();
    recording.assert_complete();
    assert_eq!(cpus_of(&recording), [Vec::from_iter((0..64).filter(|&cpu| cpu != 5))]);
    let row = recording.intervals()[1].process(napper.pid());
    assert!(row["top_cpu"] == 63 && row["events"]["cpu_clock"].as_u64() > Some(0), "{}", row.0);

    let refusal = String::from_utf8(limited("-n").output().unwrap().stderr).unwrap();
    assert!(refusal.contains("needs 238 open files here and may have 64"), "{refusal}");
}

#[test]
#[ignore = "for a guest"]
fn lockdown_is_named_and_the_rest_still_works() {
    timed(|| {
        in_guest();
        fs::write("/sys/kernel/security/lockdown", "confidentiality").unwrap();
        let spinner = Workload::start("spin 30000");
        // The second run cannot see that the kernel is locked down, as in a container.
        for prelude in ["true", "umount /sys/kernel/security"] {
            let script = format!("{prelude}; exec $0 -i 300ms -n 1");
            let recording = Watch::spawn(
                Command::new("unshare").args(["-m", "sh", "-c", &script]).arg(procfreq_path()),
            )
            .wait();
            recording.assert_complete();
            assert!(
                recording.one("start")["unavailable"]["cgroup"]
                    .as_str()
                    .unwrap()
                    .contains("lockdown")
            );
            let row = recording.rows_of(spinner.pid())[0];
            assert!(row.get("cgroup").is_none(), "{}", row.0);
            assert_timing!(row.share("run_ns") > 0.5, "{}", row.0);
        }
    });
}

/// The pool of rows begins with room for about 4,200. Each kernel allocates the rest in its own way.
#[test]
#[ignore = "for a guest"]
fn the_tables_grow_while_the_collector_is_stopped() {
    const CHILDREN: usize = 6000;
    let watch = Watch::start(&["-i", "1h", "--fields", "ppid,exited,run_ns"]);
    signal(watch.pid(), rustix::process::Signal::STOP);
    let mut parent = Workload::start(&format!("vforks {CHILDREN}"));
    parent.finish();
    signal(watch.pid(), rustix::process::Signal::CONT);
    let recording = watch.stop();
    recording.assert_complete();
    let children = recording.of_type("process").filter(|row| row["ppid"] == parent.pid());
    assert_eq!(children.filter(|row| row["exited"] == true).count(), CHILDREN);
}
