//! Findings: what cost time, who paid and who caused it.
//!
//! Each interval is judged alone, so that a short incident is not averaged away in a long
//! recording. What it cost is added up by subject, and a sum that matters becomes a finding.

mod clock;
mod holders;
mod host;
mod subject;
mod symptoms;
#[cfg(test)]
mod tests;
mod waiting;
mod words;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use self::clock::{Clocks, Slowness};
use self::host::HostTally;
use self::subject::{Subject, subjects};
use self::symptoms::{Blocked, Steal, Storm};
use self::waiting::{Contention, Scene, Throttled};
pub use self::words::{kind_name, name, write_findings};
use crate::record::{Finding, FindingKind, Interval, Row, RowId, Start};
use crate::units::Nanos;

/// Past this many subjects, the half that lost least is forgotten.
const MAX_SUBJECTS: usize = 512;
/// The costliest findings of each kind are kept, so that one kind cannot bury another.
const MAX_PER_KIND: usize = 10;

/// Collects the evidence of one host's intervals, in bounded memory.
#[derive(Debug, Default)]
pub struct Analysis {
    /// The length of all intervals.
    span: Nanos,
    /// Without a `start`, PIDs are taken to be the host's.
    has_nested_pids: bool,
    clocks: Clocks,
    host: HostTally,
    tallies: BTreeMap<RowId, Box<Tally>>,
}

/// What one subject lost.
#[derive(Debug, Default)]
struct Tally {
    who: Row,
    contention: Contention,
    throttled: Throttled,
    steal: Steal,
    slowness: Slowness,
    blocked: Blocked,
    storm: Storm,
}

impl Tally {
    fn weight(&self) -> Nanos {
        let Self { contention, throttled, steal, slowness, blocked, storm, .. } = self;
        contention.cost + throttled.time + steal.cost + slowness.cost + blocked.cost + storm.during
    }
}

impl Analysis {
    pub fn start(&mut self, start: &Start) {
        self.has_nested_pids = start.has_nested_pids();
        self.clocks.nominal = start.nominal_mhz;
    }

    pub fn add(&mut self, interval: &Interval) {
        let length = interval.interval_ns;
        if length == Nanos::ZERO {
            return;
        }
        self.forget_the_least();
        self.span += length;
        let subjects = subjects(interval);
        self.host.add(interval, &subjects);
        self.clocks.observe(interval, &subjects);
        let scene = Scene::new(interval, &subjects);
        for (index, subject) in subjects.iter().enumerate() {
            let row = &*subject.row;
            // Kernel threads wait for devices as their job, and some do so for ever.
            let is_kernel_thread = !self.has_nested_pids && row.ppid == Some(2);
            let contention = scene.contention(index);
            let throttled = scene.throttled(index);
            let steal = Steal::judge(row, length);
            let slowness = self.clocks.judge(row, interval);
            let blocked = Blocked::judge(row, length).filter(|_| !is_kernel_thread);
            let storm = Storm::judge(row, length);
            macro_rules! tally {
                ($($kind:ident)*) => {
                    if $($kind.is_some())||* {
                        let tally = self.tally(subject);
                        $(if let Some(part) = $kind { tally.$kind.add(part) })*
                    }
                };
            }
            tally!(contention throttled steal slowness blocked storm);
        }
    }

    fn tally(&mut self, subject: &Subject) -> &mut Tally {
        let tally = self.tallies.entry(subject.id()).or_default();
        let earlier = tally.who.processes.filter(|_| subject.is_group);
        tally.who = subject.who();
        if let (Some(count), Some(earlier)) = (&mut tally.who.processes, earlier) {
            *count += earlier;
        }
        tally
    }

    fn forget_the_least(&mut self) {
        if self.tallies.len() > MAX_SUBJECTS {
            let mut tallies: Vec<_> = std::mem::take(&mut self.tallies).into_iter().collect();
            tallies.sort_by_key(|(_, tally)| Reverse(tally.weight()));
            self.tallies = tallies.into_iter().take(MAX_SUBJECTS / 2).collect();
        }
    }

    /// Costliest first.
    pub fn findings(&self) -> Vec<Finding> {
        self.findings_about(|_| true)
    }

    /// The findings about the rows that `is_chosen` accepts, and those about the whole host.
    /// It is shown who a row is, not its usage. A culprit can be anyone.
    pub fn findings_about(&self, is_chosen: impl Fn(&Row) -> bool) -> Vec<Finding> {
        let floor = self.floor();
        let mut findings = self.host.findings(floor);
        findings.extend(waiting::findings(&self.tallies, &is_chosen, floor));
        for tally in self.tallies.values().filter(|tally| is_chosen(&tally.who)) {
            let who = &tally.who;
            findings.extend(tally.steal.finding(who, floor));
            findings.extend(tally.slowness.finding(who, floor));
            findings.extend(tally.blocked.finding(who, floor));
            findings.extend(tally.storm.finding(who, floor));
        }
        rank(&mut findings);
        findings
    }

    /// The least time that is worth a finding: 5 % of all intervals, within 25 ms to 2 s.
    fn floor(&self) -> Nanos {
        Nanos((self.span.0 / 20).clamp(25_000_000, 2_000_000_000))
    }
}

/// Puts the costliest first, and keeps the first few of each kind.
pub fn rank(findings: &mut Vec<Finding>) {
    findings.sort_by_key(|finding| (Reverse(finding.cost_ns), finding.kind, finding.pid));
    let mut counts = BTreeMap::<FindingKind, usize>::new();
    findings.retain(|finding| {
        let count = counts.entry(finding.kind).or_default();
        *count += 1;
        *count <= MAX_PER_KIND
    });
}

/// Whether `part` is more than nothing, and at least `percent` % of `whole`.
fn reaches(part: Nanos, percent: u64, whole: Nanos) -> bool {
    part > Nanos::ZERO && u128::from(part.0) * 100 >= u128::from(whole.0) * u128::from(percent)
}

/// `amount × part / whole`, or nothing if `whole` is zero.
fn portion(amount: Nanos, part: Nanos, whole: Nanos) -> Nanos {
    Nanos(crate::units::mul_div(amount.0, part.0, whole.0).unwrap_or(0))
}
