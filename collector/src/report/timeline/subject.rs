//! Whom a chart shows as one: all processes of one program in one cgroup.
//!
//! A pool of workers, the compilers of a build and a service that restarts are one subject each.

use crate::record::{Finding, Row, RowId, RowKind, Wait, best_name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subject<'a> {
    pub name: Option<&'a str>,
    pub cgroup: Option<&'a str>,
}

type Name = Option<String>;

impl<'a> Subject<'a> {
    /// Where rows are groups, the subjects are those groups.
    pub fn new(kind: RowKind, program: &'a Name, comm: &'a Name, cgroup: &'a Name) -> Self {
        let (comm, cgroup) = (comm.as_deref(), cgroup.as_deref());
        let program = program.as_deref();
        match kind {
            RowKind::Process | RowKind::Thread => Self { name: best_name(comm, program), cgroup },
            RowKind::Program => Self { name: program.or(comm), cgroup: None },
            RowKind::Comm => Self { name: comm, cgroup: None },
            RowKind::Cgroup => Self { name: None, cgroup },
        }
    }

    pub fn of_row(kind: RowKind, row: &'a Row) -> Self {
        Self::new(kind, &row.program, &row.comm, &row.cgroup.cgroup)
    }

    pub fn of_finding(kind: RowKind, finding: &'a Finding) -> Self {
        Self::new(kind, &finding.program, &finding.comm, &finding.cgroup)
    }

    pub fn who_waited(kind: RowKind, wait: &'a Wait) -> Self {
        Self::new(kind, &wait.program, &wait.comm, &wait.cgroup)
    }

    /// `None` if the wait names nobody.
    pub fn waited_for(kind: RowKind, wait: &'a Wait) -> Option<Self> {
        let subject = Self::new(kind, &wait.on_program, &wait.on_comm, &wait.on_cgroup);
        subject.name.or(subject.cgroup).map(|_| subject)
    }

    pub fn id(self) -> RowId {
        RowId::new(RowKind::Program, self)
    }
}
