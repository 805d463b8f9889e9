//! Whom a finding can be about, and who waited for whom in one second.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;

use crate::record::{CgroupKeys, Interval, Policy, Reason, Row, RowId, RowKind, Wait};
use crate::units::{CpuId, Nanos};

/// The processes of one program, name, cgroup and priority. No one of 16 database backends or
/// 100 compilers may lose enough to be noticed, and they share their fate.
#[derive(Debug)]
pub struct Subject<'a> {
    /// The same from one second to the next.
    pub id: RowId,
    /// The sum of the members. A subject that only `wait` records name has no usage.
    pub row: Cow<'a, Row>,
    pub members: Vec<&'a Row>,
    /// Its waits, each with the place of the subject that it waited for.
    pub waits: Vec<(&'a Wait, Option<usize>)>,
    /// It woke other processes.
    pub wakes_others: bool,
    pub is_kernel: bool,
}

/// About a second, by subject.
pub struct Scene<'a> {
    pub interval: &'a Interval,
    pub length: Nanos,
    pub subjects: Vec<Subject<'a>>,
    by_id: HashMap<RowId, usize>,
    by_pid: HashMap<u32, usize>,
    /// For the waits that were too small to keep their PIDs.
    by_program: HashMap<(&'a str, Option<&'a str>), usize>,
}

/// Processes or, in a recording without them, the rows that it has.
pub fn finest_kind(interval: &Interval) -> Option<RowKind> {
    use RowKind::{Cgroup, Comm, Process, Program, Thread};
    [Process, Thread, Cgroup, Program, Comm]
        .into_iter()
        .find(|&kind| !interval.rows(kind).is_empty())
}

impl<'a> Scene<'a> {
    pub fn new(interval: &'a Interval, has_nested_pids: bool) -> Self {
        let (subjects, by_id, by_pid, by_program) = Default::default();
        let length = interval.interval_ns;
        let mut scene = Self { interval, length, subjects, by_id, by_pid, by_program };
        for row in finest_kind(interval).map_or(&[][..], |kind| interval.rows(kind)) {
            let is_kernel = !has_nested_pids && row.ppid == Some(2);
            let place = scene.place_of(Cow::Borrowed(row), is_kernel);
            let subject = &mut scene.subjects[place];
            if !subject.members.is_empty() {
                *subject.row.to_mut() += row;
            }
            subject.members.push(row);
            if let Some(pid) = row.pid {
                scene.by_pid.entry(pid).or_insert(place);
            }
            if let Some(program) = row.program.as_deref() {
                scene.by_program.insert((program, row.cgroup.cgroup.as_deref()), place);
                scene.by_program.insert((program, None), place);
            }
        }
        for wait in &interval.waits {
            let Wait { on_pid, on_comm, on_program, on_cgroup, on_process_key, .. } = wait;
            let names = [&wait.comm, &wait.program, &wait.cgroup, &wait.process_key];
            let Some(place) = scene.find(wait.pid, names) else { continue };
            let on = scene.find(*on_pid, [on_comm, on_program, on_cgroup, on_process_key]);
            scene.subjects[place].waits.push((wait, on));
            if let Some(waker) = on.filter(|&on| on != place && wait.reason.is_sleep()) {
                scene.subjects[waker].wakes_others = true;
            }
        }
        scene
    }

    fn place_of(&mut self, row: Cow<'a, Row>, is_kernel: bool) -> usize {
        let Row { program, comm, policy, nice, in_tree, .. } = &*row;
        // A kernel worker's name holds its number. Without any name, each process is its own.
        let comm = comm.as_ref().filter(|_| !is_kernel || program.is_none());
        let pid = row.pid.filter(|_| comm.is_none() && program.is_none());
        let who = (program, comm, pid, &row.cgroup.cgroup, policy, nice, in_tree);
        let id = RowId::new(RowKind::Program, who);
        *self.by_id.entry(id).or_insert_with(|| {
            let (members, waits) = Default::default();
            self.subjects.push(Subject { id, row, members, waits, wakes_others: false, is_kernel });
            self.subjects.len() - 1
        })
    }

    /// The subject of one end of a wait. One that has no row is made from the wait's names.
    fn find(&mut self, pid: Option<u32>, names: [&Option<String>; 4]) -> Option<usize> {
        let [comm, program, cgroup, process_key] = names;
        let known = match pid {
            Some(pid) => self.by_pid.get(&pid),
            None => {
                program.as_deref().and_then(|name| self.by_program.get(&(name, cgroup.as_deref())))
            }
        };
        known.copied().or_else(|| {
            (pid.is_some() || comm.is_some() || program.is_some()).then(|| {
                let cgroup = CgroupKeys { cgroup: cgroup.clone(), ..CgroupKeys::default() };
                let [comm, program, process_key] = [comm, program, process_key].map(Clone::clone);
                let row = Row {
                    pid,
                    comm,
                    program,
                    process_key,
                    cgroup: cgroup.into(),
                    ..Row::default()
                };
                self.place_of(Cow::Owned(row), false)
            })
        })
    }

    /// Whether a process of `elder` started one of `younger`, directly or through a few others.
    pub fn is_ancestor(&self, elder: usize, younger: usize) -> bool {
        let parent = |&place: &usize| self.by_pid.get(&self.subjects[place].row.ppid?).copied();
        std::iter::successors(parent(&younger), parent).take(4).any(|place| place == elder)
    }
}

impl<'a> Subject<'a> {
    pub fn run(&self) -> Nanos {
        self.row.usage.run_ns.unwrap_or_default()
    }

    pub fn waits_in(&self, reason: Reason) -> impl Iterator<Item = &'a Wait> + Clone {
        self.waits.iter().map(|(wait, _)| *wait).filter(move |wait| wait.reason == reason)
    }

    /// The CPU that one of its waits was for or, if the record names none, where it waited longest.
    pub fn cpu_of(&self, wait: &Wait) -> Option<CpuId> {
        wait.cpu.or(self.row.usage.runq_cpu)
    }

    /// Wakeups that were not its own timers: requests, replies and completions.
    pub fn requests(&self) -> u64 {
        let usage = &self.row.usage;
        usage.wakeups.unwrap_or(0).saturating_sub(usage.wakeups_timer.unwrap_or(0))
    }

    pub fn has_exits(&self) -> bool {
        self.row.exited == Some(true)
    }

    /// Whether it asked to run only when others do not.
    pub fn is_background(&self) -> bool {
        self.row.policy == Some(Policy::Idle) || self.row.nice.is_some_and(|nice| nice >= 10)
    }

    /// The members that have a fair part of some time, each with its part.
    pub fn sharing(&self, time: impl Fn(&Row) -> Option<Nanos>) -> Vec<(&Row, Nanos)> {
        let time = |row| time(row).unwrap_or_default();
        let fair = super::mean(time(&self.row), 4 * self.members.len() as u64);
        let parts = self.members.iter().map(|&member| (member, time(member)));
        let parts: Vec<_> = parts.filter(|(_, part)| *part >= fair).collect();
        if parts.is_empty() { vec![(&*self.row, Nanos::ZERO)] } else { parts }
    }
}

/// A row without its usage.
pub fn who(row: &Row) -> Row {
    Row {
        pid: row.pid,
        tid: row.tid,
        comm: row.comm.clone(),
        program: row.program.clone(),
        process_key: row.process_key.clone(),
        cgroup: Arc::clone(&row.cgroup),
        in_tree: row.in_tree,
        ..Row::default()
    }
}
