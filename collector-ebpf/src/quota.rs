//! Tells how much of a thread's wait a CPU quota caused.
//!
//! The kernel adds up, for each cgroup's queue on each CPU, the time for which a quota of that
//! cgroup or of an ancestor has throttled it. What that sum grows by while a thread waits is the
//! quota's part of the wait.

use procfreq_common::{Layout, Sighting, Thread};

use crate::maps::config;
use crate::task::{Address, Fields, Object, Task, peek};

/// The value of `Thread::throttled_seen` for a queue that has not been looked at.
const UNKNOWN: u64 = u64::MAX;

#[inline(always)]
fn has_quotas() -> bool {
    config!(layout.queue.cfs_rq_throttled_time) != Layout::ABSENT
}

#[inline(always)]
fn throttled_time(queue: impl Fields) -> u64 {
    queue.get(config!(layout.queue.cfs_rq_throttled_time))
}

/// Adds to the thread's spell what its queue was throttled since that was last looked at.
#[inline(always)]
pub fn note_throttling(thread: &mut Thread, task: Task) {
    if has_quotas() {
        let total = throttled_time(task.queue());
        if total != thread.throttled_seen {
            thread.spell.throttled += total.saturating_sub(thread.throttled_seen);
            thread.throttled_seen = total;
        }
    }
}

/// For a thread that is new or has been woken. What was throttled until now has cost it nothing.
#[inline(always)]
pub fn start_counting(thread: &mut Thread, task: Task) {
    if has_quotas() {
        thread.throttled_seen = throttled_time(task.queue());
    }
}

/// For a task that is about to move to the queue of `cpu`, and has `waited` on its present one.
#[inline(always)]
pub fn note_move(thread: &mut Thread, task: Task, cpu: u32, waited: u64) {
    note_throttling(thread, task);
    // The kernel adds a throttling to the sum only at its end, which this task will not see.
    if has_quotas() && task.queue().get::<u32>(config!(layout.queue.cfs_rq_throttle_count)) != 0 {
        thread.spell.throttled = thread.spell.throttled.max(waited);
    }
    // Where a task throttles itself on its way to user space, it arrives on the new queue first.
    let can_start_throttled = config!(layout.queue.tg_cfs_rq) != Layout::ABSENT;
    let has_been_throttled = core::mem::replace(&mut thread.throttled_seen, UNKNOWN) != 0;
    if can_start_throttled && has_been_throttled && config!(may_probe) != 0 {
        let group: Object = task.queue().get(config!(layout.queue.cfs_rq_tg));
        let queues: u64 = peek(group.0 as u64, config!(layout.queue.tg_cfs_rq));
        thread.throttled_seen = throttled_time(peek::<Address>(queues, u64::from(cpu) * 8));
    }
}

/// What `note_throttling` would add for a waiting thread, or all there is if it is throttled now.
#[inline(always)]
pub fn throttled_so_far(thread: &Thread, task: Address) -> u64 {
    if !has_quotas() {
        return 0;
    }
    let queue: Address = task.get(config!(layout.queue.task_cfs_rq));
    match queue.get::<u32>(config!(layout.queue.cfs_rq_throttle_count)) {
        0 => throttled_time(queue).saturating_sub(thread.throttled_seen),
        _ => Sighting::STILL_THROTTLED,
    }
}
