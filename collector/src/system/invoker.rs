//! The user who started procfreq, through sudo or not.

use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// The kernel's `NGROUPS_MAX`.
const MAX_GROUPS: usize = 65_536;

/// The user who ran sudo.
#[derive(Clone, Debug)]
pub struct Sudoer {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    /// The variables that sudo set for root, as they are for this user.
    pub environment: Vec<(&'static str, OsString)>,
}

fn from_sudo(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.parse().ok().filter(|_| rustix::process::getuid().is_root())
}

/// The ID of the user who ran sudo, or else the real user ID.
pub fn uid() -> u32 {
    from_sudo("SUDO_UID").unwrap_or_else(|| rustix::process::getuid().as_raw())
}

impl Sudoer {
    /// Call it before other threads start: the C library's user lookup is not thread-safe.
    pub fn find() -> Option<Self> {
        let uid = from_sudo("SUDO_UID").filter(|&uid| uid != 0)?;
        // SAFETY: the result is null or valid until the next lookup, and no other thread makes one.
        let entry = unsafe { libc::getpwuid(uid).as_ref() };
        let gid = from_sudo("SUDO_GID").or(entry.map(|entry| entry.pw_gid)).unwrap_or(uid);
        let mut sudoer = Self { uid, gid, groups: vec![gid], environment: Vec::new() };
        if let Some(entry) = entry {
            // SAFETY: an entry's strings end with a NUL.
            let (name, home) = unsafe {
                (CStr::from_ptr(entry.pw_name).to_owned(), CStr::from_ptr(entry.pw_dir).to_owned())
            };
            let (mut groups, mut count) = (vec![0; MAX_GROUPS], MAX_GROUPS as i32);
            // SAFETY: `groups` has room for `count` IDs.
            if unsafe { libc::getgrouplist(name.as_ptr(), gid, groups.as_mut_ptr(), &mut count) }
                >= 0
            {
                sudoer.groups = groups[..count as usize].to_vec();
            }
            let text = |text: &CStr| OsStr::from_bytes(text.to_bytes()).to_owned();
            sudoer.environment =
                vec![("HOME", text(&home)), ("USER", text(&name)), ("LOGNAME", text(&name))];
        }
        Some(sudoer)
    }
}
