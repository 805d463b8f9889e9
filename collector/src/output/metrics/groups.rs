//! Which cgroups and command names have series of their own. Any user can make more of both, so
//! their number and their turnover are capped, and the rest add up in one remainder.

use std::collections::BTreeMap;

use prometheus::proto::{MetricFamily, MetricType};

use super::catalog::{GROUP, GROUP_IDLE, GROUP_QUOTA};
use super::histogram::{self, Histogram};
use super::series::{Subject, families, family};
use crate::record::{Interval, Row, RowKind};
use crate::text::plain;
use crate::units::Nanos;

const MAX_GROUPS: usize = 500;
const MAX_NAME_BYTES: usize = 512;
/// A group without a row for this long loses its series. By then its last counts were scraped.
const EXPIRY: Nanos = Nanos(15 * 60 * SECOND);
/// At the cap, a busier group takes the place of the quietest at most this often.
const TURNOVER: Nanos = Nanos(10 * SECOND);
/// The time constant of [`Group::load`].
const MEMORY: Nanos = Nanos(60 * SECOND);
/// The share of a CPU below which a group displaces no other.
const MIN_LOAD: f64 = 0.01;
const SECOND: u64 = 1_000_000_000;

#[derive(Clone, Debug, Default)]
struct Group {
    usage: Subject,
    idle: Subject,
    quota: Subject,
    waits: Histogram,
    /// Its idle time in the interval being added, or in the last one.
    last_idle: Option<Nanos>,
    unseen_for: Nanos,
    /// CPUs that it used or waited for lately: a moving average.
    load: f64,
}

/// The series of one kind of row.
#[derive(Clone, Debug, Default)]
pub struct Groups {
    /// By label value, so that two names that read alike cannot make one series twice.
    named: BTreeMap<String, Group>,
    remainder: Subject,
    remainder_waits: Histogram,
    /// Time that has not been spent on displacements.
    credit: Nanos,
}

impl Groups {
    pub fn add(&mut self, kind: RowKind, interval: &Interval) {
        let length = interval.interval_ns;
        let weight = 1.0 - (-length.share_of(MEMORY).unwrap_or(0.0)).exp();
        self.credit = self.credit.min(TURNOVER) + length;
        for group in self.named.values_mut() {
            group.unseen_for += length;
            group.load *= 1.0 - weight;
            // Without a row, it slept throughout.
            group.last_idle = group.last_idle.map(|_| length);
        }

        let rows: Vec<_> = interval.rows(kind).iter().map(|row| (name(kind, row), row)).collect();
        let mut newcomers = Vec::new();
        for (name, row) in rows.iter().filter_map(|(name, row)| Some((name.as_ref()?, row))) {
            let demand: Nanos = row.usage.run_ns.into_iter().chain(row.usage.runq_ns).sum();
            let load = demand.share_of(length).unwrap_or(0.0);
            match self.named.get_mut(name) {
                Some(group) => group.load += load * weight,
                None => newcomers.push((name, load)),
            }
        }
        newcomers.sort_by(|(_, a), (_, b)| b.total_cmp(a));
        newcomers.into_iter().for_each(|(name, load)| self.admit(name, load));

        // Counting comes after all displacements, so that no time leaves with a displaced group.
        for (name, row) in rows {
            let Some(group) = name.and_then(|name| self.named.get_mut(&name)) else {
                self.remainder.label([remainder_label(kind)]).add(&GROUP, row);
                if kind == RowKind::Cgroup {
                    self.remainder_waits.add(&row.usage);
                }
                continue;
            };
            group.usage.label(labels(kind, row)).add(&GROUP, row);
            group.idle.label(labels(kind, row));
            if kind == RowKind::Cgroup {
                group.quota.clear_gauges(GROUP_QUOTA);
                group.quota.label(labels(kind, row)).add(GROUP_QUOTA, row);
                group.waits.add(&row.usage);
            }
            group.last_idle = row.usage.idle_ns;
            group.unseen_for = Nanos::ZERO;
        }

        self.named.retain(|_, group| {
            group.idle.add(GROUP_IDLE, &group.last_idle);
            group.unseen_for < EXPIRY
        });
    }

    fn admit(&mut self, name: &str, load: f64) {
        if self.named.len() >= MAX_GROUPS && !self.named.contains_key(name) {
            if self.credit < TURNOVER || load < MIN_LOAD {
                return;
            }
            let quietest = self.named.iter().min_by(|(_, a), (_, b)| a.load.total_cmp(&b.load));
            // The margin keeps two groups of like size from trading places.
            let Some((quietest, _)) = quietest.filter(|(_, group)| load >= 2.0 * group.load) else {
                return;
            };
            self.named.remove(&quietest.clone());
            self.credit = self.credit - TURNOVER;
        }
        self.named.entry(name.into()).or_insert_with(|| Group { load, ..Group::default() });
    }

    pub fn families(&self, scope: &str) -> impl Iterator<Item = MetricFamily> {
        let usage = self.named.values().map(|group| &group.usage).chain([&self.remainder]);
        let idle = self.named.values().map(|group| &group.idle);
        let quota = self.named.values().map(|group| &group.quota);
        let waits = self.named.values().map(|group| &group.waits).chain([&self.remainder_waits]);
        let waits = usage.clone().zip(waits).filter_map(|(subject, waits)| {
            let mut sample = subject.sample(None);
            sample.set_histogram(waits.encode()?);
            Some(sample)
        });
        let name = format!("procfreq_{scope}{}", histogram::NAME);
        let waits = family(name, histogram::HELP, MetricType::HISTOGRAM, waits.collect());
        families(scope, &GROUP, usage)
            .chain(families(scope, GROUP_IDLE, idle))
            .chain(families(scope, GROUP_QUOTA, quota))
            .chain(waits)
    }
}

fn name(kind: RowKind, row: &Row) -> Option<String> {
    let name = plain(labels(kind, row).next()?.1?);
    (name.len() <= MAX_NAME_BYTES).then(|| name.into_owned())
}

/// The first label names the group.
fn labels(kind: RowKind, row: &Row) -> impl Iterator<Item = (&'static str, Option<&str>)> {
    let keys = &row.cgroup;
    let labels = match kind {
        RowKind::Cgroup => vec![
            ("cgroup", &keys.cgroup),
            ("unit", &keys.unit),
            ("pod", &keys.pod),
            // A scrape job that sets `pod` itself makes Prometheus rename ours.
            ("pod_name", &keys.pod),
            ("pod_namespace", &keys.pod_namespace),
        ],
        _ => vec![("comm", &row.comm)],
    };
    labels.into_iter().map(|(name, value)| (name, value.as_deref()))
}

/// No task can take these names: a path starts with `/`, and a command name has 15 bytes at most.
fn remainder_label(kind: RowKind) -> (&'static str, Option<&'static str>) {
    match kind {
        RowKind::Cgroup => ("cgroup", Some("(other cgroups)")),
        _ => ("comm", Some("(other commands)")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::record::Usage;

    /// Adds `seconds` in which each named command ran for some milliseconds.
    fn add(groups: &mut Groups, seconds: u64, runs: impl IntoIterator<Item = (String, u64)>) {
        let interval_ns = Nanos(seconds * SECOND);
        let row = |(name, ms): (String, u64)| {
            let run = Nanos(ms * 1_000_000);
            let usage =
                Usage { run_ns: Some(run), idle_ns: Some(interval_ns - run), ..Usage::default() };
            Row { comm: Some(name), usage, ..Row::default() }
        };
        let rows = [(RowKind::Comm, runs.into_iter().map(row).collect())].into();
        groups.add(RowKind::Comm, &Interval { interval_ns, rows, ..Interval::default() });
    }

    fn series(groups: &Groups, metric: &str) -> BTreeMap<String, f64> {
        let family = groups.families("").find(|family| family.name().ends_with(metric));
        let samples = family.iter().flat_map(|family| family.get_metric());
        samples.map(|s| (s.get_label()[0].value().into(), s.get_counter().get_value())).collect()
    }

    fn many(prefix: &str, count: usize, ms: u64) -> impl Iterator<Item = (String, u64)> {
        (0..count).map(move |n| (format!("{prefix}{n}"), ms))
    }

    #[test]
    fn a_sleeping_group_gains_idle_time_until_it_expires() {
        let mut groups = Groups::default();
        add(&mut groups, 1, [("a".into(), 250)]);
        add(&mut groups, 2, []);
        assert_eq!(series(&groups, "idle_seconds_total")["a"], 2.75);
        add(&mut groups, 900, []);
        assert_eq!(groups.families("").count(), 0);
    }

    #[test]
    fn many_names_cannot_hide_a_busy_one() {
        let mut groups = Groups::default();
        add(&mut groups, 10, many("early", 2 * MAX_GROUPS, 1));
        add(&mut groups, 1, many("late", 50, 20).chain([("hog".into(), 1000)]));
        let runs = series(&groups, "run_seconds_total");
        assert_eq!((runs.len(), runs["hog"]), (MAX_GROUPS + 1, 1.0));
        assert!(!runs.contains_key("late0"), "turnover is capped");
        assert!((runs["(other commands)"] - 1.5).abs() < 1e-9);
    }

    #[test]
    fn names_that_read_alike_share_a_series() {
        let mut groups = Groups::default();
        add(&mut groups, 1, [("a\n".into(), 250), ("a\\n".into(), 250)]);
        assert_eq!(series(&groups, "run_seconds_total"), [("a\\n".into(), 0.5)].into());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 16, ..crate::testing::seeded() })]

        /// What Prometheus would sum: each series' growth from one scrape to the next.
        #[test]
        fn the_series_grow_by_all_the_run_time(batches in prop::collection::vec((0..3u8, 0..700usize, 1..200u64), 1..5)) {
            let mut groups = Groups::default();
            for (prefix, count, ms) in batches {
                let before = series(&groups, "run_seconds_total");
                add(&mut groups, 5, many(&format!("{prefix}-"), count, ms));
                let after = series(&groups, "run_seconds_total");
                let growth: f64 = after.iter().map(|(name, run)| run - before.get(name).unwrap_or(&0.0)).sum();
                prop_assert!(after.len() <= MAX_GROUPS + 1);
                prop_assert!((growth - (count as u64 * ms) as f64 / 1e3).abs() < 1e-6);
            }
        }
    }
}
