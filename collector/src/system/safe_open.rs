//! Opens a file as root in a folder where other users can make links.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, fstat, openat2};

use super::invoker;

/// The kernel's own bound on links in one path.
const MAX_LINKS: usize = 40;
const PRIVATE: Mode = Mode::RUSR.union(Mode::WUSR);

/// Opens a file for writing without following a link that another user could have planted.
/// A new file gets mode 0600. `how` is `APPEND` or `TRUNC`.
pub fn open_safely(path: &Path, how: OFlags) -> Result<File> {
    let open = || {
        let resolved = resolve(PathBuf::new(), &std::path::absolute(path)?, &mut 0)?;
        // No link is left but the kernel's own, so one that is met now has just been planted.
        let links = if is_descriptor(&resolved) {
            ResolveFlags::empty()
        } else {
            ResolveFlags::NO_SYMLINKS
        };
        let flags = how | OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC | OFlags::NOCTTY;
        let created = create_for_invoker(&resolved, flags);
        anyhow::Ok(
            created.map_or_else(|| openat2(CWD, &resolved, flags, PRIVATE, links), Ok)?.into(),
        )
    };
    open().with_context(|| format!("cannot open {}", path.display()))
}

/// Under sudo, a new file in a folder of the user's own is theirs, so that `report` needs no root.
/// Anywhere else that would give them a file which they could not have made.
fn create_for_invoker(path: &Path, flags: OFlags) -> Option<OwnedFd> {
    let (user, no_links) = (invoker::uid(), ResolveFlags::NO_SYMLINKS);
    let as_place = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder = openat2(CWD, path.parent()?, as_place, Mode::empty(), no_links).ok()?;
    let owner = fstat(&folder).ok().filter(|folder| folder.st_uid == user && user != 0)?;
    let file = openat2(&folder, path.file_name()?, flags | OFlags::EXCL, PRIVATE, no_links).ok()?;
    // Where it fails, the file stays ours.
    let _ = fchown(&file, Some(user), Some(owner.st_gid));
    Some(file)
}

/// Follows the links in `path`, from the folder `resolved`, and refuses those of other users.
fn resolve(mut resolved: PathBuf, path: &Path, followed: &mut usize) -> Result<PathBuf> {
    let trusted = [0, rustix::process::geteuid().as_raw(), invoker::uid()];
    for step in path.components() {
        let next = resolved.join(step);
        resolved = match next.symlink_metadata() {
            Ok(link) if link.is_symlink() && !is_descriptor(&next) => {
                ensure!(
                    trusted.contains(&link.uid()),
                    "{} is a link that user {} made; name the real file instead",
                    next.display(),
                    link.uid()
                );
                *followed += 1;
                ensure!(*followed <= MAX_LINKS, "too many levels of links");
                resolve(resolved, &next.read_link()?, followed)?
            }
            _ => next,
        };
    }
    Ok(resolved)
}

/// Where `/dev/stdout` and a shell's `>(command)` lead. A pipe has no other name.
fn is_descriptor(path: &Path) -> bool {
    let own = |pid: PathBuf| path.parent() == Some(&Path::new("/proc").join(pid).join("fd"));
    std::fs::read_link("/proc/self").is_ok_and(own)
}
