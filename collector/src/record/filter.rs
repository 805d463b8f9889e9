//! Which tasks the user asked about.

use foldhash::HashMap;
use regex_lite::Regex;

use super::{CgroupKeys, Finding, Row, RowKind, Wait};

/// The kernel cuts a `comm` to this length.
pub const COMM_BYTES: usize = 15;

/// Chooses tasks by who they are. A task must meet every condition that is set.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub pids: Vec<u32>,
    pub comm: Option<Regex>,
    /// The root of a subtree, without a trailing slash.
    pub cgroup: Option<String>,
    /// A pod's name, `namespace/name` or UID.
    pub pod: Option<String>,
}

/// Whether `path` is the cgroup `root`, or one below it.
pub fn is_below(path: Option<&str>, root: &str) -> bool {
    let rest = path.and_then(|path| path.strip_prefix(root));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A `comm` that was cut stands for the word of `program` that continues it, such as a script's
/// name. If there is none, as for a thread, it stands for any name that begins with it.
fn is_called(regex: &Regex, comm: Option<&str>, program: Option<&str>) -> bool {
    let matches_whole = |cut: &str| match program
        .and_then(|program| program.split(' ').find(|word| word.starts_with(cut)))
    {
        Some(whole) => regex.is_match(whole),
        None => regex.as_str().trim_start_matches('^').starts_with(cut),
    };
    comm.into_iter().chain(program).any(|name| regex.is_match(name))
        || comm.filter(|comm| comm.len() == COMM_BYTES).is_some_and(matches_whole)
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.pids.is_empty() && self.comm.is_none() && self.cgroup.is_none() && self.pod.is_none()
    }

    /// Whether a row of `kind` has all the keys that this looks at.
    pub fn can_judge(&self, kind: RowKind) -> bool {
        let by_place = self.cgroup.is_some() || self.pod.is_some();
        match kind {
            RowKind::Process | RowKind::Thread => true,
            RowKind::Cgroup => self.pids.is_empty() && self.comm.is_none(),
            RowKind::Comm | RowKind::Program => self.pids.is_empty() && !by_place,
        }
    }

    /// Of the task's `comm` and its `program`, one that matches is enough.
    pub fn admits(
        &self,
        pid: Option<u32>,
        [comm, program]: [Option<&str>; 2],
        keys: &CgroupKeys,
    ) -> bool {
        let is_pod = |pod: &String| match pod.split_once('/') {
            Some((namespace, name)) => {
                keys.pod_namespace.as_deref() == Some(namespace)
                    && keys.pod.as_deref() == Some(name)
            }
            None => [&keys.pod, &keys.pod_uid].into_iter().flatten().any(|known| known == pod),
        };
        (self.pids.is_empty() || pid.is_some_and(|pid| self.pids.contains(&pid)))
            && self.comm.as_ref().is_none_or(|regex| is_called(regex, comm, program))
            && self.cgroup.as_ref().is_none_or(|root| is_below(keys.cgroup.as_deref(), root))
            && self.pod.as_ref().is_none_or(is_pod)
    }

    pub fn admits_row(&self, row: &Row) -> bool {
        self.admits(row.pid, [&row.comm, &row.program].map(Option::as_deref), &row.cgroup)
    }

    /// Keeps the waits of admitted tasks. A wait names no pod, so that comes from a row of its cgroup.
    pub fn retain_waits<'a>(&self, waits: &mut Vec<Wait>, rows: impl Iterator<Item = &'a Row>) {
        if !self.is_empty() {
            let keys: HashMap<_, _> = rows.map(|row| (&row.cgroup.cgroup, &*row.cgroup)).collect();
            waits.retain(|wait| self.admits_wait(wait, keys.get(&wait.cgroup).copied()));
        }
    }

    /// Judges whom a finding is about. `rows` are those of its time.
    pub fn admits_finding<'a>(
        &self,
        finding: &Finding,
        rows: impl Iterator<Item = &'a Row> + Clone,
    ) -> bool {
        let shares_quota =
            |row: &Row| row.quota_path() == finding.quota_cgroup.as_deref() && self.admits_row(row);
        if self.is_empty() || finding.quota_cgroup.is_some() && rows.clone().any(shares_quota) {
            return true;
        }
        let Finding { pid, comm, program, cgroup, processes, .. } = finding;
        let mut neighbours = rows.filter(|row| row.cgroup.cgroup == *cgroup).peekable();
        // A finding names no pod, so that comes from a row of its cgroup.
        let path = CgroupKeys { cgroup: cgroup.clone(), ..CgroupKeys::default() };
        let keys = neighbours.peek().map_or(&path, |row| &*row.cgroup);
        let is_about_host =
            pid.is_none() && comm.is_none() && program.is_none() && cgroup.is_none();
        is_about_host
            || self.admits(*pid, [comm, program].map(Option::as_deref), keys)
            || (*processes > Some(1)
                && neighbours.any(|row| (&row.comm, &row.program) == (comm, program)))
    }

    /// Judges who waited. `keys` are those of its cgroup, where they are known.
    fn admits_wait(&self, wait: &Wait, keys: Option<&CgroupKeys>) -> bool {
        let path = CgroupKeys { cgroup: wait.cgroup.clone(), ..CgroupKeys::default() };
        self.admits(
            wait.pid,
            [&wait.comm, &wait.program].map(Option::as_deref),
            keys.unwrap_or(&path),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_name_finds_the_task_whose_comm_was_cut() {
        let matches = |pattern, program| {
            is_called(&Regex::new(pattern).unwrap(), Some("systemd-journal"), Some(program))
        };
        assert!(matches("^systemd-journald$", "systemd-journald"));
        assert!(matches("^systemd-journald$", "sh systemd-journald"), "a script");
        assert!(matches("^systemd-journald$", "java shop.jar"), "a thread");
        assert!(!matches("^systemd-journald$", "systemd-journal-upload"));
        assert!(!matches("^systemd-logind$", "java shop.jar"));
    }

    #[test]
    fn a_cgroup_takes_its_subtree_and_not_its_namesakes() {
        let admits = |root: &str, path: &str| {
            let filter = Filter { cgroup: Some(root.into()), ..Filter::default() };
            filter.admits(
                None,
                [None; 2],
                &CgroupKeys { cgroup: Some(path.into()), ..CgroupKeys::default() },
            )
        };
        assert!(admits("/a", "/a") && admits("/a", "/a/b") && admits("", "/") && admits("", "/a"));
        assert!(!admits("/a", "/ab") && !admits("/a", "/"));
    }
}
