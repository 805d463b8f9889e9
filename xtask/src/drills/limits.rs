//! Cgroups of either version, and a volume to limit.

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

impl Stage {
    /// Makes a cgroup, and returns the command by which a script enters it.
    pub fn cgroup(&mut self, limit: Limit) -> Result<String> {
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
        let folder = format!("{parent}/procfreq-drill-{}", std::process::id());
        self.run(&format!("mkdir {folder}"))?;
        self.afterwards(format!("rmdir {folder}"));
        self.run(&format!("cd {folder}; {setting}"))?;
        Ok(format!("echo $$ > {folder}/cgroup.procs"))
    }

    /// The same for a cgroup without limits, below the one that `enter` enters.
    pub fn cgroup_below(&mut self, enter: &str, name: &str) -> Result<String> {
        let folder = enter.trim_start_matches("echo $$ > ").replace("cgroup.procs", name);
        self.run(&format!("mkdir {folder}"))?;
        self.afterwards(format!("rmdir {folder}"));
        Ok(format!("echo $$ > {folder}/cgroup.procs"))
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
