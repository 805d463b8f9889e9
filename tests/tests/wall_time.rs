//! `run` explains a command's wall time, and `report --baseline` explains its change.

use std::fs::File;
use std::path::{Path, PathBuf};

use procfreq_tests::{
    MS, Record, Recording, Workload, assert_time_near, assert_timing, last_cpu, procfreq, run,
    timed,
};
use tempfile::TempDir;

/// Files of zeros, whose checksum is a fixed amount of work.
fn inputs() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, megabytes) in [("small", 20), ("large", 150)] {
        File::create(folder.path().join(name)).unwrap().set_len(megabytes << 20).unwrap();
    }
    folder
}

fn checksums(jobs: u32, files: &str) -> String {
    format!("echo {files} | xargs -n1 -P{jobs} sha256sum")
}

/// Records `script` in the folder, and returns the recording's path.
fn record(folder: &TempDir, options: &[&str], script: &str) -> PathBuf {
    let file = tempfile::NamedTempFile::new_in(folder).unwrap().keep().unwrap().1;
    let mut command = procfreq(&["run", "-o", file.to_str().unwrap()]);
    command.args(options).args(["--", "sh", "-c", script]).current_dir(folder);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    file
}

fn read(file: &Path) -> Recording {
    Recording::parse(&std::fs::read_to_string(file).unwrap())
}

fn report(file: &Path, options: &[&str]) -> String {
    let output = procfreq(&["report"]).arg(file).args(options).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn compare(baseline: &Path, file: &Path) -> Record {
    Recording::parse(&report(file, &["--baseline", baseline.to_str().unwrap()])).0.remove(0)
}

#[test]
fn the_serial_tail_of_a_parallel_job_is_named_with_its_command_line() {
    let folder = inputs();
    timed(|| {
        let script = checksums(8, "small small small large small small");
        let file = record(&folder, &["--fields", "+cmdline"], &script);
        let recording = read(&file);
        let command = recording.one("command");
        assert_eq!(command["alone_cmdline"], "sha256sum large", "{}", command.0);
        let text = report(&file, &["--format", "table", "--fields", "+cmdline"]);
        assert!(text.contains("sha256sum large") && text.contains("CPUs used"), "{text}");

        let real = command.int("real_ns");
        let used = (command["cpus_used"].as_f64().unwrap() * real as f64) as u64;
        assert_time_near("CPU time", used, command.int("user_ns") + command.int("sys_ns"), 0.03);
        assert_time_near("the tail's end", command.int("alone_until_ns"), real, 0.03);
        let stretch = command.int("alone_until_ns") - command.int("alone_from_ns");
        assert_timing!(command.int("alone_ns_est") > stretch / 2, "{}", command.0);
    });
}

#[test]
fn idle_time_goes_to_the_sleep_that_ended_it_and_not_to_those_who_waited_for_that() {
    timed(|| {
        let folder = tempfile::tempdir().unwrap();
        let fifo = folder.path().join("fifo");
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, rustix::fs::Mode::RWXU).unwrap();
        // The command reads from this outsider for 300 ms, once its own pipeline is over.
        let mut outsider = std::process::Command::new("timeout");
        outsider.args(["20", "sh", "-c", "exec >fifo; exec sleep 0.3"]).current_dir(&folder);
        let mut outsider = outsider.spawn().unwrap();
        let recording = read(&record(&folder, &[], "sleep 0.6 | cat | cat; cat fifo; exit"));
        outsider.wait().unwrap();

        let command = recording.one("command");
        let reasons = command["idle_reasons_ns_est"].as_object().unwrap();
        let slept = |reason: &str| reasons.get(reason).map_or(0, |time| time.as_u64().unwrap());
        assert_eq!(reasons.keys().map(|key| slept(key)).sum::<u64>(), command.int("idle_ns"));
        assert_eq!(slept("child"), 0);
        assert_time_near("timer", slept("timer"), 600 * MS, 0.1);
        assert_time_near("pipe", slept("pipe"), 300 * MS, 0.1);
        assert!(
            recording
                .of_type("wait")
                .any(|wait| wait["comm"] == "cat" && wait["on_comm"] == "sleep")
        );
    });
}

#[test]
fn the_summary_agrees_with_the_kernel_when_idle_cpus_keep_waking() {
    timed(|| {
        let (recording, _) = run(&[], &[&procfreq_tests::workload_path(), "pipe", "20000"]);
        let command = recording.one("command");
        let kernels = command.int("user_ns") + command.int("sys_ns");
        let used = command["cpus_used"].as_f64().unwrap() * command.int("real_ns") as f64;
        assert_time_near("CPUs used", used as u64, kernels, 0.03);
        let (least, most) = (command.own_run(), command.own_run() + command.int("runq_wake_ns"));
        assert_time_near("CPU time", kernels, kernels.clamp(least, most), 0.1);
    });
}

#[test]
fn a_change_of_wall_time_gets_its_verdict_and_its_cause() {
    let folder = inputs();
    let on_one_cpu = |script: String| format!("taskset -c {} sh -c '{script}'", last_cpu());
    let (two, four) = ("small small", "small small small small");
    for (before, after, verdict, cause) in [
        (checksums(1, two), checksums(1, two) + "; sleep 0.3", "more", "sleep_timer"),
        (checksums(1, "large large"), checksums(2, "large large"), "less", "parallelism"),
        (checksums(1, two), checksums(1, four), "more", "work"),
        (on_one_cpu(checksums(1, two)), on_one_cpu(checksums(1, two)), "more", "cpu_wait"),
    ] {
        timed(|| {
            let baseline = record(&folder, &["--repeat", "4"], &before);
            let spin = format!("spin 20000 cpu={}", last_cpu());
            let _neighbour = (cause == "cpu_wait").then(|| Workload::start(&spin));
            let whole = compare(&baseline, &record(&folder, &["--repeat", "4"], &after));
            let parts = whole["real_parts_ns"].as_object().unwrap();
            let size = |name: &str| parts[name].as_i64().unwrap();
            let sum: i64 = parts.keys().map(|name| size(name)).sum();
            assert!((sum - whole["real_change_ns"].as_i64().unwrap()).abs() < 1000, "{}", whole.0);
            let largest = parts.keys().max_by_key(|name| size(name).abs()).unwrap();
            let is_firm =
                size(largest).abs() > whole["real_part_margins_ns"][largest].as_i64().unwrap();
            assert_timing!(
                whole["real_verdict"] == verdict && largest == cause && is_firm,
                "{cause}: {}",
                whole["message"]
            );
        });
    }
}

#[test]
fn equal_commands_are_inconclusive_19_times_in_20() {
    let folder = inputs();
    timed(|| {
        let once = || record(&folder, &["--repeat", "3"], "sha256sum small; sleep 0.02");
        let files = Vec::from_iter((0..=20).map(|_| once()));
        let pairs = files.windows(2).map(|pair| compare(&pair[0], &pair[1]));
        let firm = Vec::from_iter(pairs.filter(|whole| whole["real_verdict"] != "inconclusive"));
        assert_timing!(firm.len() <= 1, "{firm:?}");
    });
}

#[test]
fn intervals_add_up_to_the_totals_and_a_report_counts_them_once() {
    let folder = inputs();
    let _neighbour = Workload::start("spin 20000 name=neighbour");
    let script = "sha256sum small; sleep 0.25; sha256sum small; exit";
    let file = record(&folder, &["-i", "50ms", "--repeat", "2"], script);
    let recording = read(&file);
    recording.assert_complete();
    assert!(recording.0[0].is("start") && recording.intervals().len() >= 4);
    assert!(recording.of_type("process").all(|row| row["comm"] != "neighbour"));
    let numbers = recording.of_type("summary").map(|summary| summary.int("seq"));
    assert!(numbers.eq(1..=recording.intervals().len() as u64));

    let sum = |records: &Recording, kind| -> u64 {
        records.of_type(kind).map(|row| row.int("run_ns")).sum()
    };
    let whole = sum(&recording, "command");
    let reported = Recording::parse(&report(&file, &[]));
    let sums = [
        sum(&recording, "process"),
        sum(&recording, "process_total"),
        sum(&reported, "process_total"),
    ];
    assert_eq!(sums, [whole; 3]);
    assert_eq!(recording.of_type("process_total").count(), 8);
    let idle = |records: &Recording| -> u64 {
        records.of_type("process_total").map(|row| row.int("idle_ns")).sum()
    };
    assert_eq!(idle(&reported), idle(&recording));

    let options = ["--baseline", file.to_str().unwrap()];
    let compared = Recording::parse(&report(&file, &options));
    assert!(
        compared.of_type("comparison").any(|it| it["comm"] == "sha256sum" && it["per"] == "run")
    );
}

#[test]
fn a_table_groups_many_processes_by_program() {
    let script = "for i in $(seq 20); do sleep 0; sha256sum /bin/sh; done";
    let table = |options: &[&str]| {
        let mut command = procfreq(&["run", "--format", "table"]);
        let output = command.args(options).args(["--", "sh", "-c", script]).output().unwrap();
        String::from_utf8(output.stderr).unwrap()
    };
    let grouped = table(&[]);
    let line = grouped.lines().find(|line| line.starts_with("sha256sum "));
    assert!(line.is_some_and(|line| line.contains(" 20 ")), "{grouped}");
    assert!(!grouped.contains("missing here"), "{grouped}");
    assert!(!table(&["--top", "100"]).contains("PROCS"));
}

#[test]
fn the_help_of_run_lists_only_what_it_takes() {
    let help = String::from_utf8(procfreq(&["run", "--help"]).output().unwrap().stdout).unwrap();
    assert!(help.contains("--interval"), "{help}");
    for refused in ["--pid", "--count", "--duration", "--listen"] {
        assert!(!help.contains(refused), "{help}");
    }
}

#[test]
fn a_command_that_cannot_start_has_no_intervals() {
    let output = procfreq(&["run", "-i", "1h", "--", "no-such-command"]).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), message.lines().count()), (Some(127), 1), "{message}");
}
