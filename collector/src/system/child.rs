//! Runs a command as if procfreq were not there: same user, limits, streams and signals.

use std::ffi::OsString;
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::invoker::Sudoer;

const FORWARDED: [i32; 7] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
];

/// How procfreq itself was started, which the command inherits.
pub struct Launcher {
    sudoer: Option<Sudoer>,
    open_files: Rlimit,
    mask: libc::sigset_t,
    awaited: libc::sigset_t,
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
}

fn check(status: i32) -> io::Result<i32> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) }
}

impl Launcher {
    /// Call it before other threads start, so that they block the forwarded signals too.
    pub fn new() -> Self {
        // SAFETY: `sigemptyset` and `pthread_sigmask` fill the sets in, and the signals are valid.
        let (mask, awaited) = unsafe {
            let (mut mask, mut awaited) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
            libc::sigemptyset(awaited.as_mut_ptr());
            for signal in FORWARDED.into_iter().chain([libc::SIGCHLD]) {
                libc::sigaddset(awaited.as_mut_ptr(), signal);
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, awaited.as_ptr(), mask.as_mut_ptr());
            // If it were ignored, the kernel would reap the child and drop its status.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            (mask.assume_init(), awaited.assume_init())
        };
        Self { sudoer: Sudoer::find(), open_files: getrlimit(Resource::Nofile), mask, awaited }
    }

    /// The user that the command runs as, if that is not ours.
    pub fn uid(&self) -> Option<u32> {
        self.sudoer.as_ref().map(|sudoer| sudoer.uid)
    }

    pub fn run(&self, words: &[OsString], environment: &[(&str, OsString)]) -> io::Result<Ended> {
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .envs(self.sudoer.iter().flat_map(|sudoer| sudoer.environment.clone()))
            .envs(environment.to_vec());
        let (sudoer, open_files, mask) = (self.sudoer.clone(), self.open_files, self.mask);
        let restore = move || {
            setrlimit(Resource::Nofile, open_files)?;
            // SAFETY: the set and the groups are valid for the lengths given.
            unsafe {
                if let Some(sudoer) = &sudoer {
                    check(libc::setgroups(sudoer.groups.len(), sudoer.groups.as_ptr()))?;
                    check(libc::setgid(sudoer.gid))?;
                    check(libc::setuid(sudoer.uid))?;
                }
                check(libc::sigprocmask(libc::SIG_SETMASK, &mask, std::ptr::null_mut())).map(drop)
            }
        };
        // A signal that came during the start ends procfreq here, before the command begins.
        self.set_mask(libc::SIG_SETMASK, &self.mask);
        self.set_mask(libc::SIG_BLOCK, &self.awaited);
        let began = Instant::now();
        // SAFETY: `restore` allocates nothing and takes no lock; it only makes system calls.
        let ended = unsafe { command.pre_exec(restore) }
            .spawn()
            .and_then(|child| self.wait(child.id(), began));
        self.release_signals();
        ended
    }

    fn wait(&self, pid: u32, began: Instant) -> io::Result<Ended> {
        let mut was_interrupted = false;
        loop {
            // SAFETY: both structs are plain data.
            let (mut status, mut usage, mut info): (_, libc::rusage, libc::siginfo_t) =
                unsafe { std::mem::zeroed() };
            // SAFETY: the pointers are to locals of the right types.
            if check(unsafe { libc::wait4(pid as i32, &mut status, libc::WNOHANG, &mut usage) })?
                != 0
            {
                let time = |time: libc::timeval| {
                    Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000)
                };
                let (status, real) = (ExitStatus::from_raw(status), began.elapsed());
                return Ok(Ended {
                    pid,
                    status,
                    real,
                    user: time(usage.ru_utime),
                    sys: time(usage.ru_stime),
                    was_interrupted,
                });
            }
            // SAFETY: as above.
            let signal = unsafe { libc::sigwaitinfo(&self.awaited, &mut info) };
            // The terminal sends its keys to the whole process group, so the command has those.
            if info.si_code == libc::SI_KERNEL && matches!(signal, libc::SIGINT | libc::SIGQUIT) {
                was_interrupted = true;
            } else if FORWARDED.contains(&signal) {
                // SAFETY: the child is not reaped, so the PID is still its own.
                unsafe { libc::kill(pid as i32, signal) };
            }
        }
    }

    /// Lets signals end procfreq again, in case its output is stuck. Those that came for the
    /// command are dropped, so that its report is still written.
    fn release_signals(&self) {
        // SAFETY: the set is valid, and the struct is plain data.
        while unsafe {
            libc::sigtimedwait(&self.awaited, std::ptr::null_mut(), &std::mem::zeroed())
        } > 0
        {}
        self.set_mask(libc::SIG_SETMASK, &self.mask);
    }

    fn set_mask(&self, how: i32, set: &libc::sigset_t) {
        // SAFETY: the set is valid.
        unsafe { libc::pthread_sigmask(how, set, std::ptr::null_mut()) };
    }
}
