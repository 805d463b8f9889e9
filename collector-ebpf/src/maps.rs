//! The maps and globals, and the helpers that every program uses. The loader sets the sizes.

use aya_ebpf::helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap, PerCpuArray, RingBuf};
use procfreq_common::{
    Buckets, CONFIG_MARK, CallKinds, CpuRow, CpuState, EventCounts, Histogram, Holders, LiveSlots,
    Shared, Sleepers, Turns, ZoneKey, ZoneSums, ZonedThread, pool,
};

/// These must be read with [`load`], because the loader replaces the values.
#[unsafe(no_mangle)]
pub static SLEEPERS: Sleepers = [0; _];
#[unsafe(no_mangle)]
pub static CALL_KINDS: CallKinds = [0; _];

/// A field of the loader's `Config`.
macro_rules! config {
    ($($field:ident).+ $([$index:literal])?) => {
        $crate::maps::configured::<{
            core::mem::offset_of!(procfreq_common::Config, $($field).+) $(+ 8 * $index)?
        }>()
    };
}
pub(crate) use config;

/// Whether a task has a `Flag` of the loader's `Config` set.
macro_rules! has_flag {
    ($task:expr, $($field:ident).+) => {
        u64::from($task.get::<u8>(config!($($field).+.offset))) & config!($($field).+.mask) != 0
    };
}
pub(crate) use has_flag;

/// A number that the loader writes into the instruction. To read it from a global would take one
/// more, and a switch needs about twenty such numbers.
#[inline(always)]
pub fn configured<const OFFSET: usize>() -> u64 {
    let value;
    // SAFETY: only the named register changes.
    unsafe {
        core::arch::asm!(
            "{value} = {mark}",
            value = out(reg) value,
            mark = const CONFIG_MARK + OFFSET,
            options(pure, nomem, nostack),
        );
    }
    value
}

#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.shared")]
// SAFETY: `Shared` is `Pod`, so all zeros are a value.
static mut SHARED: Shared = unsafe { core::mem::zeroed() };

#[map]
static CPUS: PerCpuArray<CpuState> = PerCpuArray::with_max_entries(1, 0);

/// From a task's address to its slot in `THREADS`.
#[map]
pub static SLOTS: HashMap<u64, u32> = HashMap::with_max_entries(1, 0);
/// A global, which needs no lookup at all.
#[unsafe(no_mangle)]
static mut SLOT_HINTS: [u32; 1 << 15] = [0; _];

/// Tells the loader which entries of `THREADS` are worth reading.
#[map]
pub static LIVE_SLOTS: Array<LiveSlots> = Array::with_max_entries(1, 0);

/// About how many more chunks of each pool may be taken before the loader is woken.
#[unsafe(no_mangle)]
static mut CHUNKS_LEFT: [i64; pool::COUNT] = [0; _];
#[map]
pub static BUCKETS: PerCpuArray<Buckets> = PerCpuArray::with_max_entries(1, 0);
/// Beside `ROWS`, so that they take no memory unless they are asked for.
#[map]
pub static EVENT_COUNTS: Array<EventCounts> = Array::with_max_entries(1, 0);
#[map]
pub static HISTOGRAMS: Array<Histogram> = Array::with_max_entries(1, 0);

/// By CPU number. A thread that has moved reads those of the CPU that it came from.
#[map]
pub static TURNS: Array<Turns> = Array::with_max_entries(1, 0);
/// Two for each CPU: one for the running epoch, and one for the loader to read.
#[map]
pub static HOLDERS: Array<Holders> = Array::with_max_entries(1, 0);

/// Beside `THREADS`.
#[map]
pub static ZONED: Array<ZonedThread> = Array::with_max_entries(1, 0);
#[map]
pub static ZONES: HashMap<ZoneKey, ZoneSums> = HashMap::with_max_entries(1, 0);

#[map]
pub static MESSAGES: RingBuf = RingBuf::with_byte_size(4096, 0);
/// The cgroups and programs whose names have been sent.
#[map]
pub static NAMED: LruHashMap<u64, u8> = LruHashMap::with_max_entries(8192, 0);

/// Every use of a field goes through [`load`] or [`store`], since other CPUs use it too.
#[inline(always)]
pub fn shared() -> &'static mut Shared {
    // SAFETY: the map lives as long as the program.
    unsafe { (&raw mut SHARED).as_mut_unchecked() }
}

/// The slot that the thread with this ID may have. Other CPUs use it too.
#[inline(always)]
pub fn slot_hint(tid: u32) -> &'static mut u32 {
    // SAFETY: the map lives as long as the program.
    let hints = unsafe { (&raw mut SLOT_HINTS).as_mut_unchecked() };
    &mut hints[tid as usize % hints.len()]
}

/// Other CPUs use it too.
#[inline(always)]
pub fn chunks_left() -> &'static mut [i64; pool::COUNT] {
    // SAFETY: the map lives as long as the program.
    unsafe { (&raw mut CHUNKS_LEFT).as_mut_unchecked() }
}

/// This CPU's state.
#[inline(always)]
pub fn cpu() -> Option<&'static mut CpuState> {
    entry(CPUS.get_ptr_mut(0))
}

/// The entry that a lookup found.
#[inline(always)]
pub fn entry<T>(found: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: an entry stays valid until the program returns. Each field has one writer at a time,
    // and no reference is held as an argument across a call that looks the same entry up.
    found.map(|entry| unsafe { &mut *entry })
}

/// What a global function was given a pointer to.
#[inline(always)]
pub fn given<T>(pointer: *mut T) -> Option<&'static mut T> {
    // SAFETY: the verifier checks that it is null or valid until the function returns.
    unsafe { pointer.as_mut() }
}

/// All zeros, to make an entry from. The stack is too small for one.
#[inline(always)]
pub fn blank<T: bytemuck::Pod>() -> &'static T {
    // A mangled name would hold a hash of the checkout's path, and the object would not reproduce.
    #[unsafe(no_mangle)]
    static BLANK: [u64; size_of::<CpuRow>() / 8] = [0; _];
    const { assert!(size_of::<T>() <= size_of::<CpuRow>() && align_of::<T>() <= 8) };
    // SAFETY: it is large enough and aligned, and all zeros are a value of a `Pod`.
    unsafe { &*BLANK.as_ptr().cast() }
}

/// A read that happens, and in the order written.
#[inline(always)]
pub fn load<T: Copy>(place: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(place) }
}

/// A write that happens, and in the order written.
#[inline(always)]
pub fn store<T: Copy>(place: &mut T, value: T) {
    // SAFETY: a mutable reference is valid for writes.
    unsafe { core::ptr::write_volatile(place, value) }
}

/// Hides from the compiler where a number came from, so that a check of it is made on the very
/// register that is then used. The verifier may not follow a check of another. No write moves past it.
#[inline(always)]
pub fn opaque(mut value: u64) -> u64 {
    // SAFETY: it changes nothing. With no instruction at all, the kernel would refuse the line table.
    unsafe { core::arch::asm!("{0} += 0", inout(reg) value, options(nostack)) };
    value
}

/// Copies word by word. A plain assignment would call `memcpy`, which copies byte by byte.
#[inline(always)]
pub fn copy<T: bytemuck::Pod>(to: &mut T, from: &T) {
    let from = core::ptr::from_ref(from).cast::<u64>();
    // SAFETY: `words` checks that `T` is made of aligned words, and `index` stays within it.
    words(to)
        .iter_mut()
        .enumerate()
        .for_each(|(index, word)| store(word, unsafe { *from.add(index) }));
}

/// Zeroes word by word.
#[inline(always)]
pub fn clear<T: bytemuck::Pod>(place: &mut T) {
    words(place).iter_mut().for_each(|word| store(word, 0));
}

#[inline(always)]
fn words<T: bytemuck::Pod>(value: &mut T) -> &mut [u64] {
    const { assert!(align_of::<T>() == 8) };
    // SAFETY: `T` is plain data with the alignment of a word, so its size is a whole number of them.
    unsafe {
        core::slice::from_raw_parts_mut(core::ptr::from_mut(value).cast(), size_of::<T>() / 8)
    }
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn cpu_id() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_smp_processor_id() }
}
