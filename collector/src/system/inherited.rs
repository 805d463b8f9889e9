//! The state in which procfreq was started, before Rust's runtime changed it.
//!
//! Before `main`, the runtime ignores SIGPIPE and opens `/dev/null` for a closed standard stream.

use std::mem::zeroed;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

/// The signals below the real-time ones. procfreq changes no others.
const SIGNALS: std::ops::Range<i32> = 1..32;

struct Inherited {
    is_ignored: [bool; SIGNALS.end as usize],
    blocked: libc::sigset_t,
    is_closed: [bool; 3],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

/// The C library calls what is in this section before it calls `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = take_note;

extern "C" fn take_note() {
    // SAFETY: the calls only read the process's state, into plain data of the right types.
    INHERITED.get_or_init(|| unsafe {
        let mut blocked = zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, null(), &mut blocked);
        let is_ignored = std::array::from_fn(|signal| {
            let mut action: libc::sigaction = zeroed();
            libc::sigaction(signal as i32, null(), &mut action);
            action.sa_sigaction == libc::SIG_IGN
        });
        let is_closed = [0, 1, 2].map(|stream| libc::fcntl(stream, libc::F_GETFD) < 0);
        Inherited { is_ignored, blocked, is_closed }
    });
}

/// Whether `signal` was ignored, as SIGHUP is under `nohup`.
pub fn is_ignored(signal: i32) -> bool {
    INHERITED.get().is_some_and(|inherited| inherited.is_ignored[signal as usize])
}

/// Puts the signals and the standard streams back. It is for a child between fork and exec, and
/// makes only system calls.
pub fn restore() {
    let Some(Inherited { is_ignored, blocked, is_closed }) = INHERITED.get() else { return };
    // SAFETY: the set is valid, no handler is installed, and the streams are not used again.
    unsafe {
        for signal in SIGNALS {
            let action = if is_ignored[signal as usize] { libc::SIG_IGN } else { libc::SIG_DFL };
            libc::signal(signal, action);
        }
        libc::sigprocmask(libc::SIG_SETMASK, blocked, null_mut());
        for stream in (0..3).filter(|&stream| is_closed[stream as usize]) {
            libc::close(stream);
        }
    }
}
