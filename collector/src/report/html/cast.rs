//! A host's subjects: what each is called, and which of them matter.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::edges::{Edges, End, edges};
use crate::output::split::{Part, Split, parties};
use crate::record::{Finding, Reason, Row, RowId, RowKind};
use crate::report::HostReport;
use crate::report::timeline::Subject;
use crate::text::plain;
use crate::units::Nanos;

/// A subject that no finding names is shown if it is this share of the most interesting one.
const NOTABLE: f64 = 0.05;

pub struct Cast<'a> {
    pub kind: RowKind,
    /// The length of what was recorded.
    pub span: Nanos,
    pub edges: Edges<'a>,
    interests: HashMap<Subject<'a>, Nanos>,
    pids: BTreeMap<Subject<'a>, BTreeSet<u32>>,
    /// The subjects of the findings and their culprits, costliest first.
    pub named: Vec<Subject<'a>>,
    /// The time of each subject in all columns.
    pub totals: HashMap<RowId, Split>,
}

impl<'a> Cast<'a> {
    /// The subjects that go with rows of `kind`.
    pub fn new(host: &'a HostReport, kind: RowKind) -> Self {
        let rows = || host.rows.get(&kind).into_iter().flatten();
        let mut pids = BTreeMap::<_, BTreeSet<_>>::new();
        let in_waits = host.waits.iter().flat_map(|wait| {
            let other = Subject::waited_for(kind, wait).map(|other| (other, wait.on_pid));
            other.into_iter().chain([(Subject::who_waited(kind, wait), wait.pid)])
        });
        for (subject, pid) in
            rows().map(|row| (Subject::of_row(kind, row), row.pid)).chain(in_waits)
        {
            pids.entry(subject).or_default().extend(pid.filter(|_| !kind.is_group()));
        }
        let mut totals = HashMap::<_, Split>::default();
        for (id, cell) in host.timeline.columns().into_iter().flat_map(|column| &column.subjects) {
            *totals.entry(*id).or_default() += &cell.split;
        }
        let span = host.length.max(host.commands.iter().map(|command| command.real_ns).sum());
        let edges = edges(kind, &host.waits, &host.findings, span);
        // Only the waits tell a sleep that is part of some work from that of a parked thread.
        let is_plain = |part: Part| !part.is_rest() || part == Part::Waiting(Reason::Stopped);
        let own = |who: &Subject| totals.get(&who.id()).map(|split| split.interest(is_plain));
        let mut interests: HashMap<_, _> =
            pids.keys().map(|who| (*who, own(who).unwrap_or_default())).collect();
        for edge in edges.values().flatten().filter(|edge| !is_plain(Part::Waiting(edge.reason))) {
            *interests.entry(edge.from).or_default() += edge.interest;
            if let End::Subject(other) = edge.to
                && other != edge.from
            {
                *interests.entry(other).or_default() += edge.interest;
            }
        }
        let mut cast = Self { kind, span, edges, interests, pids, named: Vec::new(), totals };
        for finding in &host.findings {
            let [_, name] = parties(finding);
            let culprit = cast.most_interesting(|subject, pids| match finding.culprit_pid {
                Some(pid) => pids.contains(&pid),
                None => name.is_some() && subject.name == name,
            });
            for subject in cast.victim(finding).into_iter().chain(culprit) {
                if !cast.named.contains(&subject) {
                    cast.named.push(subject);
                }
            }
        }
        cast
    }

    fn interest(&self, subject: Subject<'a>) -> Nanos {
        self.interests.get(&subject).copied().unwrap_or_default()
    }

    fn most_interesting(
        &self,
        is_meant: impl Fn(Subject, &BTreeSet<u32>) -> bool,
    ) -> Option<Subject<'a>> {
        let meant = self.pids.iter().filter(|(subject, pids)| is_meant(**subject, pids));
        meant.map(|(&subject, _)| subject).max_by_key(|&subject| self.interest(subject))
    }

    /// Whom a finding is about. One about a cgroup is about the subject that matters most there.
    pub fn victim(&self, finding: &Finding) -> Option<Subject<'a>> {
        let own = Subject::of_finding(self.kind, finding);
        let is_cgroup = own.name.is_none() && own.cgroup.is_some();
        self.most_interesting(|subject, _| subject == own).or_else(|| {
            self.most_interesting(|subject, pids| match finding.pid {
                Some(pid) => pids.contains(&pid),
                None => is_cgroup && subject.cgroup == own.cgroup,
            })
        })
    }

    /// Whether a finding names the subject that `row` belongs to.
    pub fn names(&self, row: &Row) -> bool {
        self.named.contains(&Subject::of_row(self.kind, row))
    }

    /// Up to `count` subjects to draw over time: those that findings name, then the other notable.
    pub fn leading(&self, count: usize) -> Vec<Subject<'a>> {
        let mut others: Vec<_> = self.pids.keys().map(|&who| (self.interest(who), who)).collect();
        others.sort_by_key(|&(interest, _)| Reverse(interest));
        let most = others.first().map(|&(interest, _)| interest).unwrap_or_default();
        others.retain(|(interest, who)| {
            interest.share_of(most) >= Some(NOTABLE) && !self.named.contains(who)
        });
        let all = self.named.iter().copied().chain(others.into_iter().map(|(_, who)| who));
        all.filter(|who| self.totals.contains_key(&who.id())).take(count).collect()
    }

    /// A subject's name, and what tells it from its namesakes.
    pub fn label(&self, subject: Subject) -> (String, Option<String>) {
        let name = match (subject.name, subject.cgroup) {
            (None, Some(path)) => format!("cgroup {}", plain(path)),
            (name, _) => plain(name.unwrap_or("unnamed")).into_owned(),
        };
        let pids = self.pids.get(&subject);
        let which = pids.and_then(|pids| match pids.len() {
            0 | 1 => Some(format!("pid {}", pids.first()?)),
            count => Some(format!("{count} processes")),
        });
        (name, which)
    }

    pub fn is_one_process(&self, subject: Subject) -> bool {
        self.pids.get(&subject).is_some_and(|pids| pids.len() == 1)
    }

    pub fn full_label(&self, subject: Subject) -> String {
        match self.label(subject) {
            (name, Some(which)) => format!("{name} ({which})"),
            (name, None) => name,
        }
    }
}
