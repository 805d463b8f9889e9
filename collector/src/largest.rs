//! Bounds a collection's memory by forgetting what matters least.

use std::cmp::Reverse;

/// Keeps the `count` largest items, and returns the others. Of equals, the earlier stay.
pub fn keep_largest<C, T, K: Ord>(items: &mut C, count: usize, size: impl Fn(&T) -> K) -> Vec<T>
where
    C: Default + IntoIterator<Item = T> + FromIterator<T>,
{
    let mut all = Vec::from_iter(std::mem::take(items));
    all.sort_by_cached_key(|item| Reverse(size(item)));
    let others = all.split_off(count.min(all.len()));
    *items = C::from_iter(all);
    others
}
