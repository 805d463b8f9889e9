//! The Debian package and its unit.

use std::fs;

use procfreq_tests::Recording;

use crate::{assert_nothing_is_hidden, sh, until};

const LOG: &str = "/var/log/procfreq/procfreq.jsonl";
const ROTATE: &str = "logrotate --force /etc/logrotate.d/procfreq";

fn property(name: &str) -> String {
    sh(&format!("systemctl show --value --property={name} procfreq"))
}

fn install() {
    sh("dpkg --install procfreq.deb");
    assert_eq!([property("ActiveState"), property("UnitFileState")], ["inactive", "disabled"]);
}

fn stop() {
    sh("systemctl stop procfreq");
    assert_eq!(["Result", "ExecMainStatus", "NRestarts"].map(property), ["success", "0", "0"]);
}

fn purge() {
    sh("dpkg --purge procfreq");
    assert_eq!([property("LoadState"), property("ActiveState")], ["not-found", "inactive"]);
    assert_eq!(sh("find /etc /var/log /usr/bin -name 'procfreq*'"), "");
}

/// The rotated log and the current one, as a log shipper in group `adm` reads them.
fn logs() -> [Recording; 2] {
    [".1", ""].map(|suffix| {
        assert_eq!(sh(&format!("stat -c '%a %U:%G' {LOG}{suffix}")), "640 root:adm");
        let read = format!("setpriv --reuid=nobody --regid=adm --clear-groups cat {LOG}{suffix}");
        let log = Recording::parse(&sh(&read));
        assert!(log.0[0].is("start"), "{log:?}");
        log
    })
}

#[test]
#[ignore = "for a guest"]
fn service_runs_as_shipped_and_its_sandbox_hides_nothing() {
    install();
    sh("systemctl enable --now procfreq");
    sh("systemd-run --wait --unit=spin $PROCFREQ_WORKLOAD spin 500");
    sh(ROTATE);
    // Stopping ends the first interval.
    stop();
    let [_, log] = logs();
    log.assert_complete();
    let spin = log.of_type("cgroup").find(|row| row["unit"] == "spin.service");
    assert!(spin.is_some_and(|row| row.int("run_ns") > 0), "{log:?}");
    assert_nothing_is_hidden(&log);
    purge();
}

#[test]
#[ignore = "for a guest"]
fn service_takes_options_and_outlives_a_rotation_and_an_upgrade() {
    install();
    let options = "OPTIONS='-i 300ms --by cgroup -e page-faults --listen 9478'";
    fs::write("/etc/default/procfreq", options).unwrap();
    sh("systemctl start procfreq");
    let await_an_interval = || until(&format!("grep -q '\"summary\"' {LOG}"));
    await_an_interval();
    sh(ROTATE);
    await_an_interval();
    let page = sh("busybox wget -qO- http://127.0.0.1:9478/metrics");
    assert!(page.contains("unit=\"procfreq.service\""), "{page}");
    stop();

    let both = Recording(logs().map(|log| log.0).concat());
    let numbers: Vec<_> = both.of_type("summary").map(|summary| summary.int("seq")).collect();
    assert!(numbers.iter().copied().eq(1..=numbers.len() as u64), "{numbers:?}");
    both.assert_complete();
    assert!(both.of_type("cgroup").any(|row| row["events"]["page_faults"].is_u64()), "{both:?}");

    sh("systemctl start procfreq");
    let before = property("MainPID");
    sh("dpkg --install procfreq.deb");
    assert!(property("ActiveState") == "active" && property("MainPID") != before);
    purge();
}
