//! Options, output and exit status of `procfreq watch`.

use std::fs;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::os::unix::process::CommandExt;
use std::process::{Command, Output};

use procfreq_tests::*;
use rustix::process::Signal;

const BRIEFLY: [&str; 4] = ["-i", "200ms", "-n", "1"];

fn briefly(args: &[&str]) -> Recording {
    Watch::record(&[&BRIEFLY, args].concat())
}

#[track_caller]
fn assert_fails(output: Output, status: i32, words: &str) {
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(status), 0), "{stderr}");
    assert!(stderr.contains(words) && (status == 2 || stderr.lines().count() == 1), "{stderr}");
}

/// procfreq as a user with no privilege, from a folder that they can reach.
fn unprivileged(args: &[&str]) -> Output {
    let folder = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755))
        .tempdir()
        .unwrap();
    let copy = folder.path().join("procfreq");
    fs::copy(procfreq_path(), &copy).unwrap();
    Command::new(copy).args(args).uid(65534).gid(65534).output().expect("changing user needs root")
}

#[test]
fn bad_options_exit_2_before_privilege_matters() {
    for (args, words) in [
        (&["-i", "1ms"][..], "from 10ms to 1h"),
        (&["-i", "soon"], "write a time like"),
        (&["-n", "0"], "--count"),
        (&["--sort", "mhs"], "the nearest is \"mhz\""),
        (&["--fields", "pid,nope"], "no field is called \"nope\""),
        (&["--records", "proces"], "process"),
        (&["--comm", "("], "--comm"),
        (&["--cpu", "9000"], "CPU 9000 is not online"),
        (&["--label", "team"], "team=storage"),
        (&["-e", "page-fault"], "the nearest is \"page-faults\""),
        (&["-e", "r1,r2,r3,r4,r5,r6,r7,r8,r9"], "the limit is 8"),
        (&["run"], "CMD"),
    ] {
        assert_fails(unprivileged(args), 2, words);
    }
}

#[test]
fn without_privilege_there_is_one_message_with_the_remedy() {
    assert_fails(
        unprivileged(&[]),
        1,
        "needs root, or CAP_BPF and CAP_PERFMON; run procfreq with sudo",
    );
}

#[test]
fn without_btf_the_message_names_the_kernel_option() {
    let script = "mount -t tmpfs none /sys/kernel/btf && exec $0";
    assert_fails(
        Command::new("unshare")
            .args(["-m", "sh", "-c", script])
            .arg(procfreq_path())
            .output()
            .unwrap(),
        1,
        "CONFIG_DEBUG_INFO_BTF",
    );
}

#[test]
fn a_root_with_only_sys_describes_the_same_host() {
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink("/sys", folder.path().join("sys")).unwrap();
    let start =
        |root| Watch::record(&["-i", "10ms", "-n", "1", "--root", root]).one("start").0.clone();
    let (whole, part) = (start("/"), start(folder.path().to_str().unwrap()));
    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    assert_eq!(
        (&part["boot_id"], &part["cpu_model"]),
        (&boot_id.trim().into(), &whole["cpu_model"])
    );
}

#[test]
fn a_pid_that_names_no_process_is_an_error() {
    assert_fails(
        procfreq(&["--pid", "4194304"]).output().unwrap(),
        1,
        "there is no process 4194304",
    );
}

/// Its process group has no number in the namespace, as a kernel thread's has none on the host.
#[test]
fn the_first_process_of_a_namespace_can_be_chosen() {
    let mut command = Command::new("unshare");
    command.args(["-fp", "--mount-proc"]).arg(procfreq_path()).args(BRIEFLY).args(["--pid", "1"]);
    assert_eq!(Watch::spawn(&mut command).wait().one("process").int("pid"), 1);
}

#[test]
fn what_is_not_listed_is_still_in_the_books() {
    let _loads =
        ["spin 20000 name=alpha", "spin 20000 name=alpha", "cycle 20000 1 20 1 0 name=beta"]
            .map(Workload::start);
    for (args, kind, expected) in [
        (&["--top", "1"][..], "process", &["alpha"][..]),
        (&["--comm", "^(alpha|beta)$", "--min-run", "30ms"], "process", &["alpha", "alpha"]),
        (&["--comm", "^(alpha|beta)$", "--by", "comm"], "comm", &["alpha", "beta"]),
        (
            &["--comm", "^(alpha|beta)$", "--by", "thread", "--sort", "wakeups"],
            "thread",
            &["beta", "alpha", "alpha"],
        ),
    ] {
        timed(|| {
            let recording = briefly(args);
            recording.assert_complete();
            // Who is listed, and in which order, follows from how long each ran.
            let names: Vec<_> =
                recording.of_type(kind).map(|row| row["comm"].as_str().unwrap()).collect();
            assert_timing!(names == expected, "{args:?}: {names:?}");
            assert!(
                recording.one("summary").int("unlisted_ns") > 0
                    && recording.one("start")["filtered"] == true
            );
        });
    }
    assert_eq!(briefly(&["--by", "comm", "--comm", "alpha"]).one("comm").int("processes"), 2);
}

#[test]
fn records_and_fields_choose_what_is_written() {
    let args = [
        "--records",
        "process",
        "--fields",
        "pid,run_ns",
        "--hostname",
        "db1",
        "--label",
        "team=a=b",
    ];
    let recording = Recording::parse(
        &String::from_utf8(procfreq(&BRIEFLY).args(args).output().unwrap().stdout).unwrap(),
    );
    assert!(!recording.0.is_empty());
    for record in &recording.0 {
        let mut keys: Vec<_> = record.as_object().unwrap().keys().map(String::as_str).collect();
        keys.sort_unstable();
        assert_eq!(
            keys,
            [
                "hostname",
                "interval_ns",
                "labels",
                "pid",
                "run_id",
                "run_ns",
                "schema",
                "seq",
                "ts",
                "type"
            ]
        );
        assert_eq!(
            [&record["type"], &record["hostname"], &record["labels"]["team"]],
            ["process", "db1", "a=b"]
        );
    }
}

#[test]
fn a_duration_ends_the_run() {
    timed(|| {
        let recording = Watch::record(&["-i", "0.2", "-d", "500ms"]);
        let total: u64 =
            recording.of_type("summary").map(|summary| summary.int("interval_ns")).sum();
        assert_time_near("the run", total, 500_000_000, 0.1);
        assert_eq!(
            recording.of_type("summary").map(|summary| summary.int("seq")).collect::<Vec<_>>(),
            [1, 2, 3]
        );
    });
}

#[test]
fn any_name_stays_plain_text_and_the_table_fits_80_columns() {
    let name = "\"\\\n\x1b[2J<b>";
    let (odd, cut) =
        (Workload::start(&format!("spin 20000 name={name}")), Workload::start("cut-name 20000"));
    let recording = briefly(&[]);
    assert_eq!(recording.rows_of(odd.pid())[0]["comm"], name);
    assert_eq!(recording.rows_of(cut.pid())[0]["comm"], "abcdefghijklm\u{fffd}");
    let table =
        String::from_utf8(procfreq(&BRIEFLY).args(["--format", "table"]).output().unwrap().stdout)
            .unwrap();
    assert!(table.contains(r#""\\n\u{1b}[2J<b>"#) && !table.contains('\x1b'), "{table}");

    // A terminal that states no size counts as 80 columns wide. Reading ends with an error.
    let (mut command, mut shown) = (procfreq(&BRIEFLY), Vec::new());
    let mut terminal = procfreq_tests::give_terminal(&mut command);
    let mut child = command.spawn().unwrap();
    drop(command);
    let _ = std::io::Read::read_to_end(&mut terminal, &mut shown);
    assert!(child.wait().unwrap().success());
    let table = String::from_utf8(shown).unwrap();
    assert!(!table.contains('\x1b'), "{table}");
    let rows: Vec<_> = table.lines().collect();
    assert!(rows.len() >= 4 && rows.iter().all(|line| line.chars().count() <= 80), "{table}");
}

#[test]
fn under_sudo_a_new_file_is_the_users_only_in_their_own_folder() {
    let folder = tempfile::tempdir().unwrap();
    let owner_of = |name: &str| {
        let file = folder.path().join(name);
        let mut command = procfreq(&BRIEFLY);
        assert!(command.arg("-o").arg(&file).env("SUDO_UID", "61234").status().unwrap().success());
        file.metadata().unwrap().uid()
    };
    assert_eq!(owner_of("first"), 0);
    std::os::unix::fs::chown(&folder, Some(61234), None).unwrap();
    assert_eq!((owner_of("first"), owner_of("second")), (0, 61234));
}

#[test]
fn a_file_is_private_and_only_ever_appended_to() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("log");
    let append =
        || assert_eq!(procfreq(&BRIEFLY).arg("-o").arg(&file).output().unwrap().stdout, b"");
    append();
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
    let first = fs::read_to_string(&file).unwrap() + "{\"cut sho";
    fs::write(&file, &first).unwrap();
    append();
    let both = fs::read_to_string(&file).unwrap();
    Recording::parse(both.strip_prefix(&format!("{first}\n")).unwrap()).assert_complete();
}

#[test]
fn a_link_that_another_user_planted_is_not_followed() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::create_dir(at("private")).unwrap();
    for (link, target, owner) in [
        ("file", "private/log", 65534),
        ("folder", "private", 65534),
        ("hop", "file", 0),
        ("ours", "log", 0),
    ] {
        symlink(at(target), at(link)).unwrap();
        lchown(at(link), Some(owner), None).unwrap();
    }
    for path in ["file", "folder/log", "hop"] {
        assert_fails(
            procfreq(&BRIEFLY).arg("-o").arg(at(path)).output().unwrap(),
            1,
            "is a link that user 65534 made",
        );
    }
    assert!(!at("private/log").exists());
    assert!(
        procfreq(&BRIEFLY)
            .args(["-o", "/proc/self/fd/1"])
            .output()
            .unwrap()
            .stdout
            .starts_with(b"{")
    );
    assert!(
        procfreq(&BRIEFLY).arg("-o").arg(at("ours")).status().unwrap().success()
            && at("log").exists()
    );
}

#[test]
fn a_full_disk_is_an_error_that_names_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let script = "mount -t tmpfs -o size=4k none $1 && exec $0 -i 10ms -d 20s -o $1/log";
    let output = Command::new("unshare")
        .args(["-m", "sh", "-c", script])
        .arg(procfreq_path())
        .arg(folder.path())
        .output()
        .unwrap();
    assert_fails(output, 1, "/log: No space left on device");
}

#[test]
fn sighup_reopens_the_file_and_loses_no_interval() {
    let folder = tempfile::tempdir().unwrap();
    let (file, rotated) = (folder.path().join("log"), folder.path().join("log.1"));
    let mut child = procfreq(&["-i", "50ms", "-d", "20s", "-o"]).arg(&file).spawn().unwrap();
    let await_an_interval = || {
        assert!((0..1000).any(|_| {
            sleep_ms(20);
            fs::read_to_string(&file).is_ok_and(|text| text.contains("\"summary\""))
        }))
    };
    await_an_interval();
    fs::set_permissions(&file, std::os::unix::fs::PermissionsExt::from_mode(0o666)).unwrap();
    fs::rename(&file, &rotated).unwrap();
    signal(child.id(), Signal::HUP);
    await_an_interval();
    signal(child.id(), Signal::TERM);
    assert_eq!(child.wait().unwrap().code(), Some(0));

    // The group can still read it, as a log shipper must. Nothing else carries over.
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o640);
    let parts = [rotated, file].map(|path| Recording::parse(&fs::read_to_string(path).unwrap()));
    assert!(parts.iter().all(|part| part.0[0].is("start")));
    let numbers: Vec<u64> = parts
        .iter()
        .flat_map(|part| part.of_type("summary"))
        .map(|summary| summary.int("seq"))
        .collect();
    assert!(numbers.iter().copied().eq(1..=numbers.len() as u64), "{numbers:?}");
}
