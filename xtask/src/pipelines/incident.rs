//! Trouble whose size is known beforehand: a pod that a real-time task stalls, and one at its quota.

use std::fs;
use std::ops::RangeInclusive;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::stage::{Background, wait_for};
use crate::shell::{Run, as_root};

pub const VICTIM: &str = "victim";
pub const HOG: &str = "hog";
pub const STALLED_POD: &str = "web-0";
pub const CAPPED_POD: &str = "batch-0";
pub const QUOTA_CPUS: f64 = 0.1;
/// The hog holds the CPU for 190 ms in each 500, and the victim wakes after each 20 ms of sleep.
/// So about one of its waits in 16 takes this many seconds, and the rest are short.
pub const STALL: RangeInclusive<f64> = 0.17..=0.19;
const HOG_LOAD: &str = "cycle 180000 190 500 1 0 fifo=1";
const VICTIM_LOAD: &str = "nap 9000 20000";

/// It ends when it is dropped, or else after three minutes.
pub struct Incident {
    /// For `--root`: the host, with the pods' log folders.
    pub root: PathBuf,
    tasks: Vec<Background>,
    cgroups: PathBuf,
}

impl Incident {
    pub fn stage(workload: &Path, folder: &Path) -> Result<Self> {
        let is_v2 = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
        let top = Path::new(if is_v2 { "/sys/fs/cgroup" } else { "/sys/fs/cgroup/cpu" });
        let cgroups = top.join(format!("procfreq-{}", std::process::id()));
        let mut incident = Self { root: folder.join("host"), tasks: Vec::new(), cgroups };
        let [stalled, capped] = [incident.pod(STALLED_POD, 1)?, incident.pod(CAPPED_POD, 2)?];
        for name in ["sys", "proc"] {
            symlink(Path::new("/").join(name), incident.root.join(name))?;
        }
        let limit = match is_v2 {
            true => {
                "for up in ../../../.. ../../.. ../.. ..; do echo +cpu > $up/cgroup.subtree_control; done
                 echo $0 > cpu.max"
            }
            false => "echo $0 > cpu.cfs_quota_us",
        };
        let microseconds = format!("{:.0}", QUOTA_CPUS * 1e5);
        as_root("sh").args(["-ec", limit, &microseconds]).current_dir(&capped).run()?;

        let allowed = sched_getaffinity(None)?;
        let cpu = (0..CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).context("no CPU")?;
        for (cgroup, load, name) in [
            (stalled.as_path(), format!("{VICTIM_LOAD} cpu={cpu}"), VICTIM),
            (&capped, "spin 180000".into(), "capped"),
            (top, format!("{HOG_LOAD} cpu={cpu}"), HOG),
        ] {
            // The name of the file is the name of the program.
            let program = folder.join(name);
            fs::copy(workload, &program)?;
            let mut start = as_root("sh");
            start.args(["-ec", r#"echo $$ > cgroup.procs; exec "$0" $1"#]).arg(program).arg(load);
            incident
                .tasks
                .push(Background::start(start.current_dir(cgroup).stdout(Stdio::null()))?);
        }
        Ok(incident)
    }

    /// Makes what a kubelet would for a pod of the namespace `shop`, and returns its container's cgroup.
    fn pod(&self, name: &str, number: u8) -> Result<PathBuf> {
        let uid = format!("00000000-0000-4000-8000-{number:012}");
        fs::create_dir_all(self.root.join(format!("var/log/pods/shop_{name}_{uid}")))?;
        let cgroup = self.cgroups.join(format!("kubepods-burstable.slice/kubepods-burstable-pod{}.slice/cri-containerd-{number:064}.scope", uid.replace('-', "_")));
        as_root("mkdir").arg("-p").arg(&cgroup).run()?;
        Ok(cgroup)
    }
}

impl Drop for Incident {
    fn drop(&mut self) {
        self.tasks.clear();
        let mut remove = as_root("find");
        remove.arg(&self.cgroups).args(["-depth", "-type", "d", "-delete"]);
        if let Err(error) = wait_for("the cgroups to empty", || remove.run().map(Some)) {
            eprintln!("cannot clean up: {error:#}");
        }
    }
}
