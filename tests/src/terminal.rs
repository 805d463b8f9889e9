//! A pseudo-terminal for a command.

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

/// Makes a new terminal the command's streams and its controlling terminal. Returns the end that
/// an emulator would hold: dropping it is closing the window.
pub fn give_terminal(command: &mut Command) -> File {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let terminal = File::from(openpt(flags).unwrap());
    unlockpt(&terminal).unwrap();
    let line = ioctl_tiocgptpeer(&terminal, flags).unwrap();
    command.stdin(line.try_clone().unwrap()).stdout(line.try_clone().unwrap()).stderr(line);
    let take_terminal = || {
        rustix::process::setsid()?;
        // SAFETY: descriptor 0 was set just above, and stays open.
        Ok(rustix::process::ioctl_tiocsctty(unsafe { BorrowedFd::borrow_raw(0) })?)
    };
    // SAFETY: the closure makes two system calls, and allocates nothing.
    unsafe { command.pre_exec(take_terminal) };
    terminal
}
