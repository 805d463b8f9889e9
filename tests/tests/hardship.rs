//! Storms, full tables, stuck readers and other things that happen on a host in trouble.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use procfreq_tests::*;
use rustix::process::Signal;

fn lost(recording: &Recording, cause: &str) -> u64 {
    recording.of_type("summary").filter_map(|summary| summary["lost"][cause].as_u64()).sum()
}

#[test]
fn the_books_balance_in_a_storm_of_switches() {
    let loads = ["yield 100000000 cpu=0", "pipe 100000000", "pipe 100000000", "nap 1000000 10"]
        .map(Workload::start);
    let recording = Watch::record(&["-i", "10ms", "-d", "2s", "--by", "thread"]);
    drop(loads);
    recording.assert_complete();
    assert!(
        recording.of_type("summary").map(|summary| summary.int("switches")).sum::<u64>() > 5000
    );
}

#[test]
fn twenty_thousand_live_threads_are_all_accounted_for() {
    let watch =
        Watch::start(&["--by", "thread", "--fields", "pid,tid,run_ns,runq_ns,idle_ns,exited"]);
    let crowd = Workload::start("crowd 60000 20000");
    sleep_ms(2500);
    let pid = crowd.pid();
    drop(crowd);
    sleep_ms(200);
    let recording = watch.stop();
    recording.assert_complete();
    assert_eq!(
        recording
            .of_type("thread")
            .filter(|row| row["pid"] == pid && row["exited"] == true)
            .count(),
        20_000
    );
}

/// So many runnable threads can starve the collector, and one CPU can get them all.
#[test]
fn twenty_thousand_threads_can_exit_on_one_cpu_while_the_collector_cannot_run() {
    let cpu = last_cpu();
    let watch = Watch::start(&["--cpu", &format!("0,{cpu}")]);
    let crowd = Workload::start(&format!("crowd 60000 20000 cpu={cpu}"));
    sleep_ms(1200);
    signal(watch.pid(), Signal::STOP);
    let pid = crowd.pid();
    drop(crowd);
    signal(watch.pid(), Signal::CONT);
    sleep_ms(200);
    let recording = watch.stop();
    recording.assert_complete();
    assert_eq!(recording.rows_of(pid).last().unwrap()["exited"], true);
}

#[test]
fn tiny_tables_keep_the_books_and_say_what_was_lost() {
    timed(|| {
        let watch = Watch::start(&["-i", "100ms", "--max-threads", "300", "--max-rows", "16"]);
        let crowd = Workload::start("crowd 60000 400");
        sleep_ms(1200);
        drop(crowd);
        signal(watch.pid(), Signal::STOP);
        Workload::start("forks 200").finish();
        signal(watch.pid(), Signal::CONT);
        sleep_ms(300);
        let mut spinner = Workload::start("spin 600");
        spinner.finish();
        let recording = watch.stop();
        recording.assert_balanced();
        assert!(lost(&recording, "threads_full") > 0 && lost(&recording, "rows_full") > 0);
        assert!(
        recording
            .of_type("summary")
            .all(|summary| summary.int("unattributed_ns") == 0 || summary.int("lost_total") > 0)
    );
        assert!(recording.of_type("summary").any(|summary| summary.int("unattributed_ns") > 0));
        assert_timing!(
            recording.total(spinner.pid(), "run_ns") + recording.total(spinner.pid(), "runq_ns")
                > 400 * MS,
            "a later spinner appears normally"
        );
    });
}

#[test]
fn cpus_has_no_table_that_tasks_could_fill() {
    let before_the_start = page_faults();
    let watch = Watch::start(&["cpus", "-e", "page-faults", "--max-threads=1", "--max-rows=16"]);
    signal(watch.pid(), Signal::STOP);
    let before = page_faults();
    Workload::start("forks 2000").finish();
    let faults = page_faults() - before;
    signal(watch.pid(), Signal::CONT);
    let recording = watch.stop();
    let at_most = page_faults() - before_the_start;
    recording.assert_complete();
    let counts = recording.of_type("cpu").map(|cpu| cpu["events"]["page_faults"].as_u64().unwrap());
    // Other tasks fault too, in the moments between the kernel's count and procfreq's.
    let counted: u64 = counts.sum();
    assert!(
        (faults * 9 / 10..=at_most * 11 / 10).contains(&counted),
        "{counted}, for {faults} to {at_most}"
    );
}

/// On all CPUs since the boot.
fn page_faults() -> u64 {
    let counts = fs::read_to_string("/proc/vmstat").unwrap();
    counts.lines().find_map(|line| line.strip_prefix("pgfault ")).unwrap().parse().unwrap()
}

#[test]
fn exits_that_are_lost_on_an_unobserved_cpu_are_counted() {
    let watch = Watch::start(&["-i", "100ms", "--cpu", "0", "--max-rows", "16"]);
    signal(watch.pid(), Signal::STOP);
    Workload::start(&format!("forks 400 cpu={}", last_cpu())).finish();
    signal(watch.pid(), Signal::CONT);
    sleep_ms(200);
    assert!(lost(&watch.stop(), "rows_full") >= 400 - 3 * 32);
}

#[test]
fn a_stopped_collector_makes_one_long_interval() {
    timed(|| {
        let spinner = Workload::start(&format!("spin 20000 cpu={}", last_cpu()));
        let watch = Watch::start(&["-i", "100ms"]);
        signal(watch.pid(), Signal::STOP);
        sleep_ms(1500);
        signal(watch.pid(), Signal::CONT);
        sleep_ms(300);
        let recording = watch.stop();
        recording.assert_complete();
        let row = recording
            .rows_of(spinner.pid())
            .into_iter()
            .max_by_key(|row| row.int("interval_ns"))
            .unwrap();
        assert!(row.share("idle_ns") < 0.001, "{}", row.0);
        assert_timing!(
            row.int("interval_ns") >= 1400 * MS && row.share("run_ns") > 0.2,
            "{}",
            row.0
        );
    });
}

fn resident_kib(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))
        .unwrap()
        .trim_end_matches("kB")
        .trim()
        .parse()
        .unwrap()
}

#[test]
fn a_reader_that_stalls_loses_no_time_and_costs_no_memory() {
    timed(|| {
        let server = Workload::start("cycle 60000 25 100 2 0");
        let mut child =
            procfreq(&["-i", "10ms", "-d", "32s"]).stdout(Stdio::piped()).spawn().unwrap();
        sleep_ms(3000);
        let before = resident_kib(child.id());
        sleep_ms(28_000);
        let growth = resident_kib(child.id()).saturating_sub(before);
        let mut text = String::new();
        child.stdout.take().unwrap().read_to_string(&mut text).unwrap();
        assert!(child.wait().unwrap().success());

        let recording = Recording::parse(&text);
        recording.assert_complete();
        assert_time_near(
            "all intervals",
            recording.of_type("summary").map(|summary| summary.int("interval_ns")).sum(),
            32_000 * MS,
            0.005,
        );
        let row = recording
            .rows_of(server.pid())
            .into_iter()
            .max_by_key(|row| row.int("interval_ns"))
            .unwrap();
        assert_timing!(
            row.int("interval_ns") > 28_000 * MS && (row.share("idle_ns") - 0.75).abs() < 0.05,
            "{}",
            row.0
        );
        // Whatever else starts on the host meanwhile is owed its row.
        let rows = recording.of_type("process").filter(|other| other["seq"] == row["seq"]).count();
        assert!(growth < 1024 + 2 * rows as u64, "{growth} KiB more, for {rows} rows");
    });
}

#[test]
fn a_stuck_reader_does_not_keep_it_from_stopping() {
    let mut child =
        procfreq(&["-i", "10ms", "--by", "thread"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut out = BufReader::new(child.stdout.take().unwrap());
    out.read_line(&mut String::new()).unwrap();
    sleep_ms(1500);
    signal(child.id(), Signal::TERM);
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

/// With an interval of an hour, waiting for the next write would hang the test.
#[test]
fn a_closed_pipe_ends_it_quietly_before_the_next_write() {
    let mut child = procfreq(&["-i", "1h", "-d", "60s"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let has_ended = (0..1000).any(|_| {
        sleep_ms(10);
        child.try_wait().unwrap().is_some()
    });
    let output = child.wait_with_output().unwrap();
    assert_eq!((has_ended, output.status.code(), output.stderr.len()), (true, Some(0), 0));
}

#[test]
fn two_collectors_agree() {
    timed(|| {
        let watches = [Watch::start(&["-i", "70ms"]), Watch::start(&["-i", "1h"])];
        let mut workload = Workload::start("cycle 800 5 10 2 0");
        workload.finish();
        sleep_ms(50);
        let [first, second] = watches.map(Watch::stop);
        [&first, &second].into_iter().for_each(Recording::assert_complete);
        assert_time_near(
            "run time",
            first.total(workload.pid(), "run_ns"),
            second.total(workload.pid(), "run_ns"),
            0.02,
        );
        assert_eq!(
            first.total(workload.pid(), "switches"),
            second.total(workload.pid(), "switches")
        );
    });
}

#[test]
fn in_a_pid_namespace_it_lists_that_namespace_under_its_own_pids() {
    timed(|| {
        let _outsider = Workload::start("spin 20000 name=outsider");
        let script = "$1 spin 20000 name=insider > /dev/null & exec $0 -i 300ms -n 2";
        let mut command = Command::new("unshare");
        let recording = Watch::spawn(
            command
                .args(["-fp", "--mount-proc", "sh", "-c", script])
                .arg(procfreq_path())
                .arg(workload_path()),
        )
        .wait();
        recording.assert_complete();
        let interval = recording.intervals()[1];
        let mut rows: Vec<_> = interval
            .of_type("process")
            .map(|row| (row.int("pid"), row["comm"].as_str().unwrap(), row["ppid"].as_u64()))
            .collect();
        rows.sort_unstable();
        assert_eq!(rows, [(1, "procfreq", None), (2, "insider", Some(1))]);
        assert_timing!(interval.summary().share("unlisted_ns") > 0.3, "{}", interval.summary().0);
        let own_namespace =
            std::os::unix::fs::MetadataExt::ino(&fs::metadata("/proc/self/ns/pid").unwrap());
        assert_ne!(recording.one("start").int("pid_namespace"), own_namespace);
    });
}

#[test]
fn two_capabilities_are_enough() {
    use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
    let spinner = Workload::start("spin 20000");
    let mut command = procfreq(&["-i", "200ms", "-n", "1", "-e", "page-faults"]);
    // Root gains the bounding set on exec, and nothing more.
    let drop_the_rest = || {
        let others = CapabilitySet::all() - CapabilitySet::BPF - CapabilitySet::PERFMON;
        others
            .iter_names()
            .try_for_each(|(_, capability)| remove_capability_from_bounding_set(capability))
            .map_err(Into::into)
    };
    // SAFETY: the closure only makes system calls.
    let watch = Watch::spawn(unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut command, drop_the_rest)
    });
    assert!(
        fs::read_to_string(format!("/proc/{}/status", watch.pid()))
            .unwrap()
            .contains("CapEff:\t000000c000000000")
    );
    let recording = watch.wait();
    recording.assert_complete();
    let row = recording.rows_of(spinner.pid())[0];
    assert!(row.share("idle_ns") < 0.01 && row["cgroup"].is_string(), "{}", row.0);
    // Debian's kernels can keep perf events for CAP_SYS_ADMIN alone.
    assert!(
        row["events"]["page_faults"].is_u64()
            || recording.one("start")["unavailable"]["event_page_faults"].is_string()
    );
    assert!(row["mhz"].is_u64() || guest().is_some());
}

#[test]
fn sigkill_leaves_nothing_in_the_kernel() {
    let watch = Watch::start(&["-e", "page-faults"]);
    let ids = |key: &str| -> Vec<u32> {
        let infos = fs::read_dir(format!("/proc/{}/fdinfo", watch.pid()))
            .unwrap()
            .filter_map(|entry| fs::read_to_string(entry.unwrap().path()).ok());
        infos
            .filter_map(|info| {
                info.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok())
            })
            .collect()
    };
    let (programs, maps) = (ids("prog_id:"), ids("map_id:"));
    assert!(programs.len() >= 10 && maps.len() >= 10);
    drop(watch);
    // The kernel frees them after a grace period. The perf events go with their maps.
    let is_gone = || {
        aya::programs::loaded_programs().flatten().all(|program| !programs.contains(&program.id()))
            && aya::maps::loaded_maps().flatten().all(|map| !maps.contains(&map.id()))
    };
    assert!((0..200).any(|_| {
        sleep_ms(50);
        is_gone()
    }));
}
