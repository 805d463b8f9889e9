//! Whom a finding can be about.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::reaches;
use crate::record::{Interval, Row, RowId, RowKind};
use crate::units::Nanos;

/// A row, or a group: the short-lived processes of one name and cgroup. No member of a group
/// loses enough to be noticed, yet together they can fill a host.
#[derive(Debug)]
pub struct Subject<'a> {
    /// A group's row has the identity of its first member, the sum of all, and their number.
    pub row: Cow<'a, Row>,
    pub is_group: bool,
}

impl Subject<'_> {
    /// Tells subjects apart from one interval to the next.
    pub fn id(&self) -> RowId {
        let row = &*self.row;
        match row.pid.filter(|_| !self.is_group) {
            Some(_) => row.id(RowKind::Thread),
            None => RowId::new(RowKind::Comm, (&row.comm, &row.cgroup.cgroup)),
        }
    }

    /// The row without its usage. Only a group has `processes`.
    pub fn who(&self) -> Row {
        let row = &*self.row;
        Row {
            pid: row.pid,
            tid: row.tid,
            ppid: row.ppid,
            uid: row.uid,
            comm: row.comm.clone(),
            program: row.program.clone(),
            started_at: row.started_at,
            process_key: row.process_key.clone(),
            processes: row.processes.filter(|_| self.is_group),
            cgroup: Arc::clone(&row.cgroup),
            ..Row::default()
        }
    }
}

/// The interval's processes or, in a recording without them, the rows that it has.
pub fn subjects(interval: &Interval) -> Vec<Subject<'_>> {
    let kinds =
        [RowKind::Process, RowKind::Thread, RowKind::Cgroup, RowKind::Comm, RowKind::Program];
    let rows = kinds.map(|kind| interval.rows(kind)).into_iter().find(|rows| !rows.is_empty());
    let rows = rows.unwrap_or_default();
    let mut subjects: Vec<Subject> = Vec::with_capacity(rows.len());
    let mut groups = BTreeMap::new();
    for row in rows {
        let next = subjects.len();
        let place = match is_short_lived(row, interval.interval_ns) {
            true => *groups.entry((&row.comm, &row.cgroup.cgroup, row.in_tree)).or_insert(next),
            false => next,
        };
        let Some(group) = subjects.get_mut(place) else {
            subjects.push(Subject { row: Cow::Borrowed(row), is_group: false });
            continue;
        };
        group.is_group = true;
        let sum = group.row.to_mut();
        sum.processes = Some(sum.processes.unwrap_or(1).saturating_add(1));
        let first = (sum.pid, sum.tid, sum.started_at, sum.process_key.take());
        *sum += row;
        (sum.pid, sum.tid, sum.started_at, sum.process_key) = first;
    }
    subjects
}

fn is_short_lived(row: &Row, length: Nanos) -> bool {
    let times = [row.usage.run_ns, row.usage.runq_ns, row.usage.blocked_ns];
    row.exited == Some(true) && !reaches(times.into_iter().flatten().sum(), 25, length)
}
