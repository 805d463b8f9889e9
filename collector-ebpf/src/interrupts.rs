//! The programs on the timer, interrupt and idle tracepoints.

use aya_ebpf::macros::{btf_tracepoint, raw_tracepoint};
use aya_ebpf::programs::{BtfTracePointContext, RawTracePointContext};
use procfreq_common::{CpuState, IDLE_STATES, Stamp, softirq, woken_by};

use crate::closer;
use crate::maps::{config, cpu, load, now, store};
use crate::task::{Fields, Object, Task};

// From include/linux/interrupt.h and include/trace/events/power.h.
const TIMER_SOFTIRQ: u32 = 1;
const NET_TX_SOFTIRQ: u32 = 2;
const NET_RX_SOFTIRQ: u32 = 3;
const HRTIMER_SOFTIRQ: u32 = 8;
const PWR_EVENT_EXIT: u32 = u32::MAX;

/// How soon after a device's handler the soft interrupts that it raised begin; the same for a timer
/// and for a call from another CPU; and how soon after one of those soft interrupts the next does.
const TAIL_AFTER_HANDLER: u64 = 20_000;
const TAIL_AFTER_TIMER: u64 = 5_000;
const TAIL_AFTER_CALL: u64 = 2_000;
const TAIL_AFTER_SOFTIRQ: u64 = 500;

/// In an epoch, a CPU times this many local packets' soft interrupts, and then one in so many.
const TIMED_PACKETS: u64 = 4096;
const PACKETS_PER_SAMPLE: u64 = 8;
/// What a sample takes beyond this is a stall, as by a hypervisor, and says nothing of the others.
const LONGEST_SAMPLE: u64 = 1_000_000_000 / TIMED_PACKETS;

/// What this CPU is doing, as a tag of `Spell::woken`.
#[inline(always)]
pub fn waker(cpu: &CpuState) -> u64 {
    if cpu.in_timer != 0 {
        woken_by::TIMER
    } else if cpu.in_irq != 0 {
        woken_by::IRQ
    } else if cpu.in_softirq != Stamp::NONE {
        cpu.in_softirq.tag()
    } else if cpu.is_idle != 0 {
        // The idle task wakes nobody, so this is an interrupt without a tracepoint.
        woken_by::IRQ
    } else {
        woken_by::TASK
    }
}

/// No switch happens inside an interrupt, so one heals a missed exit.
#[inline(always)]
pub fn note_switch(cpu: &mut CpuState, next: Task) {
    store(&mut cpu.in_timer, 0);
    store(&mut cpu.in_irq, 0);
    store(&mut cpu.in_softirq, Stamp::NONE);
    cpu.tail_until = 0;
    cpu.is_idle = next.is_idle().into();
}

#[btf_tracepoint(function = "hrtimer_expire_entry")]
fn hrtimer_expire_entry(ctx: BtfTracePointContext) {
    let timer = Object(ctx.arg(0));
    let is_hard = timer.get::<u8>(config!(layout.hrtimer_is_soft)) == 0;
    if let Some(cpu) = cpu().filter(|_| is_hard) {
        (cpu.in_timer, cpu.timer) = (now(), timer.0 as u64);
    }
}

/// A raw tracepoint's program, as the one that it jumps to has to be.
#[raw_tracepoint]
fn hrtimer_expire_exit(ctx: RawTracePointContext) {
    let Some(cpu) = cpu().filter(|cpu| cpu.in_timer != 0) else { return };
    let began = core::mem::take(&mut cpu.in_timer);
    let now = end_timer(cpu, began);
    // A hard timer's exit is skipped if it interrupts this program, so this timer can be a soft one.
    // Those run with interrupts on, where closing a slice could race with a flush.
    if ctx.arg::<u64>(0) == cpu.timer {
        closer::tick(&ctx, cpu, now);
    }
}

/// Counts the time from `began` as a hard timer's, and returns the present time.
#[inline(always)]
pub fn end_timer(cpu: &mut CpuState, began: u64) -> u64 {
    let now = now();
    // Where the timer is a device interrupt, that handler's time covers it.
    if cpu.in_irq == 0 {
        cpu.totals.irq += now.saturating_sub(began);
        cpu.tail_until = cpu.tail_until.max(now + TAIL_AFTER_TIMER);
    }
    now
}

/// With RPS, this is how another CPU hands over a device's packets. Only x86 has the tracepoint;
/// on arm64 such a call has a handler like a device's.
#[btf_tracepoint(function = "call_function_single_exit")]
fn call_function_single_exit(_: BtfTracePointContext) {
    if let Some(cpu) = cpu().filter(|cpu| cpu.is_idle == 0) {
        cpu.tail_until = cpu.tail_until.max(now() + TAIL_AFTER_CALL);
    }
}

#[btf_tracepoint(function = "irq_handler_entry")]
fn irq_handler_entry(_: BtfTracePointContext) {
    if let Some(cpu) = cpu() {
        cpu.in_irq = now();
    }
}

#[btf_tracepoint(function = "irq_handler_exit")]
fn irq_handler_exit(_: BtfTracePointContext) {
    let Some(cpu) = cpu().filter(|cpu| cpu.in_irq != 0) else { return };
    let now = now();
    cpu.totals.irq += now.saturating_sub(core::mem::take(&mut cpu.in_irq));
    cpu.tail_until = now + TAIL_AFTER_HANDLER;
}

/// Soft interrupts are timed on a clock that stands still during hard ones.
#[btf_tracepoint(function = "softirq_entry")]
fn softirq_entry(ctx: BtfTracePointContext) {
    let (vector, Some(cpu)): (u32, _) = (ctx.arg(0), cpu()) else { return };
    let is_timer = matches!(vector, TIMER_SOFTIRQ | HRTIMER_SOFTIRQ);
    cpu.softirq_origin = match vector {
        // These release packets that were queued or have to be sent again.
        _ if is_timer || vector == NET_TX_SOFTIRQ || is_in_tail(cpu) => softirq::INTERRUPT,
        NET_RX_SOFTIRQ => softirq::LOCAL_PACKET,
        _ => softirq::OTHER,
    };
    cpu.softirq_weight = if cpu.softirq_origin == softirq::LOCAL_PACKET { weigh(cpu) } else { 1 };
    let began = if cpu.softirq_weight != 0 { now() - load(&cpu.totals.irq) } else { 0 };
    cpu.in_softirq = Stamp::new(began, if is_timer { woken_by::TIMER } else { woken_by::IRQ });
}

#[btf_tracepoint(function = "softirq_exit")]
fn softirq_exit(_: BtfTracePointContext) {
    let Some(cpu) = cpu().filter(|cpu| cpu.in_softirq != Stamp::NONE) else { return };
    let began = core::mem::take(&mut cpu.in_softirq).time();
    // A device can also interrupt a soft interrupt, and raise the next.
    let has_tail = cpu.softirq_origin == softirq::INTERRUPT || is_in_tail(cpu);
    if has_tail || cpu.softirq_weight != 0 {
        let now = now();
        if let Some(others) = cpu.softirq_weight.checked_sub(1) {
            let time = (now - load(&cpu.totals.irq)).saturating_sub(began);
            cpu.totals.softirq += time + others * time.min(LONGEST_SAMPLE);
        }
        if has_tail {
            cpu.tail_until = now + TAIL_AFTER_SOFTIRQ;
        }
    }
}

/// Whether an interrupt has only just ended. It reads the clock only until that has become false.
#[inline(always)]
fn is_in_tail(cpu: &mut CpuState) -> bool {
    let until = load(&cpu.tail_until);
    let is_in_tail = until > cpu.tail_passed && now() < until;
    if !is_in_tail {
        cpu.tail_passed = until;
    }
    is_in_tail
}

/// How many local packets' soft interrupts this one stands for. The two readings of the clock
/// would cost a loopback connection 1 % of its speed, so a flood of them is sampled.
#[inline(always)]
fn weigh(cpu: &mut CpuState) -> u64 {
    cpu.local_packets += 1;
    // The golden ratio spreads the samples evenly, and keeps step with no pattern of packets.
    let is_sampled =
        cpu.local_packets.wrapping_mul(0x9e37_79b9_7f4a_7c15) < u64::MAX / PACKETS_PER_SAMPLE;
    match cpu.local_packets <= TIMED_PACKETS {
        true => 1,
        false => u64::from(is_sampled) * PACKETS_PER_SAMPLE,
    }
}

#[btf_tracepoint(function = "cpu_idle")]
fn cpu_idle(ctx: BtfTracePointContext) {
    let Some(cpu) = cpu().filter(|cpu| cpu.grid.start != 0) else { return };
    let (state, now): (u32, _) = (ctx.arg(0), now());
    if state != PWR_EVENT_EXIT {
        // No task took the blame for the period before this one.
        cpu.totals.empty_idle_exits += u64::from(core::mem::take(&mut cpu.idle_ended) != 0);
        cpu.idle_state = u64::from(state).min(IDLE_STATES as u64 - 1);
        cpu.idle_since = now;
    } else if cpu.idle_since != 0 {
        cpu.idle_ended = now.saturating_sub(core::mem::take(&mut cpu.idle_since)).max(1);
        if let Some(in_state) = cpu.totals.in_state.get_mut(cpu.idle_state as usize) {
            *in_state += cpu.idle_ended;
        }
    }
}
