//! Real cgroups, on v2, hybrid and v1 hosts.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::{Recording, Workload, signal, sleep_ms};

/// A cgroup of the test's own. It must be dropped after its tasks and children.
pub struct Cgroup {
    pub path: String,
    /// In the CPU controller's hierarchy and, on v1, in the one that counts CPU time.
    pub folders: [PathBuf; 2],
}

pub fn is_v2() -> bool {
    Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

impl Cgroup {
    pub fn new(name: &str) -> Self {
        Self::at(format!("/procfreq-test-{}-{name}", std::process::id()))
    }

    pub fn child(&self, name: &str) -> Self {
        Self::at(format!("{}/{name}", self.path))
    }

    fn at(path: String) -> Self {
        let mounts = if is_v2() { ["", ""] } else { ["/cpu", "/cpuacct"] };
        let folders = mounts.map(|mount| PathBuf::from(format!("/sys/fs/cgroup{mount}{path}")));
        folders.iter().for_each(|folder| fs::create_dir_all(folder).expect("cgroups need root"));
        Self { path, folders }
    }

    pub fn limit(&self, percent: u64) {
        let folder = &self.folders[0];
        if is_v2() && !folder.join("cpu.max").exists() {
            fs::write(folder.with_file_name("cgroup.subtree_control"), "+cpu").unwrap();
        }
        let file = if is_v2() { "cpu.max" } else { "cpu.cfs_quota_us" };
        fs::write(folder.join(file), (percent * 1000).to_string()).unwrap();
    }

    /// Starts a workload, stops it, and moves it in.
    pub fn hold(&self, line: &str) -> Workload {
        let workload = Workload::start(line);
        signal(workload.pid(), Signal::STOP);
        sleep_ms(50);
        self.admit("cgroup.procs", workload.pid());
        workload
    }

    /// Writes a task's ID to one of the files that move it in.
    pub fn admit(&self, file: &str, id: u32) {
        self.folders
            .iter()
            .for_each(|folder| fs::write(folder.join(file), id.to_string()).unwrap());
    }

    pub fn stat(&self, key: &str) -> u64 {
        let stat = fs::read_to_string(self.folders[0].join("cpu.stat")).unwrap();
        stat.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok()).unwrap()
    }

    pub fn usage_ns(&self) -> u64 {
        let v1 = || fs::read_to_string(self.folders[1].join("cpuacct.usage")).unwrap();
        if is_v2() { self.stat("usage_usec") * 1000 } else { v1().trim().parse().unwrap() }
    }

    pub fn throttled_ns(&self) -> u64 {
        if is_v2() { self.stat("throttled_usec") * 1000 } else { self.stat("throttled_time") }
    }

    pub fn sum(&self, recording: &Recording, kind: &str, key: &str) -> u64 {
        let rows = recording.of_type(kind).filter(|row| row["cgroup"] == self.path.as_str());
        rows.map(|row| row[key].as_u64().unwrap_or(0)).sum()
    }
}

impl Drop for Cgroup {
    /// A killed task's children take a moment to leave.
    fn drop(&mut self) {
        for folder in &self.folders {
            for _ in 0..1000 {
                match fs::remove_dir(folder) {
                    Err(error) if error.kind() == ErrorKind::ResourceBusy => sleep_ms(1),
                    _ => break,
                }
            }
        }
    }
}

/// Lets stopped workloads run for a while, so that all they do lies inside a recording.
pub fn release(workloads: &[&Workload], ms: u64) {
    workloads.iter().for_each(|workload| signal(workload.pid(), Signal::CONT));
    sleep_ms(ms);
    workloads.iter().for_each(|workload| signal(workload.pid(), Signal::STOP));
    sleep_ms(300);
}
