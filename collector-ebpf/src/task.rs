//! Reads the kernel's tasks, at offsets that the loader took from BTF.

use aya_ebpf::helpers::{bpf_get_current_task_btf, bpf_probe_read_kernel};
use procfreq_common::{Identity, KernelCounts, Layout, Priority, WHOLE_SHARE, left};

use crate::maps::{config, load, shared};

// From include/linux/sched.h, sched/prio.h and sched/signal.h.
pub const PF_KTHREAD: u32 = 0x20_0000;
const DEFAULT_PRIO: u32 = 120;
const SIGNAL_GROUP_EXIT: u32 = 0x4;
pub const TASK_UNINTERRUPTIBLE: u32 = 0x2;
const TASK_DEAD: u32 = 0x80;
const TASK_NOLOAD: u32 = 0x400;
const TASK_RTLOCK_WAIT: u32 = 0x1000;

/// A way to read the fields of a kernel structure.
pub trait Fields: Copy {
    fn get<T: Copy + Default>(self, offset: u64) -> T;
}

/// A pointer whose type the verifier knows.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Object(pub *const u8);

impl Default for Object {
    fn default() -> Self {
        Self(core::ptr::null())
    }
}

impl Fields for Object {
    #[inline(always)]
    fn get<T: Copy>(self, offset: u64) -> T {
        // SAFETY: the verifier checks the load against BTF, and the kernel turns a fault into 0.
        unsafe { self.0.add(offset as usize).cast::<T>().read_volatile() }
    }
}

/// An address whose type the verifier does not know. Each read is a call, which lockdown forbids.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Fields for Address {
    #[inline(always)]
    fn get<T: Copy + Default>(self, offset: u64) -> T {
        peek(self.0, offset)
    }
}

/// Reads through an address whose type the verifier does not know. A fault gives 0.
#[inline(always)]
pub fn peek<T: Default>(address: u64, offset: u64) -> T {
    // SAFETY: the helper checks the address.
    unsafe { bpf_probe_read_kernel(address.wrapping_add(offset) as *const T) }.unwrap_or_default()
}

/// Where a `struct pid` has its number in a namespace of this level. Levels end at 32, and the mask
/// shows the verifier a bound.
#[inline(always)]
pub fn upid_offset(level: u32) -> u64 {
    (config!(layout.pid_numbers) + u64::from(level) * config!(layout.upid_size)) & 0xfff
}

#[derive(Clone, Copy)]
pub struct Task(pub Object);

impl Task {
    pub const DEAD: u64 = 4;

    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(Object(unsafe { bpf_get_current_task_btf() }.cast()))
    }

    /// Its key in `SLOTS`. Its ID would not do: exec can change that.
    #[inline(always)]
    pub fn key(self) -> u64 {
        self.0.0 as u64
    }

    #[inline(always)]
    pub fn tid(self) -> u32 {
        self.0.get(config!(layout.task_pid))
    }

    #[inline(always)]
    pub fn tgid(self) -> u32 {
        self.0.get(config!(layout.task_tgid))
    }

    /// What names it in a `Cause`.
    #[inline(always)]
    pub fn id_in_edges(self) -> u32 {
        if config!(by_thread) != 0 { self.tid() } else { self.tgid() }
    }

    #[inline(always)]
    pub fn flags(self) -> u32 {
        self.0.get(config!(layout.task_flags))
    }

    #[inline(always)]
    pub fn is_idle(self) -> bool {
        self.tid() == 0
    }

    #[inline(always)]
    pub fn cpu(self) -> u32 {
        self.0.get(config!(layout.task_cpu))
    }

    /// What it is doing if it is off the CPU, as a tag of `Spell::left` or [`Self::DEAD`].
    #[inline(always)]
    pub fn state(self) -> u64 {
        let state: u32 = self.0.get(config!(layout.task_state));
        match state {
            0 => left::RUNNABLE,
            TASK_DEAD => Self::DEAD,
            TASK_RTLOCK_WAIT => left::BLOCKED,
            _ if state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD) == TASK_UNINTERRUPTIBLE => {
                left::BLOCKED
            }
            _ => left::ASLEEP,
        }
    }

    #[inline(always)]
    pub fn comm(self) -> [u64; 2] {
        let offset = config!(layout.task_comm);
        [self.0.get(offset), self.0.get(offset + 8)]
    }

    #[inline(always)]
    pub fn uid(self) -> u32 {
        self.0.get::<Object>(config!(layout.task_real_cred)).get(config!(layout.cred_uid))
    }

    /// It grows with each exec.
    #[inline(always)]
    pub fn exec_id(self) -> u64 {
        self.0.get(config!(layout.task_exec_id))
    }

    /// The address of its set of cgroups, or 0.
    #[inline(always)]
    pub fn cgroups(self) -> u64 {
        match config!(layout.cgroup.task_cgroups) {
            Layout::ABSENT => 0,
            offset => self.0.get(offset),
        }
    }

    /// The time stolen from its CPU so far. The kernel updates it before each switch or, if it was
    /// built without `CONFIG_PARAVIRT_TIME_ACCOUNTING`, at each tick.
    #[inline(always)]
    pub fn cpu_steal(self) -> u64 {
        match config!(layout.queue.rq_steal) {
            Layout::ABSENT => 0,
            offset => self.queue().get::<Object>(config!(layout.queue.cfs_rq_rq)).get(offset),
        }
    }

    /// Its cgroup's run queue on its CPU. Only where the layout has one.
    #[inline(always)]
    pub fn queue(self) -> Object {
        self.0.get(config!(layout.queue.task_cfs_rq))
    }

    #[inline(always)]
    pub fn counts(self) -> KernelCounts {
        KernelCounts {
            cpu_time: self.0.get(config!(layout.task_cpu_time)),
            user_ticks: self.0.get(config!(layout.task_utime)),
            system_ticks: self.0.get(config!(layout.task_stime)),
            major_faults: self.0.get(config!(layout.task_maj_flt)),
        }
    }

    #[inline(always)]
    pub fn priority(self) -> Priority {
        Priority {
            policy: self.0.get::<u32>(config!(layout.task_policy)) as u8,
            nice: self.0.get::<u32>(config!(layout.task_static_prio)).wrapping_sub(DEFAULT_PRIO)
                as i8,
        }
    }

    /// What `wait` would tell of it, once it has exited.
    #[inline(always)]
    pub fn exit_status(self) -> u32 {
        match self.signal().get::<u32>(config!(layout.signal_flags)) & SIGNAL_GROUP_EXIT {
            0 => self.0.get(config!(layout.task_exit_code)),
            _ => self.signal().get(config!(layout.signal_group_exit_code)),
        }
    }

    /// Whether every thread of its process has begun to exit.
    #[inline(always)]
    pub fn is_group_exiting(self) -> bool {
        self.signal().get::<u32>(config!(layout.signal_live)) == 0
    }

    /// Fills in the parts of an identity that never change.
    #[inline(always)]
    pub fn identify(self, who: &mut Identity) {
        let leader = self.leader().0;
        who.process_born = leader.get(config!(layout.task_start_time));
        who.process_born_boot = leader.get(config!(layout.task_start_boottime));
        (who.host_tid, who.host_pid) = (self.tid(), self.tgid());
        who.born = self.0.get(config!(layout.task_start_time));
    }

    /// Fills in the parts that can change, other than the cgroups.
    #[inline(always)]
    pub fn describe(self, who: &mut Identity, now: u64) {
        who.seen_at = now;
        who.comm = self.comm();
        who.uid = self.uid();
        who.priority = self.priority();
        who.is_kernel = (self.flags() & PF_KTHREAD != 0).into();
        let KernelCounts { user_ticks, system_ticks, .. } = self.counts();
        // In units of about a microsecond, so that the product fits.
        let (user, system) = (user_ticks >> 10, system_ticks >> 10);
        who.system_share = (system * WHOLE_SHARE).checked_div(user + system).unwrap_or(0) as u16;
        who.threads = self.signal().get(config!(layout.signal_nr_threads));
        // A task can be reaped before its last switch. Then its IDs are gone, and its leader and
        // parent may be too, so the values from before must do.
        if self.pid_address() != 0 {
            let leader = self.leader();
            let parent = Task(self.0.get(config!(layout.task_real_parent)));
            (who.tid, who.pid, who.ppid) = (self.local_id(), leader.local_id(), parent.pid());
            (who.process_comm, who.named_at) = (leader.comm(), now);
            who.process_priority = leader.priority();
        } else if self.tid() == self.tgid() {
            (who.process_comm, who.named_at) = (who.comm, now);
            who.process_priority = who.priority;
        }
    }

    /// The address of its `struct pid`, or 0 once it has been reaped.
    #[inline(always)]
    pub fn pid_address(self) -> u64 {
        self.0.get(config!(layout.task_thread_pid))
    }

    /// Its process's ID in the loader's PID namespace, or 0.
    #[inline(always)]
    pub fn pid(self) -> u32 {
        self.leader().local_id()
    }

    /// Its ID in the loader's PID namespace, or 0.
    #[inline(always)]
    fn local_id(self) -> u32 {
        if config!(nested_pids) == 0 {
            return self.tid();
        }
        let (pid, level) = (self.pid_address(), load(&shared().pid_level));
        let entry = upid_offset(level);
        let is_inside = peek::<u32>(pid, config!(layout.pid_level)) >= level
            && peek::<u64>(pid, entry + config!(layout.upid_ns)) == load(&shared().pid_namespace);
        if is_inside { peek(pid, entry + config!(layout.upid_nr)) } else { 0 }
    }

    #[inline(always)]
    fn leader(self) -> Task {
        Task(self.0.get(config!(layout.task_group_leader)))
    }

    #[inline(always)]
    fn signal(self) -> Object {
        self.0.get(config!(layout.task_signal))
    }
}
