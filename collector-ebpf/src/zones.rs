//! Charges the zones that a program marks. `procfreq_zones::protocol` has the program's side.

use core::intrinsics::{AtomicOrdering, atomic_xadd};

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::bpf_probe_read_user;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use procfreq_common::{Stamp, Thread, ZoneKey, ZoneSums, ZonedThread, left, lost};

use crate::maps::{ZONED, ZONES, blank, config, cpu, entry, given, store};
use crate::slice::STAYS;
use crate::task::{Fields, Object, Task};
use crate::threads;

/// Linux 6.14 and later.
#[btf_tracepoint(function = "task_prctl_unknown")]
fn task_prctl_unknown(ctx: BtfTracePointContext) {
    register(ctx.arg(0), ctx.arg(1), ctx.arg(2));
}

/// For earlier kernels. It slows every system call, so it is attached only on request.
#[btf_tracepoint(function = "sys_enter")]
fn sys_enter(ctx: BtfTracePointContext) {
    if ctx.arg::<u64>(1) == config!(prctl) {
        let registers = Object(ctx.arg(0));
        register(
            registers.get::<u64>(config!(layout.regs_arguments[0])) as u32,
            registers.get(config!(layout.regs_arguments[1])),
            registers.get(config!(layout.regs_arguments[2])),
        );
    }
}

#[inline(always)]
fn register(option: u32, word: u64, token: u64) {
    let task = Task::current();
    if u64::from(option) == config!(zone_option)
        && let Some(thread) = threads::find(task).filter(|thread| thread.who.tree != 0)
        && let Some(zoned) = entry(ZONED.get_ptr_mut(thread.slot))
    {
        // A tick can come at any point.
        store(&mut thread.has_zones, 0);
        let zone = ZoneKey { token, id: 0 };
        store(zoned, ZonedThread { word, exec_id: task.exec_id(), zone, was_interrupted: 0 });
        store(&mut thread.has_zones, 1);
    }
}

/// Threads on several CPUs can be in one zone.
#[inline(always)]
fn add(sum: &mut u64, amount: u64) {
    // SAFETY: the pointer comes from a reference.
    unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(sum, amount) };
}

#[inline(always)]
fn sums_of(key: &ZoneKey) -> Option<&'static mut ZoneSums> {
    if key.id == 0 {
        return None;
    }
    if let Some(sums) = entry(ZONES.get_ptr_mut(key)) {
        return Some(sums);
    }
    let _ = ZONES.insert(key, blank::<ZoneSums>(), BPF_NOEXIST.into());
    let sums = entry(ZONES.get_ptr_mut(key));
    cpu()?.totals.lost[lost::ZONES_FULL] += u64::from(sums.is_none());
    sums
}

/// Charges a thread's finished spell to the zone that it left the CPU in.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn charge_zone_spell(thread: *mut Thread) -> u64 {
    if config!(zone_option) != 0
        && let Some(thread) = given(thread)
        && let Some(zoned) = entry(ZONED.get_ptr_mut(thread.slot))
        && thread.spell.left != Stamp::NONE
        && thread.spell.arrived != 0
        && let Some(sums) = sums_of(&zoned.zone)
    {
        let spell = &thread.spell;
        let ready = spell.ready(spell.arrived);
        let asleep = ready.saturating_sub(spell.left.time());
        add(&mut sums.runq, spell.arrived - ready);
        add(&mut sums.asleep, asleep);
        add(&mut sums.blocked, asleep * u64::from(spell.left.tag() == left::BLOCKED));
    }
    0
}

/// Reads the thread's word, and charges the slice that has just ended to a zone.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn charge_zone_slice(slot: u64, how: u64) -> u64 {
    if config!(zone_option) == 0 {
        return 0;
    }
    let (Some(cpu), Some(zoned)) = (cpu(), entry(ZONED.get_ptr_mut(slot as u32))) else {
        return 0;
    };
    // SAFETY: the helper checks the address.
    let id = unsafe { bpf_probe_read_user(zoned.word as *const u32) }.unwrap_or(0);
    let id = if zoned.exec_id == Task::current().exec_id() { id.into() } else { 0 };

    // Where a thread chooses to sleep says little about where it ran, so an end that the clock
    // chose is the better witness.
    let is_interrupted = matches!(how, STAYS | left::RUNNABLE);
    let witness = if zoned.was_interrupted != 0 && !is_interrupted { zoned.zone.id } else { id };
    (zoned.zone.id, zoned.was_interrupted) = (id, is_interrupted.into());
    let Some(sums) = sums_of(&ZoneKey { token: zoned.zone.token, id: witness }) else { return 0 };
    add(&mut sums.slices, 1);
    let (sum, slice) = (&mut sums.clock, &cpu.clocked);
    add(&mut sum.measured, slice.measured);
    add(&mut sum.core, slice.core);
    add(&mut sum.reference, slice.reference);
    add(&mut sum.counter_reads, slice.counter_reads);
    add(&mut sum.scatter, slice.scatter);
    sums.events.iter_mut().zip(&cpu.counted).for_each(|(sum, &count)| add(sum, count));
    0
}
