//! The programs on the scheduler's tracepoints.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use procfreq_common::{BEFORE_THE_START, MIN_SLEEP, Stamp, left};

use crate::maps::{config, cpu, load, now, shared, store};
use crate::task::{Object, Task};
use crate::threads::Inheritance;
use crate::{interrupts, programs, quota, rows, sleep, slice, threads, waits};

#[inline(always)]
fn task_at(ctx: &BtfTracePointContext, index: usize) -> Task {
    Task(Object(ctx.arg(index)))
}

#[btf_tracepoint(function = "sched_switch")]
fn sched_switch(ctx: BtfTracePointContext) {
    let (Some(cpu), now) = (cpu(), now()) else { return };
    let (last, only_cpus) = (task_at(&ctx, 1), config!(only_cpus) != 0);
    // A task that is preempted on its way to sleep is still runnable, whatever its state says.
    let is_preempted = ctx.arg::<u64>(0) as u8 != 0;
    let how = if is_preempted || only_cpus { left::RUNNABLE } else { last.state() };
    if how == Task::DEAD {
        slice::account(now, left::ASLEEP);
        rows::retire(now);
    } else if slice::account_usual(cpu, last, now, how).is_none() {
        slice::account(now, how);
    }

    let next = task_at(&ctx, 2);
    interrupts::note_switch(cpu, next);
    if only_cpus {
        return;
    }
    if cpu.grid.start != 0 {
        waits::begin_turn(cpu, next, now);
    }
    if let Some(thread) = threads::find(next) {
        threads::arrive(thread, next, now);
    }
}

/// Runs in the waker, which is how the cause is known. `sched_wakeup` can run on the woken task's CPU.
#[btf_tracepoint(function = "sched_waking")]
fn sched_waking(ctx: BtfTracePointContext) {
    let (task, Some(cpu), now) = (task_at(&ctx, 0), cpu(), now()) else { return };
    let thread = match threads::find(task) {
        Some(thread) => thread,
        None if task.is_idle() => return,
        None => {
            let Some(thread) = threads::adopt(task, Inheritance::default(), now) else { return };
            store(&mut thread.spell.left, Stamp::new(BEFORE_THE_START, left::ASLEEP));
            thread
        }
    };
    let (woken, left) = (Stamp::new(now, interrupts::waker(cpu)), load(&thread.spell.left));
    if left == Stamp::NONE || thread.spell.arrived != 0 || now < left.time() + MIN_SLEEP {
        return store(&mut thread.woken, woken);
    }
    quota::start_counting(thread, task);
    let slot = thread.slot;
    let cause = sleep::cause(task.0, sleep::registers(task), thread.restartable);
    // Read back from a map, the address is a plain number, which a global function can take.
    store(&mut cpu.scratch, ctx.as_ptr() as u64);
    sleep::end_long_sleep(slot, cause.0, woken.0, load(&cpu.scratch));
}

/// Runs in the parent, before the new task can run.
#[btf_tracepoint(function = "sched_wakeup_new")]
fn sched_wakeup_new(ctx: BtfTracePointContext) {
    let (child, current, now) = (task_at(&ctx, 0), Task::current(), now());
    // An earlier task at this address must not pass for the new one, should its entry be left.
    if let Some(earlier) = threads::find(child) {
        threads::forget(child, earlier);
    }
    let mut inherited = Inheritance::default();
    if let Some(parent) = threads::find(current) {
        programs::describe(parent, current);
        inherited = Inheritance::of(parent);
    }
    let loader = load(&shared().loader);
    if current.tgid() == loader && child.tgid() != loader {
        inherited.tree = load(&shared().tree) as u32;
    }
    if let Some(thread) = threads::adopt(child, inherited, now) {
        store(&mut thread.spell.left, Stamp::new(now, left::RUNNABLE));
    }
}

/// Tells which CPU a thread that has not run since is waiting for.
#[btf_tracepoint(function = "sched_migrate_task")]
fn sched_migrate_task(ctx: BtfTracePointContext) {
    let (task, to): (_, u32) = (task_at(&ctx, 0), ctx.arg(1));
    if let Some(thread) = threads::find(task) {
        // A task that is being woken has not waited anywhere yet.
        let mut waited = 0;
        if task.state() == left::RUNNABLE {
            let (now, left) = (now(), load(&thread.spell.left));
            (thread.spell.moved_at, thread.spell.moved_from) = (now, task.cpu().into());
            if left != Stamp::NONE {
                waited = now.saturating_sub(left.time().max(load(&thread.woken).time()));
            }
        }
        quota::note_move(thread, task, to, waited);
        thread.queue = to as u16;
    }
}
