//! procfreq's eBPF programs. They add to per-CPU tables, and do nothing else.
//!
//! A function marked `no_mangle` is a global one: the verifier checks it once, by itself, instead of
//! at every call. It takes scalars, and raw pointers that it must check for null.
#![no_std]
#![no_main]
// The BPF target has an atomic addition, but `core::sync::atomic` does not offer it there.
#![allow(internal_features)]
#![feature(asm_experimental_arch, core_intrinsics, stmt_expr_attributes)]

mod cgroup;
mod closer;
mod control;
mod counters;
mod growing;
mod interrupts;
mod maps;
mod messages;
mod pools;
mod probe;
mod programs;
mod quota;
mod rows;
mod sched;
mod sleep;
mod slice;
mod task;
mod threads;
mod waits;
mod zones;

/// The helpers that tracing programs need are only open to GPL-compatible code.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses an endless loop, so a program that can panic does not load.
    loop {}
}
