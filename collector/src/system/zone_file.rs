//! The file in which a command names its zones.

use std::ffi::OsString;
use std::io;

use procfreq_zones::protocol::{FILE_VARIABLE, Ledger};
use tempfile::NamedTempFile;

/// Private to the command's user, and removed when dropped.
pub struct ZoneFile(NamedTempFile);

impl ZoneFile {
    pub fn new(owner: Option<u32>) -> io::Result<Self> {
        let file = NamedTempFile::with_prefix("procfreq-zones-")?;
        std::os::unix::fs::fchown(&file, owner, None)?;
        Ok(Self(file))
    }

    pub fn variable(&self) -> (&'static str, OsString) {
        (FILE_VARIABLE, self.0.path().into())
    }

    /// For an exit that drops nothing. It can still be read.
    pub fn unlink(&self) {
        let _ = std::fs::remove_file(&self.0);
    }

    /// Reads through our own descriptor, whatever the command has done to the path.
    pub fn read(&self) -> io::Result<Ledger> {
        Ledger::read(self.0.as_file())
    }
}
