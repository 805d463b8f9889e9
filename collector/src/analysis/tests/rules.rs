//! The harms other than waits for a CPU.

use super::*;

#[test]
fn healthy_work_gets_no_finding() {
    let spinner = task(1, 990, 10, json!({"mhz": 3400, "steal_ns": 20}));
    let ticker = task(2, 8, 30, json!({"mhz": 800, "wakeups": 950, "wakeups_timer": 950}));
    let server = json!({"wakeups": 90_000, "idle_exits": 90_000, "steal_ns": 200});
    let copier =
        task(4, 200, 0, json!({"wakeups": 30_000, "idle_exits": 30_000, "blocked_ns": 800}));
    let done = task(5, 1, 0, json!({"exited": true, "signal": 15}));
    let rows = [spinner, ticker, task(3, 500, 0, server), copier, done];
    expect(vec![second(rows, [sleep(4, "disk", "write", 800, 30_000)]); 100], &[]);
}

#[test]
fn a_slow_disk_is_found_though_its_time_is_spread() {
    let rows = Vec::from_iter(
        (1..=16).map(|pid| task(pid, 1, 0, json!({"comm": "db", "blocked_ns": 60}))),
    );
    let waits = (1..=16).flat_map(|pid| {
        [sleep(pid, "disk", "fdatasync", 60, 3), sleep(pid, "futex", "futex", 900, 9)]
    });
    assert_eq!(
        expect([second(rows, Vec::from_iter(waits))], &[(Blocked, 960, Some(1), None)]),
        "db (16 processes, such as pid 1) was blocked for 960ms within 1.00s and ran 16.0ms; 100% of \
         that waiting for the disk, in fdatasync, 20.0ms each time."
    );
}

#[test]
fn a_crowd_in_vfork_is_one_finding() {
    let rows = Vec::from_iter(
        (1..=200).map(|pid| task(pid, 0, 0, json!({"comm": "x", "blocked_ns": 1000}))),
    );
    let waits = Vec::from_iter((1..=200).map(|pid| sleep(pid, "child", "vfork", 1000, 0)));
    let findings = analyse(vec![second(rows, waits); 3]).findings();
    let [finding] = &findings[..] else { panic!("{findings:#?}") };
    assert!(finding.processes == Some(200) && finding.message.contains("children"), "{finding:?}");
}

#[test]
fn thrashing_is_neither_blocked_nor_a_storm() {
    let keys =
        json!({"blocked_ns": 700, "major_faults": 9000, "wakeups": 9000, "wakeups_timer": 9000});
    let interval = second([task(1, 300, 0, keys)], [sleep(1, "memory", "", 700, 100)]);
    let message = expect([interval], &[(MemoryPressure, 700, Some(1), None)]);
    assert!(message.contains("9000 major faults a second"), "{message}");
}

#[test]
fn a_cold_start_counts_only_in_a_run_that_is_as_short() {
    let cold = second([task(1, 300, 0, Value::Null)], [sleep(1, "memory", "", 150, 100)]);
    expect([cold.clone()], &[(MemoryPressure, 150, Some(1), None)]);
    expect([vec![cold], vec![second([], []); 29]].concat(), &[]);
}

#[test]
fn retries_of_a_lock_and_a_few_1_ms_loops_are_no_storm() {
    let woken = |pid, run, wakeups: u64, reason: &str| {
        let keys = json!({"comm": "x", "wakeups": wakeups, "wakeups_timer": wakeups, "sleep_ns": {reason: MS}});
        task(pid, run, 0, keys)
    };
    expect([second([woken(1, 1100, 19_000, "futex")], [])], &[]);
    expect([second([woken(1, 100, 19_000, "futex")], [])], &[(WakeupStorm, 100, Some(1), None)]);
    let loops =
        |count| [second(Vec::from_iter((1..=count).map(|pid| woken(pid, 5, 950, "timer"))), [])];
    expect(loops(3), &[]);
    let one_of_ten = (1..=10).map(|pid| woken(pid, 5, if pid == 1 { 15_000 } else { 1 }, "timer"));
    expect([second(Vec::from_iter(one_of_ten), [])], &[(WakeupStorm, 50, Some(1), None)]);
    expect(loops(30), &[(WakeupStorm, 150, Some(1), None)]);
}

#[test]
fn deaths_are_counted_across_minutes() {
    let death =
        |pid| second([task(pid, 10, 0, json!({"comm": "api", "exited": true, "signal": 9}))], []);
    let lives = (1..=3).flat_map(|pid| [vec![death(pid)], vec![second([], []); 200]].concat());
    let message = expect(lives, &[(Killed, 30, Some(1), None)]);
    assert!(message.contains("killed 3 times by SIGKILL"), "{message}");
}

fn alone(keys: Value) -> Interval {
    second([task(1, 1000, 0, keys)], [])
}

#[test]
fn a_slow_clock_is_given_with_its_reason() {
    let mut interval = alone(json!({"mhz": 1200}));
    interval.cpus.push(record(
        json!({"cpu": 0, "core_type": "atom"}),
        json!({"limited_by": {"thermal": true}}),
    ));
    let message = expect([interval], &[(LowFrequency, 600, Some(1), None)]);
    assert!(
        ["1200 MHz", "atom", "nominal 3000", "thermal"].iter().all(|part| message.contains(part))
    );
    expect([alone(json!({"mhz": 2300, "mhz_error": 200}))], &[]);
}

#[test]
fn windows_get_the_limits_and_smis_of_their_interval() {
    let mut analysis = analyse(vec![alone(json!({"mhz": 1200})); 2]);
    let cpu = record(json!({"cpu": 0, "smi": 40}), json!({"limited_by": {"power": true}}));
    analysis.add_hardware(&Interval {
        interval_ns: Nanos(2000 * MS),
        cpus: vec![cpu],
        ..Interval::default()
    });
    let findings = analysis.findings();
    assert_eq!(gists(&findings), [(LowFrequency, 1200, Some(1), None), (Smi, 6, None, None)]);
    assert!(findings[0].message.ends_with("limited by power."), "{findings:?}");
}

#[test]
fn a_good_mean_does_not_hide_a_slow_fifth() {
    let keys = json!({"mhz": 2600, "mhz_hist": {"700": 200 * MS, "3000": 800 * MS}});
    expect(vec![alone(keys); 4], &[(LowFrequency, 600, Some(1), None)]);
}

#[test]
fn the_end_of_turbo_is_a_finding_only_under_a_limit() {
    let [turbo, plain] = [5000, 3500].map(|mhz| alone(json!({"mhz": mhz})));
    expect([turbo.clone(), plain.clone(), plain], &[]);
    let limited = alone(json!({"mhz": 3500, "limited_by": {"power": true}}));
    expect([turbo, limited.clone(), limited], &[(LowFrequency, 600, Some(1), None)]);
}

#[test]
fn findings_of_all_kinds_are_ranked_by_cost() {
    let storm = json!({"wakeups": 5000, "wakeups_timer": 5000, "idle_exits": 500});
    let rows = [
        task(1, 20, 0, storm),
        task(2, 900, 0, json!({"steal_ns": 300})),
        task(3, 0, 0, json!({"blocked_ns": 1000})),
    ];
    let mut interval = second(rows, []);
    let cpu = |cpu| record(json!({"cpu": cpu, "smi": 40, "steal_ns": 300 * cpu}), Value::Null);
    interval.cpus = [0, 1].map(cpu).into();
    let expected = [
        (Blocked, 1000, Some(3), None),
        (Steal, 300, Some(2), None),
        (WakeupStorm, 20, Some(1), None),
        (Smi, 6, None, None),
    ];
    expect([interval.clone()], &expected);
    let chosen = analyse([interval.clone()]).findings_about(|row| row.pid == Some(2));
    assert_eq!(gists(&chosen), [expected[1], expected[3]]);
    interval.rows.clear();
    expect([interval], &[(Steal, 300, None, None), expected[3]]);
}

#[test]
fn the_all_clear_leaves_out_a_sleep_that_is_nothing_beside_the_run_time() {
    let tells_of = |asleep: u64| {
        let row = json!({"comm": "ld", "run_ns": 12_000_000, "sleep_ns": {"disk": asleep}});
        crate::analysis::all_clear([&serde_json::from_value(row).unwrap()]).contains("in disk")
    };
    assert_eq!([9_000, 3_000_000].map(tells_of), [false, true]);
}

#[test]
fn the_all_clear_adds_up_a_loop_of_short_commands() {
    let rows = (2..100).map(|pid| task(pid, 10, 0, json!({"comm": "git"})));
    let text = all_clear(&Vec::from_iter(rows.chain([task(1, 30, 0, Value::Null)])));
    assert!(text.contains("git (98 processes, such as pid 99), which ran 980ms"), "{text}");
}
