//! `procfreq run`.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use procfreq_tests::*;
use rustix::process::Signal;

#[test]
fn the_whole_tree_is_counted_and_nothing_else() {
    timed(|| {
        let _neighbour = Workload::start("spin 20000 name=neighbour");
        let script = format!(
            "{0} spin 400 name=first; ({0} spin 200 name=second); sleep 0.3",
            workload_path()
        );
        let (recording, _) = run(&[], &["sh", "-c", &script]);
        let names: Vec<_> =
            recording.of_type("process_total").map(|row| row["comm"].as_str().unwrap()).collect();
        assert!(names.contains(&"first") && names.contains(&"second"), "{names:?}");
        assert_timing!(names[..2] == ["first", "second"], "not by run time: {names:?}");
        assert!(
            recording
                .of_type("process_total")
                .all(|row| row["exited"] == true && row["comm"] != "neighbour")
        );

        let command = recording.one("command");
        assert_eq!((command.int("exit_code"), command.int("processes")), (0, names.len() as u64));
        assert_eq!(
            command.int("run_ns"),
            recording.of_type("process_total").map(|row| row.int("run_ns")).sum::<u64>()
        );
        assert_time_near(
            "run time",
            command.own_run(),
            command.int("user_ns") + command.int("sys_ns"),
            0.03,
        );
        assert_time_near("idle time", command.int("idle_ns"), 300 * MS, 0.1);
    });
}

#[test]
fn streams_and_exit_status_pass_through() {
    let mut command =
        procfreq(&["run", "--format", "table", "--", "sh", "-c", "cat; echo oops >&2; exit 7"]);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(b"hello").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(7), &b"hello"[..]));
    let report = String::from_utf8(output.stderr).unwrap();
    assert!(report.starts_with("oops\n") && report.contains("sh: exit code 7"), "{report}");
}

#[test]
fn a_signal_reaches_the_command_and_is_reported() {
    let mut command = procfreq(&["run", "--", &workload_path(), "sleep", "20000", "1"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    signal(child.id(), Signal::TERM);
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(128 + libc::SIGTERM));
    let recording = Recording::parse(&String::from_utf8(output.stderr).unwrap());
    assert_eq!(
        (recording.one("command").int("signal"), recording.one("command").get("exit_code")),
        (15, None)
    );
}

/// Signals past 32 are left out, because the C library keeps some of them for itself.
#[test]
fn the_command_inherits_nothing_of_procfreq() {
    let script = "ls /proc/self/fd; grep -E 'Sig(Blk|Ign)' /proc/self/status | cut -c17-; ulimit -n; cut -d' ' -f19 /proc/self/stat";
    let limited = |words: &str| {
        let line = format!("ulimit -Sn 70; exec {words} sh -c \"$0\"");
        std::process::Command::new("sh").args(["-c", &line, script]).output().unwrap().stdout
    };
    let (direct, wrapped) =
        (limited(""), limited(&format!("{} run --", procfreq_tests::procfreq_path().display())));
    assert!(!direct.is_empty());
    assert_eq!(String::from_utf8(wrapped).unwrap(), String::from_utf8(direct).unwrap());
}

#[test]
fn under_sudo_the_command_runs_as_the_user() {
    let mut command =
        procfreq(&["run", "--", "sh", "-c", "id -u; id -G; grep CapEff /proc/self/status"]);
    let output = command.env("SUDO_UID", "61234").env("SUDO_GID", "61235").output().unwrap();
    assert_eq!(
        String::from_utf8(output.stdout).unwrap(),
        "61234\n61235\nCapEff:\t0000000000000000\n"
    );
    let recording = Recording::parse(&String::from_utf8(output.stderr).unwrap());
    assert!(recording.of_type("process_total").all(|row| row["uid"] == 61234));
}

#[test]
fn a_missing_command_is_status_127() {
    let output = procfreq(&["run", "--", "no-such-command"]).output().unwrap();
    assert_eq!(output.status.code(), Some(127));
    assert!(
        String::from_utf8(output.stderr)
            .unwrap()
            .starts_with("procfreq: cannot run no-such-command: No such file")
    );
}

#[test]
fn each_repetition_has_its_own_totals() {
    let (recording, _) = run(&["--repeat", "3"], &["true"]);
    let processes: Vec<_> =
        recording.of_type("command").map(|command| command.int("processes")).collect();
    assert_eq!((processes, recording.of_type("process_total").count()), (vec![1; 3], 3));
}

#[test]
fn naming_types_of_record_makes_their_rows() {
    let (recording, _) =
        run(&["--records", "process,thread"], &[&workload_path(), "sleep", "10", "3"]);
    assert!(recording.one("process_total").int("threads") > 1);
    assert_eq!(recording.of_type("thread").count(), 3);
}

#[test]
fn a_signal_during_the_start_keeps_the_command_from_running() {
    let folder = tempfile::tempdir().unwrap();
    let child = procfreq(&["run", "--", "touch", "ran"]).current_dir(&folder).spawn().unwrap();
    // It blocks signals just before it loads the programs, and that takes many milliseconds.
    let status = || std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    while status().contains("\nThreads:\t1\n") {}
    signal(child.id(), Signal::TERM);
    assert_eq!(child.wait_with_output().unwrap().status.signal(), Some(libc::SIGTERM));
    assert!(!folder.path().join("ran").exists());
}

#[test]
fn page_faults_agree_with_getrusage_beside_a_neighbour_that_faults() {
    let cpu = format!("cpu={}", procfreq_tests::last_cpu());
    let _neighbour = Workload::start(&format!("faults 100000000 {cpu}"));
    let (recording, output) =
        run(&["-e", "page-faults"], &[&workload_path(), "faults", "50000", &cpu]);
    let kernel = String::from_utf8(output.stdout).unwrap().lines().last().unwrap().parse().unwrap();
    let command = recording.one("command");
    assert!(command.int("preemptions") > 0);
    assert_near("page faults", command["events"]["page_faults"].as_u64().unwrap(), kernel, 0.01);
}
