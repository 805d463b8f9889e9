//! Made-up hosts, three seconds long.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::record::{Interval, Row, RowKind, Timestamp, Wait};
use crate::units::Nanos;

const MS: u64 = 1_000_000;
const NAMES: [&str; 6] = ["client", "api", "db", "batch", "pool", "pool"];

fn with<T: serde::de::DeserializeOwned>(mut object: Value, more: Value) -> T {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    serde_json::from_value(object).unwrap()
}

fn row(pid: u32, run: u64, more: Value) -> Row {
    let name = NAMES[pid as usize];
    with(json!({"pid": pid, "comm": name, "cgroup": "/a", "threads": 1, "run_ns": run * MS}), more)
}

/// Ten waits of `pid`, which `on` ended: a PID, or a timer or a device. `null` is one open wait.
fn wait(pid: u32, reason: &str, ms: u64, on: Value, more: Value) -> Wait {
    let (reason, call) = reason.split_once(' ').map_or((reason, None), |(a, b)| (a, Some(b)));
    let waits = if on.is_null() { 0 } else { 10 };
    let mut object = json!({
        "pid": pid, "comm": NAMES[pid as usize], "cgroup": "/a", "reason": reason, "syscall": call,
        "wait_ns": ms * MS, "waits": waits, "wait_max_ns": (ms * MS / waits.max(1)).min(3000 * MS), "on": on,
    });
    if let Some(pid) = on.as_u64() {
        (object["on"], object["on_pid"]) = ("task".into(), pid.into());
        object["on_comm"] = NAMES[pid as usize].into();
    }
    with(object, more)
}

fn edge(pid: u32, reason: &str, ms: u64, on: impl Into<Value>) -> Wait {
    wait(pid, reason, ms, on.into(), json!({}))
}

fn interval(second: i64, kind: RowKind, rows: Vec<Row>, waits: Vec<Wait>) -> Interval {
    let ts = Timestamp(jiff::Timestamp::from_second(1_800_000_000 + second).unwrap());
    Interval {
        ts,
        interval_ns: Nanos(3000 * MS),
        rows: [(kind, rows)].into(),
        waits,
        ..Interval::default()
    }
}

fn graph(kind: RowKind, rows: Vec<Row>, waits: Vec<Wait>) -> Graph {
    let mut graph = Graph::default();
    graph.add(&interval(3, kind, rows, waits));
    graph
}

fn why(graph: &Graph, name: &str) -> Answer {
    graph.explain(&Target::Name(name.into())).unwrap()
}

fn chain() -> Vec<Wait> {
    vec![
        edge(0, "socket recvfrom", 2880, 1),
        edge(1, "socket recvfrom", 2430, 2),
        edge(1, "poll epoll_wait", 450, 0),
        edge(2, "disk fsync", 1530, "device"),
        wait(2, "cpu", 750, 3.into(), json!({"cpu": 1, "on_policy": "fifo"})),
    ]
}

#[test]
fn a_chain_is_followed_to_its_end_and_stops_at_a_cycle() {
    let rows = [(0, 120), (1, 120), (2, 720), (3, 750)].map(|(pid, run)| {
        row(pid, run, json!({"mhz": 4000, "cycles": 4 * run * MS, "measured_ns": run * MS}))
    });
    let answer = why(&graph(RowKind::Process, rows.into(), chain()), "client");
    let expected = "\
client (pid 0), 3.00s: ran 4% of a CPU at 4000 MHz
  96%  socket (recvfrom), waiting for api (pid 1); 10 times, up to 288ms
        81%  socket (recvfrom), waiting for db (pid 2); 10 times, up to 243ms
              51%  disk (fsync); 10 times, up to 153ms
              25%  waiting for CPU 1, behind batch (pid 3) with policy fifo; 10
                   times, up to 75.0ms
              24%  running at 4000 MHz
        15%  poll (epoll_wait), waiting for client (pid 0) above; 10 times, up
             to 45.0ms
         4%  running at 4000 MHz
   4%  running at 4000 MHz

Over 3.00s to 08:00:03Z, client (pid 0) spent 96% waiting on a socket (recvfrom) for api (pid 1), which spent \
81% waiting on a socket (recvfrom) for db (pid 2), which spent 51% waiting for the disk (fsync).";
    assert_eq!(answer.lines(80).join("\n"), expected);
    assert_eq!(answer.waits.len(), 5);
}

#[test]
fn a_sleep_from_before_the_window_has_only_what_the_row_has_of_it() {
    let server = row(1, 2900, json!({"sleep_ns": {"poll": 100 * MS}}));
    let minutes = json!({"waits": 1, "wait_max_ns": 200_000 * MS});
    let waits = vec![wait(1, "poll", 200_000, "device".into(), minutes)];
    let answer = why(&graph(RowKind::Process, vec![server], waits), "api");
    assert!(answer.sentence.ends_with("api (pid 1) spent 97% running."), "{}", answer.sentence);
}

#[test]
fn a_process_keeps_its_name_though_only_a_named_thread_was_active() {
    let worker = row(2, 900, json!({"tid": 7, "comm": "io-reader"}));
    let waits = vec![wait(2, "disk", 2100, "device".into(), json!({"tid": 7}))];
    let answer = why(&graph(RowKind::Thread, vec![worker], waits), "db");
    assert!(answer.heading.starts_with("db (pid 2)"), "{}", answer.heading);
}

#[test]
fn waits_that_name_only_a_program_do_not_multiply_its_processes() {
    const PROCESSES: u32 = 30_000;
    let own = |pid| json!({"pid": pid, "program": "pool", "on_program": "pool"});
    let rows = (10..10 + PROCESSES).map(|pid| row(4, 1, own(pid)));
    let waits = (10..10 + PROCESSES).map(|pid| wait(4, "futex", 9, "task".into(), own(pid)));
    let answer = why(&graph(RowKind::Process, rows.collect(), waits.collect()), "pool");
    assert!(answer.sentence.contains("each other"), "{}", answer.sentence);
}

#[test]
fn a_recording_of_cgroups_has_the_same_chain() {
    let cgroup = with(json!({"cgroup": "/a", "processes": 4, "run_ns": 1710 * MS}), json!({}));
    let answer = why(&graph(RowKind::Cgroup, vec![cgroup], chain()), "client");
    assert!(answer.sentence.ends_with("(pid 2), which spent 51% waiting for the disk (fsync)."));
    assert_eq!(answer.heading, "client (pid 0), 3.00s", "the cgroup's run time is not its own");
}

#[test]
fn a_pool_that_queues_behind_its_own_disk_write_names_the_disk() {
    let waits = [(4, 5), (5, 4)].into_iter().flat_map(|(pid, other)| {
        [edge(pid, "futex futex", 1700, other), edge(pid, "disk fdatasync", 1270, "device")]
    });
    let rows = vec![row(4, 30, json!({})), row(5, 30, json!({}))];
    assert_eq!(
        why(&graph(RowKind::Process, rows, waits.collect()), "pool").sentence,
        "Over 3.00s to 08:00:03Z, pool (2 processes) ran 2% of a CPU, and its 2 threads spent 57% waiting on a \
         futex for each other and 42% waiting for the disk (fdatasync)."
    );
}

#[test]
fn many_small_holders_of_the_cpu_add_up() {
    let holders = [(0, 900), (2, 500), (3, 400)].map(|(pid, ms)| edge(1, "cpu", ms, pid));
    let answer =
        why(&graph(RowKind::Process, vec![row(1, 1200, json!({}))], holders.into()), "api");
    assert!(
        answer
            .sentence
            .ends_with("spent 60% waiting for a CPU, behind client (pid 0) for 50% of that.")
    );
    assert!(answer.lines(200)[1].contains("db (pid 2) for 28% of that, batch (pid 3) for 22%"));
}

#[test]
fn rare_long_waits_for_a_cpu_are_in_the_sentence() {
    let waits = vec![edge(1, "poll", 2700, "device"), edge(1, "cpu", 180, 3)];
    let sentence =
        why(&graph(RowKind::Process, vec![row(1, 120, json!({}))], waits), "api").sentence;
    assert!(sentence.ends_with("behind batch (pid 3), up to 18.0ms at a time."), "{sentence}");
}

#[test]
fn parked_threads_do_not_drown_the_working_one() {
    let waits = vec![
        edge(1, "socket recvfrom", 2700, 2),
        edge(1, "futex", 60_000, Value::Null),
        edge(1, "futex", 9_000, "timer"),
    ];
    let rows = vec![row(1, 300, json!({"threads": 24}))];
    let answer = why(&graph(RowKind::Process, rows, waits), "api");
    assert!(answer.sentence.contains("spent 90% waiting on a socket"), "{}", answer.sentence);
    assert!(answer.lines(200).concat().contains("20 in futex, throughout; 3 in futex, until a"));
}

#[test]
fn threads_that_retry_a_lock_are_not_at_rest() {
    let waits = vec![
        wait(1, "futex", 12_000, "timer".into(), json!({"waits": 2400})),
        edge(1, "futex", 3000, 1),
    ];
    let rows = vec![row(1, 3000, json!({"threads": 6}))];
    assert_eq!(
        why(&graph(RowKind::Process, rows, waits), "api").sentence,
        "Over 3.00s to 08:00:03Z, api (pid 1) ran 100% of a CPU, and its 6 threads spent 83% waiting on a futex \
         for each other or a timeout and 17% running."
    );
}

#[test]
fn only_the_thread_that_answered_is_followed() {
    let by = |pid, tid, reason, on: Value, on_tid: Option<u32>| {
        wait(pid, reason, 3000, on, json!({"tid": tid, "on_tid": on_tid}))
    };
    let waits = vec![
        by(0, 10, "socket", 1.into(), Some(11)),
        by(1, 11, "futex", 1.into(), Some(12)),
        by(1, 12, "timer nanosleep", "timer".into(), None),
        by(1, 13, "disk", "device".into(), None),
    ];
    let sentence = why(&graph(RowKind::Thread, Vec::new(), waits), "client").sentence;
    assert!(
        sentence.ends_with("(thread 12), which spent 100% asleep on a timer (nanosleep)."),
        "{sentence}"
    );
}

#[test]
fn a_sleep_through_the_window_is_found_in_a_later_interval() {
    let mut graph = graph(RowKind::Process, vec![row(2, 3000, json!({}))], Vec::new());
    let long =
        wait(1, "lock flock", 40_000, 2.into(), json!({"waits": 1, "wait_max_ns": 40_000 * MS}));
    graph.add_later(&interval(
        30,
        RowKind::Process,
        Vec::new(),
        vec![long, edge(0, "pipe", 900, 1)],
    ));
    let answer = why(&graph, "api");
    assert!(
        answer
            .sentence
            .ends_with("100% waiting on a lock (flock) for db (pid 2), which spent 100% running.")
    );
    assert_eq!(answer.waits[0].wait_ns, graph.span);
    assert!(graph.explain(&Target::Pid(0)).is_err());
}

#[test]
fn a_sleep_that_began_before_the_window_is_cut_to_it() {
    let long =
        wait(1, "stopped", 120_000, 2.into(), json!({"waits": 2, "wait_max_ns": 60_000 * MS}));
    assert_eq!(
        why(&graph(RowKind::Process, Vec::new(), vec![long]), "api").waits[0].wait_ns,
        Nanos(6000 * MS)
    );
}

#[test]
fn an_unknown_target_gets_the_nearest_names() {
    let graph = graph(RowKind::Process, Vec::new(), chain());
    let error = graph.explain(&Target::Name("clinet".into())).unwrap_err();
    assert!(error.contains(r#"the nearest: "client", "#), "{error}");
    assert!(graph.explain(&Target::Cgroup("/b".into())).unwrap_err().contains(r#""/a""#));
}

#[test]
fn a_name_stays_plain_text() {
    let rows = vec![row(1, 9, json!({"comm": "\x1b[2J\n"}))];
    let answer = graph(RowKind::Process, rows, Vec::new()).explain(&Target::Pid(1)).unwrap();
    assert!(!answer.lines(80).concat().contains(char::is_control));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn any_graph_has_a_short_answer(edges in prop::collection::vec((0..6u32, 0..5usize, 0..1u64 << 40, 0..6u32), 1..40)) {
        let reasons = ["socket", "futex", "cpu", "child", "disk"];
        let waits = edges.iter().map(|&(pid, reason, ms, on)| edge(pid, reasons[reason], ms >> (on * 7), on));
        let answer = graph(RowKind::Process, Vec::new(), waits.collect()).explain(&Target::Pid(edges[0].0));
        prop_assert!(answer.unwrap().lines(usize::MAX).len() < 400);
    }
}
