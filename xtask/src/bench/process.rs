//! Programs that a benchmark starts.

use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

/// Interrupted and waited for when dropped.
pub struct Running {
    child: Child,
    out: Option<BufReader<ChildStdout>>,
    last_signal: Signal,
}

impl Running {
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut child = command
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {command:?}"))?;
        Ok(Self { out: child.stdout.take().map(BufReader::new), child, last_signal: Signal::INT })
    }

    /// Starts a program whose first line says that it is ready.
    pub fn ready(command: &mut Command) -> Result<Self> {
        let mut running = Self::start(command)?;
        running.line().with_context(|| format!("{command:?} did not start"))?;
        Ok(running)
    }

    /// The same, and throws away its other lines, so that it never waits for a reader.
    pub fn attached(command: &mut Command) -> Result<Self> {
        let mut running = Self::ready(command)?;
        let mut out = running.out.take().context("no stdout")?;
        std::thread::spawn(move || std::io::copy(&mut out, &mut std::io::sink()));
        Ok(running)
    }

    pub fn killed_at_the_end(mut self) -> Self {
        self.last_signal = Signal::KILL;
        self
    }

    /// What the kernel says of each of its open descriptors.
    pub fn descriptors(&self) -> Result<impl Iterator<Item = String>> {
        let entries = std::fs::read_dir(format!("/proc/{}/fdinfo", self.pid()))?;
        Ok(entries.filter_map(|entry| std::fs::read_to_string(entry.ok()?.path()).ok()))
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(
            self.out.as_mut().context("no stdout")?.read_line(&mut line)? > 0,
            "its output ended"
        );
        Ok(line)
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// A figure of its memory, such as `VmRSS:`.
    pub fn megabytes(&self, key: &str) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        Ok(field(&status, key).context("no memory figures")? * 1024.0 / 1e6)
    }

    /// The CPU time of all its threads so far, as the kernel counts it.
    pub fn cpu_time(&self) -> Result<Duration> {
        let of_thread = |entry: std::io::Result<std::fs::DirEntry>| {
            let stat = std::fs::read_to_string(entry?.path().join("schedstat"))?;
            Ok(Duration::from_nanos(stat.split(' ').next().unwrap_or_default().parse()?))
        };
        std::fs::read_dir(format!("/proc/{}/task", self.pid()))?.map(of_thread).sum()
    }
}

/// The number after `key` in a file of the kernel's.
pub fn field(text: &str, key: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.is_alive() {
            let _ = kill_process(Pid::from_child(&self.child), self.last_signal);
        }
        if let Some(out) = &mut self.out {
            let _ = std::io::copy(out, &mut std::io::sink());
        }
        let _ = self.child.wait();
    }
}
