//! The one way to open a file for writing. It is safe for root in a folder that others can write to.
//!
//! The path is walked one name at a time, each from the descriptor of the folder before it, so what
//! was checked is what is used. `openat2` could do part of that, but systemd's `RestrictSUIDSGID`
//! and many seccomp profiles forbid it.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, Mode, OFlags, openat, readlinkat};
use rustix::io::Errno;

use super::invoker;

/// The kernel's own bound on links in one path.
const MAX_LINKS: usize = 40;
const PRIVATE: Mode = Mode::RUSR.union(Mode::WUSR);
const ALWAYS: OFlags = OFlags::CLOEXEC.union(OFlags::NOCTTY);
/// The bits of a mode that let the group, or everyone, write.
const WRITABLE_BY_OTHERS: u32 = 0o022;

/// Opens a file for writing, unless another user could have planted it or a link on the way to it.
/// A new file gets mode 0600. `how` is `APPEND` or `TRUNC`. A regular file can be read too.
pub fn open_safely(path: &Path, how: OFlags) -> Result<File> {
    open_or_create(path, how, PRIVATE)
}

/// The same, to append to the file that follows `previous` in a rotation. If our group could read
/// that one, as a log shipper must, it can read a new file from the moment that it exists.
pub fn open_successor(path: &Path, previous: &File) -> Result<File> {
    let previous = previous.metadata()?;
    let is_our_group = previous.gid() == rustix::process::getegid().as_raw();
    let for_group =
        if is_our_group { Mode::from(previous.mode()) & Mode::RGRP } else { Mode::empty() };
    open_or_create(path, OFlags::APPEND, PRIVATE | for_group)
}

fn open_or_create(path: &Path, how: OFlags, mode: Mode) -> Result<File> {
    let open = || {
        let file = open_at_end_of(path, how - OFlags::TRUNC, mode)?;
        // Nothing is destroyed before the file has passed every check.
        if how.contains(OFlags::TRUNC) && file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        anyhow::Ok(file)
    };
    open().with_context(|| format!("cannot open {}", path.display()))
}

fn open_at_end_of(path: &Path, how: OFlags, mode: Mode) -> Result<File> {
    let names_of = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let start = if path.is_absolute() { "/" } else { "." };
    let mut folder = File::from(openat(CWD, start, ALWAYS | OFlags::PATH, Mode::empty())?);
    let (mut left, mut walked, mut links) = (names_of(path), PathBuf::new(), 0);
    while let Some(name) = left.pop() {
        let is_last = left.is_empty();
        if is_last && holds_our_descriptors(&folder) {
            // Whoever started procfreq has opened it already.
            let target = locate(&folder, &name, OFlags::empty())?.metadata()?;
            return Ok(openat(&folder, &name, how | access(&target), Mode::empty())?.into());
        }
        let entry = match locate(&folder, &name, OFlags::NOFOLLOW) {
            Err(Errno::NOENT) if is_last => match create(&folder, &name, how, mode) {
                // Someone was quicker, so it is checked like any file that exists.
                Err(Errno::EXIST) => locate(&folder, &name, OFlags::NOFOLLOW)?,
                created => return Ok(created?),
            },
            entry => entry?,
        };
        let found = entry.metadata()?;
        if found.is_symlink() {
            ensure!(
                is_trusted(found.uid()),
                "{} is a link that user {} made; name the real file instead",
                walked.join(&name).display(),
                found.uid()
            );
            links += 1;
            ensure!(links <= MAX_LINKS, "too many levels of links");
            let target = OsString::from_vec(readlinkat(&entry, "", Vec::new())?.into_bytes());
            left.extend(names_of(Path::new(&target)));
        } else if is_last {
            return open_existing(&folder, &name, &found, how);
        } else {
            walked.push(name);
            folder = entry;
        }
    }
    Err(Errno::NOENT.into())
}

/// A handle on an entry that does not open it, which could block or have effects.
fn locate(folder: &File, name: &OsStr, flags: OFlags) -> rustix::io::Result<File> {
    openat(folder, name, flags | ALWAYS | OFlags::PATH, Mode::empty()).map(File::from)
}

fn open_existing(folder: &File, name: &OsStr, found: &Metadata, how: OFlags) -> Result<File> {
    // Only root can make a device, and a terminal belongs to whoever logged in on it.
    let can_be_planted = found.is_file() || found.file_type().is_fifo();
    ensure!(
        !can_be_planted || is_trusted(found.uid()),
        "it belongs to user {}, who could have left it there to read or forge the output; \
         remove it, or name another file",
        found.uid()
    );
    // A hard link has the owner of its target, so it does not show who made it.
    let place = folder.metadata()?;
    let is_shared = !is_trusted(place.uid()) || place.mode() & WRITABLE_BY_OTHERS != 0;
    ensure!(
        found.is_dir() || found.nlink() <= 1 || !is_shared,
        "it is a hard link in a folder that other users can write to; name another file"
    );
    let flags = how | access(found) | OFlags::NOFOLLOW;
    let file = File::from(openat(folder, name, flags, Mode::empty())?);
    let opened = file.metadata()?;
    ensure!(
        (opened.dev(), opened.ino()) == (found.dev(), found.ino()),
        "it was replaced while it was being opened"
    );
    Ok(file)
}

/// Under sudo, a new file in a folder of the user's own is theirs, so that `report` needs no root.
/// Anywhere else that would give them a file which they could not have made.
fn create(folder: &File, name: &OsStr, how: OFlags, mode: Mode) -> rustix::io::Result<File> {
    let flags = how | ALWAYS | OFlags::RDWR | OFlags::CREATE | OFlags::EXCL;
    let (file, user) = (openat(folder, name, flags, mode)?, invoker::uid());
    if let Some(place) = folder.metadata().ok().filter(|place| place.uid() == user && user != 0) {
        // Where it fails, the file stays ours.
        let _ = fchown(&file, Some(user), Some(place.gid()));
    }
    Ok(file.into())
}

/// A FIFO that is open for reading too would never report that its reader has gone.
fn access(target: &Metadata) -> OFlags {
    ALWAYS | if target.is_file() { OFlags::RDWR } else { OFlags::WRONLY }
}

fn is_trusted(owner: u32) -> bool {
    [0, rustix::process::geteuid().as_raw(), invoker::uid()].contains(&owner)
}

/// Whether this is where `/dev/stdout` and a shell's `>(command)` lead. A pipe has no other name.
fn holds_our_descriptors(folder: &File) -> bool {
    match (folder.metadata(), std::fs::metadata("/proc/self/fd")) {
        (Ok(this), Ok(ours)) => (this.dev(), this.ino()) == (ours.dev(), ours.ino()),
        _ => false,
    }
}
