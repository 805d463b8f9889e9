//! Tracepoints that are named with `-e`. Each test mounts tracefs for itself alone.

use std::process::{Command, Output};

use procfreq_tests::{Recording, Workload, last_cpu, procfreq_path};

fn run_with(mounts: &str, args: &[&str]) -> Output {
    let script = format!("{mounts} && exec \"$0\" run \"$@\"");
    Command::new("unshare")
        .args(["-m", "sh", "-c", &script])
        .arg(procfreq_path())
        .args(args)
        .output()
        .unwrap()
}

const TRACEFS: &str =
    "mount -t tmpfs none /sys/kernel/tracing && mount -t tracefs none /sys/kernel/tracing";

#[test]
fn each_hit_goes_to_the_task_that_made_it() {
    let cpu = last_cpu().to_string();
    let _neighbour = Workload::start(&format!("nap 1000000 50 cpu={cpu}"));
    let script = "for i in 1 2 3 4 5 6 7; do /bin/sleep 0.01; done; exit";
    let events = "sched:sched_switch,sched:sched_process_exec";
    let output =
        run_with(TRACEFS, &["-e", events, "--", "taskset", "-c", &cpu, "sh", "-c", script]);
    let recording = Recording::parse(&String::from_utf8(output.stderr).unwrap());
    // taskset, sh and seven sleeps.
    assert_eq!(recording.one("command")["events"]["sched_sched_process_exec"], 9);
    assert_eq!(recording.of_type("process_total").count(), 8);
    for row in recording.of_type("process_total") {
        assert_eq!(row["events"]["sched_sched_switch"], row.int("switches"), "{}", row.0);
    }
}

#[test]
fn a_tracepoint_that_cannot_be_found_is_explained() {
    let hidden = "mount -t tmpfs none /sys/kernel";
    for (mounts, event, words) in [
        (TRACEFS, "sched:sched_swich", "the nearest is \"sched:sched_switch\""),
        (hidden, "sched:sched_switch", "mount -t tracefs"),
    ] {
        let output = run_with(mounts, &["-e", event, "--", "true"]);
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(2) && message.contains(words), "{message}");
    }
}
