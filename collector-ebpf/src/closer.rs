//! Closes the slice of a task that stays on its CPU: at a tick, and at a flush.
//!
//! Both jump to one program. Each program that holds the code that closes a slice adds a quarter to
//! the time that the verifier takes at a start.
//!
//! aya's macro would drop the return value, so the programs here do without it.

use core::ffi::c_void;

use aya_ebpf::macros::map;
use aya_ebpf::maps::ProgramArray;
use aya_ebpf::programs::RawTracePointContext;
use aya_log_ebpf::debug;
use procfreq_common::{CpuRow, CpuState, Edge, Thread};

use crate::maps::{cpu, cpu_id, load, now, shared, store};
use crate::task::Task;
use crate::{counters, growing, interrupts, pools, probe, slice, waits};

/// The loader puts `closer` here.
#[map]
static CLOSER: ProgramArray = ProgramArray::with_max_entries(1, 0);

#[inline(always)]
fn jump(ctx: &RawTracePointContext) {
    // SAFETY: nothing is left to drop.
    unsafe { CLOSER.tail_call(ctx, 0) }
}

/// For the end of a hard timer. The tick is one, and ends long slices so that each has one frequency.
#[inline(always)]
pub fn tick(ctx: &RawTracePointContext, cpu: &CpuState, now: u64) {
    if cpu.grid.start != 0
        && now >= cpu.totals.until + probe::PERIOD
        && load(&cpu.flushing) == 0
        && cpu.is_idle == 0
    {
        jump(ctx);
    }
}

/// Never attached: the loader runs it on a CPU of its choice. It makes that CPU pass the latest cut,
/// and starts to observe it. The argument is the cycles that a multiply takes there, or 0.
/// Returns 1 if the CPU has passed the cut.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
extern "C" fn flush(ctx: *mut c_void) -> u32 {
    let (ctx, Some(cpu)) = (RawTracePointContext::new(ctx), cpu()) else { return 0 };
    store(&mut cpu.flushing, 1);
    cpu.probe.latency = ctx.arg(0);
    jump(&ctx);
    store(&mut cpu.flushing, 0);
    0
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
extern "C" fn closer(ctx: *mut c_void) -> u32 {
    let (Some(cpu), now) = (cpu(), now()) else { return 0 };
    if cpu.grid.start == 0 {
        debug!(&RawTracePointContext::new(ctx), "observing CPU {}", cpu_id());
        begin_observing(cpu, now);
    }
    slice::account(now, slice::STAYS);
    if load(&cpu.flushing) == 0 {
        // The timer's soft interrupts are still to come, and a sample of the clock takes microseconds.
        interrupts::end_timer(cpu, now);
    } else if slice::has_counters() {
        // An interrupt can stretch one reading, but hardly both.
        cpu.skew = counters::read_skew().min(counters::read_skew());
    }
    store(&mut cpu.flushing, 0);
    (load(&cpu.grid.start) == load(&shared().grid.start)).into()
}

#[inline(always)]
fn begin_observing(cpu: &mut CpuState, now: u64) {
    let task = Task::current();
    growing::stock_up::<Thread>();
    growing::stock_up::<CpuRow>();
    growing::stock_up::<Edge>();
    pools::close_all(cpu);
    cpu.is_idle = task.is_idle().into();
    waits::begin_turn(cpu, task, now);
    // Any start other than the latest cut makes it pass that cut next.
    (cpu.totals.until, cpu.totals.steal) = (now, task.cpu_steal());
    store(&mut cpu.grid.start, 1);
}
