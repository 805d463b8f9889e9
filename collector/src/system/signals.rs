//! The one way in which procfreq receives signals: they are queued, and read by ordinary code.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use signal_hook::consts::signal::*;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
pub use signal_hook::low_level::{emulate_default_handler as act_by_default, raise};

use super::inherited;

#[derive(Clone, Copy, Debug)]
pub struct Received {
    pub signal: i32,
    /// The kernel sent it, as it does for a terminal's keys, and not another process.
    pub is_from_kernel: bool,
}

pub struct Signals {
    queue: SignalsInfo<WithRawSiginfo>,
    is_released: Arc<AtomicBool>,
}

impl Signals {
    /// From now on these signals are queued, even if they were ignored or blocked at the start.
    pub fn catch(signals: &[i32]) -> io::Result<Self> {
        let (queue, is_released) = (SignalsInfo::new(signals)?, Arc::<AtomicBool>::default());
        for &signal in signals {
            if !inherited::is_ignored(signal) {
                signal_hook::flag::register_conditional_default(signal, is_released.clone())?;
            }
            unblock(signal);
        }
        Ok(Self { queue, is_released })
    }

    /// While they are released, the signals have their usual effect, such as to end the process.
    pub fn set_released(&self, is_released: bool) {
        self.is_released.store(is_released, Ordering::SeqCst);
    }

    /// Waits for signals. It can return none.
    pub fn wait(&mut self) -> impl Iterator<Item = Received> + use<> {
        self.queue.wait().map(Received::from)
    }

    /// The signals that have come, without waiting.
    pub fn pending(&mut self) -> impl Iterator<Item = Received> + use<> {
        self.queue.pending().map(Received::from)
    }

    /// Calls `handle` for each signal, on a thread of its own.
    pub fn for_each(mut self, mut handle: impl FnMut(i32) + Send + 'static) -> io::Result<()> {
        let serve = move || self.queue.forever().for_each(|info| handle(info.si_signo));
        std::thread::Builder::new().name("procfreq-signal".into()).spawn(serve).map(drop)
    }
}

impl From<libc::siginfo_t> for Received {
    fn from(info: libc::siginfo_t) -> Self {
        Self { signal: info.si_signo, is_from_kernel: info.si_code == libc::SI_KERNEL }
    }
}

fn unblock(signal: i32) {
    // SAFETY: the set is plain data, and is made empty before it is used.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, std::ptr::null_mut());
    }
}
