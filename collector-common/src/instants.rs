//! Sampling instants, which tell for how long at least one thread of a group was active.
//!
//! Each row marks the instants at which its thread ran or waited. The marks of any group of threads
//! can be ORed afterwards, so no counter is shared between CPUs.

use bytemuck::{Pod, Zeroable};

/// Instants in an epoch of the planned length.
pub const FINE_INSTANTS: u64 = 1024;
/// Instants after that, for a loader that is late.
pub const COARSE_INSTANTS: u64 = 256;
/// Steps from one coarse instant to the next.
pub const COARSE_STEPS: u64 = 12;
pub const INSTANTS: u64 = FINE_INSTANTS + COARSE_INSTANTS;
const WORDS: usize = INSTANTS as usize / 64;

/// Cuts an epoch into cells with one instant each. The instant's place in its cell is
/// pseudo-random, so that no periodic workload can keep step with the instants.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Grid {
    pub start: u64,
    /// The width of a fine cell.
    pub step: u64,
}

impl Grid {
    /// The time of instant `index`. There is none from [`INSTANTS`] on.
    #[inline(always)]
    pub fn instant(&self, index: u64) -> u64 {
        let (steps, width) = match index {
            ..FINE_INSTANTS => (index, self.step),
            FINE_INSTANTS..INSTANTS => {
                (FINE_INSTANTS + (index - FINE_INSTANTS) * COARSE_STEPS, self.step * COARSE_STEPS)
            }
            _ => return u64::MAX,
        };
        let mixed = self.start.wrapping_add(index).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let fraction = (mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 48;
        self.start + steps * self.step + ((width * fraction) >> 16)
    }

    /// How many instants lie before `time`.
    #[inline(always)]
    pub fn count_before(&self, time: u64) -> u64 {
        let steps = time.saturating_sub(self.start).checked_div(self.step).unwrap_or(0);
        let cell = match steps {
            ..FINE_INSTANTS => steps,
            _ => (FINE_INSTANTS + (steps - FINE_INSTANTS) / COARSE_STEPS).min(INSTANTS),
        };
        cell + u64::from(self.instant(cell) < time)
    }
}

/// One bit for each instant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Marks(pub [u64; WORDS]);

impl Marks {
    /// The marked instants, in order.
    pub fn indices(&self) -> impl Iterator<Item = usize> {
        self.0.iter().zip((0..).step_by(64)).flat_map(|(&word, base)| {
            let without_lowest = |bits: &u64| Some(bits & bits.wrapping_sub(1));
            let bits = core::iter::successors(Some(word), without_lowest);
            bits.take_while(|bits| *bits != 0)
                .map(move |bits| base + bits.trailing_zeros() as usize)
        })
    }

    /// Marks the instants from `first` up to, but not including, `end`.
    #[inline(always)]
    pub fn set(&mut self, first: u64, end: u64) {
        // The bits below `index` in the word that starts at `base`. It has no branch, because each
        // one would double the paths that the verifier has to walk.
        let below = |index: u64, base: u64| {
            let bits = index.wrapping_sub(base);
            let is_before = ((bits as i64) >> 63) as u64;
            let is_after = ((63u64.wrapping_sub(bits) as i64) >> 63) as u64;
            (!(u64::MAX << (bits & 63)) | is_after) & !is_before
        };
        for (word, base) in self.0.iter_mut().zip((0..).step_by(64)) {
            *word |= below(end, base) & !below(first, base);
        }
    }
}
