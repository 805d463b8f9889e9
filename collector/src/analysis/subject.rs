//! Whom a finding can be about.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::reaches;
use crate::record::{Interval, Row, RowKind};
use crate::units::Nanos;

/// A row, or a crowd: the short-lived processes of one name and cgroup. No member of a crowd
/// loses enough to be noticed, yet together they can fill a host.
#[derive(Debug)]
pub struct Subject<'a> {
    /// A crowd's row has the identity of its first member, the sum of all, and their number.
    pub row: Cow<'a, Row>,
    pub is_crowd: bool,
}

/// Tells subjects apart from one interval to the next.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SubjectKey {
    Task { pid: u32, tid: Option<u32>, birth: Option<String> },
    Group { comm: Option<String>, cgroup: Option<String> },
}

impl Subject<'_> {
    pub fn key(&self) -> SubjectKey {
        let row = &*self.row;
        match row.pid.filter(|_| !self.is_crowd) {
            Some(pid) => {
                let birth = row.process_key.as_ref().or(row.started_at.as_ref()).cloned();
                SubjectKey::Task { pid, tid: row.tid, birth }
            }
            None => SubjectKey::Group { comm: row.comm.clone(), cgroup: row.cgroup.cgroup.clone() },
        }
    }

    /// The row without its usage. Only a crowd has `processes`.
    pub fn who(&self) -> Row {
        let row = &*self.row;
        Row {
            pid: row.pid,
            tid: row.tid,
            ppid: row.ppid,
            uid: row.uid,
            comm: row.comm.clone(),
            started_at: row.started_at.clone(),
            process_key: row.process_key.clone(),
            processes: row.processes.filter(|_| self.is_crowd),
            cgroup: Arc::clone(&row.cgroup),
            ..Row::default()
        }
    }
}

/// The interval's processes or, in a recording without them, the rows that it has.
pub fn subjects(interval: &Interval) -> Vec<Subject<'_>> {
    let kinds = [RowKind::Process, RowKind::Thread, RowKind::Cgroup, RowKind::Comm];
    let rows = kinds.map(|kind| interval.rows(kind)).into_iter().find(|rows| !rows.is_empty());
    let rows = rows.unwrap_or_default();
    let mut subjects: Vec<Subject> = Vec::with_capacity(rows.len());
    let mut crowds = BTreeMap::new();
    for row in rows {
        let next = subjects.len();
        let place = match is_short_lived(row, interval.interval_ns) {
            true => *crowds.entry((&row.comm, &row.cgroup.cgroup, row.in_tree)).or_insert(next),
            false => next,
        };
        let Some(crowd) = subjects.get_mut(place) else {
            subjects.push(Subject { row: Cow::Borrowed(row), is_crowd: false });
            continue;
        };
        crowd.is_crowd = true;
        let sum = crowd.row.to_mut();
        sum.processes = Some(sum.processes.unwrap_or(1).saturating_add(1));
        sum.usage += &row.usage;
        for place in &row.places {
            match sum.places.iter_mut().find(|known| known.cpu == place.cpu) {
                Some(known) => {
                    (known.run, known.runq) = (known.run + place.run, known.runq + place.runq)
                }
                None => sum.places.push(*place),
            }
        }
    }
    subjects
}

fn is_short_lived(row: &Row, length: Nanos) -> bool {
    let times = [row.usage.run_ns, row.usage.runq_ns, row.usage.blocked_ns];
    row.exited == Some(true) && !reaches(times.into_iter().flatten().sum(), 25, length)
}
