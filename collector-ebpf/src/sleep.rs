//! Tells why a task sleeps, and who ends that.
//!
//! A sleeper's registers stay saved on its stack, so this is done when it is woken, and only for a
//! sleep that has turned out long enough to matter. A switch pays nothing for it.

use aya_ebpf::helpers::generated::bpf_task_pt_regs;
use procfreq_common::{
    CALLS_PER_TABLE, Call, Cause, CpuState, Stamp, Thread, call_kind, ended_by, reason, softirq,
    woken_by,
};

use crate::growing;
use crate::maps::{CALL_KINDS, config, cpu, has_flag, load, shared, store};
use crate::task::{Address, Fields, Object, PF_KTHREAD, TASK_UNINTERRUPTIBLE, Task, peek};

// From include/linux/sched.h.
const STOPPED_OR_TRACED: u32 = 0x4 | 0x8;
/// From Linux 6.1.
const TASK_FROZEN: u32 = 0x8000;
const PF_EXITING: u32 = 0x4;
/// A signal is ending it, which can take a long dump of its core.
const PF_SIGNALED: u32 = 0x400;
const PF_MEMALLOC: u32 = 0x800;
/// Before Linux 6.1. Later, only a kernel thread can have this bit.
const PF_FROZEN: u32 = 0x1_0000;
/// Kernel threads, and the workers of io_uring and vhost. Their saved registers mean nothing.
const NEVER_IN_USER_SPACE: u32 = PF_KTHREAD | 0x10 | 0x4000;

// From include/uapi/linux/stat.h.
const S_IFMT: u16 = 0o170_000;
const S_IFIFO: u16 = 0o010_000;
const S_IFBLK: u16 = 0o060_000;
const S_IFREG: u16 = 0o100_000;
const S_IFSOCK: u16 = 0o140_000;

#[inline(always)]
pub fn registers(task: Task) -> Object {
    // SAFETY: the verifier checks that this is a task.
    Object(unsafe { bpf_task_pt_regs(task.0.0.cast_mut().cast()) } as *const u8)
}

/// Why a task sleeps that is known only by its address.
#[inline(always)]
pub fn cause_at(task: Address, earlier: Cause) -> Cause {
    let stack: u64 = task.get(config!(layout.sleep.task_stack));
    cause(task, Address(stack + load(&shared().stack[1]) - load(&shared().stack[0])), earlier)
}

/// Why a task sleeps. `earlier` is the cause of its last long sleep.
#[inline(always)]
pub fn cause<F: Fields + Default>(task: F, registers: F, earlier: Cause) -> Cause {
    let flags: u32 = task.get(config!(layout.task_flags));
    let state: u32 = task.get(config!(layout.task_state));
    let awaits_io = has_flag!(task, layout.sleep.task_in_iowait);
    let is_reclaiming = flags & PF_MEMALLOC != 0 || has_flag!(task, layout.sleep.task_in_memstall);
    let because = |reason, call| Cause::new(reason, call, ended_by::NOTHING, 0);
    if flags & (NEVER_IN_USER_SPACE | PF_EXITING | PF_SIGNALED) != 0 {
        return because(if awaits_io { reason::DISK } else { reason::OTHER }, 0);
    }
    let is_marked_frozen = has_flag!(task, layout.sleep.task_frozen);
    if state & (STOPPED_OR_TRACED | TASK_FROZEN) != 0
        || flags & PF_FROZEN != 0
        // A parent in vfork has this flag too, so that a freezer need not wait for it.
        || is_marked_frozen && state & TASK_UNINTERRUPTIBLE == 0
    {
        return because(reason::STOPPED, 0);
    }
    let number: u32 = registers.get(config!(layout.sleep.regs_call));
    if (number as i32) < 0 {
        // Outside a system call, a task sleeps only in a page fault or over a memory limit.
        return because(reason::MEMORY, 0);
    }
    let is_32_bit = has_flag!(task, layout.sleep.task_is_32_bit);
    let mut call = call_of(number, is_32_bit);
    if is_reclaiming {
        return because(reason::MEMORY, call);
    }
    let mut kind = kind_of(call);
    if kind == call_kind::RESTART && is_restartable(kind_of(earlier.detail())) {
        call = earlier.detail();
        return because(earlier.reason(), call);
    }
    if awaits_io && kind != call_kind::IO_URING {
        kind = reason::DISK;
    }
    let first = first_argument(registers, is_32_bit);
    let reason = match kind {
        call_kind::DESCRIPTOR | call_kind::SPLICE => match file_type(task, first as u32) {
            S_IFSOCK => reason::SOCKET,
            S_IFIFO => reason::PIPE,
            // A file of /proc that waits for news can be interrupted, and storage cannot.
            S_IFREG | S_IFBLK if state & TASK_UNINTERRUPTIBLE != 0 => reason::DISK,
            _ if kind == call_kind::SPLICE => reason::PIPE,
            _ => reason::OTHER,
        },
        call_kind::POLL_SET if first == 0 => reason::TIMER,
        call_kind::POLL_SET | call_kind::IO_URING => reason::POLL,
        // A kernel without cgroups lacks the flag, and then cannot tell vfork from a lock.
        call_kind::FORK if is_marked_frozen || config!(layout.sleep.task_frozen.mask) == 0 => {
            reason::CHILD
        }
        call_kind::FORK => reason::LOCK,
        call_kind::RESTART | call_kind::CLOSE => reason::OTHER,
        reason => reason,
    };
    because(reason, call)
}

#[inline(always)]
fn call_of(number: u32, is_32_bit: bool) -> Call {
    match number < CALLS_PER_TABLE as u32 - 1 {
        true => (number + 1) as Call + Call::from(is_32_bit) * CALLS_PER_TABLE as Call,
        false => 0,
    }
}

#[inline(always)]
fn kind_of(call: Call) -> u8 {
    load(&CALL_KINDS[usize::from(call) % CALL_KINDS.len()])
}

#[inline(always)]
fn is_restartable(kind: u8) -> bool {
    matches!(kind, reason::TIMER | reason::FUTEX | call_kind::POLL_SET)
}

/// The type bits of the file that a task has open as `descriptor`, or 0.
#[inline(always)]
fn file_type<F: Fields + Default>(task: F, descriptor: u32) -> u16 {
    if config!(may_probe) == 0 {
        return 0;
    }
    let files: F = task.get(config!(layout.sleep.task_files));
    let table: F = files.get(config!(layout.sleep.files_fdt));
    let array: u64 = table.get(config!(layout.sleep.fdtable_fd));
    let file: Address = peek(array, u64::from(descriptor) * 8);
    let inode: Address = file.get(config!(layout.sleep.file_inode));
    inode.get::<u16>(config!(layout.sleep.inode_mode)) & S_IFMT
}

/// Notes that a long sleep with this `cause` is being ended on this CPU, and by what. `woken` is a
/// [`Stamp`], and `frame` an address on the stack in use.
///
/// The current task is named only if this is its own doing, and not an interrupt that landed on it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn end_long_sleep(slot: u32, cause: u64, woken: u64, frame: u64) -> u64 {
    let (task, Some(cpu), cause) = (Task::current(), cpu(), Cause(cause)) else { return 0 };
    let ending = match Stamp(woken).tag() {
        woken_by::TIMER => Cause::new(0, 0, ended_by::TIMER, 0),
        _ if is_own_doing(task, cpu, frame, cause) => {
            Cause::new(0, 0, ended_by::TASK, task.id_in_edges())
        }
        _ => Cause::new(0, 0, ended_by::DEVICE, 0),
    };
    let Some(thread) = growing::at::<Thread>(slot) else { return 0 };
    if cause.reason() != reason::STOPPED {
        thread.restartable = cause;
    }
    store(&mut thread.spell.cause, Cause(cause.0 | ending.0));
    store(&mut thread.woken, Stamp(woken));
    0
}

#[inline(always)]
fn is_own_doing(task: Task, cpu: &mut CpuState, frame: u64, sleep: Cause) -> bool {
    if cpu.in_irq != 0 || task.is_idle() {
        return false;
    }
    let flags = task.flags();
    let number: u32 = registers(task).get(config!(layout.sleep.regs_call));
    let is_in_call = number as i32 >= 0 && flags & NEVER_IN_USER_SPACE == 0;
    if cpu.in_softirq != Stamp::NONE {
        // A packet to this host is delivered inside the call that sends it, or that closes its socket.
        return cpu.softirq_origin == softirq::LOCAL_PACKET
            && (flags & PF_EXITING != 0 || is_in_call && can_send(task, number));
    }
    // Some interrupts have no tracepoint. One that lands in the kernel runs on a stack of its own,
    // and one that lands in user space is in no system call. Nor is a page fault, but that ends only
    // a wait for memory or for a lock.
    cpu.scratch = task.0.get(config!(layout.sleep.task_stack));
    let size = load(&shared().stack[1]) - load(&shared().stack[0]);
    frame.wrapping_sub(load(&cpu.scratch)) < size
        && (is_in_call
            || flags & (NEVER_IN_USER_SPACE | PF_EXITING | PF_SIGNALED) != 0
            || matches!(sleep.reason(), reason::MEMORY | reason::LOCK | reason::CHILD))
}

/// Whether the current task's system call can send a packet.
#[inline(always)]
fn can_send(task: Task, number: u32) -> bool {
    let is_32_bit = has_flag!(task.0, layout.sleep.task_is_32_bit);
    match kind_of(call_of(number, is_32_bit)) {
        reason::SOCKET | call_kind::CLOSE | call_kind::IO_URING | call_kind::SPLICE => true,
        call_kind::DESCRIPTOR => {
            file_type(task.0, first_argument(registers(task), is_32_bit) as u32) == S_IFSOCK
        }
        _ => false,
    }
}

#[inline(always)]
fn first_argument(registers: impl Fields, is_32_bit: bool) -> u64 {
    match is_32_bit {
        false => registers.get(config!(layout.sleep.regs_first[0])),
        true => registers.get::<u32>(config!(layout.sleep.regs_first[1])).into(),
    }
}
