//! The folder and the processes of one drill. All of it is removed when the drill ends.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use rustix::thread::{CpuSet, sched_getaffinity};
use tempfile::TempDir;

use crate::pipelines::stage::wait_for;

pub struct Stage {
    folder: TempDir,
    variables: Vec<(&'static str, String)>,
    groups: Vec<Child>,
    /// Scripts that undo what the drill did, to be run from last to first.
    undo: Vec<String>,
    pub answers: String,
}

impl Stage {
    /// Scripts get `$PROCFREQ`, `$SHARED`, two CPUs `$A` and `$B`, and a free `$PORT` and `$PORT2`.
    pub fn new(procfreq: &Path, shared: &Path) -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let cpus: Vec<usize> = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
        let [.., a, b] = cpus[..] else { anyhow::bail!("the drills need two CPUs") };
        let listen = || std::net::TcpListener::bind("127.0.0.1:0");
        let ports = [listen()?, listen()?];
        let variables = vec![
            ("PROCFREQ", procfreq.display().to_string()),
            ("SHARED", shared.display().to_string()),
            ("PATH", format!("{}/bin:/usr/sbin:/usr/bin:/sbin:/bin", shared.display())),
            ("A", a.to_string()),
            ("B", b.to_string()),
            ("PORT", ports[0].local_addr()?.port().to_string()),
            ("PORT2", ports[1].local_addr()?.port().to_string()),
        ];
        let (groups, undo, answers) = Default::default();
        Ok(Self { folder: open_folder()?, variables, groups, undo, answers })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.path(name), text)?)
    }

    /// A script in a process group of its own, which cannot outlive a killed task for long.
    fn shell(&self, script: &str) -> Result<Command> {
        let log = File::options().create(true).append(true).open(self.path("log"))?;
        let mut shell = Command::new("timeout");
        shell.args(["-s", "KILL", "60", "sh", "-ec", script]).process_group(0);
        shell.current_dir(&self.folder).env_clear().envs(self.variables.iter().cloned());
        shell.stdin(Stdio::null()).stderr(log);
        Ok(shell)
    }

    /// Runs a script to its end, and returns what it wrote.
    pub fn run(&self, script: &str) -> Result<String> {
        let output = self.shell(script)?.output()?;
        ensure!(output.status.success(), "`{script}` failed: {}", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
    }

    /// Starts a script that runs until the drill ends.
    pub fn start(&mut self, script: &str) -> Result<()> {
        let child = self.shell(script)?.stdout(Stdio::null()).spawn();
        self.groups.push(child.with_context(|| format!("cannot start `{script}`"))?);
        Ok(())
    }

    /// Waits until a script succeeds.
    pub fn until(&self, script: &str) -> Result<()> {
        wait_for(script, || self.run(script).map(Some)).map(drop)
    }

    /// Lets programs get past their start.
    pub fn settle(&self) {
        std::thread::sleep(Duration::from_millis(400));
    }

    /// Has a script run after the drill's processes were killed.
    pub fn afterwards(&mut self, script: String) {
        self.undo.push(script);
    }

    /// What procfreq answered and, on request, the last that the programs wrote to stderr.
    pub fn transcript(&self, with_log: bool) -> String {
        let log = with_log.then(|| self.run("tail -n 8 log").ok()).flatten();
        self.answers.clone() + &log.unwrap_or_default()
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        for group in &self.groups {
            let _ = kill_process_group(Pid::from_child(group), Signal::KILL);
        }
        self.groups.iter_mut().for_each(|group| drop(group.wait()));
        for script in self.undo.iter().rev() {
            // It can fail until the last process has gone.
            if let Err(error) = self.until(script) {
                eprintln!("cannot clean up: {error:#}");
            }
        }
    }
}

/// A folder on a disk, which a server that drops root can enter.
pub fn open_folder() -> Result<TempDir> {
    let folder = tempfile::Builder::new().prefix("procfreq-drill-").tempdir_in("/var/tmp")?;
    fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
    Ok(folder)
}
