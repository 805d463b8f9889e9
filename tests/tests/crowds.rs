//! Very many threads, forks and edges. `PROCFREQ_SCALE=10` makes the loads ten times as large.

use std::fs;

use procfreq_tests::cgroup::Cgroup;
use procfreq_tests::*;
use rustix::process::Signal;

fn scaled(count: u64) -> u64 {
    count * std::env::var("PROCFREQ_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

/// So many can starve the collector, so it is stopped meanwhile.
#[test]
fn thousands_of_threads_that_keep_changing_cpu_lose_nothing() {
    let watch = Watch::start(&[]);
    let mut hoppers = Workload::start(&format!("hop 2000 {}", scaled(3000).min(15_000)));
    signal(watch.pid(), Signal::STOP);
    hoppers.finish();
    signal(watch.pid(), Signal::CONT);
    let recording = watch.stop();
    assert!(recording.total(hoppers.pid(), "migrations") > 20_000);
    recording.assert_complete();
}

#[test]
fn a_long_interval_of_forks_by_cgroup_has_all_their_time_in_little_memory() {
    timed(|| {
        let (group, count) = (Cgroup::new("forks"), scaled(260_000));
        let watch = Watch::start(&["-i", "1h", "--by", "cgroup"]);
        let mut forker = Workload::start(&format!("vforks {count} cpu={}", last_cpu()));
        signal(forker.pid(), Signal::STOP);
        sleep_ms(50);
        group.admit("cgroup.procs", forker.pid());
        signal(forker.pid(), Signal::CONT);
        forker.finish();
        let status = fs::read_to_string(format!("/proc/{}/status", watch.pid())).unwrap();
        let recording = watch.stop();
        recording.assert_complete();

        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        let peak_kib: u64 = peak.trim_end_matches("kB").trim().parse().unwrap();
        assert!(peak_kib < 80_000, "{peak_kib} KiB");
        let sum = |key| group.sum(&recording, "cgroup", key);
        assert!(sum("processes") > count * 9 / 10);
        assert_time_near("CPU time", sum("user_ns") + sum("sys_ns"), group.usage_ns(), 0.02);
        assert_time_near("run time", sum("run_ns") - sum("steal_ns"), group.usage_ns(), 0.1);
    });
}

/// Sixty tasks that wait behind each other make far more edges than rows.
#[test]
fn a_full_pool_of_edges_is_counted_and_costs_the_books_nothing() {
    let watch = Watch::start(&["-i", "1h", "--by", "thread", "--max-rows", "600"]);
    signal(watch.pid(), Signal::STOP);
    let nappers = (0..60).map(|_| Workload::start("nap 400 200 cpu=0 nice=-5")).collect::<Vec<_>>();
    let pids: Vec<u32> =
        nappers.into_iter().map(|mut napper| (napper.finish(), napper.pid()).1).collect();
    signal(watch.pid(), Signal::CONT);
    let recording = watch.stop();
    recording.assert_balanced();
    let summary = recording.one("summary");
    assert!(summary["lost"]["waits_full"].is_u64(), "{}", summary.0);
    assert_eq!(summary.int("unattributed_ns"), 0);
    for row in recording.of_type("thread").filter(|row| pids.contains(&(row.int("pid") as u32))) {
        let slept: u64 =
            row["sleep_ns"].as_object().unwrap().values().flat_map(|it| it.as_u64()).sum();
        assert_eq!(slept, row.int("idle_ns"), "{}", row.0);
        assert!(row["sleep_ns"]["timer"].as_u64().unwrap() > 400 * 100_000, "{}", row.0);
    }
}

/// Their rows lie past the pool's array, and so many share a bucket that a search would miss them.
#[test]
fn thousands_of_threads_on_one_cpu_keep_their_rows_while_the_collector_is_stopped() {
    let watch = Watch::start(&["-i", "1h"]);
    signal(watch.pid(), Signal::STOP);
    let crowd = Workload::start(&format!("crowd 60000 20000 cpu={}", last_cpu()));
    sleep_ms(3000);
    drop(crowd);
    signal(watch.pid(), Signal::CONT);
    let recording = watch.stop();
    assert_eq!(recording.one("summary").int("unattributed_ns"), 0);
}

/// Threads past the 8,192nd have their entries in the part of the table that grows.
#[test]
fn a_process_that_comes_after_thousands_of_threads_is_measured_alike() {
    timed(|| {
        let watch = Watch::start(&["-i", "1h"]);
        let _crowd = Workload::start("sleep 20000 10000");
        let mut napper = Workload::start(&format!("nap 500 1000 cpu={}", last_cpu()));
        let own_count = napper.finish()[0];
        let recording = watch.stop();
        recording.assert_complete();
        let row = recording.rows_of(napper.pid())[0];
        assert_near("wakeups", row.int("wakeups"), own_count, 0.02);
        assert!(row["sleep_ns"]["timer"].as_u64().unwrap() > 450 * MS, "{}", row.0);
        assert_eq!((&row["exited"], &row["program"]), (&true.into(), &"workload".into()));
    });
}
