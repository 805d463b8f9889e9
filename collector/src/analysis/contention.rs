//! Waits for a CPU that others held: which of them are harm, and who is the victim.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::blame::{Blame, is_favoured};
use super::harm::{Loss, Verdict};
use super::quota::explained_by_quota;
use super::stall::{LONG_PART, Stalls};
use super::subject::{Scene, Subject};
use super::words::{per_second, ran};
use super::{mean, millis, reaches};
use crate::record::{FindingKind, Reason, Row, Wait};
use crate::units::{CpuId, Nanos};

/// Tasks that answer each other hand a CPU back and forth faster than this.
const HANDOVER: Nanos = millis(1);
/// A task that sleeps until its partner is ready loses nothing by waiting a time slice behind it.
const TIME_SLICE: Nanos = millis(5);
/// A bound of `runq_hist`. Waking a task and switching to it takes less.
const SWITCH_US: u64 = 128;
/// In a recording without waits, a shorter mean wait is taken for idle CPUs waking up.
const WAKEUP: Nanos = Nanos(200_000);

/// Much waiting for CPUs that were in use.
#[derive(Clone, Debug, Default)]
pub struct Contention {
    /// The CPU time that others got while it waited. Many threads can wait for the same second.
    blame: Blame,
    /// The same for its own threads, in seconds in which nobody else was in the way.
    self_inflicted: Nanos,
    wait: Nanos,
    longest: Nanos,
    run: Nanos,
}

/// The waits of one subject behind one other.
pub struct Behind<'a> {
    /// `None` if the records name nobody.
    pub holder: Option<usize>,
    /// Largest first.
    pub waits: Vec<&'a Wait>,
    pub time: Nanos,
    pub count: u64,
}

/// Every subject's waits for a CPU in one second, without the harmless ones.
pub struct Queues<'a> {
    scene: &'a Scene<'a>,
    behind: Vec<Vec<Behind<'a>>>,
}

impl<'a> Queues<'a> {
    /// The waits on `loaded_cpus` are mostly a symptom of interrupt work.
    pub fn new(scene: &'a Scene<'a>, loaded_cpus: &[CpuId]) -> Self {
        let behind = (0..scene.subjects.len()).map(|victim| harmful(scene, victim, loaded_cpus));
        Self { scene, behind: behind.collect() }
    }

    fn behind_itself(&self, place: usize) -> Option<&Behind<'a>> {
        self.behind[place].iter().find(|behind| behind.holder == Some(place))
    }

    /// Its waits behind itself, if it has more busy threads than CPUs.
    fn crowding(&self, place: usize) -> Option<&Behind<'a>> {
        let (length, run) = (self.scene.length, self.scene.subjects[place].run());
        self.behind_itself(place)
            .filter(|own| reaches(own.time, 50, length) && reaches(own.time, 25, run))
    }

    /// Whether `victim` belongs to a job that fills the CPUs with `holder`, as a linker does with
    /// the compilers. The job gets one finding.
    fn is_same_job(&self, victim: usize, holder: usize) -> bool {
        let [own, other] = [victim, holder].map(|place| &self.scene.subjects[place]);
        let is_family = other.has_exits()
            && own.row.cgroup.cgroup == other.row.cgroup.cgroup
            && (own.has_exits() || self.scene.is_ancestor(victim, holder));
        ((own.row.in_tree && other.row.in_tree) || is_family)
            && self.crowding(holder).is_some_and(|crowding| {
                self.crowding(victim).is_none_or(|own| (own.time, victim) < (crowding.time, holder))
            })
    }

    fn behind_others(&self, victim: usize) -> Vec<&Behind<'a>> {
        let is_other = |holder| holder != victim && !self.is_same_job(victim, holder);
        self.behind[victim].iter().filter(|behind| behind.holder.is_none_or(is_other)).collect()
    }

    pub fn verdicts(&self) -> Vec<Verdict<'a>> {
        let scene = self.scene;
        // Each with its subject, and the subject that it waited for most.
        let mut found: Vec<(usize, Option<usize>, Verdict)> = Vec::new();
        for (place, subject) in scene.subjects.iter().enumerate() {
            let others = self.behind_others(place);
            let mut add = |harm: super::harm::Harm, behind: &[&Behind<'a>]| {
                let top = behind.iter().max_by_key(|behind| behind.time).and_then(|it| it.holder);
                let culprit = top.filter(|&top| top != place).map(|top| &scene.subjects[top]);
                let rows = culprit.into_iter().flat_map(|it| it.sharing(|row| row.usage.run_ns));
                let verdict = Verdict {
                    waits: behind.iter().flat_map(|behind| &behind.waits).copied().collect(),
                    culprits: rows.map(|(row, _)| row).collect(),
                    ..Verdict::new(subject.id, harm, subject.sharing(|row| row.usage.runq_ns))
                };
                found.push((place, top, verdict));
            };
            let is_in_job = others.len() + 1 < self.behind[place].len();
            if let Some(contention) = Contention::behind_others(scene, subject, &others) {
                add(contention.into(), &others);
            } else if let Some(own) = self.crowding(place).filter(|_| !is_in_job) {
                add(Contention::behind_itself(subject, own).into(), &[own]);
            } else if let Some(contention) = Contention::unrecorded(scene, subject) {
                add(contention.into(), &[]);
            }
            // A job that crowds itself has long waits by its own doing. So, most likely, has one
            // that waited longer behind itself than behind holders that are not known.
            let own = self.behind_itself(place);
            let is_suspect =
                |it: &&Behind| it.holder.is_some() || own.is_none_or(|own| own.time < it.time);
            let suspects = Vec::from_iter(others.iter().copied().filter(is_suspect));
            if self.crowding(place).is_none()
                && let Some((stalls, behind)) = Stalls::judge(scene, subject, &suspects)
            {
                add(stalls.into(), &behind);
            }
        }

        let mut victims = BTreeMap::<usize, Vec<(usize, Nanos, bool)>>::new();
        for (victim, culprit, verdict) in &found {
            if let Some(culprit) = culprit.filter(|culprit| culprit != victim) {
                let is_outranked = verdict.waits.iter().any(|wait| is_favoured(wait));
                victims.entry(culprit).or_default().push((
                    *victim,
                    verdict.harm.cost(),
                    is_outranked,
                ));
            }
        }
        for (place, top, verdict) in &mut found {
            let is_worse_off = |(victim, cost, is_outranked): &&(usize, Nanos, bool)| {
                let order = self.serves(*victim).cmp(&self.serves(*place));
                let loses_more = order.is_eq() && reaches(*cost, 150, verdict.harm.cost());
                *top == Some(*place)
                    || (*top == Some(*victim) && (*is_outranked || order.is_gt() || loses_more))
            };
            let victim = victims.get(place).into_iter().flatten().filter(is_worse_off);
            let victim = victim.max_by_key(|(_, cost, _)| *cost);
            verdict.culprit_to = victim.map(|(victim, ..)| scene.subjects[*victim].id);
        }
        found.into_iter().map(|(.., verdict)| verdict).collect()
    }

    /// Whether anyone waits for its answers. Of two that share a CPU, such a one is the victim.
    fn serves(&self, place: usize) -> bool {
        let subject = &self.scene.subjects[place];
        subject.wakes_others || per_second(subject.requests(), self.scene.length) >= 10
    }
}

/// Whether a subject's waits for a CPU can be harm at all.
pub fn can_suffer(subject: &Subject) -> bool {
    !subject.is_kernel && !subject.is_background()
}

fn harmful<'a>(scene: &'a Scene, victim: usize, loaded_cpus: &[CpuId]) -> Vec<Behind<'a>> {
    let subject = &scene.subjects[victim];
    if !can_suffer(subject) {
        return Vec::new();
    }
    let is_throttled = reaches(explained_by_quota(subject, scene.length), 10, scene.length);
    let nice = subject.row.nice.unwrap_or(0);
    let mut by_holder = BTreeMap::<Option<usize>, Vec<&Wait>>::new();
    for &(wait, holder) in subject.waits.iter().filter(|(wait, _)| wait.reason == Reason::Cpu) {
        let yields = nice > wait.on_nice.unwrap_or(0).max(0) && wait.on_policy.is_none();
        // A quota's threads all come back at once, and then queue. The rest of a throttled wait
        // names no holder.
        let is_quota = is_throttled
            && holder.is_none_or(|holder| {
                scene.subjects[holder].row.quota_path() == subject.row.quota_path()
            });
        let cpu = subject.cpu_of(wait);
        let is_interrupts = cpu.is_some_and(|cpu| loaded_cpus.contains(&cpu))
            && !is_behind_hog(scene, wait, holder);
        if !yields && !is_quota && !is_interrupts {
            by_holder.entry(holder).or_default().push(wait);
        }
    }
    let behind = by_holder.into_iter().map(|(holder, mut waits)| {
        waits.sort_by_key(|wait| Reverse(wait.wait_ns));
        let count = waits.iter().fold(0, |count, wait| wait.waits.saturating_add(count));
        Behind { holder, time: waits.iter().map(|wait| wait.wait_ns).sum(), count, waits }
    });
    behind.filter(|behind| !takes_turns(scene, victim, behind)).collect()
}

/// Whether it spends its time on its own work, and not in the kernel.
pub fn computes(subject: &Subject) -> bool {
    subject.row.usage.user_ns.is_some_and(|user| reaches(user, 75, subject.run()))
}

pub fn is_behind_hog(scene: &Scene, wait: &Wait, holder: Option<usize>) -> bool {
    is_favoured(wait) || holder.is_some_and(|holder| computes(&scene.subjects[holder]))
}

/// The most that a subject can have lost in waits that took longer than a switch does. A task that
/// preempts another at each wakeup waits for it thousands of times a second, and is not held up.
fn beyond_switching(subject: &Subject, others: &[&Behind]) -> Option<Nanos> {
    let hist = Some(&subject.row.usage.runq_hist).filter(|hist| !hist.is_empty())?;
    let ended = hist
        .range(SWITCH_US + 1..)
        .map(|(&bound, &count)| Nanos(bound.saturating_mul(count).saturating_mul(1_000)));
    // The longest may still be open, and so be in no bucket.
    let waits = others.iter().flat_map(|behind| &behind.waits);
    let rest = waits.map(|wait| if is_favoured(wait) { wait.wait_ns } else { wait.wait_max_ns });
    Some(ended.sum::<Nanos>().max(rest.sum()))
}

/// Whether the two work on the same requests, so that one runs when the other has to wait anyway.
fn takes_turns(scene: &Scene, victim: usize, behind: &Behind) -> bool {
    let Some(holder) = behind.holder.filter(|_| !is_favoured(behind.waits[0])) else {
        return false;
    };
    let each = mean(behind.time, behind.count);
    let sleeps_for = |sleeper: usize, waker: usize| {
        let waits = scene.subjects[sleeper].waits.iter();
        let waits = waits.filter(|(wait, on)| wait.reason.is_sleep() && *on == Some(waker));
        reaches(waits.map(|(wait, _)| wait.wait_ns).sum(), 25, behind.time)
    };
    let is_request_loop = holder == victim || scene.subjects[holder].requests() >= behind.count / 4;
    let [own, other] = [victim, holder].map(|place| &scene.subjects[place]);
    let are_steps_of_a_script =
        own.has_exits() && other.has_exits() && own.row.cgroup.cgroup == other.row.cgroup.cgroup;
    let are_partners =
        || are_steps_of_a_script || sleeps_for(victim, holder) || sleeps_for(holder, victim);
    (each < HANDOVER && is_request_loop)
        || (each < TIME_SLICE && holder != victim && are_partners())
}

/// The CPUs on which a subject spent a twentieth of these waits or more.
pub fn cpus_of(subject: &Subject, behind: &[&Behind]) -> Vec<CpuId> {
    let whole = behind.iter().map(|behind| behind.time).sum();
    let mut times = BTreeMap::<CpuId, Nanos>::new();
    for wait in behind.iter().flat_map(|behind| &behind.waits) {
        if let Some(cpu) = subject.cpu_of(wait) {
            *times.entry(cpu).or_default() += wait.wait_ns;
        }
    }
    times.into_iter().filter(|(_, time)| reaches(*time, 5, whole)).map(|(cpu, _)| cpu).collect()
}

impl Contention {
    fn of(subject: &Subject, behind: &[&Behind]) -> Self {
        let mut blame = Blame::default();
        blame.add_cpus(cpus_of(subject, behind));
        let waits = behind.iter().flat_map(|behind| &behind.waits);
        Self {
            blame,
            wait: behind.iter().map(|behind| behind.time).sum(),
            longest: waits.map(|wait| wait.wait_max_ns).max().unwrap_or_default(),
            run: subject.run(),
            ..Self::default()
        }
    }

    fn behind_others(scene: &Scene, subject: &Subject, others: &[&Behind]) -> Option<Self> {
        let holder = |behind: &Behind| behind.holder.map(|holder| &scene.subjects[holder]);
        let lost_to = |behind: &Behind| {
            let held = holder(behind).and_then(|holder| holder.row.usage.run_ns);
            behind.time.min(held.unwrap_or(behind.time))
        };
        let lost: Nanos = others.iter().map(|behind| lost_to(behind)).sum();
        let lost = lost.min(beyond_switching(subject, others).unwrap_or(lost));
        let is_long = |behind: &&&Behind| mean(behind.time, behind.count) >= LONG_PART;
        let in_long_waits = others.iter().filter(is_long).map(|behind| lost_to(behind)).sum();
        // A few long waits are stalls, until they fill much of the time.
        let least = if reaches(in_long_waits, 50, lost) { 25 } else { 10 };
        (reaches(lost, least, scene.length) && reaches(lost, 25, subject.run())).then(|| {
            let mut found = Self::of(subject, others);
            for behind in others {
                found.blame.add(Blame::of(holder(behind), behind.waits[0], lost_to(behind)));
            }
            found
        })
    }

    fn behind_itself(subject: &Subject, own: &Behind) -> Self {
        Self {
            self_inflicted: own.time.min(subject.row.usage.run_ns.unwrap_or(own.time)),
            ..Self::of(subject, &[own])
        }
    }

    /// In a recording without `wait` records, a row shows only that it waited.
    fn unrecorded(scene: &Scene, subject: &Subject) -> Option<Self> {
        let (usage, run, length) = (&subject.row.usage, subject.run(), scene.length);
        let wait =
            usage.cpu_wait().filter(|_| scene.interval.waits.is_empty() && can_suffer(subject))?
                - explained_by_quota(subject, length);
        let is_waking = mean(wait, usage.switches.unwrap_or(0)) < WAKEUP;
        (reaches(wait, 10, length) && reaches(wait, 25, run) && !is_waking).then(|| {
            // Without the holders' run times, no more can be claimed than one CPU's worth.
            let mut blame = Blame::of(None, &Wait::default(), wait.min(length.max(run)));
            blame.add_cpus(usage.runq_cpu);
            Self { blame, wait, run, ..Self::default() }
        })
    }

    fn is_self_inflicted(&self) -> bool {
        self.self_inflicted > self.blame.total
    }
}

impl Loss for Contention {
    const KIND: FindingKind = FindingKind::CpuContention;

    fn add(&mut self, later: Self) {
        self.blame.add(later.blame);
        self.self_inflicted += later.self_inflicted;
        self.wait += later.wait;
        self.longest = self.longest.max(later.longest);
        self.run += later.run;
    }

    fn cost(&self) -> Nanos {
        self.blame.total + self.self_inflicted
    }

    fn describe(&self, name: &str, _: &Row, during: Nanos) -> String {
        let Self { wait, longest, run, .. } = *self;
        let mut text = format!("{name} waited {wait} for {}", self.blame.place());
        if longest >= LONG_PART {
            text += &format!(", up to {longest} at a time,");
        }
        let [runnable, cpus] = [wait + run, run].map(|time| time.share_of(during).unwrap_or(0.0));
        let cause = match self.is_self_inflicted() {
            true if run > Nanos::ZERO => {
                format!("it has more runnable threads than CPUs, about {runnable:.0} on {cpus:.1}")
            }
            true => "it has more runnable threads than CPUs".into(),
            false => self.blame.clause(),
        };
        format!("{text} and {}; {cause}.", ran(run))
    }

    fn culprit<'a>(&'a self, who: &'a Row) -> Option<&'a Row> {
        if self.is_self_inflicted() { Some(who) } else { self.blame.culprit() }
    }
}
