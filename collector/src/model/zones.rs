//! Joins what a program says of its zones with what the kernel saw.

use std::sync::Arc;

use procfreq_common::{ZoneKey, ZoneSums};
use procfreq_zones::protocol::Ledger;

use super::records::Context;
use crate::record::{Frequency, Notice, Usage, Zone};
use crate::units::Nanos;

/// The zones in tree order, and a notice if some of what was seen belongs to none of them.
/// `is_whole` is false if the kernel had no room for some zone. `events` are the names by slot.
pub fn join(
    ledger: &Ledger,
    seen: &[(ZoneKey, ZoneSums)],
    is_whole: bool,
    context: &Context,
    events: &[Option<Arc<str>>],
    skew: u64,
) -> (Vec<Zone>, Option<Notice>) {
    let zones = ledger.results.zones();
    let mut sums = vec![ZoneSums::default(); zones.len()];
    let mut strays = 0;
    for (key, part) in seen {
        let mut next = ledger.index_of(key.token, key.id as u32);
        strays += u64::from(next.is_none());
        while let Some(index) = next {
            super::add_words(&mut sums[index], part);
            next = zones[index].parent;
        }
    }

    let record = |index: usize| {
        let (zone, sums) = (&zones[index], &sums[index]);
        let times = Some(zone.times).filter(|times| times.calls > 0);
        let total = times.map(|times| Nanos::from(times.total));
        Zone {
            name: zone.name.clone(),
            path: ledger.results.path(index),
            depth: zone.depth as u64,
            calls: times.map(|times| times.calls),
            total_ns: total,
            self_ns: times.map(|times| times.self_time.into()),
            usage: if context.has_zones && !context.plan.is_partial && is_whole {
                usage(sums, total, context, events, skew)
            } else {
                Usage::default()
            },
        }
    };
    let problem = if !context.has_zones && !zones.is_empty() {
        Some("zones have only the program's own times; before Linux 6.14 add --zones, which lockdown forbids".into())
    } else if context.plan.is_partial && !zones.is_empty() {
        Some("with --cpu, zones have only the program's own times".into())
    } else if !is_whole {
        Some(
            "the kernel's table of zones was full, so zones have only the program's own times"
                .into(),
        )
    } else if strays + ledger.rejected_lines > 0 || ledger.is_truncated {
        let cut = if ledger.is_truncated { ", and the rest is past the size limit" } else { "" };
        Some(format!(
            "{strays} zones have no name, and {} lines that name zones are malformed{cut}",
            ledger.rejected_lines
        ))
    } else {
        None
    };
    (
        ledger.results.tree_order().into_iter().map(record).collect(),
        problem.map(|message: String| Notice::new("zones_incomplete", message)),
    )
}

fn usage(
    sums: &ZoneSums,
    total: Option<Nanos>,
    context: &Context,
    events: &[Option<Arc<str>>],
    skew: u64,
) -> Usage {
    let frequency = context.plan.clock.and_then(|clock| {
        let counted = clock.count(&sums.clock, skew)?;
        Some(Frequency::new(Some(clock.source), counted.cycles, counted.error, counted.measured))
    });
    // The program knows its wall time and the kernel the time off the CPU, both exactly. If the
    // second is the larger, some threads ended without writing their times.
    let off = Nanos(sums.runq) + Nanos(sums.asleep);
    let run = total.filter(|total| off.0 <= total.0 + total.0 / 100).map(|total| total - off);
    let counts =
        events.iter().zip(sums.events).filter_map(|(name, count)| Some((name.clone()?, count)));
    Usage {
        frequency: frequency.unwrap_or_default(),
        run_ns: run,
        runq_ns: Some(Nanos(sums.runq)),
        blocked_ns: Some(Nanos(sums.blocked)),
        idle_ns: Some(Nanos(sums.asleep)),
        // A zone that no sample met has no count, which is not a count of 0.
        events: counts.filter(|_| sums.slices > 0).collect(),
        ..Usage::default()
    }
}
