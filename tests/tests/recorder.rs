//! `watch` as a flight recorder: the findings that it writes, and what `report` makes of them.

mod reporting;

use procfreq_tests::*;
use reporting::report;

fn is_starvation(finding: &Record, victim: &Workload) -> bool {
    finding["kind"] == "cpu_contention" && finding["pid"] == victim.pid()
}

#[test]
fn report_repeats_the_live_findings_whatever_the_rows_are() {
    let cpu = last_cpu();
    let victim = Workload::start(&format!("spin 60000 cpu={cpu} name=victim"));
    let hog = Workload::start(&format!("cycle 60000 100 100 4 0 cpu={cpu} name=hog"));
    for by in ["process", "thread", "comm", "program", "cgroup"] {
        let recording = Watch::record(&["--by", by, "-i", "60s", "-d", "2s"]);
        recording.assert_balanced();
        assert!(recording.0.last().unwrap().is("summary"));
        let live = recording.of_type("finding").find(|finding| is_starvation(finding, &victim));
        let live = live.unwrap_or_else(|| panic!("--by {by}: {recording:?}"));
        assert_eq!(live["culprit_pid"], hog.pid());
        let evidence = &live["evidence"];
        assert_eq!(
            [&evidence["processes"][0]["pid"], &evidence["waits"][0]["on_pid"]],
            [victim.pid(), hog.pid()]
        );
        assert!(evidence["interval_ns"].as_u64().unwrap() < 1_900_000_000, "{evidence}");

        let gists = |records: &Recording| {
            let keys = ["kind", "message", "cost_ns", "began_at", "ended_at", "culprit_pid"];
            let ours = records
                .of_type("finding")
                .filter(|it| it["comm"] == "victim" || it["comm"] == "hog");
            Vec::from_iter(ours.map(|finding| keys.map(|key| finding[key].clone())))
        };
        assert_eq!(gists(&report(&recording, &[])), gists(&recording), "--by {by}");
    }
}

#[test]
fn a_problem_that_lasts_is_written_when_it_begins_and_when_the_run_ends() {
    let cpu = last_cpu();
    let victim = Workload::start(&format!("spin 60000 cpu={cpu} name=victim"));
    let _hog = Workload::start(&format!("cycle 60000 100 100 4 0 cpu={cpu} name=hog"));
    let recording = Watch::record(&["-i", "250ms", "-d", "4s"]);
    let written =
        Vec::from_iter(recording.of_type("finding").filter(|it| is_starvation(it, &victim)));
    let [first, last] = written[..] else { panic!("{written:#?}") };
    assert_eq!(first["began_at"], last["began_at"]);
    assert_eq!(last["ended_at"], recording.0.last().unwrap()["ts"]);

    // The last record was written after this time, and tells of it.
    let earlier = report(&recording, &["--until", first["ts"].as_str().unwrap()]);
    let found = earlier.of_type("finding").find(|finding| is_starvation(finding, &victim));
    assert_eq!(found.unwrap()["cost_ns"], last["cost_ns"]);
}

#[test]
fn a_table_ends_with_the_totals_and_says_where_to_look_next() {
    let sleeper = Workload::start("nap 6000 10000 name=sleeper");
    let options = ["-i", "100ms", "-n", "3", "--format", "table", "-p", &sleeper.pid().to_string()];
    let text = String::from_utf8(procfreq(&options).output().unwrap().stdout).unwrap();
    let (intervals, end) = text.split_once("Totals of ").unwrap_or_else(|| panic!("{text}"));
    let rows = |text: &str| {
        text.lines()
            .filter(|line| line.trim_start().starts_with(&format!("{} ", sleeper.pid())))
            .count()
    };
    let (totals, verdict) = end.split_once("\n\n").unwrap();
    assert_eq!((rows(intervals), rows(totals)), (3, 1), "{text}");
    // A shared host can really be in its way.
    assert!(verdict.contains("why") || verdict.starts_with("Findings"), "{text}");
}
