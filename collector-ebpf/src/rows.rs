//! The row that a slice is added to.

use procfreq_common::{CpuRow, CpuState, Held, NO_ENTRY, Thread, pool};

use crate::maps::{
    EVENT_COUNTS, HISTOGRAMS, HOLDERS, clear, config, copy, cpu, entry, given, opaque, store,
};
use crate::pools::Entry;
use crate::task::Task;
use crate::{growing, pools, programs, threads};

/// The row that the thread last added to, if that is still open on this CPU.
#[inline(always)]
pub fn of(thread: &Thread, cpu: &CpuState) -> Option<&'static mut CpuRow> {
    growing::at::<CpuRow>(thread.row)?.if_open(thread.token, 0, cpu)
}

/// The same, if that takes no call and the thread can go on adding to it.
#[inline(always)]
pub fn usual(thread: &Thread, task: Task, cpu: &CpuState) -> Option<&'static mut CpuRow> {
    if threads::has_changed(thread, task) {
        return None;
    }
    growing::in_array::<CpuRow>(thread.row)?.if_open(thread.token, 0, cpu)
}

/// Points the current thread's entry at an open row on this CPU, or at none if the pool is full.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_row(thread: *mut Thread, now: u64) -> u64 {
    let (task, Some(cpu), Some(thread)) = (Task::current(), cpu(), given(thread)) else { return 0 };
    if threads::has_changed(thread, task) || thread.who.seen_at == 0 {
        threads::renew_token(thread, now);
    } else if of(thread, cpu).is_some() {
        // It lies past the array. A search by bucket gives up on long chains, and could miss it.
        return 0;
    }
    thread.row = pools::find::<CpuRow>(thread.token, 0, cpu);
    if thread.row == NO_ENTRY {
        threads::refresh_current(thread, now);
        open_row(thread);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn open_row(thread: *mut Thread) -> u64 {
    let (Some(cpu), Some(thread)) = (cpu(), given(thread)) else { return 0 };
    programs::describe(thread, Task::current());
    thread.row = pools::open(thread.token, 0, cpu, |row: &mut CpuRow, index| {
        clear_beside(index);
        copy(&mut row.who, &thread.who);
    });
    0
}

/// Where tasks are not told apart: the index of this CPU's one open row.
#[inline(always)]
pub fn common_row(cpu: &mut CpuState) -> u32 {
    let cursor = cpu.cursors[pool::ROWS];
    match cursor.serial() == cursor.closed as u32 {
        true => pools::open(0, 0, cpu, |_: &mut CpuRow, index| clear_beside(index)),
        false => cursor.index(),
    }
}

#[inline(always)]
fn clear_beside(index: u32) {
    if config!(events) != 0
        && let Some(counts) = entry(EVENT_COUNTS.get_ptr_mut(index))
    {
        clear(counts);
    }
    if config!(histogram) != 0
        && let Some(bands) = entry(HISTOGRAMS.get_ptr_mut(index))
    {
        clear(bands);
    }
}

/// Marks the instants at which a row's thread waited from `from`, and ran from `since`, up to
/// `until`. Notes the gap that `until` lies in.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn mark(row: *mut CpuRow, from: u64, since: u64, until: u64) -> u64 {
    let Some(cpu) = cpu() else { return 0 };
    let end = count_before(until) as u64;
    let before = end.checked_sub(1).map_or(0, |last| cpu.grid.instant(last));
    store(&mut cpu.gap[0], before);
    store(&mut cpu.gap[1], cpu.grid.instant(end));
    if from <= before {
        set_marks(row, count_before(from) as u64, count_before(since) as u64, end);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn count_before(time: u64) -> u32 {
    cpu().map_or(0, |cpu| cpu.grid.count_before(time) as u32)
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn set_marks(row: *mut CpuRow, first: u64, first_run: u64, end: u64) -> u64 {
    let (Some(cpu), Some(row)) = (cpu(), given(row)) else { return 0 };
    row.marks.set(first, end);
    if first_run < end
        && let Some(holders) = entry(HOLDERS.get_ptr_mut(cpu.holders_index()))
        && let Some(held) = holders.get_mut(opaque(end - 1) as usize)
    {
        *held = Held { serial: row.head.serial, first: first_run as u32 };
    }
    0
}

/// Writes into the current thread's row that it has exited, and forgets the thread.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn retire(now: u64) -> u64 {
    let (task, Some(cpu)) = (Task::current(), cpu()) else { return 0 };
    let Some(thread) = threads::of_current(task) else { return 0 };
    // No flush comes to a CPU that is not observed, so there each exit has an epoch to itself.
    if cpu.grid.start == 0 {
        pools::close_all(cpu);
        find_row(thread, now);
    }
    // A short life's only row has just been opened.
    if thread.who.seen_at < now {
        threads::refresh_current(thread, now);
    }
    if let Some(row) = of(thread, cpu) {
        copy(&mut row.who, &thread.who);
        (row.group_exiting, row.exit_status) = (task.is_group_exiting().into(), task.exit_status());
        store(&mut row.exited_at, now);
    }
    if cpu.grid.start == 0 {
        pools::close_all(cpu);
    }
    threads::forget(task, thread);
    0
}
