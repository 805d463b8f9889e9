//! Whom the user asked about.

use std::collections::BTreeSet;

use super::tasks::{TaskSet, Tasks, Who};
use crate::record::{Row, RowKind, is_below};
use crate::spelling::nearest;

const SUGGESTIONS: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// A process or, if none has this ID, a thread.
    Pid(u32),
    Thread(u32),
    /// A `comm` or a `program`. If none is that: a script, a thread, a systemd unit or a pod.
    Name(String),
    /// The root of a subtree, without a trailing slash.
    Cgroup(String),
}

/// The tasks to explain and, in a recording of groups, the rows that cover them.
#[derive(Debug, Default)]
pub struct Chosen<'a> {
    pub tasks: TaskSet,
    pub groups: Vec<&'a Row>,
}

impl Target {
    pub fn of_row(kind: RowKind, row: &Row) -> Self {
        let name = |name: Option<&str>| name.unwrap_or_default().to_owned();
        match (kind, row.tid, row.pid) {
            (RowKind::Cgroup, ..) => Self::Cgroup(name(
                row.cgroup.cgroup.as_deref().map(|path| path.trim_end_matches('/')),
            )),
            (RowKind::Thread, Some(tid), _) => Self::Thread(tid),
            (_, _, Some(pid)) => Self::Pid(pid),
            _ => Self::Name(name(row.name())),
        }
    }

    pub(super) fn choose<'a>(&self, tasks: &Tasks<'a>) -> Result<Chosen<'a>, String> {
        let choose = |is_meant: &dyn Fn(&Who, Option<&Row>) -> bool| {
            let groups =
                tasks.groups.iter().filter(|(_, row)| is_meant(&Who::of_row(row), Some(row)));
            let kind = groups.clone().next().map(|(kind, _)| kind);
            let groups =
                Vec::from_iter(groups.filter(|(own, _)| Some(own) == kind).map(|(_, row)| *row));
            // A wait names no unit or pod, so the row of its cgroup speaks for it.
            let cgroups = groups.iter().filter(|_| kind == Some(&RowKind::Cgroup));
            let paths = BTreeSet::from_iter(cgroups.map(|row| row.cgroup.cgroup.as_deref()));
            let tasks = tasks
                .those(|task| is_meant(&task.who, task.row) || paths.contains(&task.who.cgroup));
            (!tasks.is_empty() || !groups.is_empty()).then_some(Chosen { tasks, groups })
        };
        match self {
            &Self::Pid(id) => choose(&|who, _| who.pid == Some(id))
                .or_else(|| choose(&|who, _| who.tid == Some(id)))
                .ok_or_else(|| format!("no process with the ID {id} was seen")),
            &Self::Thread(id) => choose(&|who, _| who.tid == Some(id))
                .ok_or_else(|| format!("no thread with the ID {id} was seen")),
            Self::Name(name) => choose(&|who, _| [who.comm, who.program].contains(&Some(name)))
                .or_else(|| choose(&|who, row| other_names(who, row).any(|other| other == name)))
                .ok_or_else(|| not_found("process", name, tasks, |who| who.name())),
            Self::Cgroup(root) => choose(&|who, _| is_below(who.cgroup, root))
                .ok_or_else(|| not_found("cgroup", root, tasks, |who| who.cgroup)),
        }
    }
}

fn other_names<'a>(who: &Who<'a>, row: Option<&'a Row>) -> impl Iterator<Item = &'a str> {
    let of_row = row.into_iter().flat_map(|Row { comm, cgroup, .. }| {
        let service = cgroup.unit.as_deref().and_then(|unit| unit.strip_suffix(".service"));
        [comm.as_deref(), cgroup.unit.as_deref(), service, cgroup.pod.as_deref()]
    });
    who.program.into_iter().flat_map(str::split_whitespace).chain(of_row.flatten())
}

fn not_found<'a>(
    what: &str,
    name: &str,
    tasks: &Tasks<'a>,
    name_of: fn(Who<'a>) -> Option<&'a str>,
) -> String {
    let groups = tasks.groups.iter().map(|(_, row)| Who::of_row(row));
    let known = BTreeSet::from_iter(
        tasks.all.iter().map(|task| task.who).chain(groups).filter_map(name_of),
    );
    let names = Vec::from_iter(
        nearest(name, known).iter().take(SUGGESTIONS).map(|name| format!("{name:?}")),
    );
    let hint = if names.is_empty() {
        String::new()
    } else {
        format!("; the nearest: {}", names.join(", "))
    };
    format!("no {what} called {name:?} was seen{hint}")
}
