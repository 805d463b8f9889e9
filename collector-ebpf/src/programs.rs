//! Tells the loader which program the current task runs: at an exec, and when a task that was there
//! before first runs. A task that it starts inherits the answer.

use aya_ebpf::helpers::generated::{bpf_get_current_task, bpf_probe_read_user};
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use procfreq_common::{
    Layout, MAX_COMMAND_LINE, MAX_JAVA_COMMAND_LINE, PROGRAM_ID, ProgramHead, Thread, message,
};

use crate::maps::{NAMED, config, given, now, opaque, store};
use crate::messages::{can_name, read_name, send};
use crate::task::{Address, Fields, PF_KTHREAD, Task, peek};
use crate::threads;

/// From include/linux/sched.h.
const PF_WQ_WORKER: u32 = 0x20;
/// Most command lines fit in this, and then take less of the ring.
const SHORT_COMMAND_LINE: usize = 232;

#[repr(C)]
struct Message<const N: usize> {
    head: ProgramHead,
    line: [u8; N],
}

/// The command line is gone by a process's last switch, which can also be its first.
#[btf_tracepoint(function = "sched_process_exec")]
fn sched_process_exec(ctx: BtfTracePointContext) {
    let task = Task(crate::task::Object(ctx.arg(0)));
    if let Some(thread) = threads::find(task) {
        describe(thread, task);
        threads::renew_token(thread, now());
    }
}

/// Sets `who.program` for the current task, if it has changed.
#[inline(always)]
pub fn describe(thread: &mut Thread, task: Task) {
    if !can_name() {
        return;
    }
    if task.flags() & PF_WQ_WORKER != 0 {
        name_work(thread);
    } else if thread.exec_id != task.exec_id() + 1 && task.flags() & PF_KTHREAD == 0 {
        // A kernel thread can borrow a process's memory, but does not run its program.
        name_program(thread, task.exec_id());
    }
}

#[inline(always)]
fn current() -> Address {
    // SAFETY: the helper has no preconditions.
    Address(unsafe { bpf_get_current_task() })
}

#[inline(always)]
fn id_from(words: [u64; 3]) -> u64 {
    let mix = |id: u64, word: u64| (id.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    words.into_iter().fold(0, mix) >> 2 | PROGRAM_ID
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn name_program(thread: *mut Thread, exec_id: u64) -> u64 {
    let Some(thread) = given(thread).filter(|_| can_name()) else { return 0 };
    let memory: Address = current().get(config!(layout.program.task_mm));
    // A task has no command line in the middle of its exec or exit.
    if memory.0 == 0 {
        return 0;
    }
    let start: u64 = memory.get(config!(layout.program.mm_arg_start));
    let end: u64 = memory.get(config!(layout.program.mm_arg_end));
    if end <= start {
        return 0;
    }
    let id = id_from([thread.who.process_born, thread.who.host_pid.into(), exec_id]);
    store(&mut thread.who.program, id);
    store(&mut thread.exec_id, exec_id + 1);
    // Only threads can meet one program twice.
    let has_siblings = thread.who.threads > 1;
    if has_siblings && NAMED.get_ptr(id).is_some() {
        return 0;
    }
    let file: Address = memory.get(config!(layout.program.mm_exe_file));
    let dentry: Address = file.get(config!(layout.program.file_dentry));
    let name: u64 = dentry.get(config!(layout.program.dentry_name));
    if send_program(id, name, start, end - start) != 0 && has_siblings {
        let _ = NAMED.insert(id, 1, 0);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn send_program(id: u64, name: u64, line: u64, length: u64) -> u64 {
    if !can_name() {
        return 0;
    }
    let is_sent = if length <= SHORT_COMMAND_LINE as u64 {
        send_sized::<SHORT_COMMAND_LINE>(id, name, line, length)
    } else if length > MAX_COMMAND_LINE as u64 && peek::<u32>(name, 0).to_le_bytes() == *b"java" {
        send_sized::<MAX_JAVA_COMMAND_LINE>(id, name, line, length)
    } else {
        send_sized::<MAX_COMMAND_LINE>(id, name, line, length)
    };
    is_sent.into()
}

#[inline(always)]
fn send_sized<const N: usize>(id: u64, name: u64, line: u64, length: u64) -> bool {
    send(|message: &mut Message<N>| {
        (message.head.kind, message.head.id) = (message::PROGRAM, id);
        read_name(&mut message.head.name, name);
        message.head.length = length as u32;
        let size = opaque(length).min(N as u64) as u32;
        // SAFETY: the helper checks the address, and `size` is at most that of the buffer.
        let status = unsafe {
            bpf_probe_read_user(message.line.as_mut_ptr().cast(), size, line as *const _)
        };
        if status != 0 {
            message.head.length = 0;
        }
    })
}

/// A kernel worker's program is the queue whose work it did last.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn name_work(thread: *mut Thread) -> u64 {
    let is_known = can_name() && config!(layout.program.task_kthread) != Layout::ABSENT;
    let Some(thread) = given(thread).filter(|_| is_known) else { return 0 };
    let kthread: Address = current().get(config!(layout.program.task_kthread));
    let name = kthread.get::<u64>(config!(layout.program.kthread_data))
        + config!(layout.program.worker_desc);
    let id = id_from(peek(name, 0));
    thread.who.program = id;
    let fill = |head: &mut ProgramHead| {
        (head.kind, head.id, head.length) = (message::WORK, id, 0);
        read_name(&mut head.name, name);
    };
    if NAMED.get_ptr(id).is_none() && send(fill) {
        let _ = NAMED.insert(id, 1, 0);
    }
    0
}
