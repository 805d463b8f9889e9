//! `procfreq report` on recordings of an earlier release, and on those that have been tampered with.

mod reporting;

use std::fs;

use procfreq_tests::*;
use reporting::report;
use serde_json::{Value, json};

/// Made by release 0.1.0, each beside the totals that it gave. They are never changed.
fn old(name: &str) -> Recording {
    Recording::parse(&fs::read_to_string(format!("recordings/0.1.0/{name}.jsonl")).unwrap())
}

#[test]
fn old_recordings_give_the_totals_that_they_gave() {
    for (name, by) in [
        ("process", "process"),
        ("thread", "thread"),
        ("comm", "comm"),
        ("cgroup", "cgroup"),
        ("run", "process"),
    ] {
        let found = report(&old(name), &["--by", by, "--records", &format!("{by},command")]);
        let expected = old(&format!("{name}.totals"));
        assert_eq!(found.0.len(), expected.0.len(), "{name}");
        for (Record(mut found), Record(mut expected)) in found.0.into_iter().zip(expected.0) {
            // That release rounded the error at each step.
            let [new, old] =
                [&mut found, &mut expected].map(|record| record["mhz_error"].take().as_u64());
            assert!(
                new.zip(old).map_or(new == old, |(new, old)| new.abs_diff(old) <= 2),
                "{new:?} and {old:?}"
            );
            assert_eq!(found, expected, "{name}");
        }
    }
}

#[test]
fn asking_a_recording_of_cgroups_for_processes_gets_a_remark() {
    let output =
        procfreq(&["report", "--by", "process", "recordings/0.1.0/cgroup.jsonl"]).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("`--by cgroup` has no processes"), "{said}");
}

/// Two seconds of one process, with these keys in its rows.
fn seconds(rows: [&[Value]; 2]) -> Recording {
    let record = |seq: u64, keys: &Value| {
        let mut record = json!({
            "type": "process", "pid": 7, "comm": "job", "cgroup": "/a", "schema": 1, "seq": seq,
            "ts": format!("2027-03-01T12:00:0{seq}Z"), "interval_ns": 1000 * MS,
        });
        record.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        Record(record)
    };
    Recording(
        (1..)
            .zip(rows)
            .flat_map(|(seq, rows)| rows.iter().map(move |keys| record(seq, keys)))
            .collect(),
    )
}

#[test]
fn a_total_that_lacks_an_interval_leaves_the_figure_out() {
    let whole = json!({"run_ns": 5, "idle_ns": 9, "energy_uj_est": 3, "events": {"faults": 2}});
    let totals = report(&seconds([&[whole], &[json!({"run_ns": 5})]]), &[]);
    let total = &totals.one("process_total").0;
    assert_eq!(total["run_ns"], 10);
    assert!(
        ["idle_ns", "energy_uj_est", "events"].iter().all(|key| total.get(key).is_none()),
        "{total}"
    );
}

#[test]
fn time_stays_with_the_cgroup_in_which_it_passed() {
    let first = [
        json!({"run_ns": 1, "cgroup": "/b", "other_cgroup": true}),
        json!({"run_ns": 90, "idle_ns": 9}),
    ];
    let second = [
        json!({"run_ns": 3, "cgroup": "/b", "idle_ns": 5}),
        json!({"run_ns": 2, "other_cgroup": true}),
    ];
    let recording = seconds([&first, &second]);
    let gist = |options: &[&str], kind| {
        let totals = report(&recording, options);
        Value::from_iter(
            totals
                .of_type(kind)
                .map(|Record(row)| json!([row["cgroup"], row["run_ns"], row["idle_ns"]])),
        )
    };
    assert_eq!(gist(&[], "process_total"), json!([["/a", 96, 14]]));
    assert_eq!(gist(&["--cgroup", "/b"], "process_total"), json!([["/b", 4, null]]));
    assert_eq!(gist(&["--by", "cgroup"], "cgroup"), json!([["/a", 92, null], ["/b", 4, null]]));
}

#[test]
fn waits_are_added_up_and_a_command_line_must_be_asked_for() {
    let open =
        json!({"type": "wait", "reason": "disk", "wait_ns": 7, "waits": 0, "wait_max_ns": 7});
    let end = json!({"type": "wait", "reason": "disk", "on": "device", "wait_ns": 2, "waits": 1, "wait_max_ns": 9});
    let recording = seconds([&[open, json!({"cmdline": "job --key=x"})], &[end]]);
    let totals = report(&recording, &[]);
    assert_eq!(
        (totals.one("wait").int("wait_ns"), &totals.one("wait")["on"]),
        (9, &json!("device"))
    );
    assert_eq!(totals.one("process_total").0.get("cmdline"), None);
    assert_eq!(
        report(&recording, &["--fields", "+cmdline"]).one("process_total")["cmdline"],
        "job --key=x"
    );
}
