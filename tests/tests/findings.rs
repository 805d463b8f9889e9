//! Faults that are staged for real, and the findings that they must give.

mod reporting;

use std::process::Output;

use procfreq_tests::*;
use reporting::report;

/// The findings of `report` about the tasks whose names match.
fn reported(recording: &Recording, names: &str) -> Vec<Record> {
    let mut findings = report(recording, &["--comm", names, "--records", "finding"]).0;
    findings.retain(is_staged);
    findings
}

/// On a shared host the hypervisor can really take time, or slow the clock.
fn is_staged(finding: &Record) -> bool {
    finding["kind"] != "steal" && finding["kind"] != "low_frequency"
}

fn text(output: Output) -> String {
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_noisy_neighbour_is_named_live_and_afterwards() {
    timed(|| {
        let cpu = last_cpu();
        let hog = Workload::start(&format!("cycle 60000 100 100 4 0 cpu={cpu} name=hog"));
        let victim = Workload::start(&format!("spin 60000 cpu={cpu} name=victim"));
        let streamed =
            Watch::record(&["-n", "2", "--records", "finding,start", "--comm", "victim"]);
        let table = text(procfreq(&["-n", "1", "--format", "table"]).output().unwrap());
        let recording = Watch::record(&["-i", "500ms", "-n", "4"]);

        let afterwards = reported(&recording, "victim|hog");
        let live: Vec<_> =
            streamed.of_type("finding").filter(|finding| is_staged(finding)).collect();
        assert_eq!(live.len(), 2, "{streamed:?}");
        for finding in live.into_iter().chain([&afterwards[0]]) {
            assert_eq!(finding["kind"], "cpu_contention", "{finding:?}");
            assert_eq!([&finding["pid"], &finding["culprit_pid"]], [victim.pid(), hog.pid()]);
        }
        let waited = recording.total(victim.pid(), "runq_ns");
        assert_time_near("the cost", afterwards[0].int("cost_ns"), waited, 0.05);
        assert!(
            table.contains(&format!("cpu_contention: victim (pid {})", victim.pid())),
            "{table}"
        );
    });
}

#[test]
fn a_command_is_told_who_outside_it_was_in_its_way() {
    let cpu = format!("cpu={}", last_cpu());
    let hog = Workload::start(&format!("spin 60000 {cpu} name=hog"));
    let (recording, _) = run(&[], &[&workload_path(), "spin", "2000", &cpu, "name=job"]);
    let finding = recording.of_type("finding").next().unwrap();
    assert_eq!((&finding["comm"], &finding["culprit_pid"]), (&"job".into(), &hog.pid().into()));
    assert_eq!(reported(&recording, "job")[0]["message"], finding["message"]);
}

#[test]
fn a_five_kilohertz_timer_loop_is_a_storm() {
    timed(|| {
        // The kernel's timer slack makes each of these sleeps 50 µs longer.
        let ticker = Workload::start(&format!("nap 1000000 150 cpu={} name=ticker", last_cpu()));
        let recording = Watch::record(&["-n", "2"]);
        let findings = reported(&recording, "ticker");
        let is_storm =
            |finding: &Record| finding["kind"] == "wakeup_storm" && finding["pid"] == ticker.pid();
        assert_timing!(findings.first().is_some_and(is_storm), "{findings:?}");
    });
}

#[test]
fn a_task_that_hangs_is_blocked() {
    let stuck = Workload::start("blocked 3000 name=stuck");
    let findings = reported(&Watch::record(&["-n", "1"]), "stuck");
    assert_eq!(
        (&findings[0]["kind"], &findings[0]["pid"]),
        (&"blocked".into(), &stuck.pid().into())
    );
}

#[test]
fn a_lone_spinner_and_a_sleeper_get_no_finding() {
    timed(|| {
        let _spinner = Workload::start(&format!("spin 60000 cpu={} name=spinner", last_cpu()));
        let _sleeper = Workload::start("nap 6000 10000 cpu=0 name=sleeper");
        let recording = Watch::record(&["-n", "3"]);
        let findings = reported(&recording, "spinner|sleeper");
        // Other work on the host can really be in their way.
        assert_timing!(findings.is_empty(), "{findings:?}");
        println!("findings about anyone: {:?}", reported(&recording, ""));
    });
}
