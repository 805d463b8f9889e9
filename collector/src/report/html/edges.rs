//! The waits between subjects, and how much each says about an incident.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::output::split::{Part, parties};
use crate::record::{EndedBy, Finding, FindingKind, Reason, RowKind, Wait, best_name};
use crate::report::timeline::Subject;
use crate::units::{CpuId, Nanos};

/// Threads that wake each other, or time out, less often than this are taken to be parked.
const PARKED: Nanos = Nanos(200_000_000);

/// The edges of each subject: those that a finding is about, and then the most interesting.
pub type Edges<'a> = BTreeMap<Subject<'a>, Vec<Edge<'a>>>;

/// What is at the far end of an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum End<'a> {
    Subject(Subject<'a>),
    /// A timer, a device or tasks without a name. `None` if the waits do not say.
    Unnamed(Option<EndedBy>),
}

/// All waits of one subject, for one reason, with one end.
#[derive(Debug)]
pub struct Edge<'a> {
    pub from: Subject<'a>,
    pub reason: Reason,
    pub to: End<'a>,
    pub time: Nanos,
    pub count: u64,
    pub longest: Nanos,
    /// The CPU, if all waited for the same.
    pub cpu: Option<CpuId>,
    /// The record with the most time. Its system call and policy stand for all.
    pub chief: &'a Wait,
    /// A finding is about these waits.
    pub is_finding: bool,
    /// Its time, weighted by how much such a wait says about an incident.
    pub interest: Nanos,
}

impl Edge<'_> {
    /// `span` is the length of the recording.
    fn weigh(&mut self, span: Nanos) {
        let part = Part::Waiting(self.reason);
        let is_for_another = matches!(self.to, End::Subject(other) if other != self.from);
        let is_parked = !is_for_another && self.time.0 / self.count.max(1) > PARKED.0;
        let weight = match self.reason {
            _ if part.is_delay() => 1.0,
            Reason::Lock | Reason::Stopped => part.interest(),
            // An idle daemon sleeps long and seldom. A client or a convoy sleeps again and again.
            _ if self.count < 3 || is_parked => part.interest() / 20.0,
            Reason::Poll if is_for_another => part.interest() * 5.0,
            _ if is_for_another => part.interest() * 2.5,
            _ => part.interest(),
        };
        // Many threads at rest say no more than one.
        let time = if part.is_delay() { self.time } else { self.time.min(span) };
        self.interest = Nanos((time.0 as f64 * weight) as u64);
    }
}

/// Whether `wait` is a part of what `finding` reports.
fn is_about(finding: &Finding, wait: &Wait) -> bool {
    let is_meant = match (finding.kind, wait.reason) {
        (FindingKind::CpuContention | FindingKind::Stall, Reason::Cpu) => {
            let holder = best_name(wait.on_comm.as_deref(), wait.on_program.as_deref());
            holder.is_some() && holder == parties(finding)[1]
        }
        (FindingKind::QuotaThrottling, Reason::Quota) => return finding.cgroup == wait.cgroup,
        (FindingKind::Blocked, Reason::Disk) | (FindingKind::MemoryPressure, Reason::Memory) => {
            true
        }
        _ => false,
    };
    is_meant
        && Subject::of_finding(RowKind::Process, finding)
            == Subject::who_waited(RowKind::Process, wait)
}

pub fn edges<'a>(kind: RowKind, waits: &'a [Wait], findings: &[Finding], span: Nanos) -> Edges<'a> {
    let mut edges = BTreeMap::new();
    for wait in waits {
        let (from, reason, cpu) = (Subject::who_waited(kind, wait), wait.reason, wait.cpu);
        let to = Subject::waited_for(kind, wait).map_or(End::Unnamed(wait.on), End::Subject);
        let edge = edges.entry((from, reason, to)).or_insert_with(|| {
            let (time, count, longest, is_finding, interest) = Default::default();
            Edge { from, reason, to, time, count, longest, cpu, chief: wait, is_finding, interest }
        });
        edge.time += wait.wait_ns;
        edge.count = edge.count.saturating_add(wait.waits);
        edge.longest = edge.longest.max(wait.wait_max_ns);
        edge.cpu = edge.cpu.filter(|_| edge.cpu == cpu);
        edge.is_finding |= findings.iter().any(|finding| is_about(finding, wait));
        if wait.wait_ns > edge.chief.wait_ns {
            edge.chief = wait;
        }
    }
    let mut by_subject = Edges::new();
    for mut edge in edges.into_values() {
        edge.weigh(span);
        by_subject.entry(edge.from).or_default().push(edge);
    }
    for edges in by_subject.values_mut() {
        edges.sort_by_key(|edge| Reverse(edge.interest));
        // A finding gets one edge, though it can match a namesake or a wait that is still open.
        let mut marked = BTreeSet::new();
        for edge in edges.iter_mut().filter(|edge| edge.is_finding) {
            let holder = match edge.to {
                End::Subject(holder) if edge.reason == Reason::Cpu => holder.name,
                _ => None,
            };
            edge.is_finding = marked.insert((edge.reason, holder));
        }
        edges.sort_by_key(|edge| !edge.is_finding);
    }
    by_subject
}
