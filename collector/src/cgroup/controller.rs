//! Finds the CPU controller, and reads its files in either version.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::units::{Nanos, mul_div};

/// Where distributions mount the hierarchy that has the CPU controller.
const MOUNTS: [&str; 4] =
    ["sys/fs/cgroup", "sys/fs/cgroup/cpu", "sys/fs/cgroup/cpu,cpuacct", "sys/fs/cgroup/unified"];
/// `PROC_CGROUP_INIT_INO`: the host's cgroup namespace.
const HOST_NAMESPACE: &str = "cgroup:[4026531835]";
pub const REMEDY: &str = "mount the host's /sys under a folder and name that folder with --root";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Version {
    V1,
    V2,
}

/// A cgroup's throttling since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Throttling {
    pub time: Nanos,
    pub periods: u64,
    /// Throttled or not.
    pub all_periods: u64,
}

/// A mount of the CPU controller's hierarchy. Its methods take folders under `mount`.
#[derive(Debug)]
pub struct Controller {
    version: Version,
    pub mount: PathBuf,
    /// The cgroup that is mounted there. Empty for the host's root.
    pub top: String,
}

impl Controller {
    /// Takes a mount of the whole hierarchy if there is one. The error says why there is none.
    pub fn find(root: &Path) -> Result<Self, String> {
        let mounts = MOUNTS.iter().filter_map(|mount| Self::at(root.join(mount)));
        let Some(mut found) = mounts.min_by_key(|found| !found.is_whole()) else {
            let place = root.join(MOUNTS[0]);
            return Err(format!("no CPU controller with quotas is under {}", place.display()));
        };
        if !found.is_whole() {
            found.top = mounted_cgroup(root, &found.mount).ok_or_else(|| {
                format!("a cgroup namespace hides the host's CPU controller; {REMEDY}")
            })?;
        }
        Ok(found)
    }

    fn at(mount: PathBuf) -> Option<Self> {
        let version = match read(&mount, "cgroup.controllers") {
            Some(list) => list.split_whitespace().any(|name| name == "cpu").then_some(Version::V2),
            None => mount.join("cpu.cfs_quota_us").exists().then_some(Version::V1),
        };
        Some(Self { version: version?, mount, top: String::new() })
    }

    /// The kernel gives the root cgroup other files than the rest, whatever the namespace.
    fn is_whole(&self) -> bool {
        match self.version {
            Version::V1 => self.mount.join("release_agent").exists(),
            Version::V2 => !self.mount.join("cgroup.type").exists(),
        }
    }

    /// The folder of the cgroup that the host calls `path`, if it lies in this mount.
    pub fn folder(&self, path: &str) -> Option<PathBuf> {
        let below = path.strip_prefix(&self.top)?;
        (below.is_empty() || below.starts_with('/'))
            .then(|| self.mount.join(below.trim_start_matches('/')))
    }

    /// The cgroup's own quota, in percent of one CPU.
    pub fn quota_pct(&self, folder: &Path) -> Option<u64> {
        // No limit is spelled `-1` or `max`. Neither is an unsigned number.
        let number = |text: &str| text.trim().parse::<u64>().ok();
        let (quota, period) = match self.version {
            Version::V1 => (
                number(&read(folder, "cpu.cfs_quota_us")?)?,
                number(&read(folder, "cpu.cfs_period_us")?)?,
            ),
            Version::V2 => {
                let both = read(folder, "cpu.max")?;
                let (quota, period) = both.split_once(' ')?;
                (number(quota)?, number(period)?)
            }
        };
        let halves = mul_div(quota, 200, period)?;
        Some(halves.div_ceil(2).max(1))
    }

    /// `None` if the cgroup is gone, or the controller is not enabled for it.
    pub fn throttling(&self, folder: &Path) -> Option<Throttling> {
        let stat = read(folder, "cpu.stat")?;
        let value = |key: &str| {
            stat.lines().find_map(|line| line.strip_prefix(key)?.trim().parse::<u64>().ok())
        };
        let time = match self.version {
            Version::V1 => value("throttled_time ")?,
            Version::V2 => value("throttled_usec ")?.saturating_mul(1000),
        };
        let (periods, all_periods) = (value("nr_throttled ")?, value("nr_periods ")?);
        Some(Throttling { time: Nanos(time), periods, all_periods })
    }
}

/// Tells a cgroup from an earlier one of the same name.
pub fn identity(folder: &Path) -> Option<u64> {
    Some(folder.metadata().ok()?.ino())
}

/// The kernel hands over each of these small files in one read.
fn read(folder: &Path, file: &str) -> Option<String> {
    let mut bytes = [0; 1024];
    let length = File::open(folder.join(file)).ok()?.read(&mut bytes).ok()?;
    Some(str::from_utf8(&bytes[..length]).ok()?.to_owned())
}

/// The host's name for the cgroup at `mount`. Inside a cgroup namespace the kernel does not tell.
fn mounted_cgroup(root: &Path, mount: &Path) -> Option<String> {
    if fs::read_link(root.join("proc/self/ns/cgroup")).ok()? != Path::new(HOST_NAMESPACE) {
        return None;
    }
    let mount = mount.canonicalize().ok()?;
    let mounts = fs::read_to_string(root.join("proc/self/mountinfo")).ok()?;
    mounts.lines().rev().find_map(|line| {
        let mut fields = line.split(' ').skip(3);
        let (top, point) = (fields.next()?, fields.next()?);
        (Path::new(point) == mount).then(|| top.replace("\\040", " ").replace("\\134", "\\"))
    })
}
