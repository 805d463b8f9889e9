//! Waits for a CPU.

use super::*;

const NONE: Value = Value::Null;

#[test]
fn the_culprit_is_who_held_the_cpu_and_not_the_busiest() {
    let rows = [
        task(1, 0, 1000, NONE),
        task(2, 700, 0, NONE),
        task(3, 300, 0, NONE),
        task(4, 1000, 0, NONE),
    ];
    let waits = [behind(1, 2, 700, 0, json!({"on_policy": "fifo"})), behind(1, 3, 300, 0, NONE)];
    assert_eq!(
        expect([second(rows, waits)], &[(CpuContention, 1000, Some(1), Some(2))]),
        "p1 (pid 1) waited 1.00s for CPU 0, up to 700ms at a time, and never ran; p2 (pid 2), which \
         is real-time (SCHED_FIFO), caused 70% of that, p3 (pid 3) 30%."
    );
}

#[test]
fn without_wait_records_no_culprit_is_guessed() {
    let rows = [task(1, 400, 600, NONE), task(2, 600, 0, NONE)];
    let message = expect([second(rows, [])], &[(CpuContention, 600, Some(1), None)]);
    assert!(message.ends_with("the culprit was not recorded."), "{message}");
    let woken = task(1, 400, 600, json!({"switches": 50_000}));
    expect([second([woken], [])], &[]);
}

#[test]
fn wait_records_name_processes_that_have_no_row() {
    let names = json!({"program": "redis-server", "on_program": "xz"});
    let mut interval = second([], [behind(1, 2, 600, 200, names)]);
    let cgroup = record(json!({"cgroup": "/", "run_ns": 1000, "runq_ns": 600}), NONE);
    interval.rows = [(RowKind::Cgroup, vec![cgroup])].into();
    let message = expect([interval], &[(CpuContention, 600, Some(1), Some(2))]);
    assert!(
        message.starts_with("redis-server (pid 1)") && message.contains("xz (pid 2)"),
        "{message}"
    );
}

#[test]
fn a_hog_does_not_stand_beside_its_victim() {
    let rows = [task(1, 100, 900, NONE), task(2, 900, 8100, NONE)];
    let waits =
        [behind(1, 2, 900, 30, NONE), behind(2, 1, 900, 300, NONE), behind(2, 2, 7200, 300, NONE)];
    expect([second(rows, waits)], &[(CpuContention, 900, Some(1), Some(2))]);
    let alone = second([task(2, 1000, 8000, NONE)], [behind(2, 2, 8000, 300, NONE)]);
    let message = expect([alone], &[(CpuContention, 1000, Some(2), Some(2))]);
    assert!(message.ends_with("more runnable threads than CPUs, about 9 on 1.0."), "{message}");
}

#[test]
fn of_two_that_share_a_cpu_the_server_is_the_victim_unless_the_other_is_asked_about() {
    let rows = [task(1, 500, 480, json!({"wakeups": 900})), task(2, 500, 500, NONE)];
    let both = second(rows, [behind(1, 2, 480, 900, NONE), behind(2, 1, 500, 400, NONE)]);
    expect([both.clone()], &[(CpuContention, 480, Some(1), Some(2))]);
    let asked = analyse([both]).findings_about(|row| row.pid == Some(2));
    assert_eq!(gists(&asked), [(CpuContention, 500, Some(2), Some(1))]);
}

#[test]
fn a_job_that_yields_and_a_request_loop_are_healthy() {
    for priority in [json!({"nice": 19}), json!({"nice": 5}), json!({"policy": "idle"})] {
        let twin = Row { comm: Some("p2".into()), ..task(1, 20, 980, priority) };
        expect([second([twin, task(2, 980, 20, NONE)], [behind(1, 2, 980, 5, NONE)])], &[]);
    }
    let peer = |pid| task(pid, 500, 400, json!({"wakeups": 40_000, "idle_exits": 40_000}));
    let waits = [behind(1, 2, 400, 40_000, NONE), behind(2, 1, 400, 40_000, NONE)];
    expect([second([peer(1), peer(2)], waits)], &[]);
}

#[test]
fn preempting_a_batch_job_at_each_wakeup_is_no_contention() {
    let beside_batch = |hist| {
        let server = task(1, 500, 400, json!({"wakeups": 25_000, "runq_hist": hist}));
        [second([server, task(2, 500, 0, NONE)], [behind(1, 2, 400, 25_000, NONE)])]
    };
    expect(beside_batch(json!({"16": 24_998, "4096": 2})), &[]);
    expect(
        beside_batch(json!({"2": 24_900, "4096": 100})),
        &[(CpuContention, 400, Some(1), Some(2))],
    );
}

#[test]
fn the_steps_of_a_script_take_turns() {
    let step = |pid, comm: &str| task(pid, 4, 3, json!({"comm": comm, "exited": true}));
    let rows = (1..100).flat_map(|pid| [step(pid, "ls"), step(100 + pid, "sort")]);
    expect([second(Vec::from_iter(rows), [behind(101, 1, 300, 200, NONE)])], &[]);
}

#[test]
fn a_build_gets_one_finding() {
    let short = |pids: std::ops::Range<u32>, comm: &'static str, run, wait| {
        pids.map(move |pid| task(pid, run, wait, json!({"comm": comm, "exited": true, "ppid": 1})))
    };
    let make = task(1, 30, 300, json!({"runq_hist": {"32768": 9}}));
    let rows = short(10..110, "cc1", 18, 50).chain(short(200..300, "as", 1, 6)).chain([make]);
    let waits = [
        behind(10, 11, 4500, 900, NONE),
        behind(200, 10, 600, 100, NONE),
        behind(1, 10, 300, 9, NONE),
    ];
    let analysis = analyse([second(Vec::from_iter(rows), waits)]);
    let [finding] = &analysis.findings()[..] else { panic!("{:#?}", analysis.findings()) };
    assert!(finding.message.starts_with("cc1 (100 processes, such as pid"), "{finding:?}");
    assert_eq!(finding.processes, Some(100));
}

fn stalled(count: u64, each: u64) -> Interval {
    let bucket = (each * 1000).next_power_of_two().to_string();
    let victim = task(
        1,
        400,
        count * each,
        json!({"wakeups": 9000, "runq_hist": {"8": 9000, bucket: count}}),
    );
    second([victim, task(2, count * each, 0, NONE)], [behind(1, 2, count * each, count, NONE)])
}

#[test]
fn few_long_waits_are_stalls() {
    assert_eq!(
        expect(vec![stalled(2, 30); 3], &[(Stall, 180, Some(1), Some(2))]),
        "p1 (pid 1) stalled 6 times for up to 30.0ms, waiting for CPU 0; p2 (pid 2) caused 100% of that."
    );
    expect([stalled(1, 200)], &[(Stall, 200, Some(1), Some(2))]);
    expect([stalled(2, 30)], &[]);
    expect(vec![stalled(5, 12); 3], &[]);
    expect(vec![stalled(20, 30); 3], &[(CpuContention, 1800, Some(1), Some(2))]);
}

#[test]
fn short_holders_in_a_row_make_a_stall_only_if_no_short_waits_explain_them() {
    let behind_workers = |hist| {
        let victim =
            task(1, 400, 64, json!({"wakeups": 9000, "runq_hist": hist, "runq_max_ns": 32}));
        let workers = (2..10).map(|pid| task(pid, 8, 0, json!({"comm": "worker"})));
        let waits = Vec::from_iter((2..10).map(|pid| behind(1, pid, 8, 2, NONE)));
        vec![second(Vec::from_iter(workers.chain([victim])), waits); 3]
    };
    let found =
        expect(behind_workers(json!({"8": 9000, "32768": 2})), &[(Stall, 192, Some(1), Some(2))]);
    assert!(found.contains("6 times for up to 32.0ms") && found.contains("worker (8"), "{found}");
    expect(behind_workers(json!({"8": 9000, "4096": 16, "32768": 2})), &[]);
}

#[test]
fn workers_that_mostly_wait_for_each_other_have_no_stall_without_a_culprit() {
    let worker = |pid| task(pid, 8, 28, json!({"comm": "worker", "runq_hist": {"32768": 1}}));
    let unnamed = behind(1, 0, 28, 1, json!({"on_pid": null}));
    let with = |waits: Vec<Wait>| vec![second(Vec::from_iter((1..=8).map(worker)), waits); 3];
    expect(with(vec![unnamed.clone()]), &[(Stall, 84, Some(1), None)]);
    expect(with(vec![unnamed, behind(2, 3, 196, 49, NONE)]), &[]);
}

#[test]
fn only_steal_from_the_holder_on_that_cpu_excuses_a_stall() {
    let with_steal = |from_cpu: u64, from_holder: u64| {
        let mut interval = stalled(2, 30);
        interval.cpus.push(record(json!({"cpu": 0, "steal_ns": from_cpu}), NONE));
        interval.rows.get_mut(&RowKind::Process).unwrap()[1].usage.steal_ns =
            Some(millis(from_holder));
        vec![interval; 3]
    };
    expect(with_steal(60, 4), &[(Stall, 180, Some(1), Some(2))]);
    expect(with_steal(1, 45), &[(Stall, 180, Some(1), Some(2))]);
    expect(with_steal(60, 45), &[]);
}

#[test]
fn a_little_throttling_does_not_hide_stalls_behind_a_real_time_task() {
    let behind_one_with = |policy: Value| {
        let keys = json!({"wakeups": 9000, "runq_hist": {"32768": 3}, "throttled_ns": 18});
        let rows = [task(1, 400, 78, keys), task(2, 60, 0, json!({"cgroup": "/b"}))];
        vec![second(rows, [behind(1, 2, 60, 2, policy), sleep(1, "quota", "", 18, 1)]); 3]
    };
    let found =
        expect(behind_one_with(json!({"on_policy": "fifo"})), &[(Stall, 180, Some(1), Some(2))]);
    assert!(found.contains("stalled 6 times"), "{found}");
    expect(behind_one_with(NONE), &[]);
}

#[test]
fn a_quota_on_an_ancestor_is_one_finding_that_names_it() {
    let service = |pid| {
        let keys = json!({"cgroup": format!("/s/{pid}"), "quota_cgroup": "/s", "quota_pct": 80, "throttled_ns": 700});
        task(pid, 50, 900 + u64::from(pid), keys)
    };
    let found =
        expect([second([1, 2, 3].map(service), [])], &[(QuotaThrottling, 700, Some(3), None)]);
    assert!(found.starts_with("A CPU quota throttled cgroup /s for 700ms"), "{found}");

    // A log has it again and again, each time under whoever has waited most.
    let rows = [1, 2, 3].map(service);
    let [first] = &analyse([second(rows.clone(), [])]).findings()[..] else { panic!() };
    let mut series = Series::default();
    series.add(first.clone());
    series.add(Finding { cgroup: Some("/s/2".into()), ..first.clone() });
    let filter = crate::record::Filter { cgroup: Some("/s/1".into()), ..Default::default() };
    assert_eq!(series.finish_with(|finding| filter.admits_finding(finding, rows.iter())).len(), 1);
}

#[test]
fn a_cpu_that_is_kept_for_interrupts_is_no_harm_to_tasks_elsewhere() {
    let peer = |pid| task(pid, 500, 400, json!({"wakeups": 40_000}));
    let waits = [behind(1, 2, 400, 40_000, NONE), behind(2, 1, 400, 40_000, NONE)];
    let mut interval = second([peer(1), peer(2)], waits);
    let cpu = |(cpu, soft)| record(json!({"cpu": cpu, "softirq_ns": soft}), NONE);
    interval.cpus = [(0, 10), (1, 450)].map(cpu).into();
    expect([interval], &[]);
}

#[test]
fn stalls_behind_a_real_time_task_stand_beside_an_ordinary_hog() {
    let mut both = stalled(2, 30);
    both.waits[0].on_policy = Some(crate::record::Policy::Fifo);
    both.waits.push(behind(1, 3, 400, 100, NONE));
    let rows = both.rows.get_mut(&RowKind::Process).unwrap();
    rows[0].usage.runq_hist.insert(4096, 100);
    rows.push(task(3, 400, 0, NONE));
    expect(
        vec![both; 3],
        &[(CpuContention, 1380, Some(1), Some(3)), (Stall, 180, Some(1), Some(2))],
    );
}

#[test]
fn throttled_time_is_not_contention_even_if_a_neighbour_uses_it() {
    let quota = json!({"comm": "web", "quota_pct": 20, "throttled_ns": 790, "throttled_periods": 9, "quota_periods": 10});
    let rows = [
        task(1, 120, 880, quota.clone()),
        task(2, 80, 800, quota),
        task(3, 800, 0, json!({"cgroup": "/b"})),
    ];
    let waits =
        [sleep(1, "quota", "", 780, 9), sleep(2, "quota", "", 700, 9), behind(1, 2, 100, 9, NONE)];
    for waits in [&waits[..], &[]] {
        assert_eq!(
            expect([second(rows.clone(), waits)], &[(QuotaThrottling, 790, Some(1), None)]),
            "A CPU quota of 20% throttled cgroup /a for 790ms, in 90% of its 10 periods; on average \
             2 threads spent it, and web (2 processes, such as pid 1) waited most."
        );
    }
}

#[test]
fn rows_by_name_have_no_quota_but_the_waits_do() {
    let row =
        |comm: &str, run, wait| record(json!({"comm": comm, "run_ns": run, "runq_ns": wait}), NONE);
    let wait = Wait {
        comm: Some("held".into()),
        cgroup: Some("/a".into()),
        ..sleep(1, "quota", "", 800, 10)
    };
    let rows = [(RowKind::Comm, vec![row("held", 200, 800), row("free", 1000, 0)])].into();
    expect([Interval { rows, ..second([], [wait]) }], &[(QuotaThrottling, 800, Some(1), None)]);
}

#[test]
fn throttling_that_is_booked_late_is_not_contention_either() {
    let tick = |tick| {
        let (run, throttled) =
            (if tick % 10 < 2 { 10 } else { 0 }, if tick % 10 == 0 { 80 } else { 0 });
        let limited = task(1, run, 10 - run, json!({"quota_pct": 20, "throttled_ns": throttled}));
        let rows = [limited, task(2, 10 - run, 0, json!({"cgroup": "/b"}))];
        Interval { interval_ns: Nanos(10 * MS), ..second(rows, []) }
    };
    expect((2..=101).map(tick), &[(QuotaThrottling, 800, Some(1), None)]);
}

#[test]
fn workers_that_queue_behind_interrupts_do_not_blame_each_other() {
    let rows = [1, 2, 3].map(|pid| task(pid, 330, 600, json!({"comm": "web"})));
    let mut interval = second(rows, [behind(1, 2, 1800, 600, NONE)]);
    expect([interval.clone()], &[(CpuContention, 990, Some(1), Some(1))]);
    interval.cpus.push(record(json!({"cpu": 0, "softirq_ns": 460}), NONE));
    assert_eq!(
        expect([interval.clone()], &[(InterruptLoad, 460, None, None)]),
        "Interrupt work, mostly soft interrupts, took 46% of CPU 0 for 1.00s, while web waited 1.80s for a CPU."
    );
    interval.waits = vec![behind(1, 2, 20, 600, NONE)];
    expect([interval], &[]);
}
