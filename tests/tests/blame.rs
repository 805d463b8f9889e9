//! Who held the CPU that a thread waited for, against the holders' own CPU time and the kernel's
//! count of the wait.

use procfreq_tests::*;

fn behind(recording: &Recording, victim: u32, holder: u32) -> Vec<&Record> {
    let waits = recording.of_type("wait").filter(|wait| wait["reason"] == "cpu");
    waits.filter(|wait| wait["pid"] == victim && wait["on_pid"] == holder).collect()
}

fn sum(waits: &[&Record], key: &str) -> u64 {
    waits.iter().map(|wait| wait.int(key)).sum()
}

/// The kernel's time on a run queue for a task, and its count of turns on a CPU.
fn schedstat(pid: u32) -> [u64; 2] {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/schedstat")).unwrap();
    [1, 2].map(|index| stat.split_whitespace().nth(index).unwrap().parse().unwrap())
}

#[test]
fn short_bursts_get_the_blame_beside_a_steady_hog() {
    timed(|| {
        let cpu = last_cpu();
        let hog = Workload::start(&format!("spin 60000 cpu={cpu} nice=19"));
        let victim = Workload::start(&format!("spin 60000 cpu={cpu} nice=-10"));
        let watch = Watch::start(&["-i", "300ms"]);
        let mut bursts = Workload::start(&format!("cycle 2000 3 50 1 0 cpu={cpu} fifo=10"));
        let own_time = bursts.finish()[0];
        let recording = watch.stop();
        recording.assert_complete();

        let waits = behind(&recording, victim.pid(), bursts.pid());
        assert_time_near("behind the bursts", sum(&waits, "wait_ns"), own_time, 0.1);
        assert_time_near("waits behind them", sum(&waits, "waits"), 40, 0.15);
        let middle = waits[waits.len() / 2];
        assert_eq!((&middle["on_policy"], middle.int("cpu")), (&"fifo".into(), cpu as u64));
        assert_time_near("the longest", middle.int("wait_max_ns"), 3 * MS, 0.2);
        let behind_hog = sum(&behind(&recording, victim.pid(), hog.pid()), "wait_ns");
        assert_timing!(behind_hog < own_time / 4, "{behind_hog}");
        let rows = recording.rows_of(victim.pid());
        let in_bucket: u64 = rows.iter().filter_map(|row| row["runq_hist"]["4096"].as_u64()).sum();
        assert_timing!(in_bucket >= 34, "{in_bucket} waits of 2 to 4 ms");
    });
}

#[test]
fn a_thread_that_never_gets_the_cpu_has_its_holder_in_every_interval() {
    timed(|| {
        let cpu = last_cpu();
        let victim = Workload::start(&format!("spin 60000 cpu={cpu} fifo=1"));
        let holder = Workload::start(&format!("spin 700 fifo=10 cpu={cpu}"));
        let recording = Watch::record(&["-i", "100ms", "-n", "3"]);
        for interval in recording.intervals() {
            let waits = interval.of_type("wait").filter(|wait| wait["pid"] == victim.pid());
            let behind = waits.filter(|wait| wait["on_pid"] == holder.pid());
            let share: f64 = behind.map(|wait| wait.share("wait_ns")).sum();
            assert_timing!(share > 0.4, "{share} of {interval:?}");
        }
    });
}

/// Each wait lies behind more turns than the programs keep.
#[test]
fn a_wait_behind_many_tasks_is_divided_among_them() {
    timed(|| {
        let line = format!("spin 60000 cpu={} nice=-15", last_cpu());
        let crowd: Vec<_> = (0..12).map(|_| Workload::start(&line)).collect();
        let recording = Watch::record(&["-i", "2s", "-n", "1"]);
        let victim = crowd[0].pid();
        for holder in &crowd[1..] {
            let waited = sum(&behind(&recording, victim, holder.pid()), "wait_ns");
            assert_time_near("one holder", waited, recording.total(holder.pid(), "run_ns"), 0.25);
        }
        let all: Vec<_> = recording.of_type("wait").filter(|wait| wait["pid"] == victim).collect();
        assert_near("all edges", sum(&all, "wait_ns"), recording.total(victim, "runq_ns"), 0.005);
    });
}

#[test]
fn the_wait_without_the_wakeups_of_idle_cpus_is_the_kernels() {
    timed(|| {
        let watch = Watch::start(&["-i", "1h"]);
        let napper = Workload::start(&format!("nap 1500 500 cpu={}", last_cpu()));
        // Until it has exited. It is not reaped, so its counts can still be read.
        let pid = rustix::process::Pid::from_raw(napper.pid() as i32).unwrap();
        let until_exit =
            rustix::process::WaitIdOptions::EXITED | rustix::process::WaitIdOptions::NOWAIT;
        rustix::process::waitid(rustix::process::WaitId::Pid(pid), until_exit).unwrap();
        let [waited, turns] = schedstat(napper.pid());
        let recording = watch.stop();

        let row = recording.rows_of(napper.pid())[0];
        let counts = row["runq_hist"].as_object().unwrap().values();
        assert_near("waits", counts.flat_map(|count| count.as_u64()).sum(), turns, 0.01);
        let contention = row.int("runq_ns") - row.int("runq_wake_ns");
        assert_timing!(
            contention <= waited + turns * WAKEUP_DELIVERY,
            "the kernel has {waited}: {}",
            row.0
        );
        assert!(row.int("runq_wake_ns") > 0 || row.int("idle_exits") == 0, "{}", row.0);
    });
}
