//! Time for which a CPU quota held a cgroup back.

use std::collections::BTreeMap;

use super::harm::{Loss, Verdict};
use super::subject::{Scene, Subject};
use super::words::{cgroup_name, percent};
use super::{portion, reaches};
use crate::record::{FindingKind, Reason, Row, RowId, RowKind};
use crate::units::Nanos;

#[derive(Clone, Debug, Default)]
pub struct Throttled {
    /// The throttled time, but no more than its tasks waited.
    cost: Nanos,
    /// The time in which its threads ran or wanted to.
    runnable: Nanos,
    throttled_periods: u64,
    periods: u64,
    quota_pct: Option<u64>,
    /// The cgroup that has the quota, if that is an ancestor of its tasks' own.
    pub ancestor: Option<String>,
}

/// Every row repeats the figures of its cgroup, so they must not be added.
fn of_cgroup<T: Ord>(subject: &Subject, figure: impl Fn(&Row) -> Option<T>) -> Option<T> {
    subject.members.iter().filter_map(|row| figure(row)).max()
}

fn quota_waits(subject: &Subject) -> Nanos {
    subject.waits_in(Reason::Quota).map(|wait| wait.wait_ns).sum()
}

/// The most waiting that a quota can account for. Throttled time is counted per CPU and waiting
/// per thread, so each runnable thread may have waited through all of it.
pub fn explained_by_quota(subject: &Subject, length: Nanos) -> Nanos {
    let wait = subject.row.usage.runq_ns.unwrap_or_default();
    let by_rows = match (of_cgroup(subject, |row| row.throttled_ns), subject.row.quota_pct) {
        (Some(throttled), _) => portion(throttled, (wait + subject.run()).max(length), length),
        (None, Some(_)) if subject.waits.is_empty() => wait,
        (None, _) => Nanos::ZERO,
    };
    by_rows.min(wait).max(quota_waits(subject))
}

impl Throttled {
    /// One verdict for each cgroup that has a quota.
    pub fn judge<'a>(scene: &'a Scene) -> Vec<Verdict<'a>> {
        let mut cgroups = BTreeMap::<RowId, Vec<&Subject>>::new();
        for subject in &scene.subjects {
            if subject.row.throttled_ns > Some(Nanos::ZERO) || quota_waits(subject) > Nanos::ZERO {
                let path = subject.row.quota_path();
                cgroups.entry(RowId::new(RowKind::Cgroup, path)).or_default().push(subject);
            }
        }
        let judge = |(id, subjects): (RowId, Vec<&'a Subject>)| {
            let all = || subjects.iter().copied();
            let count = |figure: fn(&Row) -> Option<u64>| {
                all().filter_map(|it| of_cgroup(it, figure)).max()
            };
            let in_rows: Nanos = all().filter_map(|subject| subject.row.usage.runq_ns).sum();
            let wait = in_rows.max(all().map(quota_waits).sum());
            let throttled =
                count(|row| row.throttled_ns.map(|time| time.0)).filter(|&time| time > 0);
            let cost = throttled.map_or(all().map(quota_waits).sum(), Nanos).min(wait);
            reaches(cost, 2, scene.length).then(|| {
                let harm = Self {
                    cost,
                    runnable: wait + all().map(Subject::run).sum(),
                    throttled_periods: count(|row| row.throttled_periods).unwrap_or(0),
                    periods: count(|row| row.quota_periods).unwrap_or(0),
                    quota_pct: count(|row| match row.quota_cgroup {
                        Some(_) => row.ancestor_quota_pct,
                        None => row.quota_pct,
                    }),
                    ancestor: all().find_map(|subject| subject.row.quota_cgroup.clone()),
                };
                let members = all().flat_map(|subject| match subject.row.usage.runq_ns {
                    Some(_) => subject.sharing(|row| row.usage.runq_ns),
                    // A process that a wait names says more than the row of its cgroup.
                    None => vec![(&*subject.row, wait + quota_waits(subject))],
                });
                let waits = all().flat_map(|subject| subject.waits_in(Reason::Quota)).collect();
                Verdict { waits, ..Verdict::new(id, harm, members.collect()) }
            })
        };
        cgroups.into_iter().filter_map(judge).collect()
    }
}

impl Loss for Throttled {
    const KIND: FindingKind = FindingKind::QuotaThrottling;

    fn add(&mut self, later: Self) {
        self.cost += later.cost;
        self.runnable += later.runnable;
        self.throttled_periods = self.throttled_periods.saturating_add(later.throttled_periods);
        self.periods = self.periods.saturating_add(later.periods);
        self.quota_pct = later.quota_pct.or(self.quota_pct);
        self.ancestor = later.ancestor.or(self.ancestor.take());
    }

    fn cost(&self) -> Nanos {
        self.cost
    }

    fn describe(&self, name: &str, who: &Row, during: Nanos) -> String {
        let Self { cost, runnable, throttled_periods, periods, quota_pct, .. } = *self;
        let quota = quota_pct.map(|percent| format!(" of {percent}%")).unwrap_or_default();
        let cgroup = match &self.ancestor {
            // A pod's own quota lies above its containers, and is best known by the pod's name.
            Some(path) if who.cgroup.pod_uid.is_none() => format!("cgroup {path}"),
            _ => cgroup_name(who),
        };
        let periods = match (throttled_periods, periods) {
            (0, _) => String::new(),
            (some, all) if some <= all => {
                format!(", in {} of its {all} periods", percent(Nanos(some), Nanos(all)))
            }
            (some, _) => format!(", in {some} periods"),
        };
        let threads = match runnable.share_of(during).unwrap_or(0.0) {
            ..1.5 => "on average one thread".into(),
            threads => format!("on average {threads:.0} threads"),
        };
        let lead = if name == cgroup { String::new() } else { format!(", and {name} waited most") };
        format!(
            "A CPU quota{quota} throttled {cgroup} for {cost}{periods}; {threads} spent it{lead}."
        )
    }
}
