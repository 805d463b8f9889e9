//! The edges between subjects that are worth drawing.

use std::collections::BTreeMap;

use crate::output::split::Part;
use crate::record::{EndedBy, Policy, Reason, RowKind, Wait};
use crate::report::timeline::Subject;
use crate::units::Nanos;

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
    /// The record with the most time. Its system call, CPU and policy stand for all.
    pub chief: &'a Wait,
}

impl Edge<'_> {
    /// The time that it waited, weighted by how much such a wait says about an incident.
    pub fn interest(&self) -> f64 {
        let part = Part::Waiting(self.reason);
        let weight = match (self.reason, self.to) {
            _ if part.is_delay() => 1.0,
            (Reason::Lock | Reason::Stopped, _) => part.interest(),
            // An idle daemon sleeps long and seldom. A client or a convoy sleeps again and again.
            _ if self.count < 3 => part.interest() / 10.0,
            (Reason::Poll, End::Subject(_)) => part.interest() * 5.0,
            _ => part.interest(),
        };
        self.time.0 as f64 * weight
    }

    /// The policy of the one that held the CPU, if that explains the wait.
    pub fn policy(&self) -> Option<Policy> {
        self.chief.on_policy.filter(|_| self.reason == Reason::Cpu)
    }
}

/// The edges of each subject, most interesting first.
pub fn edges(kind: RowKind, waits: &[Wait]) -> BTreeMap<Subject<'_>, Vec<Edge<'_>>> {
    let mut edges = BTreeMap::new();
    for wait in waits {
        let (from, reason) = (Subject::who_waited(kind, wait), wait.reason);
        let to = Subject::waited_for(kind, wait).map_or(End::Unnamed(wait.on), End::Subject);
        let edge = edges.entry((from, reason, to)).or_insert_with(|| {
            let (time, count, longest) = Default::default();
            Edge { from, reason, to, time, count, longest, chief: wait }
        });
        edge.time += wait.wait_ns;
        edge.count = edge.count.saturating_add(wait.waits);
        edge.longest = edge.longest.max(wait.wait_max_ns);
        if wait.wait_ns > edge.chief.wait_ns {
            edge.chief = wait;
        }
    }
    let mut by_subject = BTreeMap::<_, Vec<Edge>>::new();
    edges.into_values().for_each(|edge| by_subject.entry(edge.from).or_default().push(edge));
    for edges in by_subject.values_mut() {
        edges.sort_by(|a, b| b.interest().total_cmp(&a.interest()));
    }
    by_subject
}
