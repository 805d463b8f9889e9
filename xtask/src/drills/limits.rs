//! Cgroups of either version, and a volume to limit.

use std::fmt;
use std::path::Path;

use anyhow::Result;

use super::stage::Stage;

const ROOT: &str = "/sys/fs/cgroup";

pub enum Limit<'a> {
    CpuPercent(u32),
    MemoryMb(u32),
    /// On a volume, `read` or `write` operations a second.
    Iops(&'a Volume, &'a str, u32),
}

/// An ext4 file system on a loop device, mounted at `volume`.
pub struct Volume {
    /// Major and minor number.
    device: String,
}

/// It is displayed as the command by which a script enters it.
pub struct Cgroup {
    folder: String,
}

impl fmt::Display for Cgroup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "echo $$ > {}/cgroup.procs", self.folder)
    }
}

impl Stage {
    pub fn cgroup(&mut self, limit: Limit) -> Result<Cgroup> {
        let (v1, v2) = match limit {
            // The weight lets it reach its quota on a busy host too.
            Limit::CpuPercent(percent) => (
                ("cpu", format!("echo {percent}000 > cpu.cfs_quota_us; echo 100000 > cpu.shares")),
                ("cpu", format!("echo {percent}000 100000 > cpu.max; echo 10000 > cpu.weight")),
            ),
            Limit::MemoryMb(size) => {
                let no_swap = "[ ! -e memory.swap.max ] || echo 0 > memory.swap.max";
                let v1 =
                    format!("echo {size}M > memory.limit_in_bytes; echo 0 > memory.swappiness");
                (("memory", v1), ("memory", format!("echo {size}M > memory.max; {no_swap}")))
            }
            Limit::Iops(Volume { device }, way, rate) => (
                ("blkio", format!("echo {device} {rate} > blkio.throttle.{way}_iops_device")),
                ("io", format!("echo {device} {}iops={rate} > io.max", &way[..1])),
            ),
        };
        let (parent, setting) = if Path::new(ROOT).join("cgroup.controllers").exists() {
            self.run(&format!("echo +{} > {ROOT}/cgroup.subtree_control", v2.0))?;
            (ROOT.to_owned(), v2.1)
        } else {
            (format!("{ROOT}/{}", v1.0), v1.1)
        };
        let cgroup = self.make_cgroup(format!("{parent}/procfreq-drill-{}", std::process::id()))?;
        self.run(&format!("cd {}; {setting}", cgroup.folder))?;
        Ok(cgroup)
    }

    /// A cgroup without limits of its own.
    pub fn cgroup_below(&mut self, parent: &Cgroup, name: &str) -> Result<Cgroup> {
        self.make_cgroup(format!("{}/{name}", parent.folder))
    }

    fn make_cgroup(&mut self, folder: String) -> Result<Cgroup> {
        self.run(&format!("mkdir {folder}"))?;
        self.afterwards(format!("rmdir {folder}"));
        Ok(Cgroup { folder })
    }

    pub fn volume(&mut self) -> Result<Volume> {
        self.run(
            "truncate -s 400M image; mkfs.ext4 -q -E lazy_itable_init=0 image; mkdir volume
             mount -o loop image volume",
        )?;
        self.afterwards("umount volume".into());
        Ok(Volume { device: self.run("mountpoint -d volume")? })
    }
}
