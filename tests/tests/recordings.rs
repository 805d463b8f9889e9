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

#[test]
fn no_command_line_is_passed_on_unasked() {
    let finding = json!({
        "type": "finding", "kind": "stall", "cost_ns": 1, "message": "m",
        "evidence": {"ts": "2027-03-01T12:00:01Z", "interval_ns": 1, "processes": [{"cmdline": "SECRET"}], "waits": []},
    });
    let mut recording = seconds([&[finding], &[]]);
    recording.0.extend(run(&["--fields", "+cmdline"], &["sh", "-c", "sleep 0.01; : SECRET"]).0.0);
    let command = recording.0.iter_mut().find(|record| record["type"] == "command").unwrap();
    command.0["alone_cmdline"] = "SECRET".into();
    let with_secret = |options| {
        let found = report(&recording, options).0.into_iter();
        Vec::from_iter(
            found.filter(|it| it.0.to_string().contains("SECRET")).map(|it| it["type"].clone()),
        )
    };
    assert_eq!(with_secret(&[]), [Value::Null; 0]);
    let asked = with_secret(&["--fields", "+cmdline"]);
    assert!(
        ["process_total", "finding", "command"].iter().all(|kind| asked.contains(&json!(kind)))
    );
}

#[test]
fn a_run_with_several_kinds_of_row_counts_once() {
    let (recording, _) = run(&["--records", "+thread,program,cgroup"], &["sleep", "0.05"]);
    let ran = recording.one("process_total").int("run_ns");
    for (by, kind) in [("process", "process_total"), ("program", "program"), ("cgroup", "cgroup")] {
        assert_eq!(report(&recording, &["--by", by]).one(kind).int("run_ns"), ran, "{by}");
    }
}

#[test]
fn the_waits_of_a_run_count_once_if_its_intervals_have_no_rows() {
    let (recording, _) = run(&["-i", "50ms", "--records", "wait,command"], &["sleep", "0.2"]);
    let totals = report(&recording, &[]);
    let slept = totals.of_type("wait").filter(|wait| wait["reason"] == "timer");
    let slept: u64 = slept.map(|wait| wait.int("wait_ns")).sum();
    assert!((190 * MS..=totals.one("command").int("real_ns")).contains(&slept), "{slept}");
}

#[test]
fn a_command_without_its_figures_is_not_shown_as_zeros() {
    let (recording, _) = run(&["--fields", "pid,comm,run_ns"], &["true"]);
    let totals = report(&recording, &[]);
    assert_eq!(
        (totals.of_type("process_total").count(), totals.of_type("command").count()),
        (1, 0)
    );
}

#[test]
fn a_filter_on_names_works_beside_rows_of_cgroups() {
    let cgroup = json!({"type": "cgroup", "pid": null, "comm": null, "run_ns": 12});
    let rows = [json!({"run_ns": 5}), json!({"pid": 8, "comm": "other", "run_ns": 7}), cgroup];
    let totals = report(&seconds([&rows, &[]]), &["--by", "cgroup", "--comm", "job"]);
    assert_eq!(totals.one("cgroup").int("run_ns"), 5);
}

#[test]
fn a_process_that_changes_its_name_counts_under_the_last() {
    let rows = [[json!({"comm": "sh", "run_ns": 1})], [json!({"comm": "cc", "run_ns": 5})]];
    let totals = report(&seconds([&rows[0], &rows[1]]), &["--by", "comm"]);
    let counts = totals.of_type("comm").map(|row| json!([row["comm"], row["processes"]]));
    assert_eq!(Value::from_iter(counts), json!([["cc", 1], ["sh", 0]]));
}

#[test]
fn the_all_clear_names_the_busiest_of_all_rows() {
    let rows = [
        json!({"run_ns": 9000, "runq_ns": 0}),
        json!({"pid": 8, "comm": "b", "run_ns": 1, "runq_ns": 5}),
    ];
    let file = reporting::save(&seconds([&rows, &[]]));
    let options = ["report", "--format", "table", "--sort", "wait", "--top", "1"];
    let text = String::from_utf8(procfreq(&options).arg(file.path()).output().unwrap().stdout);
    assert!(text.as_ref().unwrap().contains("went to job (pid 7)"), "{text:?}");
}
