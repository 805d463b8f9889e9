//! A host's subjects: what each is called, and which of them matter.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use crate::output::split::{Split, parties};
use crate::record::{Finding, Row, RowId, RowKind};
use crate::report::HostReport;
use crate::report::timeline::Subject;
use crate::text::plain;
use crate::units::Nanos;

/// A subject that no finding names is shown if it is this share of the most interesting one.
const NOTABLE: f64 = 0.03;

pub struct Cast<'a> {
    /// What the report's rows are.
    pub kind: RowKind,
    pids: BTreeMap<Subject<'a>, BTreeSet<u32>>,
    /// The subjects of the findings and their culprits, costliest first.
    pub named: Vec<Subject<'a>>,
    /// The time of each subject in all columns.
    pub totals: HashMap<RowId, Split>,
}

impl<'a> Cast<'a> {
    pub fn new(host: &'a HostReport) -> Self {
        let kind = host.rows.keys().next().copied().unwrap_or_default();
        let rows = || host.rows.get(&kind).into_iter().flatten();
        let mut pids = BTreeMap::<_, BTreeSet<_>>::new();
        let in_waits = host.waits.iter().flat_map(|wait| {
            let other = Subject::waited_for(kind, wait).map(|other| (other, wait.on_pid));
            other.into_iter().chain([(Subject::who_waited(kind, wait), wait.pid)])
        });
        for (subject, pid) in
            rows().map(|row| (Subject::of_row(kind, row), row.pid)).chain(in_waits)
        {
            pids.entry(subject).or_default().extend(pid);
        }
        let mut totals = HashMap::<_, Split>::default();
        for (id, cell) in host.timeline.columns().into_iter().flat_map(|column| &column.subjects) {
            *totals.entry(*id).or_default() += &cell.split;
        }
        let mut cast = Self { kind, pids, named: Vec::new(), totals };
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

    fn interest(&self, subject: Subject) -> Nanos {
        self.totals.get(&subject.id()).map(Split::interest).unwrap_or_default()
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
        let name = plain(subject.name.or(subject.cgroup).unwrap_or("unnamed")).into_owned();
        let pids = self.pids.get(&subject);
        let which = pids.and_then(|pids| match pids.len() {
            0 | 1 => Some(format!("pid {}", pids.first()?)),
            count => Some(format!("{count} processes")),
        });
        (name, which)
    }

    pub fn full_label(&self, subject: Subject) -> String {
        match self.label(subject) {
            (name, Some(which)) => format!("{name} ({which})"),
            (name, None) => name,
        }
    }
}
