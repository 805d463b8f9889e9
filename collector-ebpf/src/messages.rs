//! Sends messages to the loader.

use aya_ebpf::bindings::{BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::helpers::generated::bpf_probe_read_kernel_str;
use procfreq_common::message;

use crate::maps::{MESSAGES, config};

/// Whether names can be read and sent. A global function that does so must ask this itself, because
/// some verifiers check it even if nothing can call it.
#[inline(always)]
pub fn can_name() -> bool {
    config!(may_probe) != 0 && config!(may_send) != 0
}

/// Sends what `fill` writes. Returns false if the ring is full.
/// The loader reads at each cut, and is woken for it only if the ring is filling up.
#[inline(always)]
pub fn send<T: 'static>(fill: impl FnOnce(&mut T)) -> bool {
    let Some(mut entry) = MESSAGES.reserve::<T>(0) else { return false };
    // SAFETY: the entry is ours until it is submitted, and any bytes are a message.
    fill(unsafe { entry.assume_init_mut() });
    let is_filling = MESSAGES.query(BPF_RB_AVAIL_DATA.into()) >= config!(bytes_before_read);
    entry.submit(if is_filling { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into());
    true
}

#[inline(always)]
pub fn ask_for_cut() {
    if config!(may_send) != 0 {
        let _ = MESSAGES.output::<u32>(message::FILLING, BPF_RB_FORCE_WAKEUP.into());
    }
}

/// Copies a string of the kernel's. It ends with a NUL even if the address is bad.
#[inline(always)]
pub fn read_name(name: &mut [u8; 256], address: u64) {
    // SAFETY: the helper checks the address, and writes no more than the size given.
    unsafe { bpf_probe_read_kernel_str(name.as_mut_ptr().cast(), 256, address as *const _) };
}
