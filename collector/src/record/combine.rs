//! The ways in which a figure takes in the same figure of a later row.

use std::collections::BTreeMap;

use crate::units::{Cycles, Nanos};

/// A count or a time. No input can make a sum wrap.
pub trait Amount: Copy + Default {
    fn plus(self, other: Self) -> Self;
}

impl Amount for u64 {
    fn plus(self, other: Self) -> Self {
        self.saturating_add(other)
    }
}

impl Amount for Nanos {
    fn plus(self, other: Self) -> Self {
        self + other
    }
}

impl Amount for Cycles {
    fn plus(self, other: Self) -> Self {
        self + other
    }
}

/// A sum that lacks a part is left out, so that it cannot pass for the whole.
pub fn sum<T: Amount>(own: &mut Option<T>, later: &Option<T>) {
    *own = own.zip(*later).map(|(own, later)| own.plus(later));
}

/// For a figure that is absent while it does not apply.
pub fn sum_present<T: Amount>(own: &mut Option<T>, later: &Option<T>) {
    if let Some(later) = later {
        *own = Some(own.unwrap_or_default().plus(*later));
    }
}

/// For a map in which a missing entry is 0.
pub fn sum_buckets<K: Ord + Clone, T: Amount>(own: &mut BTreeMap<K, T>, later: &BTreeMap<K, T>) {
    for (key, &part) in later {
        match own.get_mut(key) {
            Some(sum) => *sum = sum.plus(part),
            None => drop(own.insert(key.clone(), part)),
        }
    }
}

/// For a map in which a missing entry was not measured: [`sum`] for each entry.
pub fn sum_each<K: Ord, T: Amount>(own: &mut BTreeMap<K, T>, later: &BTreeMap<K, T>) {
    own.retain(|key, sum| later.get(key).map(|&part| *sum = sum.plus(part)).is_some());
}

pub fn union<K: Ord + Clone>(own: &mut BTreeMap<K, bool>, later: &BTreeMap<K, bool>) {
    own.extend(later.iter().map(|(key, &flag)| (key.clone(), flag)));
}

pub fn largest<T: Ord + Copy>(own: &mut Option<T>, later: &Option<T>) {
    *own = (*own).max(*later);
}

/// For names and limits, which can change.
pub fn latest<T: Clone>(own: &mut Option<T>, later: &Option<T>) {
    if later.is_some() {
        own.clone_from(later);
    }
}

/// For a figure that is worked out from others, by the `+=` of its struct.
pub fn derived<T>(_own: &mut T, _later: &T) {}
