//! Every metric, and the key of the records that it sums.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::LazyLock;

use super::series::Metric;
use super::series::Read::{By, Figure, One};
use crate::output::columns::COLUMNS;
use crate::record::{Cpu, Frequency, Interval, Package, Row, Start};
use crate::units::Nanos;

const CYCLES: &str = "Core cycles received. Its rate over that of measured_seconds_total is the effective frequency in Hz.";
const MEASURED: &str = "The on-CPU time that cycles_total covers, stolen time left out.";
const LIMITED: &str = "1 for each hardware limit that was active in the last interval.";

#[rustfmt::skip]
pub static BUILD: &[Metric<Start>] = &[
    Metric("info", "Always 1. The labels describe the collector and its source of frequency.", One(|_| Some(1.0))),
];

#[rustfmt::skip]
pub static START: &[Metric<Start>] = &[
    Metric("nominal_frequency_hertz", "The nameplate frequency. It is not a measurement.", One(|s| Some(s.nominal_mhz? as f64 * 1e6))),
    Metric("unavailable", "1 for each feature that this host cannot measure. `procfreq doctor` says why.", By("feature", |s| by(&s.unavailable, |_| 1.0))),
];

#[rustfmt::skip]
pub static COUNT: &[Metric<u64>] = &[
    Metric("intervals_total", "Intervals collected.", One(|&intervals| count(Some(intervals)))),
];

#[rustfmt::skip]
pub static HOST: &[Metric<Interval>] = &[
    Metric("last_interval_timestamp_seconds", "When the last interval ended.", One(|i| Some(i.ts.known()?.0.as_duration().as_secs_f64()))),
    Metric("last_interval_seconds", "The length of the last interval.", One(|i| seconds(i.interval_ns))),
    Metric("capacity_seconds_total", "Time observed, summed over CPUs.", One(|i| seconds(i.summary.capacity_ns))),
    Metric("idle_seconds_total", "Time in which an observed CPU ran no task, summed over CPUs.", One(|i| seconds(i.summary.idle_ns))),
    Metric("unattributed_seconds_total", "Run time whose task is not known.", One(|i| seconds(i.summary.unattributed_ns))),
    Metric("switches_total", "Times a task left an observed CPU.", One(|i| count(Some(i.summary.switches)))),
    Metric("lost_total", "Times something could not be recorded.", By("cause", |i| by(&i.summary.lost, |&n| n as f64))),
    Metric("self_cpu_seconds_total", "CPU time of the collector process, without its eBPF programs.", One(|i| seconds(i.summary.self_cpu_ns))),
    Metric("self_resident_memory_bytes", "Resident memory of the collector process, without its eBPF maps.", One(|i| count(i.summary.self_rss_bytes))),
];

#[rustfmt::skip]
pub static CPU: &[Metric<Cpu>] = &[
    Metric("cycles_total", CYCLES, One(|c| cycles(&c.frequency))),
    Metric("measured_seconds_total", MEASURED, One(|c| seconds(c.frequency.measured_ns))),
    Metric("busy_seconds_total", "Time in which it ran a task.", One(|c| seconds(c.busy_ns))),
    Metric("idle_seconds_total", "Time in which it ran no task.", One(|c| seconds(c.idle_ns))),
    Metric("irq_seconds_total", "Time in interrupt handlers. It lies within busy and idle time.", One(|c| seconds(c.irq_ns))),
    Metric("softirq_seconds_total", "Time in soft interrupts. It lies within busy and idle time. In a flood of local packets it is an estimate.", One(|c| seconds(c.softirq_ns))),
    Metric("steal_seconds_total", "Time in which it had work and the hypervisor did not run it.", One(|c| seconds(c.steal_ns))),
    Metric("cstate_seconds_total", "Time by idle state.", By("state", |c| seconds_by(&c.cstate_ns))),
    Metric("smi_total", "System management interrupts.", One(|c| count(c.smi))),
    Metric("limited", LIMITED, By("reason", |c| by(&c.limited_by, |&active| f64::from(active)))),
];

#[rustfmt::skip]
pub static PACKAGE: &[Metric<Package>] = &[
    Metric("cstate_seconds_total", "Time by the idle state that the hardware was in.", By("state", |p| seconds_by(&p.cstate_ns))),
    Metric("energy_joules_total", "Energy by domain. Domains overlap, so they must not be added.", By("domain", |p| by(&p.energy_uj, |&uj| uj as f64 / 1e6))),
    Metric("power_throttled_seconds_total", "Time for which a power limit slowed each domain.", By("domain", |p| seconds_by(&p.power_throttled_ns))),
    Metric("temperature_celsius", "The package's temperature.", One(|p| Some(p.temp_c? as f64))),
    Metric("limited", LIMITED, By("reason", |p| by(&p.limited_by, |&active| f64::from(active)))),
];

/// For cgroups and for command names: the figures that name a metric.
pub static GROUP: LazyLock<Vec<Metric<Row>>> = LazyLock::new(|| {
    COLUMNS
        .iter()
        .filter_map(|column| Some(Metric(column.metric?, column.help, Figure(column))))
        .collect()
});

/// Apart from [`GROUP`], because it grows while a group has no row, and does not add across groups.
#[rustfmt::skip]
pub static GROUP_IDLE: &[Metric<Option<Nanos>>] = &[
    Metric("idle_seconds_total", "Wall time in which none of its threads ran or was runnable.", One(|&idle| seconds(idle))),
];

/// Apart from [`GROUP`], because quotas do not add across groups.
#[rustfmt::skip]
pub static GROUP_QUOTA: &[Metric<Row>] = &[
    Metric("quota_cpus", "The tightest CPU quota on the cgroup or an ancestor, in CPUs.", One(|r| Some(r.quota_pct? as f64 / 100.0))),
];

fn seconds(time: impl Into<Option<Nanos>>) -> Option<f64> {
    Some(time.into()?.0 as f64 / 1e9)
}

fn count(count: Option<u64>) -> Option<f64> {
    Some(count? as f64)
}

fn cycles(frequency: &Frequency) -> Option<f64> {
    Some(frequency.cycles?.0 as f64)
}

fn by<K: Display, V>(map: &BTreeMap<K, V>, number: fn(&V) -> f64) -> Vec<(String, f64)> {
    map.iter().map(|(key, value)| (key.to_string(), number(value))).collect()
}

fn seconds_by<K: Display>(map: &BTreeMap<K, Nanos>) -> Vec<(String, f64)> {
    by(map, |time| time.0 as f64 / 1e9)
}
