//! Who wakes a task, and whom a CPU leaves idle for.

use procfreq_tests::*;

#[test]
fn a_timer_loop_is_woken_by_timers_and_ends_the_most_idle_periods() {
    timed(|| {
        let watch = Watch::start(&["-i", "1h", "--sort", "idle_exits"]);
        let mut napper = Workload::start(&format!("nap 1500 1000 cpu={}", last_cpu()));
        let own_count = napper.finish()[0];
        let recording = watch.stop();
        let row = recording.rows_of(napper.pid())[0];
        // A CPU goes idle between the naps only while nothing else wants it.
        let first = recording.of_type("process").next().unwrap();
        assert_timing!(first["pid"] == napper.pid() && row.int("idle_exits") >= 1000, "{}", row.0);

        assert_near("timer wakeups", row.int("wakeups_timer"), 1500, 0.02);
        assert_near("wakeups", row.int("wakeups"), own_count, 0.02);
        assert_eq!(
            row.int("wakeups"),
            row.int("wakeups_timer") + row.int("wakeups_irq") + row.int("wakeups_task")
        );
        assert!(row.int("idle_exits") <= row.int("switches"), "{}", row.0);

        let by_state: u64 = row["cstate_ns"]
            .as_object()
            .into_iter()
            .flat_map(|states| states.values())
            .map(|time| time.as_u64().unwrap())
            .sum();
        assert_eq!(by_state, row.int("idle_ended_ns"));
        let cpu = recording.of_type("cpu").find(|cpu| cpu["cpu"] == last_cpu()).unwrap();
        assert!(by_state <= cpu.int("idle_ns"), "{} {}", row.0, cpu.0);
        assert_timing!(by_state >= cpu.int("idle_ns") / 2, "{} {}", row.0, cpu.0);
        assert!(cpu.int("irq_ns") > 0, "{}", cpu.0);
        assert_timing!(
            cpu.int("irq_ns") + cpu.int("softirq_ns") < cpu.int("interval_ns") / 2,
            "{}",
            cpu.0
        );
    });
}

#[test]
fn the_ends_of_a_pipe_wake_each_other() {
    let watch = Watch::start(&["-i", "1h"]);
    let mut pair = Workload::start("pipe 5000");
    pair.finish();
    let recording = watch.stop();
    let row = recording.rows_of(pair.pid())[0];
    assert!(
        row.int("wakeups_task") >= 4000 && row.int("wakeups_timer") + row.int("wakeups_irq") < 100,
        "{}",
        row.0
    );
}

/// So many are timed by sampling. The oracle is the kernel's own count, from its tick.
#[test]
fn a_flood_of_local_packets_has_its_time_in_soft_interrupts() {
    let kernels_count = || {
        let stat = std::fs::read_to_string("/proc/stat").unwrap();
        let line = stat.lines().find(|line| line.starts_with(&format!("cpu{} ", last_cpu())));
        line.unwrap().split(' ').nth(7).unwrap().parse::<u64>().unwrap() * 10 * MS
    };
    timed(|| {
        let (watch, before) = (Watch::start(&["-i", "1h"]), kernels_count());
        Workload::start(&format!("tcp 600000 cpu={}", last_cpu())).finish();
        let expected = kernels_count() - before;
        let recording = watch.stop();
        let cpu = recording.of_type("cpu").find(|cpu| cpu["cpu"] == last_cpu()).unwrap();
        assert_time_near("time in soft interrupts", cpu.int("softirq_ns"), expected, 0.25);
    });
}
