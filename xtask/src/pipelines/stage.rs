//! Programs that run beside a check, and the records that they lead to.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::shell::{Run, as_root};

/// The spinner's name: an escape code, both quotes, a backslash, a newline and a brace.
pub const HOSTILE: &str = "\x1b[31m\"'\\\n}x";
/// That name as terminals and metric labels show it.
pub const HOSTILE_PLAIN: &str = r#"\u{1b}[31m"'\\n}x"#;

/// A process that ends, at the latest, when this is dropped.
pub struct Background(Child);

impl Background {
    pub fn start(command: &mut Command) -> Result<Self> {
        let child = command.stdin(Stdio::null()).spawn();
        Ok(Self(child.with_context(|| format!("cannot start {command:?}"))?))
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn stop(mut self) -> Result<ExitStatus> {
        self.terminate()
    }

    fn terminate(&mut self) -> Result<ExitStatus> {
        if self.0.try_wait()?.is_none() {
            // It may be sudo, which only root can signal.
            as_root("sh").args(["-c", "kill $0", &self.id().to_string()]).run()?;
        }
        Ok(self.0.wait()?)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.terminate();
    }
}

/// Keeps one CPU busy under the name [`HOSTILE`], for three minutes at most.
pub fn spinner() -> Result<Background> {
    let script = r#"ulimit -t 180; printf %s "$0" > /proc/$$/comm; while :; do :; done"#;
    let spinner = Background::start(Command::new("sh").args(["-c", script, HOSTILE]))?;
    let name = format!("/proc/{}/comm", spinner.id());
    wait_for("the spinner", || Ok(fs::read_to_string(&name)?.starts_with(HOSTILE).then_some(())))?;
    Ok(spinner)
}

pub fn curl() -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--fail-with-body", "--noproxy", "*", "--max-time", "120"]);
    curl
}

/// Has `command`, which is procfreq or leads to it, watch into `log`. Waits for the first interval.
pub fn collect(command: &mut Command, log: &Path, options: &[&str]) -> Result<Background> {
    // A file that root made could not be read here.
    fs::write(log, "")?;
    command.args(["watch", "-d", "150s", "--label", "rack=r7"]).args(options).arg("-o").arg(log);
    let collector = Background::start(command)?;
    await_an_interval(log)?;
    Ok(collector)
}

pub fn await_an_interval(log: &Path) -> Result<()> {
    wait_for("an interval", || Ok(fs::read_to_string(log)?.contains(r#""summary""#).then_some(())))
}

pub fn free_address() -> Result<String> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string())
}

/// Tries until `attempt` gives a value, for half a minute.
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    wait_up_to(Duration::from_secs(30), what, attempt)
}

pub fn wait_up_to<T>(
    limit: Duration,
    what: &str,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Ok(Some(value)) => return Ok(value),
            _ if began.elapsed() < limit => std::thread::sleep(Duration::from_millis(100)),
            Ok(None) => bail!("waited in vain for {what}"),
            Err(error) => return Err(error.context(format!("waited in vain for {what}"))),
        }
    }
}

pub fn parse_lines(lines: &str) -> Result<Vec<Value>> {
    lines.lines().map(|line| line.parse().with_context(|| format!("not JSON: {line}"))).collect()
}

pub fn records(path: &Path) -> Result<Vec<Value>> {
    parse_lines(&fs::read_to_string(path)?)
}

pub fn sum<'a>(records: impl Iterator<Item = &'a Value>, key: &str) -> f64 {
    records.filter_map(|record| record[key].as_f64()).sum()
}

/// The effective frequency of some records together. Not a number if they have none.
pub fn mhz<'a>(records: impl Iterator<Item = &'a Value> + Clone) -> f64 {
    1e3 * sum(records.clone(), "cycles") / sum(records, "measured_ns")
}
