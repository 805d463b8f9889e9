//! Each task's row and waits, found by who it is.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::record::{Row, RowKind, Timestamp, Wait, best_name};

/// Places in [`Tasks::all`].
pub type TaskSet = BTreeSet<usize>;

/// A thread if the waits were recorded by thread, or else a process.
#[derive(Debug, Default)]
pub struct Task<'a> {
    pub who: Who<'a>,
    /// A recording of groups has none.
    pub row: Option<&'a Row>,
    pub waits: Vec<&'a Wait>,
}

/// The names are those of the process, for a thread too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Who<'a> {
    pub pid: Option<u32>,
    pub key: Option<&'a str>,
    pub tid: Option<u32>,
    pub comm: Option<&'a str>,
    pub program: Option<&'a str>,
    pub cgroup: Option<&'a str>,
}

pub struct Tasks<'a> {
    pub all: Vec<Task<'a>>,
    /// The rows of cgroups, names and programs.
    pub groups: Vec<(RowKind, &'a Row)>,
    /// When the window began.
    pub began: Timestamp,
    by_pid: HashMap<Option<u32>, Vec<usize>>,
    /// By `program`, and by `comm`.
    by_name: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Who<'a> {
    pub fn of_row(row: &'a Row) -> Self {
        let [key, comm, program, cgroup] =
            [&row.process_key, &row.comm, &row.program, &row.cgroup.cgroup].map(Option::as_deref);
        Self { pid: row.pid, key, tid: row.tid, comm, program, cgroup }
    }

    fn waiter(wait: &'a Wait) -> Self {
        let [key, comm, program, cgroup] =
            [&wait.process_key, &wait.comm, &wait.program, &wait.cgroup].map(Option::as_deref);
        Self { pid: wait.pid, key, tid: wait.tid, comm, program, cgroup }
    }

    /// Who ended a sleep, or held a CPU.
    pub fn other_end(wait: &'a Wait) -> Self {
        let [key, comm, program, cgroup] =
            [&wait.on_process_key, &wait.on_comm, &wait.on_program, &wait.on_cgroup]
                .map(Option::as_deref);
        Self { pid: wait.on_pid, key, tid: wait.on_tid, comm, program, cgroup }
    }

    pub fn name(&self) -> Option<&'a str> {
        best_name(self.comm, self.program)
    }

    /// Whether `task` agrees with all that is known of this.
    fn covers(&self, task: &Who) -> bool {
        fn agrees<T: PartialEq>(own: Option<T>, other: Option<T>) -> bool {
            own.zip(other).is_none_or(|(own, other)| own == other)
        }
        match self.pid {
            Some(_) => {
                self.pid == task.pid && agrees(self.tid, task.tid) && agrees(self.key, task.key)
            }
            None => {
                let is_named = if self.program.is_some() {
                    self.program == task.program
                } else {
                    self.comm.is_some() && self.comm == task.comm
                };
                is_named && agrees(self.cgroup, task.cgroup)
            }
        }
    }
}

impl<'a> Tasks<'a> {
    pub fn new(
        rows: impl Iterator<Item = (RowKind, &'a Row)>,
        waits: Vec<&'a Wait>,
        began: Timestamp,
    ) -> Self {
        let (mut groups, mut rows): (Vec<_>, Vec<_>) = rows.partition(|(kind, _)| kind.is_group());
        groups.sort_by_key(|&(kind, row)| (kind, Who::of_row(row)));
        // A process comes before its threads.
        rows.sort_by_key(|(_, row)| Who::of_row(row));
        let by_thread = waits.iter().any(|wait| wait.tid.is_some())
            || (waits.is_empty() && rows.iter().all(|(kind, _)| *kind == RowKind::Thread));

        let mut tasks = Self {
            all: Vec::new(),
            groups,
            began,
            by_pid: HashMap::default(),
            by_name: HashMap::default(),
        };
        let mut known = HashMap::default();
        let mut place = |tasks: &mut Self, who: Who<'a>| {
            let name = who.name().filter(|_| who.pid.is_none());
            *known.entry((who.pid, who.key, who.tid, name)).or_insert_with(|| {
                tasks.by_pid.entry(who.pid).or_default().push(tasks.all.len());
                for name in
                    who.program.into_iter().chain(who.comm.filter(|_| who.comm != who.program))
                {
                    tasks.by_name.entry(name).or_default().push(tasks.all.len());
                }
                tasks.all.push(Task { who, ..Task::default() });
                tasks.all.len() - 1
            })
        };
        // A thread's row has its own name. A wait always has the process's.
        let names: HashMap<_, _> = (waits.iter().filter(|_| by_thread))
            .flat_map(|wait| [Who::waiter(wait), Who::other_end(wait)])
            .filter_map(|who| Some(((who.pid?, who.key), who.comm?)))
            .collect();
        let mut process = Who::default();
        for (kind, row) in rows {
            let who = Who::of_row(row);
            if (who.pid, who.key) != (process.pid, process.key) || who.pid.is_none() {
                let of_process =
                    who.pid.filter(|_| who.tid.is_some_and(|tid| Some(tid) != who.pid));
                let comm = of_process.and_then(|pid| names.get(&(pid, who.key))).copied();
                process = Who { comm: comm.or(who.comm), ..who };
            }
            if by_thread == (kind == RowKind::Thread) {
                let place = place(&mut tasks, Who { comm: process.comm, ..who });
                tasks.all[place].row = Some(row);
            }
        }
        for &wait in &waits {
            let place = place(&mut tasks, Who::waiter(wait));
            tasks.all[place].waits.push(wait);
        }
        for who in waits.into_iter().map(Who::other_end) {
            if who.pid.is_some() && tasks.matching(who).next().is_none() {
                place(&mut tasks, who);
            }
        }
        tasks
    }

    /// A record of small waits can name a program and no process, so there can be several.
    pub fn matching(&self, who: Who<'a>) -> impl Iterator<Item = usize> {
        let places = match who.pid {
            Some(_) => self.by_pid.get(&who.pid),
            None => who.program.or(who.comm).and_then(|name| self.by_name.get(name)),
        };
        let candidates = places.into_iter().flatten().copied();
        candidates.filter(move |&place| who.covers(&self.all[place].who))
    }

    pub fn those(&self, is_meant: impl Fn(&Task) -> bool) -> TaskSet {
        (0..self.all.len()).filter(|&place| is_meant(&self.all[place])).collect()
    }

    pub fn members<'s>(&'s self, set: &'s TaskSet) -> impl Iterator<Item = &'s Task<'a>> + Clone {
        set.iter().map(|&place| &self.all[place])
    }

    /// How many processes `set` has.
    pub fn processes(&self, set: &TaskSet) -> usize {
        BTreeSet::from_iter(self.members(set).map(|task| (task.who.pid, task.who.key))).len()
    }

    /// The rows of groups that have no process outside `set`. They stand in for the rows of its
    /// tasks, which a recording of groups lacks.
    pub fn groups_within(&self, set: &TaskSet) -> Vec<&'a Row> {
        let is_within = |&&(kind, row): &&(RowKind, &Row)| {
            let members = self.those(|task| is_member(&task.who, kind, row));
            let count = self.processes(&members) as u64;
            members.is_subset(set) && row.processes.is_some_and(|all| all <= count)
        };
        let has_member = |&&(kind, row): &&(RowKind, &Row)| {
            self.members(set).any(|task| is_member(&task.who, kind, row))
        };
        let found = Vec::from_iter(self.groups.iter().filter(has_member).filter(is_within));
        let of_one_kind = found.iter().filter(|(kind, _)| *kind == found[0].0);
        of_one_kind.map(|(_, row)| *row).collect()
    }
}

pub fn is_member(who: &Who, kind: RowKind, group: &Row) -> bool {
    match kind {
        RowKind::Cgroup => who.cgroup == group.cgroup.cgroup.as_deref(),
        RowKind::Program => who.program == group.program.as_deref(),
        _ => who.comm == group.comm.as_deref(),
    }
}
