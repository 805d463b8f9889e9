//! Why a runnable task did not run: others held the CPU, or a quota held it back.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::holders::Holders;
use super::subject::Subject;
use super::words::{about, cgroup_name, name, percent, ran};
use super::{Tally, portion, reaches};
use crate::record::{Finding, FindingKind, Interval, Row, RowId};
use crate::units::{CpuId, Nanos};

const MAX_CULPRITS: usize = 6;
const MAX_CPUS_NAMED: usize = 4;
/// The kernel books throttled time when a stretch of it ends. In intervals shorter than this it
/// often lands after the wait that it explains.
const SHORT_INTERVAL: Nanos = Nanos(500_000_000);

/// Waits for CPUs that were in use.
#[derive(Debug, Default)]
pub struct Contention {
    /// The CPU time that others got while it waited. Many threads can wait for the same second.
    pub cost: Nanos,
    /// The same for its own threads, in intervals in which nobody else was in the way.
    self_inflicted: Nanos,
    wait: Nanos,
    run: Nanos,
    /// The part of `cost` from intervals under a quota.
    under_quota: Nanos,
    /// Where it waited. `None` stands for anywhere.
    cpus: BTreeSet<Option<CpuId>>,
    culprits: Vec<Culprit>,
}

#[derive(Debug)]
struct Culprit {
    key: RowId,
    who: Row,
    /// Its part of the victim's cost.
    blame: Nanos,
}

/// Waits under a quota.
#[derive(Debug, Default)]
pub struct Throttled {
    /// Its share of the cgroup's throttling, by time waited. The shares add up to the whole.
    pub time: Nanos,
    periods: f64,
    /// The most waiting that the throttling can account for.
    explains: Nanos,
    wait: Nanos,
    run: Nanos,
    quota_pct: u64,
}

/// One interval, with what is worked out about it only if somebody waited.
pub struct Scene<'a> {
    interval: &'a Interval,
    subjects: &'a [Subject<'a>],
    holders: OnceCell<Holders>,
    cgroup_stakes: OnceCell<BTreeMap<Option<&'a str>, Nanos>>,
}

impl<'a> Scene<'a> {
    pub fn new(interval: &'a Interval, subjects: &'a [Subject<'a>]) -> Self {
        Self { interval, subjects, holders: OnceCell::new(), cgroup_stakes: OnceCell::new() }
    }

    /// Throttled time is counted per CPU and waiting per thread, so each runnable thread may have
    /// waited through all of it. In doubt, a wait is not called contention.
    fn explained_by_quota(&self, row: &Row) -> Nanos {
        let length = self.interval.interval_ns;
        let wait = row.usage.runq_ns.unwrap_or_default();
        let demand = wait + row.usage.run_ns.unwrap_or_default();
        match (row.throttled_ns, row.quota_pct) {
            (Some(throttled), _) => portion(throttled, demand.max(length), length),
            (None, Some(_)) => wait,
            (None, None) => Nanos::ZERO,
        }
    }

    pub fn contention(&self, index: usize) -> Option<Contention> {
        let row = &*self.subjects[index].row;
        let length = self.interval.interval_ns;
        let run = row.usage.run_ns.unwrap_or_default();
        let matters = |lost| reaches(lost, 10, length) && reaches(lost, 25, run);
        let wait = row.usage.runq_ns.filter(|&wait| matters(wait))? - self.explained_by_quota(row);
        if !matters(wait) {
            return None;
        }
        let holders = self.holders.get_or_init(|| Holders::new(self.interval, self.subjects));
        let held = holders.in_the_way_of(index, row, wait);
        let mut found = Contention { wait, run, cpus: held.cpus, ..Contention::default() };
        if matters(held.by_others) {
            found.cost = held.by_others;
            found.under_quota = row.quota_pct.map_or(Nanos::ZERO, |_| found.cost);
            let culprit = |(index, blame): (usize, Nanos)| {
                let subject = &self.subjects[index];
                Culprit { key: subject.id(), who: subject.who(), blame }
            };
            found.culprits = held.blame.into_iter().take(MAX_CULPRITS).map(culprit).collect();
        } else if reaches(wait + run, 125, length) && reaches(run, 50, length) {
            // Only several threads can be runnable for longer than the interval.
            found.self_inflicted = wait.min(run);
        } else {
            // The CPUs were free: this is the time that a wakeup takes, or a quota that is hidden.
            return None;
        }
        Some(found)
    }

    pub fn throttled(&self, index: usize) -> Option<Throttled> {
        let row = &*self.subjects[index].row;
        let length = self.interval.interval_ns;
        let (throttled, wait) = (row.throttled_ns?, row.usage.runq_ns?);
        let is_short = length < SHORT_INTERVAL;
        // Throttling that is booked late can land where the task already runs again.
        let stake = |row: &Row| {
            let run = row.usage.run_ns.filter(|_| is_short);
            row.usage.runq_ns.unwrap_or_default() + run.unwrap_or_default()
        };
        if throttled == Nanos::ZERO && !(is_short && reaches(wait, 10, length)) {
            return None;
        }
        let stakes = self.cgroup_stakes.get_or_init(|| {
            let mut stakes = BTreeMap::new();
            for row in self.subjects.iter().map(|subject| &*subject.row) {
                *stakes.entry(row.cgroup.cgroup.as_deref()).or_default() += stake(row);
            }
            stakes
        });
        let all_stakes = stakes[&row.cgroup.cgroup.as_deref()];
        let explains = self.explained_by_quota(row);
        Some(Throttled {
            time: portion(throttled, stake(row), all_stakes),
            periods: row.throttled_periods.unwrap_or(0) as f64 * stake(row).share_of(all_stakes)?,
            explains: if is_short { explains } else { explains.min(wait) },
            wait,
            run: row.usage.run_ns.unwrap_or_default(),
            quota_pct: row.quota_pct.unwrap_or(0),
        })
    }
}

impl Contention {
    pub fn add(&mut self, other: Self) {
        self.cost += other.cost;
        self.self_inflicted += other.self_inflicted;
        self.wait += other.wait;
        self.run += other.run;
        self.under_quota += other.under_quota;
        self.cpus.extend(other.cpus);
        if self.cpus.len() > MAX_CPUS_NAMED {
            self.cpus = [None].into();
        }
        for culprit in other.culprits {
            match self.culprits.iter_mut().find(|known| known.key == culprit.key) {
                Some(known) => known.blame += culprit.blame,
                None => self.culprits.push(culprit),
            }
        }
        self.culprits.sort_by_key(|culprit| Reverse(culprit.blame));
        // Twice as many as an interval brings, so that a newcomer has room to catch up.
        self.culprits.truncate(2 * MAX_CULPRITS);
    }

    fn plight(&self, who: &Row) -> String {
        let cpus: Option<Vec<String>> =
            self.cpus.iter().map(|cpu| Some(cpu.as_ref()?.to_string())).collect();
        let place = match cpus.as_deref() {
            None | Some([]) => "a CPU".into(),
            Some([cpu]) => format!("CPU {cpu}"),
            Some(cpus) => format!("CPUs {}", cpus.join(",")),
        };
        format!("{} waited {} for {place} and {}", name(who), self.wait, ran(self.run))
    }

    fn finding(&self, who: &Row, cost: Nanos) -> Finding {
        let named: Vec<&Culprit> =
            self.culprits.iter().take(3).filter(|c| reaches(c.blame, 10, self.cost)).collect();
        let share = |(place, culprit): (usize, &&Culprit)| {
            let (name, share) = (name(&culprit.who), percent(culprit.blame, self.cost));
            if place == 0 {
                format!("{name} caused {share} of that")
            } else {
                format!("{name} {share}")
            }
        };
        let holders = match self.culprits.first() {
            _ if !named.is_empty() => {
                named.iter().enumerate().map(share).collect::<Vec<_>>().join(", ")
            }
            Some(first) if reaches(first.blame, 1, self.cost) => {
                format!("no listed task caused a tenth of that, {} the most", name(&first.who))
            }
            _ => "the tasks that ran instead are not listed".into(),
        };
        let message = format!("{}; {holders}.", self.plight(who));
        Finding {
            culprit_pid: named.first().and_then(|culprit| culprit.who.pid),
            culprit_comm: named.first().and_then(|culprit| culprit.who.comm.clone()),
            ..about(who, FindingKind::CpuContention, cost, message)
        }
    }

    fn finding_against_itself(&self, who: &Row) -> Finding {
        let message = format!("{}; it has more runnable threads than CPUs.", self.plight(who));
        Finding {
            culprit_pid: who.pid,
            culprit_comm: who.comm.clone(),
            ..about(who, FindingKind::CpuContention, self.self_inflicted, message)
        }
    }
}

impl Throttled {
    pub fn add(&mut self, other: Self) {
        self.time += other.time;
        self.periods += other.periods;
        self.explains += other.explains;
        self.wait += other.wait;
        self.run += other.run;
        self.quota_pct = other.quota_pct;
    }
}

/// The findings of both kinds. Each needs a view of all subjects.
pub(super) fn findings(
    tallies: &BTreeMap<RowId, Box<Tally>>,
    is_chosen: &dyn Fn(&Row) -> bool,
    floor: Nanos,
) -> Vec<Finding> {
    let chosen = || tallies.iter().filter(|(_, tally)| is_chosen(&tally.who));
    let mut findings = Vec::new();
    let mut blamed = BTreeSet::<&RowId>::new();
    let mut crowded = Vec::new();
    for (key, tally) in chosen() {
        let Tally { who, contention, throttled, .. } = &**tally;
        // Throttling that was booked late takes back what looked like contention at the time.
        let cost =
            match throttled.explains > Nanos::ZERO && throttled.wait >= contention.under_quota {
                true => {
                    let unexplained = throttled.wait - throttled.explains;
                    contention.cost - (contention.under_quota - unexplained)
                }
                false => contention.cost,
            };
        if cost >= floor && reaches(cost, 25, contention.cost) {
            blamed.extend(contention.culprits.first().map(|culprit| &culprit.key));
            findings.push(contention.finding(who, cost));
        } else if contention.self_inflicted >= floor && throttled.time < floor {
            crowded.push((key, contention.finding_against_itself(who)));
        }
    }
    // A hog is named in its victim's finding. That it also trips over itself matters less.
    findings.extend(crowded.into_iter().filter(|(key, _)| !blamed.contains(key)).map(|(_, f)| f));

    let mut cgroups: BTreeMap<_, Vec<&Tally>> = BTreeMap::new();
    for tally in tallies.values().filter(|tally| tally.throttled.time > Nanos::ZERO) {
        cgroups.entry(&tally.who.cgroup.cgroup).or_default().push(tally);
    }
    findings.extend(cgroups.values().filter_map(|all| quota_finding(all, is_chosen, floor)));
    findings
}

/// One finding for a cgroup, which names the chosen member that waited longest.
fn quota_finding(
    members: &[&Tally],
    is_chosen: &dyn Fn(&Row) -> bool,
    floor: Nanos,
) -> Option<Finding> {
    let chosen = || members.iter().filter(|member| is_chosen(&member.who));
    let Tally { who, throttled, .. } = chosen().max_by_key(|member| member.throttled.wait)?;
    let time: Nanos = members.iter().map(|member| member.throttled.time).sum();
    let periods: f64 = members.iter().map(|member| member.throttled.periods).sum();
    let cost = time.min(chosen().map(|member| member.throttled.wait).sum());
    (cost >= floor).then(|| {
        let Throttled { wait, run, quota_pct, .. } = throttled;
        let quota = if *quota_pct > 0 { format!(" of {quota_pct}%") } else { String::new() };
        let periods = if periods >= 1.5 { format!(" in {periods:.0} periods") } else { String::new() };
        let (cgroup, member) = (cgroup_name(who), name(who));
        let member = if member == cgroup { "it" } else { &member };
        let message = format!(
            "A CPU quota{quota} throttled {cgroup} for {time}{periods}; {member} waited {wait} and {}.", ran(*run)
        );
        about(who, FindingKind::QuotaThrottling, cost, message)
    })
}
