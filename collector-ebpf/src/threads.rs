//! The table of threads.

use aya_ebpf::bindings::BPF_NOEXIST;
use procfreq_common::{Identity, LIVE_RUN, NO_ENTRY, Stamp, Thread, lost};

use crate::maps::{LIVE_SLOTS, SLOTS, clear, copy, cpu, entry, given, load, slot_hint, store};
use crate::task::Task;
use crate::{cgroup, growing, quota};

/// The task's entry, if its hint is right and finding it takes no call.
#[inline(always)]
pub fn guess(task: Task) -> Option<&'static mut Thread> {
    let hinted = growing::in_array::<Thread>(load(slot_hint(task.tid())));
    hinted.filter(|thread| load(&thread.key) == task.key())
}

/// The idle task has no entry.
#[inline(always)]
pub fn find(task: Task) -> Option<&'static mut Thread> {
    guess(task).or_else(|| growing::at(look_up(task)?))
}

#[inline(always)]
fn look_up(task: Task) -> Option<u32> {
    if task.is_idle() {
        return None;
    }
    let slot = *entry(SLOTS.get_ptr_mut(task.key()))?;
    store(slot_hint(task.tid()), slot);
    Some(slot)
}

/// The entry of the current task, which is made if there is none.
#[inline(always)]
pub fn of_current(task: Task) -> Option<&'static mut Thread> {
    guess(task).or_else(|| growing::at(slot_of_current()))
}

/// A new entry gets only the parts of an identity that never change. Its first row reads the rest.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn slot_of_current() -> u32 {
    let task = Task::current();
    let make = || {
        let mut who = Identity::default();
        task.identify(&mut who);
        Some(enter(task, &who, 0, 0)?.slot)
    };
    look_up(task).or_else(make).unwrap_or(NO_ENTRY)
}

/// What a new task has in common with its parent.
#[derive(Clone, Copy, Default)]
pub struct Inheritance {
    cgroup: u64,
    cpu_cgroup: u64,
    program: u64,
    exec_id: u64,
    pub tree: u32,
}

impl Inheritance {
    #[inline(always)]
    pub fn of(parent: &Thread) -> Self {
        let Identity { cgroup, cpu_cgroup, program, tree, .. } = parent.who;
        Self { cgroup, cpu_cgroup, program, exec_id: parent.exec_id, tree }
    }
}

/// Makes an entry for a task. Fails if it has one, or if there is no room.
#[inline(always)]
pub fn adopt(task: Task, inherited: Inheritance, now: u64) -> Option<&'static mut Thread> {
    let Inheritance { cgroup, cpu_cgroup, program, exec_id, tree } = inherited;
    let mut who = Identity { cgroup, cpu_cgroup, program, tree, ..Identity::default() };
    task.identify(&mut who);
    // Before the cgroups themselves, so that a move in between is noticed.
    let cgroups = task.cgroups();
    describe(&mut who, task, now);
    enter(task, &who, exec_id, cgroups)
}

#[inline(always)]
fn enter(task: Task, who: &Identity, exec_id: u64, cgroups: u64) -> Option<&'static mut Thread> {
    const EEXIST: i32 = -17;
    let slot = growing::take::<Thread>(1);
    if slot == NO_ENTRY {
        return turn_away();
    }
    let mut error = 0;
    if let Some(thread) = growing::make::<Thread>(slot) {
        clear(&mut thread.spell);
        copy(&mut thread.who, who);
        (thread.woken.0, thread.row, thread.ran_on) = (0, NO_ENTRY, 0);
        thread.exec_id = exec_id;
        quota::start_counting(thread, task);
        (thread.counts, thread.restartable.0, thread.cgroups) = (task.counts(), 0, cgroups);
        (thread.slot, thread.queue, thread.has_zones) = (slot, task.cpu() as u16, 0);
        renew_token(thread, who.seen_at);
        // Two CPUs can meet a task at once. The one that gets it into the index has adopted it.
        error = SLOTS.insert(task.key(), slot, BPF_NOEXIST.into()).err().unwrap_or(0);
        if error == 0 {
            store(&mut thread.key, task.key());
            store(slot_hint(task.tid()), slot);
            set_live(slot, 1);
            return Some(thread);
        }
    }
    growing::release::<Thread>(slot, 1);
    if error == EEXIST { None } else { turn_away() }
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

/// Frees a task's entry, unless another CPU has just done so.
#[inline(always)]
pub fn forget(task: Task, thread: &mut Thread) {
    if SLOTS.remove(task.key()).is_ok() {
        store(&mut thread.key, 0);
        set_live(thread.slot, 0);
        growing::release::<Thread>(thread.slot, 1);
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
pub extern "C" fn refresh_current(thread: *mut Thread, now: u64) -> u64 {
    if let (task, Some(thread)) = (Task::current(), given(thread)) {
        thread.cgroups = task.cgroups();
        describe(&mut thread.who, task, now);
    }
    0
}

#[inline(always)]
fn describe(who: &mut Identity, task: Task, now: u64) {
    task.describe(who, now);
    cgroup::describe(who, task);
}
