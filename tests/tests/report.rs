//! `procfreq report` against sums made here, and against the recordings of earlier releases.

mod reporting;

use std::fs;

use procfreq_tests::*;
use reporting::report;
use serde_json::{Value, json};

/// Made by release 0.1.0. Every later one must read it, so it is never changed.
const SCHEMA_1: &str = "recordings/schema-1.jsonl";
const SECOND: u64 = 1000 * MS;

/// Ten seconds in which process 7 is listed in the third and the sixth, with `more` in its rows.
fn made_up(start: Value, more: Value) -> Recording {
    let record = |seq: u64, parts: [&Value; 2]| {
        let ts = format!("2027-03-01T12:00:{seq:02}Z");
        let mut record = json!({"ts": ts, "schema": 1, "hostname": "h", "run_id": "r"});
        if seq > 0 {
            (record["seq"], record["interval_ns"]) = (seq.into(), SECOND.into());
        }
        record
            .as_object_mut()
            .unwrap()
            .extend(parts.iter().flat_map(|part| part.as_object().unwrap().clone()));
        Record(record)
    };
    let row = json!({
        "type": "process", "pid": 7, "comm": "job", "started_at": "2027-03-01T11:00:00Z",
        "run_ns": 900 * MS, "runq_ns": 0, "idle_ns": 100 * MS, "top_cpu": 0,
    });
    let mut records = vec![record(0, [&json!({"type": "start", "nominal_mhz": 3000}), &start])];
    for seq in 1..=10 {
        let is_listed = seq == 3 || seq == 6;
        records.extend(is_listed.then(|| record(seq, [&row, &more])));
        let summary = json!({"type": "summary", "capacity_ns": SECOND});
        records.push(record(
            seq,
            [&summary, &json!({"listed_ns": if is_listed { 900 * MS } else { 0 }})],
        ));
    }
    Recording(records)
}

fn idle_ms(recording: &Recording, options: &[&str]) -> u64 {
    report(recording, options).one("process_total").int("idle_ns") / MS
}

#[test]
fn the_first_schema_still_opens_whole() {
    let output = procfreq(&["report", SCHEMA_1]).output().unwrap();
    assert!(
        output.status.success() && !String::from_utf8_lossy(&output.stderr).contains("skipped")
    );
    let recorded: Vec<Value> =
        fs::read_to_string(SCHEMA_1).unwrap().lines().map(|line| line.parse().unwrap()).collect();
    let totals = Recording::parse(str::from_utf8(&output.stdout).unwrap());
    for key in ["run_ns", "runq_ns", "cycles", "switches", "wakeups_timer"] {
        let rows = recorded
            .iter()
            .filter(|row| row["type"] == "process" || row["type"] == "process_total");
        let expected: u64 = rows.filter_map(|row| row[key].as_u64()).sum();
        let found: u64 = totals.of_type("process_total").filter_map(|row| row[key].as_u64()).sum();
        assert!(found == expected && found > 0, "{key}: {found} and not {expected}");
    }
    assert!(totals.of_type("finding").any(|finding| finding["kind"] == "cpu_contention"));
}

#[test]
fn the_totals_of_a_real_process_fill_the_recording() {
    let worker = Workload::start(&format!("cycle 60000 100 700 1 0 cpu={}", last_cpu()));
    sleep_ms(20);
    let recording = Watch::record(&["-i", "100ms", "-n", "20"]);
    let totals = report(&recording, &["-p", &worker.pid().to_string()]);
    let total = totals.one("process_total");
    assert!(recording.rows_of(worker.pid()).len() < 20);
    assert_eq!(total.int("run_ns"), recording.total(worker.pid(), "run_ns"));
    let length = recording.of_type("summary").map(|summary| summary.int("interval_ns")).sum();
    let spent = ["run_ns", "runq_ns", "idle_ns"].map(|key| total.int(key)).iter().sum();
    assert_near("run, wait and idle", spent, length, 0.005);
}

#[test]
fn unlisted_intervals_are_idle_unless_a_filter_may_have_hidden_the_row() {
    let plain = made_up(json!({}), json!({}));
    assert_eq!(idle_ms(&plain, &[]), 8200);
    assert_eq!(idle_ms(&Recording(plain.0[1..].to_vec()), &[]), 8200);
    assert_eq!(idle_ms(&Recording(plain.0.iter().rev().cloned().collect()), &[]), 8200);
    assert_eq!(
        idle_ms(
            &plain,
            &["--since", "2027-03-01 13:00:05+01:00", "--until", "2027-03-01 12:00:08"]
        ),
        3100
    );
    assert_eq!(idle_ms(&made_up(json!({"filtered": true}), json!({})), &[]), 200);
    assert_eq!(
        idle_ms(&made_up(json!({}), json!({"started_at": "2027-03-01T12:00:02.5Z"})), &[]),
        6200
    );
}

#[test]
fn a_slow_clock_steal_and_smis_are_found_in_records() {
    let kinds = |recording: &Recording| -> Vec<Value> {
        report(recording, &[]).of_type("finding").map(|finding| finding["kind"].clone()).collect()
    };
    let slow = json!({"mhz": 1000, "cycles": 900 * MS, "measured_ns": 900 * MS});
    assert_eq!(kinds(&made_up(json!({}), slow)), ["low_frequency"]);
    assert_eq!(kinds(&made_up(json!({}), json!({"steal_ns": 400 * MS}))), ["steal"]);
    assert_eq!(kinds(&made_up(json!({}), json!({"type": "cpu", "cpu": 0, "smi": 30}))), ["smi"]);
    assert!(kinds(&made_up(json!({}), json!({}))).is_empty());
}

#[test]
fn a_baseline_tells_more_work_from_noise() {
    timed(|| {
        let folder = tempfile::tempdir().unwrap();
        let [before, after] = ["100", "300"].map(|ms| {
            let file = folder.path().join(ms);
            let mut run = procfreq(&["run", "--repeat", "4", "-o"]);
            assert!(
                run.arg(&file)
                    .args(["--", &workload_path(), "spin", ms])
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
            file
        });
        let whole = |file| -> Value {
            let output =
                procfreq(&["report", "--baseline"]).arg(&before).arg(file).output().unwrap();
            String::from_utf8(output.stdout).unwrap().lines().next().unwrap().parse().unwrap()
        };
        assert_eq!(whole(&before)["verdict"], "inconclusive");
        let change = whole(&after);
        assert_eq!(change["per"], "run", "{change}");
        assert_timing!(change["verdict"] == "more", "{change}");
        assert_time_near("the change", change["change_ns"].as_u64().unwrap(), 200 * MS, 0.3);
        schema::assert_valid(&procfreq_path(), &change);

        let mut narrowed = procfreq(&["report", "--records", "comparison", "--fields", "verdict"]);
        let output = narrowed.arg("--baseline").args([&before, &after]).output().unwrap();
        let first = &Recording::parse(str::from_utf8(&output.stdout).unwrap()).0[0].0;
        assert_eq!((&first["verdict"], first.get("per")), (&change["verdict"], None));
    });
}

#[test]
fn mistakes_are_refused_and_destroy_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("copy.jsonl");
    fs::copy(SCHEMA_1, &copy).unwrap();
    for (args, status, cause) in [
        (&["--html", copy.to_str().unwrap(), SCHEMA_1][..], 1, "would overwrite"),
        (&[SCHEMA_1, "missing.jsonl"], 1, "cannot open missing.jsonl"),
        (&["Cargo.toml"], 1, "has no records"),
        (&["-"], 1, "stdin has no records"),
        (&["-", "--baseline", "-"], 2, "only once"),
        (&[SCHEMA_1, "--by", "thread"], 1, "record with `--by thread`"),
        (&[SCHEMA_1, "--until", "2001-01-01"], 1, "the input covers"),
        (&[SCHEMA_1, "--since", "noon"], 2, "write a time like"),
    ] {
        let output = procfreq(&["report"]).args(args).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(said.contains(cause) && output.stdout.is_empty(), "{args:?}: {said}");
        assert_eq!(output.status.code(), Some(status), "{args:?}");
    }
    assert_eq!(fs::read(copy).unwrap(), fs::read(SCHEMA_1).unwrap());
}
