//! Findings from made-up intervals. Times in the helpers are milliseconds.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::record::FindingKind::*;
use crate::record::{Place, RowKind};
use crate::units::CpuId;

const MS: u64 = 1_000_000;

/// A record from its keys, with times in ms and `cycles` worked out from `mhz`.
fn record<T: serde::de::DeserializeOwned>(mut keys: Value) -> T {
    for (_, time) in
        keys.as_object_mut().unwrap().iter_mut().filter(|(key, _)| key.ends_with("_ns"))
    {
        *time = (time.as_u64().unwrap() * MS).into();
    }
    if let Some((mhz, run)) = keys["mhz"].as_u64().zip(keys["run_ns"].as_u64()) {
        (keys["cycles"], keys["measured_ns"]) = ((mhz * run / 1000).into(), run.into());
    }
    serde_json::from_value(keys).unwrap()
}

/// A process on CPU 0.
fn task(pid: u32, run: u64, wait: u64, more: Value) -> Row {
    let mut keys = json!({"pid": pid, "comm": format!("p{pid}"), "cgroup": "/a", "run_ns": run, "runq_ns": wait, "top_cpu": 0});
    keys.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    record(keys)
}

fn second(rows: impl Into<Vec<Row>>) -> Interval {
    let rows = [(RowKind::Process, rows.into())].into();
    Interval { interval_ns: Nanos(1000 * MS), rows, ..Interval::default() }
}

fn analyse(intervals: impl IntoIterator<Item = Interval>) -> Analysis {
    let mut analysis = Analysis::default();
    analysis.start(&Start { nominal_mhz: Some(3000), ..Start::default() });
    intervals.into_iter().for_each(|interval| analysis.add(&interval));
    analysis
}

/// Kind, cost, victim and culprit.
type Gist = (FindingKind, u64, Option<u32>, Option<u32>);

fn gists(findings: &[Finding]) -> Vec<Gist> {
    findings.iter().map(|f| (f.kind, (f.cost_ns.0 + MS / 2) / MS, f.pid, f.culprit_pid)).collect()
}

/// Checks the gists of the findings, and returns the first one's message.
#[track_caller]
fn expect(intervals: impl IntoIterator<Item = Interval>, expected: &[Gist]) -> String {
    let findings = analyse(intervals).findings();
    assert_eq!(gists(&findings), expected, "{findings:#?}");
    findings.into_iter().next().map(|finding| finding.message).unwrap_or_default()
}

#[test]
fn healthy_work_gets_no_finding() {
    let spinner = task(1, 990, 10, json!({"mhz": 3400, "steal_ns": 20}));
    let ticker = task(2, 8, 30, json!({"mhz": 800, "wakeups": 950, "wakeups_timer": 950}));
    let server = json!({"top_cpu": 1, "mhz": 2900, "wakeups": 90_000, "wakeups_irq": 90_000, "blocked_ns": 300});
    expect(vec![second([spinner, ticker, task(3, 16_000, 900, server)]); 100], &[]);
}

#[test]
fn the_culprit_is_who_held_that_cpu_and_not_the_busiest() {
    let starved = task(1, 0, 1000, json!({"top_cpu": null, "runq_cpu": 0}));
    let rows = [
        starved,
        task(2, 700, 0, json!({})),
        task(3, 300, 0, json!({})),
        task(4, 1000, 0, json!({"top_cpu": 1})),
    ];
    let message = expect([second(rows)], &[(CpuContention, 1000, Some(1), Some(2))]);
    assert_eq!(
        message,
        "p1 (pid 1) waited 1.00s for CPU 0 and never ran; p2 (pid 2) caused 70% of that, p3 (pid 3) 30%."
    );
}

#[test]
fn live_rows_blame_by_their_time_on_each_cpu() {
    let at = |cpu, run, runq| Place {
        cpu: CpuId(cpu),
        run: Nanos(run * MS),
        runq: Nanos(runq * MS),
        ..Place::default()
    };
    let victim = Row { places: vec![at(1, 400, 600)], ..task(1, 400, 600, json!({"top_cpu": 1})) };
    let wide = Row { places: vec![at(0, 1000, 0), at(1, 600, 0)], ..task(2, 1600, 0, json!({})) };
    expect([second([victim, wide])], &[(CpuContention, 600, Some(1), Some(2))]);
}

#[test]
fn a_hog_does_not_outrank_its_victim_by_waiting_for_itself() {
    let rows = [task(1, 100, 900, json!({})), task(2, 900, 8100, json!({}))];
    expect([second(rows)], &[(CpuContention, 900, Some(1), Some(2))]);
    let alone = [second([task(2, 1000, 8000, json!({}))])];
    assert!(
        expect(alone, &[(CpuContention, 1000, Some(2), Some(2))]).contains("more runnable threads")
    );
}

#[test]
fn a_hidden_culprit_is_not_guessed() {
    let mut interval = second([task(1, 400, 600, json!({}))]);
    expect([interval.clone()], &[]);
    interval.summary.unlisted_ns = Nanos(600 * MS);
    assert!(expect([interval], &[(CpuContention, 600, Some(1), None)]).contains("not listed"));
}

#[test]
fn throttled_time_is_not_contention_even_if_a_neighbour_uses_it() {
    let quota = json!({"quota_pct": 20, "throttled_ns": 790, "throttled_periods": 10});
    let rows = [
        task(1, 120, 880, quota.clone()),
        task(2, 80, 400, quota),
        task(3, 800, 0, json!({"cgroup": "/b"})),
    ];
    let message = expect([second(rows)], &[(QuotaThrottling, 790, Some(1), None)]);
    assert!(message.starts_with("A CPU quota of 20% throttled cgroup /a for 790ms in 10 periods"));
}

#[test]
fn throttling_that_is_booked_late_is_not_contention_either() {
    let tick = |tick| {
        let (run, throttled) =
            (if tick % 10 < 2 { 10 } else { 0 }, if tick % 10 == 0 { 80 } else { 0 });
        let limited = task(1, run, 10 - run, json!({"quota_pct": 20, "throttled_ns": throttled}));
        let rows = [limited, task(2, 10 - run, 0, json!({"cgroup": "/b"}))];
        Interval { interval_ns: Nanos(10 * MS), ..second(rows) }
    };
    expect((2..=101).map(tick), &[(QuotaThrottling, 800, Some(1), None)]);
}

#[test]
fn a_slow_clock_is_given_with_its_reason() {
    let mut interval = second([task(1, 1000, 0, json!({"mhz": 1200}))]);
    interval
        .cpus
        .push(record(json!({"cpu": 0, "core_type": "atom", "limited_by": {"thermal": true}})));
    let message = expect([interval], &[(LowFrequency, 600, Some(1), None)]);
    assert!(
        ["1200 MHz", "atom", "nominal 3000", "thermal"].iter().all(|part| message.contains(part))
    );
    expect([second([task(1, 1000, 0, json!({"mhz": 2300, "mhz_error": 200}))])], &[]);
}

#[test]
fn a_good_mean_does_not_hide_a_slow_fifth() {
    let keys = json!({"mhz": 2600, "mhz_hist": {"700": 200 * MS, "3000": 800 * MS}});
    expect([second([task(1, 1000, 0, keys)])], &[(LowFrequency, 150, Some(1), None)]);
}

#[test]
fn the_end_of_turbo_is_a_finding_only_under_a_limit() {
    let at = |keys| second([task(1, 1000, 0, keys)]);
    expect([at(json!({"mhz": 5000})), at(json!({"mhz": 3500}))], &[]);
    let limited = at(json!({"mhz": 3500, "limited_by": {"power": true}}));
    expect([at(json!({"mhz": 5000})), limited], &[(LowFrequency, 300, Some(1), None)]);
}

#[test]
fn findings_of_all_kinds_are_ranked_by_cost() {
    let storm = json!({"wakeups": 5000, "wakeups_timer": 5000, "idle_exits": 5000});
    let mut interval = second([
        task(1, 20, 150, storm),
        task(2, 900, 0, json!({"steal_ns": 300, "top_cpu": 1})),
        task(3, 0, 0, json!({"blocked_ns": 1000})),
    ]);
    interval.cpus =
        [0, 1].map(|cpu| record(json!({"cpu": cpu, "smi": 40, "steal_ns": 300 * cpu}))).into();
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
fn short_lived_processes_count_together() {
    let compilers = (10..110).map(|pid| task(pid, 6, 0, json!({"comm": "cc1", "exited": true})));
    let rows: Vec<_> = compilers.chain([task(1, 400, 600, json!({}))]).collect();
    let message = expect([second(rows)], &[(CpuContention, 600, Some(1), Some(10))]);
    assert!(message.contains("cc1 (100 short-lived tasks) caused 100%"), "{message}");
}

#[test]
fn an_incident_outlasts_a_day_of_churn_in_bounded_memory() {
    let blocked = |pid, time| second([task(pid, 0, 0, json!({"blocked_ns": time}))]);
    let churn = (2..5_000).map(|pid| blocked(pid, 300));
    let analysis = analyse(std::iter::repeat_n(blocked(1, 1000), 5).chain(churn));
    assert!(analysis.tallies.len() <= MAX_SUBJECTS + 1);
    assert_eq!(gists(&analysis.findings()), [(Blocked, 5000, Some(1), None)]);
}

#[test]
fn a_terminal_gets_wrapped_plain_text() {
    let row = task(1, 0, 0, json!({"comm": "\x1b[2J\n", "blocked_ns": 900}));
    let mut out = Vec::new();
    write_findings(&mut out, &analyse([second([row])]).findings(), 60).unwrap();
    let text = String::from_utf8(out).unwrap();
    assert!(text.contains("\n  900ms  blocked: \\u{1b}[2J\\n (pid 1)"), "{text}");
    assert!(text.lines().all(|line| line.len() <= 60));
}

fn any_row() -> impl Strategy<Value = Row> {
    let keys = "run_ns runq_ns steal_ns blocked_ns throttled_ns throttled_periods quota_pct mhz mhz_error \
        cycles measured_ns wakeups wakeups_timer idle_exits idle_ended_ns migrations";
    let amount = prop_oneof![Just(0), 0..5_000u64, 0..2_000 * MS, 0..u64::MAX / 4];
    let amounts = prop::collection::vec(prop::option::of(amount), 16);
    (amounts, 1..4u32, 0..2u32, any::<bool>()).prop_map(move |(amounts, pid, cpu, exited)| {
        let mut row = Value::from_iter(keys.split_whitespace().zip(amounts));
        (row["pid"], row["top_cpu"], row["exited"]) = (pid.into(), cpu.into(), exited.into());
        serde_json::from_value(row).unwrap()
    })
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn any_figures_give_ranked_findings(seconds in prop::collection::vec(prop::collection::vec(any_row(), 0..4), 1..4)) {
        let findings = analyse(seconds.into_iter().map(second)).findings();
        prop_assert!(findings.is_sorted_by_key(|finding| Reverse(finding.cost_ns)));
    }
}
