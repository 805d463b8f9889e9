//! Reads the perf counters.

use aya_ebpf::bindings::BPF_F_CURRENT_CPU;
use aya_ebpf::helpers::generated::bpf_perf_event_read;
use aya_ebpf::macros::map;
use aya_ebpf::maps::PerfEventArray;
use procfreq_common::{CpuState, MAX_EVENTS, Method};

use crate::maps::{EVENT_COUNTS, config, cpu, entry};

type Counter = PerfEventArray<u32>;

macro_rules! counters {
    ($($name:ident)+) => {$(
        #[map]
        static $name: Counter = Counter::new(0);
    )+};
}
// One map for each counter, since such a map has one entry for each CPU.
counters!(CORE REFERENCE EVENT0 EVENT1 EVENT2 EVENT3 EVENT4 EVENT5 EVENT6 EVENT7);

/// One more than the count, or 0 if the read failed.
///
/// This helper costs half of `bpf_perf_event_read_value`. It does not say whether the event is
/// multiplexed, but ours are pinned: they count all the time, or else the read fails.
#[inline(always)]
fn read(counter: &Counter) -> u64 {
    const MAX_ERRNO: u64 = 4095;
    // SAFETY: `counter` is a perf event array.
    let value = unsafe {
        bpf_perf_event_read(core::ptr::from_ref(counter).cast_mut().cast(), BPF_F_CURRENT_CPU)
    };
    if value >= MAX_ERRNO.wrapping_neg() { 0 } else { value + 1 }
}

const FAILED: u64 = u64::MAX;

/// How far a counter has moved since `last`. [`FAILED`] if a read failed, or it stepped back.
#[inline(always)]
fn advance(last: &mut u64, value: u64) -> u64 {
    let before = core::mem::replace(last, value);
    if before != 0 && value >= before { value - before } else { FAILED }
}

/// How far the core's counter and the reference have moved since they were last read, or two
/// zeros if that is not known. Without a reference counter, `elapsed` stands in for it.
///
/// Not an `Option`: the compiler may load the payload of a `None`, and a verifier from before 2024
/// refuses a read of stack that was never written.
#[inline(always)]
pub fn read_frequency(cpu: &mut CpuState, elapsed: u64) -> (u64, u64) {
    let core = read(&CORE);
    let reference = match config!(method) == Method::TwoCounters as u64 {
        true => advance(&mut cpu.counters[1], read(&REFERENCE)),
        false => elapsed,
    };
    let core = advance(&mut cpu.counters[0], core);
    if core == FAILED || reference == FAILED {
        cpu.totals.counter_faults += 1;
        return (0, 0);
    }
    (core, reference)
}

/// How far the core's counter moves while the reference is read. That bounds the error that comes
/// from not reading both at once.
#[inline(always)]
pub fn read_skew() -> u64 {
    let before = read(&CORE);
    if config!(method) == Method::TwoCounters as u64 {
        read(&REFERENCE);
    } else {
        crate::maps::now();
    }
    if before == 0 { 0 } else { read(&CORE).saturating_sub(before) }
}

/// Reads the extra events, and adds what they counted to a row if there is one at `index`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn read_events(index: u64) -> u64 {
    let Some(cpu) = cpu() else { return 0 };
    let mut counts = entry(EVENT_COUNTS.get_ptr_mut(index as u32));
    let mut add = #[inline(always)]
    |slot: usize, counter: &Counter| {
        if (slot as u64) < config!(events) {
            let moved = advance(&mut cpu.events[slot], read(counter));
            cpu.totals.event_faults[slot] += u64::from(moved == FAILED);
            cpu.counted[slot] = if moved == FAILED { 0 } else { moved };
            if let Some(counts) = &mut counts {
                counts[slot] += cpu.counted[slot];
            }
        }
    };
    // Written out, because the verifier must see which map each call gets.
    add(0, &EVENT0);
    add(1, &EVENT1);
    add(2, &EVENT2);
    add(3, &EVENT3);
    add(4, &EVENT4);
    add(5, &EVENT5);
    add(6, &EVENT6);
    add(MAX_EVENTS - 1, &EVENT7);
    0
}
