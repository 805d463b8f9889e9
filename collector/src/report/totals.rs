//! Adds up the rows of one run.

use std::collections::hash_map::Entry;
use std::mem::{replace, swap};
use std::sync::Arc;

use foldhash::HashMap;

use super::coverage::{Coverage, Presence, Slot};
use crate::record::{CgroupKeys, Filter, Row, RowId, RowKind, Timestamp};
use crate::units::Nanos;

/// The kind of row that was recorded, and the kind that it is added to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Conversion {
    pub from: RowKind,
    pub to: RowKind,
}

impl Conversion {
    /// The best way to get rows of kind `by` from those that `is_recorded`. Asking for processes
    /// is the default, so a recording of groups answers that with its groups. Rows that `filter` can
    /// judge come first.
    pub fn choose(
        by: RowKind,
        filter: &Filter,
        is_recorded: impl Fn(RowKind) -> bool,
    ) -> Option<Self> {
        use RowKind::{Cgroup, Comm, Process, Program, Thread};
        let ways: &[_] = match by {
            Process => {
                &[(Process, by), (Thread, by), (Cgroup, Cgroup), (Comm, Comm), (Program, Program)]
            }
            Thread => &[(Thread, by)],
            Comm | Program | Cgroup => &[(by, by), (Process, by), (Thread, by)],
        };
        let ways = ways.iter().filter(|(from, _)| is_recorded(*from));
        ways.min_by_key(|(from, _)| !filter.can_judge(*from)).map(|&(from, to)| Self { from, to })
    }

    /// Several rows of one interval can go into one total.
    pub fn merges(self) -> bool {
        self.from != self.to
    }
}

/// The totals of one run. Memory grows with the number of tasks, not of intervals.
#[derive(Debug, Default)]
pub struct Totals {
    /// In the order of their first rows.
    totals: Vec<Total>,
    places: HashMap<RowId, usize>,
    /// The group that counts each process. One that was in several cgroups has an entry for each.
    members: HashMap<(RowId, Option<RowId>), RowId>,
    coverage: Coverage,
    slot: Slot,
    /// Counts intervals and repetitions.
    round: u64,
}

#[derive(Debug)]
struct Total {
    id: RowId,
    row: Row,
    presence: Presence,
    /// The last round with a row, and the last with a row that was not of another cgroup.
    round: u64,
    own_round: Option<u64>,
    /// The last round whose throttling was added. Every task of a cgroup repeats the same figure.
    throttled_round: Option<u64>,
    /// Its cgroups with their quotas and its time in them, once it has been in a second.
    cgroups: Vec<(Arc<CgroupKeys>, QuotaKeys, Nanos)>,
}

/// `quota_pct` and `quota_cgroup`.
type QuotaKeys = (Option<u64>, Option<String>);

impl Total {
    fn book_cgroup(&mut self, part: &Row) {
        let stay = |row: &Row| {
            let time = row.usage.run_ns.into_iter().chain(row.usage.runq_ns).sum();
            (Arc::clone(&row.cgroup), (row.quota_pct, row.quota_cgroup.clone()), time)
        };
        if self.cgroups.is_empty() {
            if self.row.cgroup.cgroup == part.cgroup.cgroup {
                return;
            }
            self.cgroups.push(stay(&self.row));
        }
        let (keys, quota, time) = stay(part);
        match self.cgroups.iter_mut().find(|(known, ..)| known.cgroup == keys.cgroup) {
            Some(known) => *known = (keys, quota, known.2 + time),
            None => self.cgroups.push((keys, quota, time)),
        }
    }

    /// A filter can leave a process only its rows in other cgroups, and so no idle time.
    fn end_round(&mut self) {
        if self.own_round != Some(self.round) {
            (self.row.usage.idle_ns, self.row.other_cgroup) = (None, None);
        }
    }
}

impl Totals {
    /// Begins an interval. `complete` is its length if every active task has a row, or else zero.
    pub fn begin(&mut self, seq: u64, complete: Nanos) {
        self.slot = self.coverage.add(seq, complete);
        self.round += 1;
    }

    pub fn len(&self) -> usize {
        self.totals.len()
    }

    /// Follows the totals of one repetition of a command.
    pub fn end_repetition(&mut self) {
        self.round += 1;
    }

    /// Returns whether `group` did not count `process` yet. It counts under its last name alone.
    fn join(&mut self, process: RowId, group: RowId) -> bool {
        let cgroup = (group.kind == RowKind::Cgroup).then_some(group);
        let earlier = self.members.insert((process, cgroup), group);
        let left = earlier.filter(|&earlier| earlier != group).and_then(|it| self.places.get(&it));
        if let Some(count) = left.and_then(|&place| self.totals[place].row.processes.as_mut()) {
            *count = count.saturating_sub(1);
        }
        earlier != Some(group)
    }

    pub fn add(&mut self, conversion: Conversion, mut row: Row) {
        let total_key = row.id(conversion.to);
        let is_new_member = conversion.merges()
            && conversion.to.is_group()
            && self.join(row.id(RowKind::Process), total_key);
        if conversion.merges() {
            reduce(&mut row, conversion.to);
        }
        let own_round = (row.other_cgroup != Some(true)).then_some(self.round);
        let round = row.throttled_ns.map(|_| self.round);
        let total = match self.places.entry(total_key) {
            Entry::Occupied(place) => &mut self.totals[*place.get()],
            Entry::Vacant(new) => {
                row.processes = row.processes.or(is_new_member.then_some(1));
                let presence = Presence::new(self.slot);
                new.insert(self.totals.len());
                self.totals.push(Total {
                    id: total_key,
                    row,
                    presence,
                    round: self.round,
                    own_round,
                    throttled_round: round,
                    cgroups: Vec::new(),
                });
                return;
            }
        };
        if round.is_some()
            && replace(&mut total.throttled_round, round) == round
            && conversion.merges()
        {
            (row.throttled_ns, row.throttled_periods, row.quota_periods) = (None, None, None);
        }
        if is_new_member {
            row.processes = Some(total.row.processes.unwrap_or(0) + 1);
        }
        if !conversion.to.is_group() {
            total.book_cgroup(&row);
        }
        if total.round != self.round {
            total.end_round();
            total.round = self.round;
            total.presence.add(self.slot);
        }
        total.own_round = own_round.or(total.own_round);
        // Files can be named in any order, and the latest row has the name to keep.
        if !total.presence.is_latest(self.slot) {
            swap(&mut total.row, &mut row);
        }
        total.row += &row;
    }

    /// The totals, with the intervals in which a task had no row counted as idle.
    /// `began` is when the run's first interval did.
    pub fn finish(self, began: Option<Timestamp>) -> impl Iterator<Item = (RowId, Row)> {
        let clock = self.coverage.clock();
        self.totals.into_iter().map(move |mut total| {
            total.end_round();
            let Total { id, mut row, presence, cgroups, .. } = total;
            if let Some((keys, quota, _)) = cgroups.into_iter().max_by_key(|&(.., time)| time) {
                (row.cgroup, (row.quota_pct, row.quota_cgroup)) = (keys, quota);
            }
            let predates_run = match id.kind {
                kind if kind.is_group() => true,
                // `started_at` is the process's, so it says nothing about a later thread.
                RowKind::Thread if row.tid != row.pid => false,
                _ => row.started_at.zip(began).is_some_and(|(started, began)| started <= began),
            };
            if let Some(idle) = &mut row.usage.idle_ns {
                *idle += presence.unlisted(&clock, predates_run, row.exited == Some(true));
            }
            (id, row)
        })
    }
}

/// Keeps what is true of the row of kind `to` that `row` is a part of.
fn reduce(row: &mut Row, to: RowKind) {
    // The time in which no member was runnable cannot be had from the members' own idle times.
    row.usage.idle_ns = None;
    let Row {
        comm,
        program,
        cgroup,
        quota_pct,
        quota_cgroup,
        throttled_ns,
        throttled_periods,
        quota_periods,
        ..
    } = row;
    let group = match to {
        RowKind::Process | RowKind::Thread => {
            if row.tid.take() != row.pid {
                (row.comm, row.exited, row.policy, row.nice) = (None, None, None, None);
            }
            return;
        }
        RowKind::Comm => Row { comm: comm.take(), ..Row::default() },
        // A kernel or a release that gave no program still gave a name.
        RowKind::Program => Row { program: program.take().or(comm.take()), ..Row::default() },
        RowKind::Cgroup => Row {
            cgroup: Arc::clone(cgroup),
            quota_pct: *quota_pct,
            quota_cgroup: quota_cgroup.take(),
            throttled_ns: *throttled_ns,
            throttled_periods: *throttled_periods,
            quota_periods: *quota_periods,
            ..Row::default()
        },
    };
    *row = Row { usage: std::mem::take(&mut row.usage), ..group };
}
