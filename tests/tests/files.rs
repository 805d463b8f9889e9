//! What procfreq agrees to write to as root.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::process::Command;

use procfreq_tests::{Recording, procfreq, seccomp};
use rustix::fs::{CWD, Mode, OFlags, mkfifoat};

const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/recordings/schema-1.jsonl");

/// Every way to make procfreq write to `path`, but `top`, which needs a terminal.
fn writers(path: &Path) -> [Command; 6] {
    let path = path.to_str().unwrap();
    [
        procfreq(&["-i", "10ms", "-n", "1", "-o", path]),
        procfreq(&["cpus", "-i", "10ms", "-n", "1", "-o", path]),
        procfreq(&["run", "-o", path, "--", "true"]),
        procfreq(&["doctor", "-o", path]),
        procfreq(&["report", RECORDING, "-o", path]),
        procfreq(&["report", RECORDING, "--html", path]),
    ]
}

#[track_caller]
fn assert_all_refuse(path: &Path, words: &str) {
    for mut writer in writers(path) {
        let output = writer.output().unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && stderr.contains(words), "{writer:?}: {stderr}");
    }
}

/// systemd's `RestrictSUIDSGID=yes` has this effect.
#[test]
fn a_file_opens_where_openat2_is_forbidden() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("log");
    for starts in 1..=2 {
        let [mut watch, ..] = writers(&file);
        seccomp::refuse(&mut watch, libc::SYS_openat2, None, libc::ENOSYS);
        assert!(watch.status().unwrap().success());
        let recording = Recording::parse(&fs::read_to_string(&file).unwrap());
        assert_eq!(recording.of_type("start").count(), starts);
    }
}

#[test]
fn a_file_or_fifo_of_another_user_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let (file, fifo) = (folder.path().join("file"), folder.path().join("fifo"));
    fs::write(&file, "").unwrap();
    mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
    // With a reader, a writer that wrongly opens the FIFO does not block.
    let _reader = rustix::fs::open(&fifo, OFlags::NONBLOCK, Mode::empty()).unwrap();
    for path in [&file, &fifo] {
        chown(path, Some(65534), None).unwrap();
        assert_all_refuse(path, "it belongs to user 65534");
    }
    assert_eq!(fs::read(&file).unwrap(), b"");

    let [mut watch, ..] = writers(&file);
    assert!(watch.env("SUDO_UID", "65534").status().unwrap().success(), "it is the sudoer's own");
}

#[test]
fn a_hard_link_is_refused_only_where_others_could_have_made_it() {
    let folder = tempfile::tempdir().unwrap();
    let (file, link) = (folder.path().join("file"), folder.path().join("link"));
    fs::write(&file, "").unwrap();
    fs::hard_link(&file, &link).unwrap();
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o1777)).unwrap();
    assert_all_refuse(&link, "hard link");
    assert_eq!(fs::read(&file).unwrap(), b"");

    fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    let [mut watch, ..] = writers(&link);
    assert!(watch.status().unwrap().success());
}
