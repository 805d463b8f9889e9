//! What a process is called, how it ended, and what the kernel counts for it.

use std::fs;
use std::process::Command;

use procfreq_tests::*;
use rustix::process::Signal;

fn script(folder: &tempfile::TempDir, name: &str, text: &str) -> String {
    let path = folder.path().join(name);
    fs::write(&path, text).unwrap();
    path.to_str().unwrap().to_owned()
}

#[test]
fn short_lived_scripts_are_told_apart_and_their_secrets_stay_out() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = ["first.sh", "second.sh"].map(|name| script(&folder, name, "(:)\n"));
    let watches = [&[][..], &["--by", "program"], &["--by", "thread"], &["--fields", "+cmdline"]]
        .map(Watch::start);
    for arguments in [[&first, "hunter2"], [&second, "hunter2"], ["-c", ": hunter2"]] {
        assert!(Command::new("sh").args(arguments).status().unwrap().success());
    }
    sleep_ms(50);
    let [plain, by_program, by_thread, with_lines] = watches.map(Watch::stop);
    for recording in [&plain, &by_program, &by_thread] {
        assert!(recording.0.iter().all(|record| !record.to_string().contains("hunter2")));
    }
    let named = |row: &&Record| row["program"] == "sh first.sh";
    // The subshell has run no exec.
    let processes = plain.of_type("process").filter(named).filter(|row| row["exited"] == true);
    assert_eq!(processes.count(), 2);
    assert!(by_program.of_type("program").any(|row| row["program"] == "sh second.sh"));
    let line = format!("sh {first} hunter2");
    assert_eq!(with_lines.of_type("process").find(named).unwrap()["cmdline"], line.as_str());
}

#[test]
fn a_whole_name_of_over_15_bytes_is_found_also_for_a_process_that_was_there_before() {
    const NAME: &str = "a-rather-long-service-name";
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(NAME);
    fs::copy(workload_path(), &path).unwrap();
    let mut child = Command::new(path)
        .args(["nap", "20000", "1000"])
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let recording = Watch::record(&["-i", "300ms", "-n", "1", "--comm", &format!("^{NAME}$")]);
    child.kill().and_then(|()| child.wait()).unwrap();
    let row = recording.one("process");
    assert_eq!([&row["comm"], &row["program"]], [&NAME[..15], NAME]);
}

#[test]
fn a_row_says_how_its_process_ended_and_how_it_was_scheduled() {
    let watch = Watch::start(&["-i", "1h"]);
    let mut failing = Command::new("sh").args(["-c", "exit 7"]).spawn().unwrap();
    failing.wait().unwrap();
    let killed = Workload::start("sleep 60000 3 nice=7");
    signal(killed.pid(), Signal::KILL);
    let mut real_time = Workload::start("nap 3 1000 fifo=5");
    real_time.finish();
    sleep_ms(100);
    let recording = watch.stop();
    let keys = |pid| {
        let row = recording.rows_of(pid)[0];
        serde_json::json!([row["exit_code"], row["signal"], row["policy"]])
    };
    assert_eq!(keys(failing.id())[0], 7);
    assert_eq!((&keys(killed.pid())[0], &keys(killed.pid())[1]), (&().into(), &9.into()));
    assert_eq!(recording.rows_of(killed.pid())[0]["nice"], 7);
    assert_eq!(keys(real_time.pid()), serde_json::json!([0, null, "fifo"]));
}

/// `command` has the times that `wait4` gave.
#[test]
fn user_and_system_time_are_the_kernels() {
    timed(|| {
        let line = "$0 spin 600 && $0 faults 300000";
        let (recording, _) = run(&[], &["sh", "-c", line, &workload_path()]);
        let sum = |key| recording.of_type("process_total").map(|row| row.int(key)).sum::<u64>();
        let command = recording.one("command");
        let whole = command.int("user_ns") + command.int("sys_ns");
        assert_time_near("CPU time", sum("user_ns") + sum("sys_ns"), whole, 0.01);
        let apart = sum("sys_ns").abs_diff(command.int("sys_ns"));
        assert_timing!(apart < whole / 25, "system time is {apart} ns from that of {}", command.0);
    });
}

#[test]
fn threads_too_short_to_meet_a_tick_have_system_time_too() {
    timed(|| {
        let (recording, _) = run(&[], &[&workload_path(), "threads", "30000"]);
        let share = |record: &Record| {
            100 * record.int("sys_ns") / (record.int("sys_ns") + record.int("user_ns"))
        };
        let [own, kernels] = ["process_total", "command"].map(|kind| share(recording.one(kind)));
        assert_timing!(own.abs_diff(kernels) <= 8, "{own} % in the kernel, and not {kernels} %");
    });
}

#[test]
fn what_an_earlier_repetition_left_running_is_not_the_next_ones() {
    let line = "($0 spin 1500 name=left-over; :) > /dev/null & $0 nap 1 300000";
    let (recording, _) = run(&["--repeat", "3"], &["sh", "-c", line, &workload_path()]);
    let counts: Vec<u64> =
        recording.of_type("command").map(|command| command.int("processes")).collect();
    assert_eq!(counts, [counts[0]; 3]);
    assert_eq!(
        recording.of_type("process_total").filter(|row| row["comm"] == "left-over").count(),
        3
    );
}

#[test]
fn a_process_that_changes_its_name_is_counted_under_one() {
    let line = "for i in 1 2 3; do (sleep 0.2; exec $0 spin 100) & done; wait";
    let (recording, _) = run(&["--by", "comm"], &["sh", "-c", line, &workload_path()]);
    let counted: u64 = recording.of_type("comm").map(|row| row.int("processes")).sum();
    assert_eq!(counted, recording.one("command").int("processes"));
}
