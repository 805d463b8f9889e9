//! Closes a slice: the time on this CPU since the last switch, tick or flush.

use procfreq_common::{
    BAND_MHZ, ClockSums, CpuRow, CpuState, IDLE_STATES, KernelCounts, Method, NO_ENTRY, Spell,
    Stamp, Thread, left,
};

use crate::maps::{
    HISTOGRAMS, clear, config, copy, cpu, cpu_id, entry, given, load, shared, store,
};
use crate::task::Task;
use crate::{counters, growing, pools, probe, rows, threads, waits, zones};

/// What the task does at the end of a slice is a tag of `Spell::left`, or this.
pub const STAYS: u64 = 3;
/// In place of how long after a slice's end its counters are read: they are not read. This is for
/// the moment between a cut and the event that noticed it. They were read just now, for the slice
/// before the cut, so a second reading would be all skew.
const NOT_READ: u64 = u64::MAX;

/// Accounts for this CPU up to `now`.
#[inline(always)]
pub fn account(now: u64, how: u64) {
    if close_slice(now, how, 0) != 0 {
        let (start, step) = (load(&shared().grid.start), load(&shared().grid.step));
        close_slice(start, STAYS, now.saturating_sub(start));
        pass_cut(start, step);
        close_slice(now, how, NOT_READ);
    }
}

/// The same without a call, for a switch away from `task` at which nothing is due or new.
/// For any other it changes nothing, and returns `None`.
#[inline(always)]
pub fn account_usual(cpu: &mut CpuState, task: Task, now: u64, how: u64) -> Option<()> {
    let start = cpu.grid.start;
    if start == 0 || start != load(&shared().grid.start) || now < cpu.totals.until {
        return None;
    }
    let Some(thread) = threads::guess(task) else {
        return task.is_idle().then(|| {
            let slice = measure(cpu, task.cpu_steal(), now, 0);
            charge_idle(cpu, &slice);
        });
    };
    if task.cpu_steal() > cpu.totals.steal
        || probe::is_due(cpu, now)
        || thread.spell.arrived == 0
        || has_zones(thread)
    {
        return None;
    }
    let row = rows::usual(thread, task, cpu)?;
    cpu.totals.switches += 1;
    let slice = measure(cpu, 0, now, 0);
    charge(thread, task, row, cpu, &slice, how);
    Some(())
}

/// Closes the CPU's rows and edges, and begins a new epoch.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn pass_cut(start: u64, step: u64) -> u64 {
    let Some(cpu) = cpu() else { return 0 };
    copy(&mut cpu.at_cut, &cpu.totals);
    if cpu.idle_since != 0 && cpu.idle_state < IDLE_STATES as u64 {
        cpu.at_cut.in_state[cpu.idle_state as usize] += start.saturating_sub(cpu.idle_since);
    }
    clear(&mut cpu.gap);
    cpu.local_packets = 0;
    cpu.grid.step = step;
    pools::close_all(cpu);
    store(&mut cpu.grid.start, start);
    0
}

/// What is known of a slice before its row is.
#[repr(C)]
struct Slice {
    since: u64,
    until: u64,
    steal: u64,
    /// How far the two frequency counters moved. Both are 0 if they were not read.
    core: u64,
    reference: u64,
}

impl Slice {
    #[inline(always)]
    fn run(&self) -> u64 {
        self.until - self.since
    }
}

/// Charges the current task with the time up to `until`, and with the spell before that. The
/// counters are read `late` after that time. Does nothing and returns 1 if a cut lies in between.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn close_slice(until: u64, how: u64, late: u64) -> u64 {
    let Some(cpu) = cpu() else { return 0 };
    let task = Task::current();
    if cpu.grid.start == 0 {
        return leave_unobserved(task, until, how);
    }
    let cut = load(&shared().grid.start);
    if cut != cpu.grid.start && until > cut {
        return 1;
    }
    let until = until.max(cpu.totals.until);
    let mut slice = measure(cpu, task.cpu_steal(), until, late);
    if task.is_idle() {
        return charge_idle(cpu, &slice);
    }
    cpu.totals.switches += u64::from(how != STAYS);
    if probe::is_due(cpu, until) {
        probe::sample_clock(until);
    }
    if config!(only_cpus) != 0 {
        return charge_cpu(&mut slice, how);
    }

    let Some(thread) = threads::of_current(task) else { return write_off(cpu, &slice) };
    let row = rows::usual(thread, task, cpu).or_else(|| {
        rows::find_row(thread, until);
        growing::at(thread.row)
    });
    charge_current(thread, row.map_or(core::ptr::null_mut(), |row| row), &mut slice, how)
}

/// Where tasks are not told apart.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn charge_cpu(slice: *mut Slice, how: u64) -> u64 {
    // Some verifiers check a function even if nothing can call it.
    let slice = given(slice).filter(|_| config!(only_cpus) != 0);
    let (Some(slice), Some(cpu)) = (slice, cpu()) else { return 0 };
    let index = rows::common_row(cpu);
    let Some(row) = growing::at(index) else { return write_off(cpu, slice) };
    charge_slice(row, cpu, slice, how);
    charge_clock(row, index, cpu, slice);
    charge_events(index)
}

/// The general form of [`charge`], for a `row` that can be missing.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn charge_current(
    thread: *mut Thread,
    row: *mut CpuRow,
    slice: *mut Slice,
    how: u64,
) -> u64 {
    let (Some(cpu), Some(thread), Some(slice)) = (cpu(), given(thread), given(slice)) else {
        return 0;
    };
    let (task, here) = (Task::current(), cpu.id() as u16);
    let has_moved = thread.ran_on != 0 && thread.ran_on != here + 1;
    (thread.ran_on, thread.queue) = (here + 1, here);
    let Some(row) = given(row) else {
        leave(thread, slice.until, how);
        return write_off(cpu, slice);
    };
    row.amounts.migrations += u64::from(has_moved);
    row.who.priority = task.priority();

    // The switch to it was not seen. Its wait up to the last one that was must not pass for idle time.
    let Spell { left, arrived, .. } = thread.spell;
    if arrived == 0 && left != Stamp::NONE && left.time() <= slice.since {
        threads::arrive(thread, task, slice.since);
    }
    if has_zones(thread) {
        zones::charge_zone_spell(thread);
        cpu.clocked = clock(cpu, slice);
    }
    charge(thread, task, row, cpu, slice, how);
    if has_zones(thread) {
        zones::charge_zone_slice(thread.slot.into(), how);
    }
    0
}

#[inline(always)]
fn has_zones(thread: &Thread) -> bool {
    config!(zone_option) != 0 && thread.has_zones != 0
}

#[inline(always)]
pub fn has_counters() -> bool {
    config!(method) == Method::TwoCounters as u64 || config!(method) == Method::OneCounter as u64
}

/// Moves the CPU's books on to `until`, and to the kernel's count of `stolen` time if that is ahead.
#[inline(always)]
fn measure(cpu: &mut CpuState, stolen: u64, until: u64, late: u64) -> Slice {
    let since = core::mem::replace(&mut cpu.totals.until, until);
    // The kernel learns of stolen time late, so what does not fit waits for the next slice.
    let mut steal = 0;
    if stolen > cpu.totals.steal {
        steal = (stolen - cpu.totals.steal).min(until - since);
        cpu.totals.steal += steal;
    }
    let (core, reference) = match has_counters() && late != NOT_READ {
        true => counters::read_frequency(cpu, until - since - steal + late),
        false => (0, 0),
    };
    Slice { since, until, steal, core, reference }
}

#[inline(always)]
fn charge_idle(cpu: &mut CpuState, slice: &Slice) -> u64 {
    cpu.totals.idle += slice.run();
    charge_events(NO_ENTRY)
}

/// Adds a slice, and the spell before it, to the thread's row.
#[inline(always)]
fn charge(
    thread: &mut Thread,
    task: Task,
    row: &mut CpuRow,
    cpu: &mut CpuState,
    slice: &Slice,
    how: u64,
) {
    charge_slice(row, cpu, slice, how);
    charge_clock(row, thread.row, cpu, slice);
    charge_counts(&mut row.amounts.kernel, &mut thread.counts, &task.counts());
    let active_from = waits::charge_spell(row, thread, cpu, slice.since);
    leave(thread, slice.until, how);
    if active_from <= cpu.gap[0] || slice.until > cpu.gap[1] {
        rows::mark(row, active_from, slice.since, slice.until);
    }
    charge_events(thread.row);
}

#[inline(always)]
fn charge_slice(row: &mut CpuRow, cpu: &mut CpuState, slice: &Slice, how: u64) {
    let amounts = &mut row.amounts;
    amounts.run += slice.run();
    amounts.steal += slice.steal;
    if how != STAYS {
        amounts.switches += 1;
        amounts.preemptions += u64::from(how == left::RUNNABLE);
    }
    if cpu.idle_ended != 0 {
        let (ended, state) = (core::mem::take(&mut cpu.idle_ended), cpu.idle_state as usize);
        if let Some(in_state) = amounts.idle_ended.get_mut(state) {
            *in_state += ended;
            amounts.idle_exits += 1;
        }
    }
}

/// Adds what the kernel's own counts have grown by since they were `taken`.
#[inline(always)]
fn charge_counts(sums: &mut KernelCounts, taken: &mut KernelCounts, now: &KernelCounts) {
    let advance =
        #[inline(always)]
        |sum: &mut u64, taken: &mut u64, now: u64| *sum += now - core::mem::replace(taken, now);
    advance(&mut sums.cpu_time, &mut taken.cpu_time, now.cpu_time);
    let seldom =
        |counts: &KernelCounts| counts.user_ticks + counts.system_ticks + counts.major_faults;
    if seldom(now) != seldom(taken) {
        advance(&mut sums.user_ticks, &mut taken.user_ticks, now.user_ticks);
        advance(&mut sums.system_ticks, &mut taken.system_ticks, now.system_ticks);
        advance(&mut sums.major_faults, &mut taken.major_faults, now.major_faults);
    }
}

/// Adds what [`clock`] gives to the row at `index`.
#[inline(always)]
fn charge_clock(row: &mut CpuRow, index: u32, cpu: &CpuState, slice: &Slice) {
    let (sums, part) = (&mut row.amounts.clock, clock(cpu, slice));
    sums.measured += part.measured;
    sums.core += part.core;
    sums.reference += part.reference;
    match has_counters() {
        true => sums.counter_reads += part.counter_reads,
        false => sums.scatter += part.scatter,
    }
    if config!(histogram) != 0 {
        charge_band(index.into(), part.measured, part.core, part.reference);
    }
}

/// All zeros for a slice that has no frequency.
#[inline(always)]
fn clock(cpu: &CpuState, slice: &Slice) -> ClockSums {
    let (own, core, reference) = (slice.run() - slice.steal, slice.core, slice.reference);
    if has_counters() {
        // Stolen time is learnt late, so a slice can seem to have had no time for its cycles.
        if core != 0 && (reference != 0 || config!(method) == Method::OneCounter as u64) {
            return ClockSums { measured: own, core, reference, counter_reads: 1, scatter: 0 };
        }
    } else if cpu.probe.mhz != 0 {
        // Without a tick a slice can be long, and one sample does not speak for all of it.
        let measured = own.min(probe::SHELF_LIFE);
        let (core, scatter) = (measured * cpu.probe.mhz, measured * cpu.probe.scatter);
        return ClockSums { measured, core, reference: measured, counter_reads: 0, scatter };
    }
    ClockSums { measured: 0, core: 0, reference: 0, counter_reads: 0, scatter: 0 }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn charge_band(index: u64, measured: u64, core: u64, reference: u64) -> u64 {
    let Some(histogram) = entry(HISTOGRAMS.get_ptr_mut(index as u32)) else { return 0 };
    // Scaled down where the product could overflow.
    let shift = if core >> 36 == 0 { 0 } else { 16 };
    if let Some(khz) = ((core >> shift) * config!(reference_khz)).checked_div(reference >> shift) {
        histogram[(khz / (BAND_MHZ * 1000)).min(histogram.len() as u64 - 1) as usize] += measured;
    }
    0
}

#[inline(always)]
fn charge_events(index: u32) -> u64 {
    if config!(events) != 0 {
        counters::read_events(index.into());
    }
    0
}

/// Keeps the books straight for a slice that has no row.
#[inline(always)]
fn write_off(cpu: &mut CpuState, slice: &Slice) -> u64 {
    cpu.totals.unattributed += slice.run();
    cpu.idle_ended = 0;
    charge_events(NO_ENTRY)
}

/// Begins the thread's next spell or, if it stays, notes that the last one is taken.
#[inline(always)]
fn leave(thread: &mut Thread, now: u64, how: u64) {
    store(&mut thread.spell.left, if how == STAYS { Stamp::NONE } else { Stamp::new(now, how) });
    store(&mut thread.spell.arrived, 0);
    thread.spell.throttled = 0;
}

/// A thread's next spell may end on a CPU that is observed, so its start is noted everywhere.
#[inline(always)]
fn leave_unobserved(task: Task, now: u64, how: u64) -> u64 {
    if let Some(thread) = threads::find(task) {
        (thread.ran_on, thread.queue) = (cpu_id() as u16 + 1, cpu_id() as u16);
        // So that its next slice looks for a row, and counts the move.
        thread.row = NO_ENTRY;
        thread.counts = task.counts();
        leave(thread, now, how);
    }
    0
}
