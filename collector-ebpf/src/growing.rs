//! The tables that grow: threads, rows and edges.
//!
//! Each begins as an array, because the verifier inlines its lookup, and a call is what costs most
//! in a program. The indices past the array lie in a hash map, whose entries the kernel allocates
//! when they are first used. No entry is ever deleted, so both parts behave alike.

use aya_ebpf::bindings::{BPF_ANY, BPF_NOEXIST};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, Stack};
use procfreq_common::{CpuRow, Edge, FreeRun, NO_ENTRY, OVERFLOW_FLAGS_MARK, Thread};

use crate::maps::{blank, config, entry};

pub trait Growing: bytemuck::Pod {
    fn array() -> &'static Array<Self>;
    fn overflow() -> &'static HashMap<u32, Self>;
    /// The unused indices of the array, and those past it.
    fn free() -> [&'static Stack<FreeRun>; 2];
}

macro_rules! growing {
    ($entry:ty: $array:ident, $overflow:ident, $free:ident, $free_overflow:ident) => {
        #[map]
        static $array: Array<$entry> = Array::with_max_entries(1, 0);
        #[map]
        static $overflow: HashMap<u32, $entry> = HashMap::with_max_entries(1, OVERFLOW_FLAGS_MARK);
        #[map]
        static $free: Stack<FreeRun> = Stack::with_max_entries(1, 0);
        #[map]
        static $free_overflow: Stack<FreeRun> = Stack::with_max_entries(1, 0);

        impl Growing for $entry {
            #[inline(always)]
            fn array() -> &'static Array<Self> {
                &$array
            }

            #[inline(always)]
            fn overflow() -> &'static HashMap<u32, Self> {
                &$overflow
            }

            #[inline(always)]
            fn free() -> [&'static Stack<FreeRun>; 2] {
                [&$free, &$free_overflow]
            }
        }
    };
}
growing!(Thread: THREADS, MORE_THREADS, FREE_THREADS, FREE_MORE_THREADS);
growing!(CpuRow: ROWS, MORE_ROWS, FREE_ROWS, FREE_MORE_ROWS);
growing!(Edge: EDGES, MORE_EDGES, FREE_EDGES, FREE_MORE_EDGES);

#[inline(always)]
fn may_grow() -> bool {
    config!(may_grow) != 0
}

/// The entry at `index`, if that takes no call.
#[inline(always)]
pub fn in_array<T: Growing>(index: u32) -> Option<&'static mut T> {
    entry(T::array().get_ptr_mut(index))
}

/// The entry at `index`. The verifier checks the code that uses it twice, once for each map, so
/// long code gets it as the argument of a global function.
#[inline(always)]
pub fn at<T: Growing>(index: u32) -> Option<&'static mut T> {
    in_array(index).or_else(|| match may_grow() && index != NO_ENTRY {
        true => entry(T::overflow().get_ptr_mut(index)),
        false => None,
    })
}

/// The same, and allocates the entry if this is its first use.
#[inline(always)]
pub fn make<T: Growing>(index: u32) -> Option<&'static mut T> {
    in_array(index).or_else(|| {
        if !may_grow() || index == NO_ENTRY {
            return None;
        }
        let _ = T::overflow().insert(index, blank::<T>(), BPF_NOEXIST.into());
        entry(T::overflow().get_ptr_mut(index))
    })
}

/// The first of `count` unused indices, from the array if it has any. [`NO_ENTRY`] if there are none.
#[inline(always)]
pub fn take<T: Growing>(count: u32) -> u32 {
    let [in_array, past_it] = T::free();
    let Some(run) = in_array.pop().ok().flatten().or_else(|| past_it.pop().ok().flatten()) else {
        return NO_ENTRY;
    };
    if run.count > count {
        release::<T>(run.first + count, run.count - count);
    }
    run.first
}

#[inline(always)]
pub fn release<T: Growing>(first: u32, count: u32) {
    let stack = if in_array::<T>(first).is_some() { T::free()[0] } else { T::free()[1] };
    // A stack has room for all of its indices.
    let _ = stack.push(FreeRun { first, count }, 0);
}

/// Has the kernel stock this CPU with entries. It starts with as few as one, and can get more only
/// while interrupts are on, but one switch can need several.
#[inline(always)]
pub fn stock_up<T: Growing>() {
    if may_grow() {
        let _ = T::overflow().insert(NO_ENTRY, blank::<T>(), BPF_ANY.into());
    }
}
