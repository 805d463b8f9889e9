//! The findings that concern a whole host.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::contention::{can_suffer, computes, is_behind_hog};
use super::harm::{Harm, Loss, Verdict};
use super::reaches;
use super::subject::Scene;
use super::symptoms::is_waking;
use super::words::{percent, title};
use crate::cpu_list::format_cpu_list;
use crate::record::{Cpu, FindingKind, Interval, Reason, Row, RowId, RowKind};
use crate::units::{CpuId, Nanos};

/// The counter says how many system management interrupts there were, not how long they took.
/// Their cost is estimated at this much each.
const SMI_ESTIMATE: Nanos = Nanos(150_000);
/// Healthy firmware takes one now and then.
const MIN_SMIS: u64 = 3;
/// Over loopback, a saturated request loop spends up to about 35 % of a CPU in soft interrupts, and
/// one with a connection for each request 40 to 50 %.
const LOADED_PERCENT: u64 = 38;
/// Its server's workers can queue on a CPU that has only a quarter of that. One with less than this
/// has no part in the load.
const SHARING_PERCENT: u64 = 5;
const MAX_WAITERS: usize = 8;

fn of_host<'a>(harm: impl Into<Harm>) -> Verdict<'a> {
    Verdict::new(RowId::new(RowKind::Cgroup, "the host"), harm, Vec::new())
}

/// Interrupt work that takes much of a CPU while tasks queue.
#[derive(Clone, Debug, Default)]
pub struct InterruptLoad {
    cpus: BTreeSet<CpuId>,
    hard: Nanos,
    soft: Nanos,
    /// The seconds that counted, summed over those CPUs.
    capacity: Nanos,
    /// The number and time of waits by program, most first. Those that the interrupts wake lead.
    waiters: Vec<(String, (u64, Nanos))>,
}

impl InterruptLoad {
    /// Also returns those CPUs.
    pub fn judge<'a>(scene: &'a Scene) -> Option<(Verdict<'a>, Vec<CpuId>)> {
        let work = |cpu: &Cpu| cpu.irq_ns.unwrap_or_default() + cpu.softirq_ns.unwrap_or_default();
        let loaded = scene
            .interval
            .cpus
            .iter()
            .filter(|cpu| reaches(work(cpu), LOADED_PERCENT, scene.length));
        loaded.clone().next()?;
        let is_shared = |cpu: &&Cpu| reaches(work(cpu), SHARING_PERCENT, scene.length);
        let sharing =
            BTreeSet::from_iter(scene.interval.cpus.iter().filter(is_shared).map(|it| it.cpu));
        let (mut waits, mut waiters) = (Vec::new(), Vec::new());
        for subject in scene.subjects.iter().filter(|it| can_suffer(it) && !computes(it)) {
            for &(wait, holder) in &subject.waits {
                let cpu = subject.cpu_of(wait);
                if wait.reason == Reason::Cpu
                    && cpu.is_some_and(|cpu| sharing.contains(&cpu))
                    && !is_behind_hog(scene, wait, holder)
                {
                    waits.push(wait);
                    waiters.push((title(&subject.row), (wait.waits, wait.wait_ns)));
                }
            }
        }
        let mut load = Self::default();
        load.add(Self {
            cpus: loaded.clone().map(|cpu| cpu.cpu).collect(),
            hard: loaded.clone().filter_map(|cpu| cpu.irq_ns).sum(),
            soft: loaded.clone().filter_map(|cpu| cpu.softirq_ns).sum(),
            capacity: loaded.map(|_| scene.length).sum(),
            waiters,
        });
        let cpus = Vec::from_iter(load.cpus.iter().copied());
        reaches(waits.iter().map(|wait| wait.wait_ns).sum(), 15, scene.length)
            .then(|| (Verdict { waits, ..of_host(load) }, cpus))
    }
}

impl Loss for InterruptLoad {
    const KIND: FindingKind = FindingKind::InterruptLoad;

    fn add(&mut self, later: Self) {
        self.cpus.extend(later.cpus);
        self.hard += later.hard;
        self.soft += later.soft;
        self.capacity += later.capacity;
        let mut waiters = BTreeMap::<String, (u64, Nanos)>::new();
        for (name, (count, time)) in self.waiters.drain(..).chain(later.waiters) {
            let sum = waiters.entry(name).or_default();
            *sum = (sum.0.saturating_add(count), sum.1 + time);
        }
        self.waiters = Vec::from_iter(waiters);
        self.waiters.sort_by_key(|(_, sum)| Reverse(*sum));
        self.waiters.truncate(MAX_WAITERS);
    }

    fn cost(&self) -> Nanos {
        self.hard + self.soft
    }

    fn describe(&self, _: &str, _: &Row, during: Nanos) -> String {
        let cpus = format_cpu_list(&Vec::from_iter(self.cpus.iter().copied()));
        let plural = if self.cpus.len() > 1 { "s" } else { "" };
        let kind = if self.soft > self.hard { "soft interrupts" } else { "device interrupts" };
        let waiters =
            self.waiters.iter().take(2).filter(|(_, sum)| sum.0 >= self.waiters[0].1.0 / 5);
        let waiters =
            Vec::from_iter(waiters.map(|(name, (_, time))| format!("{name} waited {time}")));
        format!(
            "Interrupt work, mostly {kind}, took {} of CPU{plural} {cpus} for {during}, while {} for a CPU.",
            percent(self.cost(), self.capacity),
            waiters.join(" and ")
        )
    }
}

/// Time that the hypervisor withheld from CPUs.
#[derive(Clone, Debug)]
pub struct HostSteal {
    cost: Nanos,
    /// The seconds in which it was taken, summed over those CPUs.
    capacity: Nanos,
}

impl HostSteal {
    pub fn judge<'a>(scene: &Scene) -> Option<Verdict<'a>> {
        let stolen = scene.interval.cpus.iter().filter_map(|cpu| cpu.steal_ns);
        let stolen = stolen.filter(|steal| reaches(*steal, 10, scene.length));
        let harm =
            Self { cost: stolen.clone().sum(), capacity: stolen.map(|_| scene.length).sum() };
        let exits = scene.subjects.iter().filter_map(|subject| subject.row.usage.idle_exits);
        (harm.cost > Nanos::ZERO && !is_waking(harm.cost, exits.fold(0, u64::saturating_add)))
            .then(|| of_host(harm))
    }
}

impl Loss for HostSteal {
    const KIND: FindingKind = FindingKind::Steal;

    fn add(&mut self, later: Self) {
        self.cost += later.cost;
        self.capacity += later.capacity;
    }

    fn cost(&self) -> Nanos {
        self.cost
    }

    fn describe(&self, _: &str, _: &Row, _: Nanos) -> String {
        let (cost, share) = (self.cost, percent(self.cost, self.capacity));
        format!("The hypervisor withheld {cost} from CPUs that had work, {share} of their time.")
    }
}

/// How often firmware stopped the CPUs.
#[derive(Clone, Debug)]
pub struct Smis(u64);

impl Smis {
    pub fn judge<'a>(interval: &Interval) -> Option<Verdict<'a>> {
        // One interrupt stops every CPU, and each of them counts it.
        let count = interval.cpus.iter().filter_map(|cpu| cpu.smi).max()?;
        reaches(Nanos(count.saturating_mul(1_000_000_000)), 90, interval.interval_ns)
            .then(|| of_host(Self(count)))
    }
}

impl Loss for Smis {
    const KIND: FindingKind = FindingKind::Smi;

    fn add(&mut self, later: Self) {
        self.0 = self.0.saturating_add(later.0);
    }

    fn cost(&self) -> Nanos {
        Nanos(SMI_ESTIMATE.0.saturating_mul(self.0))
    }

    fn is_enough(&self, floor: Nanos, during: Nanos) -> bool {
        self.0 >= MIN_SMIS && during >= floor
    }

    fn describe(&self, _: &str, _: &Row, during: Nanos) -> String {
        format!(
            "Firmware stopped the CPUs {} times within {during} for system management interrupts: \
             an estimated {}, if each took {SMI_ESTIMATE}.",
            self.0,
            self.cost()
        )
    }
}
