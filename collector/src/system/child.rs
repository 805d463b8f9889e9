//! Runs a command as if procfreq were not there: same user, limits, streams and signals.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::inherited;
use super::invoker::Sudoer;
use super::signals::{
    Received, SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, Signals,
};

const FORWARDED: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

/// How procfreq itself was started, which the command inherits.
pub struct Launcher {
    sudoer: Option<Sudoer>,
    open_files: Rlimit,
    /// They are caught as the first command begins. One that comes earlier ends procfreq.
    signals: Option<Signals>,
}

/// A command that has ended.
pub struct Ended {
    pub pid: u32,
    pub status: ExitStatus,
    pub real: Duration,
    pub user: Duration,
    pub sys: Duration,
    /// The terminal's interrupt reached procfreq too.
    pub was_interrupted: bool,
    /// That, or procfreq was sent SIGINT or SIGTERM.
    pub was_stopped: bool,
}

impl Ended {
    /// As a shell reports it.
    pub fn code(&self) -> u8 {
        self.status.code().or(self.status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
    }
}

fn check(status: i32) -> io::Result<i32> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) }
}

impl Launcher {
    /// Call it before other threads start, and before the limit on open files is raised.
    pub fn for_invoker() -> Self {
        Self { sudoer: Sudoer::find(), open_files: getrlimit(Resource::Nofile), signals: None }
    }

    /// The user that the command runs as, if that is not ours.
    pub fn uid(&self) -> Option<u32> {
        self.sudoer.as_ref().map(|sudoer| sudoer.uid)
    }

    pub fn run(
        &mut self,
        words: &[OsString],
        environment: &[(&str, OsString)],
    ) -> io::Result<Ended> {
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .envs(self.sudoer.iter().flat_map(|sudoer| sudoer.environment.clone()))
            .envs(environment.to_vec());
        let (sudoer, open_files) = (self.sudoer.clone(), self.open_files);
        let restore = move || {
            inherited::restore();
            setrlimit(Resource::Nofile, open_files)?;
            if let Some(sudoer) = &sudoer {
                // SAFETY: the groups are valid for the length given.
                unsafe {
                    check(libc::setgroups(sudoer.groups.len(), sudoer.groups.as_ptr()))?;
                    check(libc::setgid(sudoer.gid))?;
                    check(libc::setuid(sudoer.uid))?;
                }
            }
            Ok(())
        };
        let mut signals = match self.signals.take() {
            Some(signals) => signals,
            None => Signals::catch(&[&FORWARDED[..], &[SIGCHLD]].concat())?,
        };
        // What was queued while they were released is not for this command.
        signals.pending().for_each(drop);
        signals.set_released(false);
        let began = Instant::now();
        // SAFETY: `restore` allocates nothing and takes no lock; it only makes system calls.
        let child = unsafe { command.pre_exec(restore) }.spawn();
        let ended = child.and_then(|child| wait(child.id(), began, &mut signals));
        // Signals must end procfreq again, in case its output is stuck.
        signals.set_released(true);
        self.signals = Some(signals);
        ended
    }
}

fn wait(pid: u32, began: Instant, signals: &mut Signals) -> io::Result<Ended> {
    // The terminal sends its keys to the whole process group, so the command has those.
    let is_key = |received: &Received| {
        received.is_from_kernel && matches!(received.signal, SIGINT | SIGQUIT)
    };
    let (mut was_interrupted, mut was_stopped) = (false, false);
    loop {
        // SAFETY: the struct is plain data.
        let (mut status, mut usage): (_, libc::rusage) = unsafe { std::mem::zeroed() };
        // SAFETY: the pointers are to locals of the right types.
        if check(unsafe { libc::wait4(pid as i32, &mut status, libc::WNOHANG, &mut usage) })? != 0 {
            let time =
                |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
            was_interrupted |= signals.pending().any(|signal| is_key(&signal));
            return Ok(Ended {
                pid,
                status: ExitStatus::from_raw(status),
                real: began.elapsed(),
                user: time(usage.ru_utime),
                sys: time(usage.ru_stime),
                was_interrupted,
                was_stopped: was_stopped || was_interrupted,
            });
        }
        for received in signals.wait() {
            if is_key(&received) {
                was_interrupted = true;
            } else if received.signal != SIGCHLD {
                was_stopped |= matches!(received.signal, SIGINT | SIGTERM);
                // SAFETY: the child is not reaped, so the PID is still its own.
                unsafe { libc::kill(pid as i32, received.signal) };
            }
        }
    }
}
