//! The programs that the loader runs, other than the flush.

use aya_ebpf::helpers::generated::bpf_ktime_get_boot_ns;
use aya_ebpf::programs::RawTracePointContext;
use procfreq_common::{Method, Op, SLEEPER_BITS, Sighting, Stamp, Thread, left, pool};

use crate::maps::{SLEEPERS, chunks_left, config, given, load, now, shared, store};
use crate::task::{Address, Fields, Object, Task, peek, upid_offset};
use crate::threads::Inheritance;
use crate::{cgroup, growing, probe, quota, sleep, threads};

/// Never attached: the loader runs it on a CPU of its choice. [`Op`] says what it does.
/// aya's macro would drop the return value.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
extern "C" fn control(ctx: *mut core::ffi::c_void) -> u32 {
    let ctx = RawTracePointContext::new(ctx);
    let op: u64 = ctx.arg(0);
    match op {
        _ if op == Op::Introduce as u64 => introduce(),
        _ if op == Op::Cut as u64 => cut(ctx.arg(1), [ctx.arg(2), ctx.arg(3)]),
        _ if op == Op::TimeMultiplies as u64 && is_probing() => probe::time_multiplies() as u32,
        _ if op == Op::TimeAdditions as u64 && is_probing() => probe::time_additions() as u32,
        _ if op == Op::Inspect as u64 => match growing::at::<Thread>(ctx.arg(1)) {
            Some(thread) => inspect(thread, ctx.arg(2), ctx.arg(3)),
            None => 0,
        },
        _ if op == Op::NameCgroups as u64 => cgroup::name_again(ctx.arg(1)),
        _ if op == Op::NewTree as u64 => new_tree(),
        _ => 0,
    }
}

#[inline(always)]
fn is_probing() -> bool {
    config!(method) == Method::Probe as u64
}

#[inline(always)]
fn introduce() -> u32 {
    let task = Task::current();
    store(&mut shared().loader, task.tgid());
    store(&mut shared().stack[0], task.0.get(config!(layout.sleep.task_stack)));
    store(&mut shared().stack[1], sleep::registers(task).0 as u64);
    if config!(nested_pids) != 0 {
        let level = peek(task.pid_address(), config!(layout.pid_level));
        let entry = upid_offset(level);
        store(&mut shared().pid_level, level);
        store(
            &mut shared().pid_namespace,
            peek(task.pid_address(), entry + config!(layout.upid_ns)),
        );
    }
    new_tree()
}

#[inline(always)]
fn new_tree() -> u32 {
    store(&mut shared().tree, load(&shared().tree) + 1);
    0
}

#[inline(always)]
fn cut(step: u64, chunks: [i64; pool::COUNT]) -> u32 {
    // SAFETY: the helper has no preconditions.
    let boot = unsafe { bpf_ktime_get_boot_ns() };
    store(&mut shared().grid.step, step);
    let now = now();
    store(&mut shared().grid.start, now);
    store(&mut shared().suspended, boot.saturating_sub(now));
    chunks_left().iter_mut().zip(chunks).for_each(|(left, count)| store(left, count));
    0
}

/// `left` and `woken` are the [`Stamp`]s that the loader has seen.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn inspect(thread: *mut Thread, left: u64, woken: u64) -> u32 {
    let Some(thread) = given(thread).filter(|_| config!(may_probe) != 0) else { return 0 };
    let task = Address(load(&thread.key));
    // The task first: a new wakeup stamps the entry before it changes the state.
    let found = match task.get::<u32>(config!(layout.task_state)) {
        0 => Sighting::runnable(quota::throttled_so_far(thread, task)).0,
        _ => sleep::cause_at(task, load(&thread.restartable)).0 as u32,
    };
    let is_unchanged = load(&thread.key) != 0
        && load(&thread.spell.left.0) == left
        && load(&thread.woken.0) == woken;
    if is_unchanged { found } else { 0 }
}

#[inline(always)]
fn is_chosen(pid: u32) -> bool {
    let bit = pid % SLEEPER_BITS;
    load(&SLEEPERS[bit as usize / 64]) >> (bit % 64) & 1 != 0
}

/// The kernel's `struct bpf_iter__task`.
#[repr(C)]
struct IterContext {
    meta: *const u8,
    task: Object,
}

/// Runs once for each task at the start. It finds those that are already starved or blocked, and
/// which no tracepoint would show for as long as they stay so.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn seed(ctx: &IterContext) -> i32 {
    let task = Task(ctx.task);
    if task.0.0.is_null() {
        return 0;
    }
    let now = now();
    let state = task.state();
    if state != Task::DEAD
        && (state != left::ASLEEP || is_chosen(task.pid()))
        && threads::find(task).is_none()
        && let Some(thread) = threads::adopt(task, Inheritance::default(), now)
    {
        // The task may have moved on meanwhile. If it did so after the entry was made, it has
        // written its own spell.
        match task.state() {
            Task::DEAD => threads::forget(task, thread),
            state if load(&thread.spell.left) == Stamp::NONE => {
                store(&mut thread.spell.left, Stamp::new(now, state))
            }
            _ => {}
        }
    }
    0
}
