//! Why a thread waited, and for whom.

use bytemuck::{Pod, Zeroable};

use crate::Head;

/// A CPU that stays idle for this long after it has put a runnable task aside is not waking up:
/// the task is throttled, as a real-time one can be.
pub const MIN_THROTTLING: u64 = 1_000_000;

/// A shorter sleep is not looked at: it has the reason [`reason::OTHER`], and no edge.
pub const MIN_SLEEP: u64 = 10_000;

/// The values of [`Cause::reason`]. `docs/records.md` says what each means.
pub mod reason {
    pub const OTHER: u8 = 0;
    pub const FUTEX: u8 = 1;
    pub const LOCK: u8 = 2;
    pub const SOCKET: u8 = 3;
    pub const PIPE: u8 = 4;
    pub const POLL: u8 = 5;
    pub const TIMER: u8 = 6;
    pub const DISK: u8 = 7;
    pub const MEMORY: u8 = 8;
    pub const CHILD: u8 = 9;
    pub const STOPPED: u8 = 10;
    /// How many of the reasons are those of a sleep.
    pub const SLEEPS: usize = 11;
    pub const CPU: u8 = 11;
    pub const QUOTA: u8 = 12;
}

/// What a sleep in a system call means: a [`reason`], or one of these.
pub mod call_kind {
    /// It depends on the file whose descriptor is the first argument.
    pub const DESCRIPTOR: u8 = 16;
    /// `poll` and `select`, which are plain timers if their first argument is 0.
    pub const POLL_SET: u8 = 17;
    /// `clone` and `vfork`.
    pub const FORK: u8 = 18;
    /// It goes on with the call that a stop has interrupted.
    pub const RESTART: u8 = 19;
    /// It waits for completions, and counts as waiting for I/O whatever they are.
    pub const IO_URING: u8 = 20;
    /// It seldom sleeps, but can send a packet.
    pub const CLOSE: u8 = 21;
    /// As [`DESCRIPTOR`], but one of its two ends is a pipe.
    pub const SPLICE: u8 = 22;
}

/// A system call: 1 plus its number, plus [`CALLS_PER_TABLE`] in the 32-bit table. 0 is none.
pub type Call = u16;
pub const CALLS_PER_TABLE: usize = 1024;
/// By [`Call`].
pub type CallKinds = [u8; 2 * CALLS_PER_TABLE];

/// The values of [`Cause::ended_by`].
pub mod ended_by {
    /// The wait is still open.
    pub const NOTHING: u8 = 0;
    pub const TASK: u8 = 1;
    pub const TIMER: u8 = 2;
    pub const DEVICE: u8 = 3;
}

/// All that tells one wait of a thread from another, in one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Cause(pub u64);

impl Cause {
    #[inline(always)]
    pub fn new(reason: u8, detail: u16, ended_by: u8, other: u32) -> Self {
        Self(
            u64::from(reason)
                | u64::from(ended_by) << 8
                | u64::from(detail) << 16
                | u64::from(other) << 32,
        )
    }

    /// A wait for `cpu`. A `holder` of 0 is one that the loader must find.
    #[inline(always)]
    pub fn behind(cpu: u32, holder: u32) -> Self {
        Self::new(reason::CPU, cpu as u16, ended_by::TASK, holder)
    }

    /// The rest of a wait that a quota has a part in. When the throttling began is not known, so
    /// nor is who held the CPU for the rest.
    #[inline(always)]
    pub fn beside_throttling(cpu: u32) -> Self {
        Self::behind(cpu, u32::MAX)
    }

    #[inline(always)]
    pub fn throttled() -> Self {
        Self::new(reason::QUOTA, 0, ended_by::TIMER, 0)
    }

    #[inline(always)]
    pub fn reason(self) -> u8 {
        self.0 as u8
    }

    #[inline(always)]
    pub fn ended_by(self) -> u8 {
        (self.0 >> 8) as u8
    }

    /// The [`Call`] of a sleep, or the CPU that was waited for.
    #[inline(always)]
    pub fn detail(self) -> u16 {
        (self.0 >> 16) as u16
    }

    /// The waker or the holder: its process's ID on the host or, if so configured, its thread's.
    #[inline(always)]
    pub fn other(self) -> u32 {
        (self.0 >> 32) as u32
    }
}

/// The waits of one row's thread that have one [`Cause`], which is the key in its head.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Edge {
    pub head: Head,
    pub time: u64,
    pub longest: u64,
    pub count: u32,
    /// Names the latest wait, in which one holder can have several turns.
    pub latest: u32,
    pub latest_length: u64,
}

/// What a look at a thread that is off the CPU has found, in the 32 bits that a program can return.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sighting(pub u32);

impl Sighting {
    /// It is runnable, and its spell has not changed.
    pub const RUNNABLE: u32 = 1 << 8;
    /// The time of [`Self::throttled`] for a queue that is throttled now.
    pub const STILL_THROTTLED: u64 = ((1 << 22) - 1) << 14;

    /// For a thread that is runnable, and whose queue has been `throttled` for so long.
    #[inline(always)]
    pub fn runnable(throttled: u64) -> Self {
        Self(Self::RUNNABLE | ((throttled.min(Self::STILL_THROTTLED) >> 14) as u32) << 10)
    }

    /// For how long a quota has throttled a runnable thread's queue beyond what its spell has,
    /// to 16 µs.
    pub fn throttled(self) -> u64 {
        u64::from(self.0 >> 10) << 14
    }

    /// Why it sleeps, if it does.
    #[inline(always)]
    pub fn cause(self) -> Cause {
        Cause::new(self.0 as u8, (self.0 >> 16) as u16, ended_by::NOTHING, 0)
    }
}

pub const WAIT_BUCKETS: usize = 32;
/// Waits for a CPU, by [`wait_bucket`].
pub type WaitCounts = [u32; WAIT_BUCKETS];

/// The least `n` for which a wait is at most 2^`n` µs. The last bucket ends after 35 minutes.
#[inline(always)]
pub fn wait_bucket(nanos: u64) -> usize {
    if nanos <= 1000 {
        return 0;
    }
    // BPF cannot count leading zeros, and each branch would double the verifier's work.
    let (mut rest, mut bits) = (((nanos - 1) / 1000).min((1 << 31) - 1), 1);
    for width in [16, 8, 4, 2, 1] {
        let is_wider = (((1u64 << width) - 1).wrapping_sub(rest) as i64 >> 63) as u64;
        (rest, bits) = (rest >> (width & is_wider), bits + (width & is_wider));
    }
    bits as usize % WAIT_BUCKETS
}
