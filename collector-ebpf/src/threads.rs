//! The table of threads.

use aya_ebpf::bindings::BPF_NOEXIST;
use procfreq_common::{FreeSlots, LIVE_RUN, NO_ENTRY, Stamp, Thread, lost};

use crate::maps::{
    FREE_SLOTS, LIVE_SLOTS, SLOTS, THREADS, clear, cpu, entry, load, slot_hint, store,
};
use crate::task::Task;
use crate::{cgroup, quota};

#[inline(always)]
pub fn at(slot: u32) -> Option<&'static mut Thread> {
    entry(THREADS.get_ptr_mut(slot))
}

/// The task's entry, if its hint is right.
#[inline(always)]
pub fn guess(task: Task) -> Option<&'static mut Thread> {
    at(load(slot_hint(task.tid()))).filter(|thread| load(&thread.key) == task.key())
}

/// The idle task has no entry.
#[inline(always)]
pub fn find(task: Task) -> Option<&'static mut Thread> {
    guess(task).or_else(|| {
        if task.is_idle() {
            return None;
        }
        let slot = *entry(SLOTS.get_ptr_mut(task.key()))?;
        store(slot_hint(task.tid()), slot);
        at(slot)
    })
}

/// Makes an entry for a task. Fails if it has one, or if there is no room.
/// A new task takes from its `parent` what they have in common.
#[inline(always)]
pub fn adopt(task: Task, parent: Option<&Thread>, now: u64) -> Option<&'static mut Thread> {
    enter(task, parent, Some(now))
}

/// The same. Without `now`, it reads only the parts of the task's identity that never change.
#[inline(always)]
pub fn enter(task: Task, parent: Option<&Thread>, now: Option<u64>) -> Option<&'static mut Thread> {
    const EEXIST: i32 = -17;
    let Ok(Some(FreeSlots { first: slot, count })) = FREE_SLOTS.pop() else { return turn_away() };
    if count > 1 {
        release(slot + 1, count - 1);
    }
    let thread = at(slot)?;
    clear(&mut thread.spell);
    clear(&mut thread.who);
    (thread.woken.0, thread.row, thread.ran_on) = (0, NO_ENTRY, 0);
    (thread.exec_id, thread.throttled_seen) = (0, quota::UNKNOWN);
    (thread.counts, thread.restartable.0) = (task.counts(), 0);
    (thread.slot, thread.queue, thread.has_zones) = (slot, task.cpu() as u16, 0);
    task.identify(&mut thread.who);
    if let Some(parent) = parent {
        (thread.who.cgroup, thread.who.cpu_cgroup) = (parent.who.cgroup, parent.who.cpu_cgroup);
        (thread.who.program, thread.exec_id) = (parent.who.program, parent.exec_id);
        thread.who.tree = parent.who.tree;
    }
    if let Some(now) = now {
        refresh(thread, task, now);
        renew_token(thread, now);
    }
    // Two CPUs can meet a task at once. The one that gets it into the index has adopted it.
    if let Err(error) = SLOTS.insert(task.key(), slot, BPF_NOEXIST.into()) {
        release(slot, 1);
        return if error == EEXIST { None } else { turn_away() };
    }
    store(&mut thread.key, task.key());
    store(slot_hint(task.tid()), slot);
    set_live(slot, 1);
    Some(thread)
}

#[inline(always)]
fn set_live(slot: u32, is_live: u8) {
    if let Some(run) = entry(LIVE_SLOTS.get_ptr_mut(slot / LIVE_RUN)) {
        store(&mut run[(slot % LIVE_RUN) as usize], is_live);
    }
}

#[inline(always)]
fn turn_away<T>() -> Option<T> {
    cpu()?.totals.lost[lost::THREADS_FULL] += 1;
    None
}

#[inline(always)]
fn release(first: u32, count: u32) {
    // The stack has room for every slot.
    let _ = FREE_SLOTS.push(FreeSlots { first, count }, 0);
}

#[inline(always)]
pub fn forget(task: Task) {
    let Some(slot) = entry(SLOTS.get_ptr_mut(task.key())).map(|slot| load(slot)) else { return };
    if let Some(thread) = at(slot) {
        store(&mut thread.key, 0);
    }
    if SLOTS.remove(task.key()).is_ok() {
        set_live(slot, 0);
        release(slot, 1);
    }
}

/// Ends the thread's spell off the CPU.
#[inline(always)]
pub fn arrive(thread: &mut Thread, task: Task, at: u64) {
    quota::note_throttling(thread, task);
    let woken = load(&thread.woken);
    store(&mut thread.spell.woken, woken);
    store(&mut thread.spell.arrived, at);
    store(&mut thread.woken, Stamp::NONE);
}

/// Whether the task has another name, user or cgroup than its entry says.
#[inline(always)]
pub fn has_changed(thread: &Thread, task: Task) -> bool {
    let (comm, known) = (task.comm(), &thread.who);
    comm[0] != known.comm[0]
        || comm[1] != known.comm[1]
        || task.uid() != known.uid
        || task.cgroups() != thread.cgroups
}

/// Makes the thread's next slice open a new row.
#[inline(always)]
pub fn renew_token(thread: &mut Thread, now: u64) {
    thread.token = now ^ u64::from(thread.who.host_tid) << 42;
}

/// Reads again who the current task is.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn refresh_current(slot: u64, now: u64) -> u64 {
    if let Some(thread) = at(slot as u32) {
        refresh(thread, Task::current(), now);
    }
    0
}

#[inline(always)]
fn refresh(thread: &mut Thread, task: Task, now: u64) {
    task.describe(&mut thread.who, now);
    thread.cgroups = task.cgroups();
    cgroup::describe(&mut thread.who, task);
}
