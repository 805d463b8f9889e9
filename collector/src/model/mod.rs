//! Snapshots → deltas → records. Pure: no I/O and no `unsafe`.
#![forbid(unsafe_code)]

pub mod account;
mod activity;
mod blame;
pub mod books;
pub mod calls;
pub mod clock;
pub mod epoch;
mod groups;
pub mod hardware;
pub mod names;
mod parts;
pub mod program;
pub mod records;
pub mod tally;
mod task;
#[cfg(test)]
mod tests;
mod waits;
mod wall_time;
pub mod zones;

/// Adds a struct of counts to another, field by field.
fn add_words<T: bytemuck::Pod>(sums: &mut T, parts: &T) {
    let sums: &mut [u64] = bytemuck::cast_slice_mut(std::slice::from_mut(sums));
    let parts: &[u64] = bytemuck::cast_slice(std::slice::from_ref(parts));
    sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum = sum.saturating_add(*part));
}
