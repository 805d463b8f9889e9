//! rsyslog follows the file while logrotate turns it over.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::stage::{Background, HOSTILE, await_an_interval, collect, records, wait_for};
use super::tools::Tools;
use crate::shell::{Run, as_root};

const ROTATIONS: usize = 3;

/// A rotation is most dangerous once procfreq has chosen the file for an interval, and before it
/// has written that. strace holds each write to the log back, so that nearly every moment is such a one.
pub fn check(tools: &Tools, binary: &Path, folder: &Path) -> Result<()> {
    let log = folder.join("procfreq.jsonl");
    let rsyslog = Rsyslog::start(tools, folder)?;
    let mut slowed = as_root("setpriv");
    // As the service has its group from the unit, and the first file's mode from the unit's `touch`.
    slowed.arg(format!("--regid={}", folder.metadata()?.gid())).arg("--clear-groups");
    slowed.args(["strace", "-Df", "--seccomp-bpf", "-o/dev/null", "-etrace=write"]);
    slowed.args(["-einject=write:delay_enter=600ms", "-P"]).args([&log, binary]);
    // This makes each line longer than rsyslog takes by default.
    let long = format!("--label=long={}", "x".repeat(9000));
    let collector = collect(
        &mut slowed,
        &log,
        &["-i", "10ms", "--records=start,comm,summary", "--comm=31m", &long],
    )?;
    fs::set_permissions(&log, PermissionsExt::from_mode(0o640))?;

    let mut written = Vec::new();
    for _ in 0..ROTATIONS {
        let rotated = rotate(tools, folder, collector.id())?;
        await_an_interval(&log)?;
        written.extend(records(&rotated)?);
        let mode = log.metadata()?.mode() & 0o777;
        ensure!(mode == 0o640, "the new file has mode {mode:o}, and a shipper needs 640");
        // rsyslog must have seen each file before it is rotated in turn.
        wait_for("rsyslog to read the new file", || {
            Ok((records(&rsyslog.output)?.len() > written.len()).then_some(()))
        })?;
    }
    ensure!(collector.stop()?.success(), "procfreq failed");
    written.extend(records(&log)?);
    rsyslog.compare(&written)
}

/// A shipped file, with its paths moved into `folder`.
fn moved(file: &str, folder: &Path) -> Result<String> {
    let folder = format!("{}/", folder.display());
    Ok(fs::read_to_string(file)?
        .replace("/var/log/procfreq/", "/var/log/")
        .replace("/var/log/", &folder))
}

struct Rsyslog {
    output: PathBuf,
    _server: Background,
}

impl Rsyslog {
    fn start(tools: &Tools, folder: &Path) -> Result<Self> {
        let (config, state) = (folder.join("rsyslog.conf"), folder.join("rsyslog"));
        fs::create_dir(&state)?;
        let rules = moved("packaging/logs/rsyslog.conf", folder)?;
        // The default ruleset must do something, and gets only rsyslog's own messages.
        let frame = format!("global(workDirectory={state:?})\n*.* {}/own.log", state.display());
        fs::write(&config, format!("{frame}\n{rules}"))?;
        let modules = format!("usr/lib/{}-linux-gnu/rsyslog", std::env::consts::ARCH);
        let mut command = Command::new(tools.path("usr/sbin/rsyslogd"));
        command.args(["-n", "-iNONE", "-f"]).arg(config).arg("-M").arg(tools.path(&modules));
        let output = folder.join("procfreq-parsed.jsonl");
        Ok(Self { output, _server: Background::start(&mut command)? })
    }

    /// Its fields, written out again, must be procfreq's: every line, once.
    fn compare(&self, written: &[Value]) -> Result<()> {
        let parsed = wait_for("rsyslog to pass on every line", || {
            let parsed = records(&self.output)?;
            ensure!(parsed.len() >= written.len(), "it has {} of {}", parsed.len(), written.len());
            Ok(Some(parsed))
        })?;
        let sorted = |records: &[Value]| {
            let mut lines: Vec<_> = records.iter().map(Value::to_string).collect();
            lines.sort();
            lines
        };
        let (ours, theirs) = (sorted(written), sorted(&parsed));
        let difference = ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs);
        ensure!(ours == theirs, "rsyslog changed or repeated a line: {difference:?}");
        ensure!(parsed.iter().any(|record| record["comm"] == HOSTILE), "the spinner has no line");

        let seqs = written.iter().filter(|r| r["type"] == "summary").map(|r| r["seq"].as_u64());
        ensure!(seqs.zip(1..).all(|(seq, n)| seq == Some(n)), "the rotation lost an interval");
        eprintln!(
            "rsyslog: all {} lines parsed unchanged, across {ROTATIONS} rotations",
            parsed.len()
        );
        Ok(())
    }
}

/// Applies the shipped rule, with `kill` for `systemctl`. Returns the old file's new path.
fn rotate(tools: &Tools, folder: &Path, pid: u32) -> Result<PathBuf> {
    let rule = moved("packaging/systemd/procfreq.logrotate", folder)?
        .replace("systemctl kill --signal=HUP procfreq.service", &format!("kill -HUP {pid}"));
    // logrotate takes a rule only from a file that root owns.
    let script = r#"umask 022; printf %s "$1" > rule; exec "$0" --force --state state rule"#;
    let mut command = as_root("sh");
    command.args(["-c", script]).arg(tools.path("usr/sbin/logrotate")).arg(rule);
    command.current_dir(folder).run()?;
    Ok(folder.join("procfreq.jsonl.1"))
}
