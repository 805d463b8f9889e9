//! The folder that holds the `sys`, `proc` and `dev` to be read.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::Context;

use crate::cpu_list::parse_cpu_list;
use crate::units::CpuId;

/// No attribute is longer, even with 64 KiB pages.
const MAX_ATTRIBUTE_BYTES: u64 = 64 << 10;

/// `/`, the place where a container sees the host's files, or a copy of another machine's.
#[derive(Clone, Debug, PartialEq)]
pub struct Root(PathBuf);

impl Default for Root {
    fn default() -> Self {
        Self::host()
    }
}

impl Root {
    pub fn new(folder: PathBuf) -> Self {
        Self(folder)
    }

    pub fn host() -> Self {
        Self("/".into())
    }

    /// Where `relative`, such as `sys/devices`, lies under this root.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        let relative = relative.as_ref();
        self.0.join(relative.strip_prefix("/").unwrap_or(relative))
    }

    /// Whether its `sys` is the running kernel's, so that perf events describe the same machine.
    pub fn is_live(&self) -> bool {
        const SYSFS_MAGIC: i128 = 0x6265_6572;
        rustix::fs::statfs(self.path("sys/devices"))
            .is_ok_and(|mount| i128::from(mount.f_type) == SYSFS_MAGIC)
    }

    /// Where to read `proc`. A container that was given only the host's `sys` has a `proc` of its
    /// own, which tells of the same kernel.
    pub(crate) fn with_proc(&self) -> Self {
        if self.is_live() && !self.path("proc/cpuinfo").exists() {
            Self::host()
        } else {
            self.clone()
        }
    }

    /// Opens a file for reading. A FIFO in a copied tree cannot make this wait.
    pub(crate) fn open(&self, relative: impl AsRef<Path>) -> io::Result<File> {
        OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(self.path(relative))
    }

    /// A short file's text, trimmed.
    pub(crate) fn text(&self, relative: impl AsRef<Path>) -> io::Result<String> {
        let mut bytes = Vec::with_capacity(128);
        self.open(relative)?.take(MAX_ATTRIBUTE_BYTES).read_to_end(&mut bytes)?;
        let is_padding = |c: char| c.is_whitespace() || c == '\0';
        Ok(String::from_utf8_lossy(&bytes).trim_matches(is_padding).to_owned())
    }

    /// A file's one value, if it is there and well formed.
    pub(crate) fn value<T: FromStr>(&self, relative: impl AsRef<Path>) -> Option<T> {
        self.text(relative).ok()?.parse().ok()
    }

    /// A file that holds a list of CPUs.
    pub(crate) fn cpu_list(&self, relative: &str) -> anyhow::Result<Vec<CpuId>> {
        let read = || parse_cpu_list(&self.text(relative)?);
        read().with_context(|| format!("cannot read {}", self.path(relative).display()))
    }

    /// The names in a folder, sorted. Empty if it cannot be read.
    pub(crate) fn names(&self, relative: impl AsRef<Path>) -> Vec<String> {
        let entries = fs::read_dir(self.path(relative)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.filter_map(|e| e.file_name().into_string().ok()).collect();
        names.sort();
        names
    }
}
