//! Findings from made-up intervals. Times in the helpers are milliseconds.

mod log;
mod rules;
mod waiting;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::record::FindingKind::*;
use crate::record::{RowKind, Timestamp, Wait};

const MS: u64 = 1_000_000;

/// A record from its keys, with times in ms and `cycles` worked out from `mhz`.
fn record<T: serde::de::DeserializeOwned>(mut keys: Value, more: Value) -> T {
    let map = keys.as_object_mut().unwrap();
    map.extend(more.as_object().cloned().unwrap_or_default());
    for (_, time) in map.iter_mut().filter(|(key, time)| key.ends_with("_ns") && time.is_u64()) {
        *time = (time.as_u64().unwrap() * MS).into();
    }
    if let Some((mhz, run)) = keys["mhz"].as_u64().zip(keys["run_ns"].as_u64()) {
        (keys["cycles"], keys["measured_ns"]) = ((mhz * run / 1000).into(), run.into());
    }
    serde_json::from_value(keys).unwrap()
}

/// A process on CPU 0.
fn task(pid: u32, run: u64, wait: u64, more: Value) -> Row {
    let keys = json!({
        "pid": pid, "comm": format!("p{pid}"), "cgroup": "/a", "run_ns": run, "runq_ns": wait, "top_cpu": 0,
    });
    record(keys, more)
}

/// `count` equal waits for CPU 0.
fn behind(pid: u32, holder: u32, time: u64, count: u64, more: Value) -> Wait {
    let keys = json!({
        "pid": pid, "reason": "cpu", "cpu": 0, "on_pid": holder, "wait_ns": time, "waits": count,
        "wait_max_ns": time / count.max(1),
    });
    record(keys, more)
}

fn sleep(pid: u32, reason: &str, syscall: &str, time: u64, count: u64) -> Wait {
    let keys =
        json!({"pid": pid, "reason": reason, "syscall": syscall, "wait_ns": time, "waits": count});
    record(keys, Value::Null)
}

fn second(rows: impl Into<Vec<Row>>, waits: impl Into<Vec<Wait>>) -> Interval {
    let rows = [(RowKind::Process, rows.into())].into();
    Interval { interval_ns: Nanos(1000 * MS), rows, waits: waits.into(), ..Interval::default() }
}

fn at(millis: u64) -> Timestamp {
    Timestamp(jiff::Timestamp::from_millisecond(86_400_000 + millis as i64).unwrap())
}

/// Gives the intervals their times, from midnight on.
fn timed(intervals: impl IntoIterator<Item = Interval>) -> impl Iterator<Item = Interval> {
    intervals.into_iter().scan(0, |end, interval| {
        *end += interval.interval_ns.0 / MS;
        Some(Interval { ts: at(*end), ..interval })
    })
}

fn analyse(intervals: impl IntoIterator<Item = Interval>) -> Analysis {
    let mut analysis = Analysis::default();
    analysis.start(&Start { nominal_mhz: Some(3000), ..Start::default() });
    timed(intervals).for_each(|interval| analysis.add(&interval));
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
fn a_terminal_gets_wrapped_plain_text() {
    let row = task(1, 0, 0, json!({"comm": "\x1b[2J\n", "blocked_ns": 900}));
    let text = |findings: &[Finding]| {
        let mut out = Vec::new();
        write_findings(&mut out, findings, [&row], 60).unwrap();
        let text = String::from_utf8(out).unwrap();
        assert!(text.lines().all(|line| line.len() <= 60) && !text.contains('\x1b'), "{text}");
        text.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let found = text(&analyse([second([row.clone()], [])]).findings());
    assert!(found.contains("900ms blocked: \\u{1b}[2J\\n (pid 1)"), "{found}");
    assert!(found.ends_with("00:00:00 to 00:00:01 UTC."), "{found}");
    let none = text(&[]);
    assert!(
        none.contains("went to \\u{1b}[2J\\n (pid 1)") && none.contains("procfreq why"),
        "{none}"
    );
}

fn any_second() -> impl Strategy<Value = Interval> {
    let keys = "run_ns runq_ns steal_ns blocked_ns throttled_ns throttled_periods quota_pct mhz mhz_error \
        cycles measured_ns wakeups wakeups_timer idle_exits idle_ended_ns switches major_faults quota_periods";
    let amount = || prop_oneof![Just(0), 0..5_000u64, 0..2_000 * MS, 0..u64::MAX / 4];
    let amounts = prop::collection::vec(prop::option::of(amount()), 18);
    let row = (amounts, 1..4u32, any::<bool>()).prop_map(move |(amounts, pid, exited)| {
        let mut row = Value::from_iter(keys.split_whitespace().zip(amounts));
        (row["pid"], row["ppid"], row["exited"]) = (pid.into(), (4 - pid).into(), exited.into());
        serde_json::from_value::<Row>(row).unwrap()
    });
    let reason = prop::sample::select(<crate::record::Reason as strum::VariantArray>::VARIANTS);
    let pid = || prop::option::of(1..6u32);
    let wait = (pid(), pid(), reason, amount(), amount(), amount()).prop_map(
        |(pid, on_pid, reason, time, waits, longest)| {
            let (wait_ns, wait_max_ns) = (Nanos(time), Nanos(longest));
            Wait { pid, on_pid, reason, wait_ns, waits, wait_max_ns, ..Wait::default() }
        },
    );
    (prop::collection::vec(row, 0..4), prop::collection::vec(wait, 0..8), 0..2_000 * MS).prop_map(
        |(rows, waits, length)| Interval { interval_ns: Nanos(length), ..second(rows, waits) },
    )
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn any_figures_give_ranked_findings(seconds in prop::collection::vec(any_second(), 1..5)) {
        let findings = analyse(seconds).findings();
        prop_assert!(findings.is_sorted_by_key(|finding| Reverse(finding.cost_ns)));
        prop_assert!(findings.iter().all(|finding| finding.began_at <= finding.ended_at));
    }
}
