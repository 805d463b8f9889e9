//! The keys of the frequent record types in one flat struct, which borrows its text.
//!
//! The record types themselves use `#[serde(flatten)]`, which buffers every key and is several
//! times slower. They are built here without `..`, so a key that is added to one must be added here.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::mem::take;
use std::ops::Deref;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Deserializer};
use serde_with::{As, DeserializeAs, Same};

use crate::record::{CgroupKeys, Cpu, Frequency, MhzSource, Row, Summary, Usage};
use crate::units::{CpuId, Cycles, Nanos};

/// Serde borrows a `Cow` only if it is not inside an `Option`.
#[derive(Deserialize, Hash)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;
    fn deref(&self) -> &str {
        &self.0
    }
}

fn own(text: &Option<Text>) -> Option<String> {
    text.as_deref().map(String::from)
}

/// The name of an idle state, a limit or an event. Rows repeat a few of them, and share those.
struct Name;

impl<'de> DeserializeAs<'de, Arc<str>> for Name {
    fn deserialize_as<D: Deserializer<'de>>(deserializer: D) -> Result<Arc<str>, D::Error> {
        const MAX_SHARED: usize = 32;
        thread_local!(static SHARED: RefCell<Vec<Arc<str>>> = const { RefCell::new(Vec::new()) });
        let text = Text::deserialize(deserializer)?;
        Ok(SHARED.with_borrow_mut(|names| {
            names.iter().find(|name| ***name == *text).cloned().unwrap_or_else(|| {
                let name = Arc::from(&*text);
                names.truncate(MAX_SHARED - 1);
                names.push(Arc::clone(&name));
                name
            })
        }))
    }
}

/// Cgroup keys by their hash, so that rows share them.
pub type CgroupCache = HashMap<u64, Arc<CgroupKeys>>;

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub struct Flat<'a> {
    pub r#type: Option<Text<'a>>,
    pub schema: Option<u32>,
    pub ts: Option<Text<'a>>,
    pub hostname: Option<Text<'a>>,
    pub run_id: Option<Text<'a>>,
    pub seq: Option<u64>,
    pub interval_ns: Option<Nanos>,

    pid: Option<u32>,
    tid: Option<u32>,
    comm: Option<String>,
    ppid: Option<u32>,
    uid: Option<u32>,
    started_at: Option<String>,
    process_key: Option<String>,
    threads: Option<u32>,
    exited: Option<bool>,
    processes: Option<u64>,
    cgroup: Option<Text<'a>>,
    unit: Option<Text<'a>>,
    container_id: Option<Text<'a>>,
    pod: Option<Text<'a>>,
    pod_namespace: Option<Text<'a>>,
    pod_uid: Option<Text<'a>>,
    quota_pct: Option<u64>,
    throttled_ns: Option<Nanos>,
    throttled_periods: Option<u64>,

    mhz: Option<u64>,
    mhz_error: Option<u64>,
    mhz_source: Option<MhzSource>,
    cycles: Option<Cycles>,
    measured_ns: Option<Nanos>,
    run_ns: Option<Nanos>,
    steal_ns: Option<Nanos>,
    runq_ns: Option<Nanos>,
    runq_max_ns: Option<Nanos>,
    blocked_ns: Option<Nanos>,
    idle_ns: Option<Nanos>,
    switches: Option<u64>,
    preemptions: Option<u64>,
    migrations: Option<u64>,
    top_cpu: Option<CpuId>,
    runq_cpu: Option<CpuId>,
    wakeups: Option<u64>,
    wakeups_timer: Option<u64>,
    wakeups_irq: Option<u64>,
    wakeups_task: Option<u64>,
    idle_exits: Option<u64>,
    idle_ended_ns: Option<Nanos>,
    #[serde(default, with = "As::<BTreeMap<Name, Same>>")]
    cstate_ns: BTreeMap<Arc<str>, Nanos>,
    #[serde(default)]
    mhz_hist: BTreeMap<u32, Nanos>,
    energy_uj_est: Option<u64>,
    #[serde(default, with = "As::<BTreeMap<Name, Same>>")]
    limited_by: BTreeMap<Arc<str>, bool>,
    #[serde(default, with = "As::<BTreeMap<Name, Same>>")]
    events: BTreeMap<Arc<str>, u64>,

    cpu: Option<CpuId>,
    core_id: Option<u32>,
    package_id: Option<u32>,
    core_type: Option<String>,
    busy_ns: Option<Nanos>,
    irq_ns: Option<Nanos>,
    softirq_ns: Option<Nanos>,
    avg_mhz: Option<u64>,
    tsc_mhz: Option<u64>,
    c0_ns: Option<Nanos>,
    c0_mhz: Option<u64>,
    c0_mhz_error: Option<u64>,
    c1_ns: Option<Nanos>,
    smi: Option<u64>,

    capacity_ns: Option<Nanos>,
    listed_ns: Option<Nanos>,
    unlisted_ns: Option<Nanos>,
    unattributed_ns: Option<Nanos>,
    lost_total: Option<u64>,
    #[serde(default)]
    lost: BTreeMap<String, u64>,
    self_cpu_ns: Option<Nanos>,
    self_rss_bytes: Option<u64>,
}

impl Flat<'_> {
    fn frequency(&self) -> Frequency {
        let Self { mhz, mhz_error, mhz_source, cycles, measured_ns, .. } = *self;
        Frequency { mhz, mhz_error, mhz_source, cycles, measured_ns }
    }

    fn cgroup_keys(&self, cache: &mut CgroupCache) -> Arc<CgroupKeys> {
        let Self { cgroup, unit, container_id, pod, pod_namespace, pod_uid, .. } = self;
        let hash =
            cache.hasher().hash_one((cgroup, unit, container_id, pod, pod_namespace, pod_uid));
        Arc::clone(cache.entry(hash).or_insert_with(|| {
            Arc::new(CgroupKeys {
                cgroup: own(cgroup),
                unit: own(unit),
                container_id: own(container_id),
                pod: own(pod),
                pod_namespace: own(pod_namespace),
                pod_uid: own(pod_uid),
            })
        }))
    }

    pub fn take_row(&mut self, cgroups: &mut CgroupCache) -> Row {
        Row {
            pid: self.pid,
            tid: self.tid,
            comm: self.comm.take(),
            ppid: self.ppid,
            uid: self.uid,
            started_at: self.started_at.take(),
            process_key: self.process_key.take(),
            threads: self.threads,
            exited: self.exited,
            processes: self.processes,
            cgroup: self.cgroup_keys(cgroups),
            quota_pct: self.quota_pct,
            throttled_ns: self.throttled_ns,
            throttled_periods: self.throttled_periods,
            usage: Usage {
                frequency: self.frequency(),
                run_ns: self.run_ns,
                steal_ns: self.steal_ns,
                runq_ns: self.runq_ns,
                runq_max_ns: self.runq_max_ns,
                blocked_ns: self.blocked_ns,
                idle_ns: self.idle_ns,
                switches: self.switches,
                preemptions: self.preemptions,
                migrations: self.migrations,
                top_cpu: self.top_cpu,
                runq_cpu: self.runq_cpu,
                wakeups: self.wakeups,
                wakeups_timer: self.wakeups_timer,
                wakeups_irq: self.wakeups_irq,
                wakeups_task: self.wakeups_task,
                idle_exits: self.idle_exits,
                idle_ended_ns: self.idle_ended_ns,
                cstate_ns: take(&mut self.cstate_ns),
                mhz_hist: take(&mut self.mhz_hist),
                energy_uj_est: self.energy_uj_est,
                limited_by: take(&mut self.limited_by),
                events: take(&mut self.events),
            },
            places: Vec::new(),
            in_tree: false,
        }
    }

    pub fn take_cpu(&mut self) -> Cpu {
        Cpu {
            cpu: self.cpu.unwrap_or_default(),
            core_id: self.core_id,
            package_id: self.package_id,
            core_type: self.core_type.take(),
            busy_ns: self.busy_ns,
            idle_ns: self.idle_ns,
            irq_ns: self.irq_ns,
            softirq_ns: self.softirq_ns,
            steal_ns: self.steal_ns,
            frequency: self.frequency(),
            avg_mhz: self.avg_mhz,
            tsc_mhz: self.tsc_mhz,
            idle_exits: self.idle_exits,
            cstate_ns: take(&mut self.cstate_ns),
            c0_ns: self.c0_ns,
            c0_mhz: self.c0_mhz,
            c0_mhz_error: self.c0_mhz_error,
            c1_ns: self.c1_ns,
            smi: self.smi,
            limited_by: take(&mut self.limited_by),
            events: take(&mut self.events),
        }
    }

    pub fn take_summary(&mut self) -> Summary {
        Summary {
            capacity_ns: self.capacity_ns.unwrap_or_default(),
            listed_ns: self.listed_ns.unwrap_or_default(),
            unlisted_ns: self.unlisted_ns.unwrap_or_default(),
            unattributed_ns: self.unattributed_ns.unwrap_or_default(),
            idle_ns: self.idle_ns.unwrap_or_default(),
            frequency: self.frequency(),
            switches: self.switches.unwrap_or_default(),
            lost_total: self.lost_total.unwrap_or_default(),
            lost: take(&mut self.lost),
            self_cpu_ns: self.self_cpu_ns,
            self_rss_bytes: self.self_rss_bytes,
        }
    }
}
