//! Adds a finished spell to a row, and to the edges that say for whom its thread waited.

use procfreq_common::{
    Cause, CpuRow, CpuState, Edge, MIN_THROTTLING, NO_ENTRY, Spell, Stamp, TURNS, Thread, Turn,
    Turns, left, reason, wait_bucket, woken_by,
};

use crate::maps::{self, cpu, entry, given, store};
use crate::pools::Entry;
use crate::task::Task;
use crate::{growing, pools};

#[inline(always)]
fn turns_of(cpu: u32) -> Option<&'static mut Turns> {
    entry(maps::TURNS.get_ptr_mut(cpu))
}

/// Notes that `task` is on this CPU from `now`.
#[inline(always)]
pub fn begin_turn(cpu: &CpuState, task: Task, now: u64) {
    if let Some(turns) = turns_of(cpu.id()) {
        turns.count += 1;
        turns.ring[(turns.count % TURNS) as usize] =
            Turn { since: now, holder: task.id_in_edges().into() };
    }
}

/// Adds the thread's finished spell, if it has one. Returns when its wait began if all of that is
/// added here, and otherwise `since`.
#[inline(always)]
pub fn charge_spell(row: &mut CpuRow, thread: &mut Thread, cpu: &CpuState, since: u64) -> u64 {
    let spell = &thread.spell;
    if spell.left == Stamp::NONE || spell.arrived == 0 {
        return since;
    }
    let ready = spell.ready(spell.arrived);
    let wait = spell.arrived - ready;
    row.waits[wait_bucket(wait)] += 1;
    if spell.left.time() < cpu.grid.start {
        // The loader may be reading this. `left` makes it valid, so that goes last.
        store(&mut row.carried.arrived, spell.arrived);
        store(&mut row.carried.woken, spell.woken);
        store(&mut row.carried.cause, spell.cause);
        store(&mut row.carried.throttled, spell.throttled);
        store(&mut row.carried.moved_at, spell.moved_at);
        store(&mut row.carried.moved_from, spell.moved_from);
        store(&mut row.carried.left, spell.left);
        explain_wait(thread, ready);
        return since;
    }
    row.amounts.runq += wait;
    row.amounts.runq_max = row.amounts.runq_max.max(wait);
    if spell.left.tag() != left::RUNNABLE {
        let asleep = ready.saturating_sub(spell.left.time());
        charge_sleep(row, thread, asleep);
    }
    let spell = &thread.spell;

    // Most waits lie within the turn before the thread's own.
    let Some(before) = turns_of(cpu.id()).map(|turns| turns.back(1)) else { return ready };
    if ready < before.since || spell.throttled != 0 || spell.moved_at > ready {
        explain_wait(thread, ready);
    } else if before.holder != 0 {
        add_wait(thread.row, Cause::behind(cpu.id(), before.holder as u32), wait, cpu);
    } else if ready > before.since {
        row.amounts.runq_wake += wait;
    } else {
        explain_wait(thread, ready);
    }
    ready
}

#[inline(always)]
fn charge_sleep(row: &mut CpuRow, thread: &mut Thread, asleep: u64) {
    let (amounts, spell) = (&mut row.amounts, &thread.spell);
    if spell.left.tag() == left::BLOCKED {
        amounts.blocked += asleep;
    }
    if spell.woken != Stamp::NONE && spell.woken.tag() < woken_by::COUNT as u64 {
        amounts.wakeups[spell.woken.tag() as usize] += 1;
    }
    match spell.known_cause() {
        None => amounts.slept[usize::from(reason::OTHER)] += asleep,
        Some(_) => drop(charge_long_sleep(thread, row, asleep)),
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn charge_long_sleep(thread: *mut Thread, row: *mut CpuRow, asleep: u64) -> u64 {
    let (Some(cpu), Some(thread), Some(row)) = (cpu(), given(thread), given(row)) else { return 0 };
    let cause = thread.spell.cause;
    if let Some(slept) = row.amounts.slept.get_mut(usize::from(cause.reason())) {
        *slept += asleep;
    }
    if thread.who.is_kernel == 0 {
        add_wait(thread.row, cause, asleep, cpu);
    }
    0
}

/// Adds a whole wait to an edge. If that is the newest in its bucket, this takes no call.
#[inline(always)]
fn add_wait(row: u32, cause: Cause, time: u64, cpu: &CpuState) {
    let newest = pools::bucket::<Edge>(cause.0, row).map_or(NO_ENTRY, |index| *index);
    match growing::in_array::<Edge>(newest).and_then(|edge| edge.if_open(cause.0, row, cpu)) {
        Some(edge) => {
            (edge.time, edge.count) = (edge.time + time, edge.count + 1);
            edge.longest = edge.longest.max(time);
        }
        None => drop(add_part(row.into(), cause.0, time, time, 0)),
    }
}

/// Adds a part of a wait to an edge: `time` of this epoch, out of the part's whole `length`.
/// Parts of one wait have the same `wait`, which is 0 only for a wait that is one part.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn add_part(row: u64, cause: u64, time: u64, length: u64, wait: u64) -> u64 {
    let Some(cpu) = cpu().filter(|_| time != 0) else { return 0 };
    let mut index = pools::find::<Edge>(cause, row as u32, cpu);
    if index == NO_ENTRY {
        index = open_edge(row, cause);
    }
    let Some(edge) = growing::at::<Edge>(index) else { return 0 };
    if wait == 0 || edge.latest != wait as u32 {
        (edge.count, edge.latest, edge.latest_length) = (edge.count + 1, wait as u32, 0);
    }
    (edge.time, edge.latest_length) = (edge.time + time, edge.latest_length + length);
    edge.longest = edge.longest.max(edge.latest_length);
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn open_edge(row: u64, cause: u64) -> u32 {
    cpu().map_or(NO_ENTRY, |cpu| pools::open(cause, row as u32, cpu, |_: &mut Edge, _| {}))
}

/// Divides this epoch's part of a wait that began at `ready`.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn explain_wait(thread: *mut Thread, ready: u64) -> u64 {
    let (Some(cpu), Some(thread)) = (cpu(), given(thread)) else { return 0 };
    let Spell { arrived, throttled, moved_at, moved_from, .. } = thread.spell;
    if throttled != 0 {
        let freed = (ready + throttled).min(arrived);
        blame_turn(thread, Cause::throttled().0, ready, freed, 0);
        return blame_turn(thread, Cause::beside_throttling(cpu.id()).0, freed, arrived, 0);
    }
    let mut from = ready;
    if moved_at > ready && moved_at <= arrived {
        blame_turns(thread, moved_from, ready, moved_at);
        from = moved_at;
    }
    blame_turns(thread, cpu.id().into(), from, arrived)
}

/// Divides a thread's wait from `from` to `until` among the tasks that held CPU `on` meanwhile.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn blame_turns(thread: *mut Thread, on: u64, from: u64, mut until: u64) -> u64 {
    let (Some(cpu), Some(turns)) = (cpu(), turns_of(on as u32)) else { return 0 };
    let first = from.max(cpu.grid.start);
    if turns.count == 0 || turns.back(TURNS - 1).since > first {
        // There were more turns than are kept. The loader divides such a wait by the holders at the
        // sampling instants.
        return blame_turn(thread, Cause::behind(on as u32, 0).0, from, until, 0);
    }
    for steps in 0..TURNS {
        let Turn { since, holder } = *turns.back(steps);
        if since < until {
            let cause = Cause::behind(on as u32, holder as u32);
            blame_turn(
                thread,
                cause.0,
                since.max(from),
                until,
                if holder == 0 { since | 1 } else { 0 },
            );
            until = since;
        }
        if until <= first {
            break;
        }
    }
    0
}

/// Adds the part of a wait that lies in one turn. For a turn of the idle task, `idle_since` is when
/// that began, and not 0.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn blame_turn(
    thread: *mut Thread,
    cause: u64,
    from: u64,
    until: u64,
    idle_since: u64,
) -> u64 {
    let (Some(cpu), Some(thread)) = (cpu(), given(thread)) else { return 0 };
    let (spell, row) = (&thread.spell, u64::from(thread.row));
    let (time, length) =
        (until.saturating_sub(from.max(cpu.grid.start)), until.saturating_sub(from));
    if idle_since == 0 {
        return add_part(row, cause, time, length, spell.arrived | 1);
    }
    let was_put_aside = spell.left.tag() == left::RUNNABLE && idle_since >= spell.left.time();
    if was_put_aside && length >= MIN_THROTTLING && spell.moved_at < spell.left.time() {
        return add_part(row, Cause::throttled().0, time, length, 0);
    }
    if let Some(row) = growing::at::<CpuRow>(thread.row) {
        row.amounts.runq_wake += time;
    }
    0
}
