//! The seconds in which one subject met one kind of harm, and when a log hears of them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::blame::favour;
use super::clock::limits_on;
use super::harm::{Harm, Verdict};
use super::subject::who;
use super::words::name;
use super::{millis, reaches};
use crate::record::{Evidence, Finding, FindingKind, Interval, Row, RowId, RowKind, Timestamp};
use crate::units::Nanos;

/// Past this many, members are only counted.
const MAX_MEMBERS: usize = 64;
const EVIDENCE_ROWS: usize = 3;
const EVIDENCE_WAITS: usize = 6;
/// How often a log is told that a problem lasts.
const REMINDER: Nanos = millis(60_000);
/// After this long without harm a log is told of the end, once. It may yet go on.
const LULL: Nanos = millis(1_500);

#[derive(Clone, Debug)]
pub struct Episode {
    subject: RowId,
    harm: Harm,
    members: BTreeMap<RowId, (Box<Row>, Nanos)>,
    /// Members that found no room: those that have exited, and the most that were alive at once.
    more_exited: u64,
    more_alive: u64,
    began_at: Option<Timestamp>,
    ended_at: Option<Timestamp>,
    /// Its first and last moment, on the clock of the analysis.
    first: Nanos,
    last: Nanos,
    /// The length of the seconds that counted.
    during: Nanos,
    /// The subject whose waits it caused, and the part of its own cost from those seconds.
    culprit_to: Option<(RowId, Nanos)>,
    /// Of the costliest second, with that cost.
    evidence: Option<(Box<Evidence>, Nanos)>,
    /// Once it has cost enough, it stays a finding.
    pub is_found: bool,
    writes: u64,
    /// When it was last written, on the same clock.
    written: Nanos,
}

impl Episode {
    /// `now` is the end of `interval` on the clock of the analysis.
    pub fn new(verdict: Verdict, interval: &Interval, now: Nanos) -> Self {
        let mut episode = Self {
            subject: verdict.subject,
            harm: verdict.harm.clone(),
            members: BTreeMap::new(),
            more_exited: 0,
            more_alive: 0,
            began_at: None,
            ended_at: None,
            first: now - interval.interval_ns,
            last: now,
            during: Nanos::ZERO,
            culprit_to: None,
            evidence: None,
            is_found: false,
            writes: 0,
            written: Nanos::ZERO,
        };
        episode.note(&verdict, interval, now);
        episode
    }

    pub fn extend(&mut self, verdict: Verdict, interval: &Interval, now: Nanos) {
        self.note(&verdict, interval, now);
        self.harm.add(verdict.harm);
    }

    fn note(&mut self, verdict: &Verdict, interval: &Interval, now: Nanos) {
        let (end, cost) = (interval.ts.known(), verdict.harm.cost());
        self.began_at = self.began_at.or(end.map(|end| end.before(interval.interval_ns)));
        self.ended_at = self.ended_at.max(end);
        self.last = now;
        self.during += interval.interval_ns;
        if let Some(victim) = verdict.culprit_to {
            self.culprit_to = Some((victim, self.culprit_to.map_or(cost, |(_, sum)| sum + cost)));
        }

        let mut members = verdict.members.clone();
        members.sort_by_key(|(_, part)| Reverse(*part));
        let mut more_alive = 0;
        for &(row, part) in &members {
            let id = row.id(RowKind::Process);
            if self.members.len() < MAX_MEMBERS || self.members.contains_key(&id) {
                self.members.entry(id).or_insert_with(|| (who(row).into(), Nanos::ZERO)).1 += part;
            } else if row.exited == Some(true) {
                self.more_exited += 1;
            } else {
                more_alive += 1;
            }
        }
        self.more_alive = self.more_alive.max(more_alive);

        if self.evidence.as_ref().is_none_or(|(_, worst)| cost > *worst) {
            let rows = members.iter().map(|(row, _)| *row).take(EVIDENCE_ROWS);
            let rows = rows.chain(verdict.culprits.iter().copied().take(EVIDENCE_ROWS));
            let mut waits = verdict.waits.clone();
            waits.sort_by_key(|wait| Reverse(wait.wait_ns));
            let evidence = Evidence {
                ts: interval.ts,
                interval_ns: interval.interval_ns,
                processes: rows.cloned().collect(),
                waits: waits.into_iter().take(EVIDENCE_WAITS).cloned().collect(),
            };
            self.evidence = Some((evidence.into(), cost));
        }
    }

    /// Adds the hardware's limits in `interval`, which `began` on the clock of the analysis.
    pub fn name_limits(&mut self, interval: &Interval, began: Nanos) {
        if let Harm::Slowness(slowness) = &mut self.harm
            && self.last > began
        {
            slowness.name_limits(limits_on(slowness.cpu, interval).cloned());
        }
    }

    pub fn weigh(&mut self, floor: Nanos) {
        self.is_found = self.is_found || self.harm.is_enough(floor, self.during);
    }

    /// A quarter of the run up to its last moment.
    pub fn floor_in_short_run(&self) -> Nanos {
        Nanos(self.last.0 / 4).max(millis(25))
    }

    pub fn is_over(&self, now: Nanos) -> bool {
        now - self.last >= self.harm.gap()
    }

    /// Its rank when episodes must be dropped: findings first, then the unwritten, then by cost.
    pub fn worth(&self) -> impl Ord + use<> {
        (self.is_found, self.written < self.last, self.harm.cost())
    }

    /// Whether `other` is only a symptom of what this tells.
    pub fn explains(&self, other: &Self) -> bool {
        use FindingKind::{CpuContention, Stall};
        let kinds = (self.harm.kind(), other.harm.kind());
        let is_its_culprit = other.culprit_to.is_some_and(|(victim, cost)| {
            victim == self.subject && reaches(cost, 50, other.harm.cost())
        });
        let is_its_crowding = kinds == (CpuContention, Stall)
            && self.subject == other.subject
            && reaches(self.during, 50, other.during)
            && other.favoured_culprit().is_none_or(|it| self.favoured_culprit() == Some(it));
        // If each is the other's culprit, they must not hide each other.
        let is_victim =
            self.culprit_to.is_none_or(|(_, cost)| !reaches(cost, 50, self.harm.cost()));
        self.first < other.last
            && other.first < self.last
            && (is_its_crowding
                || (matches!(kinds.0, CpuContention | Stall) && is_its_culprit && is_victim))
    }

    /// The name of a culprit that has a priority of its own, and so is a cause of its own.
    fn favoured_culprit(&self) -> Option<&str> {
        let culprit = self.harm.culprit(&self.members.values().next()?.0)?;
        favour(culprit.policy, culprit.nice).and(culprit.name())
    }

    /// Whether it was met in the latest second, and may yet become a finding.
    pub fn is_brewing(&self, now: Nanos) -> bool {
        !self.is_found && self.last == now
    }

    pub fn was_written(&self) -> bool {
        self.writes > 0
    }

    pub fn is_due(&self, now: Nanos, is_last: bool) -> bool {
        let has_paused = self.writes == 1 && now - self.last >= LULL;
        let is_stale = now - self.written >= REMINDER;
        self.written < self.last
            && (is_last || self.writes == 0 || has_paused || is_stale || self.is_over(now))
    }

    /// Marks it as up to date without writing it, so that it is never due again.
    pub fn settle(&mut self) {
        self.written = self.written.max(self.last);
    }

    /// Notes that it has been written, and adds the evidence to `finding`.
    pub fn mark_written(&mut self, now: Nanos, finding: &mut Finding) {
        (self.writes, self.written) = (self.writes + 1, now);
        let evidence = self.evidence.as_ref().map(|(evidence, _)| evidence.clone());
        finding.evidence = evidence.filter(|it| !it.processes.is_empty() || !it.waits.is_empty());
    }

    /// The chosen member that lost most. For the whole host, a row without a name.
    pub fn lead(&self, is_chosen: &dyn Fn(&Row) -> bool) -> Option<Row> {
        let chosen = self.members.values().filter(|(row, _)| is_chosen(row));
        let lead = chosen.max_by_key(|(row, part)| (*part, Reverse(row.pid)));
        lead.map(|(row, _)| Row::clone(row)).or(self.members.is_empty().then(Row::default))
    }

    pub fn finding(&self, is_chosen: &dyn Fn(&Row) -> bool) -> Option<Finding> {
        let mut who = self.lead(is_chosen)?;
        let is_alike = |row: &Row| row.program == who.program && row.comm == who.comm;
        let known = self.members.values().filter(|(row, _)| is_alike(row)).count() as u64;
        who.processes = who.pid.map(|_| known + self.more_exited + self.more_alive);
        let culprit = self.harm.culprit(&who);
        Some(Finding {
            kind: self.harm.kind(),
            cost_ns: self.harm.cost(),
            message: self.harm.describe(&name(&who), &who, self.during),
            pid: who.pid,
            cgroup: who.cgroup.cgroup.clone(),
            comm: who.comm.clone(),
            program: who.program.clone(),
            quota_cgroup: match &self.harm {
                Harm::Throttled(throttled) => throttled.ancestor.clone(),
                _ => None,
            },
            processes: who.processes,
            began_at: self.began_at,
            ended_at: self.ended_at,
            culprit_pid: culprit.and_then(|culprit| culprit.pid),
            culprit_comm: culprit.and_then(|culprit| culprit.comm.clone()),
            culprit_program: culprit.and_then(|culprit| culprit.program.clone()),
            evidence: None,
        })
    }
}
