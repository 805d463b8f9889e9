//! Processes that are born, renamed, replaced and gone between two reports.

use std::collections::HashMap;

use procfreq_tests::*;

/// Checks that each child of `forks` has one `exited` row, under its own name.
fn assert_each_exits_once(recording: &Recording, parent: u32, count: usize) {
    let mut exits = HashMap::new();
    for row in recording.of_type("process").filter(|row| row["ppid"] == parent) {
        assert!(!exits.contains_key(&row["process_key"]), "a row after the exit: {}", row.0);
        if row["exited"] == true {
            exits.insert(&row["process_key"], row["comm"].as_str().unwrap());
        }
    }
    let mut numbers: Vec<usize> = exits
        .values()
        .map(|name| name.strip_prefix("short-").expect(name).parse().unwrap())
        .collect();
    numbers.sort_unstable();
    assert!(numbers.iter().copied().eq(0..count), "{} exits of {count}", numbers.len());
}

fn fork_under(options: &[&str], count: usize) {
    let watch = Watch::start(options);
    let mut parent = Workload::start(&format!("forks {count}"));
    parent.finish();
    sleep_ms(50);
    let recording = watch.stop();
    recording.assert_complete();
    assert_each_exits_once(&recording, parent.pid(), count);
}

#[test]
fn each_short_process_exits_once_under_its_own_name() {
    let count = if guest().is_some() { 300 } else { 2000 };
    fork_under(&[], count);
    fork_under(&["-i", "10ms"], count);
}

/// More than there are PIDs on many hosts, so they are reused.
#[test]
fn a_storm_of_forks_loses_none() {
    fork_under(&["--fields", "ppid,comm,process_key,exited,run_ns"], 100_000);
}

#[test]
fn a_process_that_lives_between_two_reports_is_reported_once_and_whole() {
    timed(|| {
        let watch = Watch::start(&["-i", "1h"]);
        let mut workload = Workload::start("spin 300");
        let kernel = workload.finish()[0];
        sleep_ms(50);
        let recording = watch.stop();
        let [row] = recording.rows_of(workload.pid())[..] else { panic!("{recording:?}") };
        assert_eq!(row["exited"], true);
        assert_time_near(
            "run time",
            row.own_run(),
            kernel,
            if guest().is_some() { 0.2 } else { 0.02 },
        );
        assert_timing!(
            row.int("idle_ns") < row.int("run_ns") / 4,
            "its idle time must end with it: {}",
            row.0
        );
    });
}

#[test]
fn a_reused_pid_is_another_process() {
    timed(|| {
        // The next PID can be set only for a namespace of our own.
        let script = format!(
        "{procfreq} -i 1h -o $0 & until [ -s $0 ]; do kill -0 $! || exit 1; sleep 0.05; done
         sleep 0.3
         for time in 200 20; do echo 4241 > /proc/sys/kernel/ns_last_pid; {workload} spin $time name=twin; done
         sleep 0.1; kill -TERM $!; wait",
        procfreq = procfreq_tests::procfreq_path().display(),
        workload = procfreq_tests::workload_path(),
    );
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("out");
        let mut command = std::process::Command::new("unshare");
        assert!(
            command
                .args(["-fp", "--mount-proc", "sh", "-c", &script])
                .arg(&file)
                .output()
                .unwrap()
                .status
                .success()
        );
        let recording = Recording::parse(&std::fs::read_to_string(file).unwrap());
        let [first, second] = recording.rows_of(4242)[..] else { panic!("{recording:?}") };
        assert_ne!(first["process_key"], second["process_key"]);
        assert!(first["started_at"].as_str() < second["started_at"].as_str());
        let life = |row: &Record| row.int("run_ns") + row.int("runq_ns");
        assert_timing!(life(first) > life(second) + 100 * MS, "{first:?} {second:?}");
    });
}

#[test]
fn exec_from_a_second_thread_keeps_one_process() {
    timed(|| {
        let watch = Watch::start(&["-i", "100ms"]);
        let mut workload = Workload::start("exec-from-thread 300");
        let kernel = workload.finish()[0];
        sleep_ms(50);
        let recording = watch.stop();
        recording.assert_complete();
        let rows = recording.rows_of(workload.pid());
        let exited: Vec<_> = rows.iter().map(|row| row["exited"] == true).collect();
        assert!(
            exited.ends_with(&[false, true])
                && exited.iter().filter(|exited| **exited).count() == 1,
            "{exited:?}"
        );
        assert!(rows.iter().all(|row| row["process_key"] == rows[0]["process_key"]));
        assert!(
            rows.iter().any(|row| row["comm"] == "workload")
                && rows[rows.len() - 1]["comm"] == "replaced"
        );
        assert_time_near("run time", rows.iter().map(|row| row.own_run()).sum(), kernel, 0.1);
    });
}

#[test]
fn a_process_outlives_its_first_thread() {
    let watch = Watch::start(&["-i", "100ms"]);
    let mut workload = Workload::start("outlive-leader 500");
    workload.finish();
    sleep_ms(50);
    let recording = watch.stop();
    let rows = recording.rows_of(workload.pid());
    let (last, earlier) = rows.split_last().unwrap();
    assert!(
        last["exited"] == true
            && earlier.len() >= 3
            && earlier.iter().all(|row| row["exited"] == false),
        "{rows:?}"
    );
}

#[test]
fn an_exit_on_another_cpu_still_ends_the_rows() {
    let watch = Watch::start(&["-i", "50ms", "--cpu", "0"]);
    let mut mover = Workload::start("spin 700 cpu=0");
    let mut outsider = Workload::start("nap 1 1000 cpu=1");
    sleep_ms(150);
    let mut other = rustix::thread::CpuSet::new();
    other.set(1);
    rustix::thread::sched_setaffinity(rustix::process::Pid::from_raw(mover.pid() as i32), &other)
        .unwrap();
    mover.finish();
    outsider.finish();
    sleep_ms(50);
    let recording = watch.stop();
    recording.assert_complete();
    let rows = recording.rows_of(mover.pid());
    let last = rows[rows.len() - 1];
    assert_eq!(
        (
            rows.iter().filter(|row| row["exited"] == true).count(),
            &last["exited"],
            last.int("run_ns")
        ),
        (1, &true.into(), 0)
    );
}
