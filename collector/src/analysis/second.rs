//! Adds short intervals up, so that the rules always see about a second.

use std::collections::HashMap;

use crate::record::{Cpu, Interval, Row, RowKind, sum_present};

/// Adds to `sum` all of `later` that a rule reads.
pub fn extend(sum: &mut Interval, later: &Interval) {
    sum.ts = later.ts;
    sum.interval_ns += later.interval_ns;
    sum.waits.extend_from_slice(&later.waits);
    sum.packages.clone_from(&later.packages);
    if let Some(kind) = super::subject::finest_kind(later) {
        add_rows(sum.rows.entry(kind).or_default(), later.rows(kind), kind);
    }
    for (place, cpu) in later.cpus.iter().enumerate() {
        // CPUs come in the same order each time, unless one went offline.
        let is_same = |known: &Cpu| known.cpu == cpu.cpu;
        let place = Some(place).filter(|&place| sum.cpus.get(place).is_some_and(is_same));
        match place.or_else(|| sum.cpus.iter().position(is_same)) {
            Some(place) => add_cpu(&mut sum.cpus[place], cpu),
            None => sum.cpus.push(cpu.clone()),
        }
    }
}

fn add_rows(sums: &mut Vec<Row>, rows: &[Row], kind: RowKind) {
    let key = |row: &Row| (row.id(kind), row.id(RowKind::Cgroup));
    let places: HashMap<_, _> = sums.iter().enumerate().map(|(at, row)| (key(row), at)).collect();
    for row in rows {
        match places.get(&key(row)) {
            Some(&place) => sums[place] += row,
            None => sums.push(row.clone()),
        }
    }
}

fn add_cpu(sum: &mut Cpu, later: &Cpu) {
    sum_present(&mut sum.irq_ns, &later.irq_ns);
    sum_present(&mut sum.softirq_ns, &later.softirq_ns);
    sum_present(&mut sum.steal_ns, &later.steal_ns);
    sum_present(&mut sum.smi, &later.smi);
    sum.frequency += later.frequency;
    sum.limited_by.extend(later.limited_by.clone().into_iter().filter(|(_, is_active)| *is_active));
}
