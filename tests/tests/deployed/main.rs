//! What `packaging/` ships, under the real systemd, podman and Kubernetes.
//!
//! These tests install packages and start servers, so `cargo xtask vm` runs them in a Debian guest.
//! Their folder holds `procfreq.deb`, `packaging/`, and the static binary in `bin/`.

mod kubernetes;
mod podman;
mod service;

use std::process::Command;
use std::time::{Duration, Instant};

use procfreq_tests::{Recording, Watch, guest, sleep_ms};

/// Runs a shell script, and returns what it printed, or its complaints.
fn try_sh(script: &str) -> Result<String, String> {
    assert!(guest().is_some(), "this test changes the host; run it with `cargo xtask vm`");
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    match output.status.success() {
        true => Ok(stdout.trim_end().to_owned()),
        false => Err(format!("`{script}` failed:\n{stdout}{stderr}")),
    }
}

#[track_caller]
fn sh(script: &str) -> String {
    match try_sh(script) {
        Ok(output) => output,
        Err(failure) => fail(&failure),
    }
}

/// Waits until a script succeeds, and returns what it printed.
#[track_caller]
fn until(script: &str) -> String {
    let deadline = Instant::now() + Duration::from_secs(200);
    loop {
        match try_sh(script) {
            Ok(output) => return output,
            Err(failure) if Instant::now() > deadline => fail(&failure),
            Err(_) => sleep_ms(500),
        }
    }
}

#[track_caller]
fn fail(failure: &str) -> ! {
    let journal = try_sh("journalctl --no-pager --lines=40 | cut -c-400");
    panic!("{failure}\n{}", journal.unwrap_or_else(|failure| failure))
}

/// A sandbox or a container must hide nothing that root can measure in this guest.
#[track_caller]
fn assert_nothing_is_hidden(confined: &Recording) {
    let free = Watch::record(&["-i", "10ms", "-n", "1", "--by", "cgroup"]);
    for (feature, reason) in confined.one("start")["unavailable"].as_object().unwrap() {
        assert!(free.one("start")["unavailable"][feature].is_string(), "{feature}: {reason}");
    }
}
