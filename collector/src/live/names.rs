//! From the IDs of cgroups and programs to their names.

use std::sync::Arc;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use procfreq_common::{CgroupName, Identity, MAX_CGROUP_DEPTH, ProgramHead, message};

use super::sleepers::Sleepers;
use crate::cgroup::Names;
use crate::kernel::Tracer;
use crate::model::epoch::{Epoch, name_from};
use crate::model::names::{Cgroup, Named};
use crate::model::program::Program;

/// Unused names are not looked for while there are fewer than this.
const MIN_SWEEP: usize = 1024;

enum Entry {
    Cgroup {
        parent: u64,
        name: String,
    },
    /// It is named when a task is seen to run it, because that takes the task's own name too.
    Executed {
        file: String,
        line: Vec<u8>,
    },
    Program(Option<Arc<Program>>),
}

pub struct Directory {
    entries: HashMap<u64, Entry>,
    names: Names,
    /// By a task's two IDs.
    cgroups: HashMap<(u64, u64), Arc<Cgroup>>,
    /// For the tasks that have not run, and so have not told what they are.
    sleepers: Sleepers,
    keeps_cmdline: bool,
    /// Unused at the last sweep.
    doomed: HashSet<u64>,
    sweep_at: usize,
}

impl Directory {
    pub fn new(names: Names, keeps_cmdline: bool) -> Self {
        Self {
            entries: HashMap::default(),
            names,
            cgroups: HashMap::default(),
            sleepers: Sleepers::new(keeps_cmdline),
            keeps_cmdline,
            doomed: HashSet::default(),
            sweep_at: MIN_SWEEP,
        }
    }

    /// Takes a message of the programs.
    pub fn learn(&mut self, kind: u32, bytes: &[u8]) {
        let (id, entry) = if kind == message::CGROUP {
            let Ok(CgroupName { id, parent, name, .. }) = bytemuck::try_pod_read_unaligned(bytes)
            else {
                return;
            };
            let name = name_from(&name).into_owned();
            if matches!(self.entries.get(&id), Some(Entry::Cgroup { name: old, .. }) if *old != name)
            {
                self.cgroups.clear();
            }
            (id, Entry::Cgroup { parent, name })
        } else {
            let Some((head, line)) = bytes.split_at_checked(size_of::<ProgramHead>()) else {
                return;
            };
            let ProgramHead { id, name, length, .. } = bytemuck::pod_read_unaligned(head);
            let (file, line) =
                (name_from(&name).into_owned(), &line[..line.len().min(length as usize)]);
            match kind {
                message::WORK => {
                    (id, Entry::Program(Some(Arc::new(Program::of_kernel("kworker", Some(&file))))))
                }
                _ => (id, Entry::Executed { file, line: line.to_vec() }),
            }
        };
        self.doomed.remove(&id);
        self.entries.insert(id, entry);
    }

    /// Finds every name that an epoch needs and the ring had no room for. Counts those that it cannot.
    pub fn complete(&mut self, epoch: &mut Epoch, tracer: &mut Tracer) -> Result<()> {
        let mut missing = HashSet::default();
        for who in epoch.identities() {
            if self.cgroup(who).is_none() {
                missing.extend([who.cgroup, who.cpu_cgroup]);
            }
        }
        for &(id, slot) in epoch.names_in_use.iter().filter(|(id, _)| missing.contains(id)) {
            if id != 0 && self.path(id).is_none() {
                tracer.name_cgroups(slot)?;
                tracer.read_messages(|kind, bytes| self.learn(kind, bytes));
            }
        }
        // The programs cannot read a command line whose page is swapped out.
        let is_untold = |who: &&Identity| match self.entries.get(&who.program) {
            Some(Entry::Executed { line, .. }) => line.is_empty(),
            entry => entry.is_none() && who.is_kernel == 0,
        };
        let untold = epoch.identities().filter(is_untold).copied().collect();
        self.sleepers.look_up(untold, epoch);
        let is_lost = |who: &&Identity| {
            self.cgroup(who).is_none() || who.program != 0 && self.program(who).is_none()
        };
        epoch.names_lost =
            epoch.identities().filter(|who| who.pid != 0).filter(is_lost).count() as u64;
        Ok(())
    }

    pub fn name(&mut self, who: &Identity) -> Named {
        Named {
            who: *who,
            cgroup: self.cgroup(who).unwrap_or_default(),
            program: self.program(who),
        }
    }

    fn program(&mut self, who: &Identity) -> Option<Arc<Program>> {
        let comm = || name_from(bytemuck::bytes_of(&who.process_comm));
        let Some(entry) = self.entries.get_mut(&who.program) else {
            return match who.is_kernel {
                0 => self.sleepers.get(who),
                _ => Some(Arc::new(Program::of_kernel(&comm(), None))),
            };
        };
        if let Entry::Executed { file, line } = entry {
            let file = Some(file.as_str()).filter(|file| !file.is_empty());
            let as_told = || Program::new(file, line, &comm(), self.keeps_cmdline).map(Arc::new);
            let from_proc = self.sleepers.get(who).filter(|_| line.is_empty());
            *entry = Entry::Program(from_proc.or_else(as_told));
        }
        if let Entry::Program(program) = entry { program.clone() } else { None }
    }

    /// A cgroup's ID and name, then its parent's, and so on as far as they are known.
    fn ancestry(&self, id: u64) -> impl Iterator<Item = (u64, u64, &str)> {
        let node = |id| match self.entries.get(&id)? {
            Entry::Cgroup { parent, name } => Some((id, *parent, name.as_str())),
            _ => None,
        };
        std::iter::successors(node(id), move |&(_, parent, _)| node(parent))
            .take(MAX_CGROUP_DEPTH as usize + 1)
    }

    fn path(&self, id: u64) -> Option<String> {
        let mut nodes: Vec<_> = self.ancestry(id).collect();
        nodes.pop().filter(|(_, parent, _)| *parent == 0)?;
        let names: Vec<&str> = nodes.iter().rev().map(|(_, _, name)| *name).collect();
        Some(format!("/{}", names.join("/")))
    }

    /// On a host with two hierarchies a task has two paths. The deeper one says more, and at equal
    /// depth the CPU controller's explains more. `None` if one of them is not known.
    fn cgroup(&mut self, who: &Identity) -> Option<Arc<Cgroup>> {
        let ids = (who.cgroup, who.cpu_cgroup);
        if let Some(known) = self.cgroups.get(&ids) {
            return Some(known.clone());
        }
        let (unified, cpu) = (self.path(ids.0), self.path(ids.1));
        if (ids.0 != 0 && unified.is_none()) || (ids.1 != 0 && cpu.is_none()) {
            return None;
        }
        let depth = |path: &&String| path.trim_end_matches('/').matches('/').count();
        let keys = unified.iter().chain(&cpu).max_by_key(depth).map(|path| self.names.keys(path));
        let keys = Arc::new(keys.unwrap_or_default());
        let cgroup = Arc::new(Cgroup { keys, cpu_path: cpu.or(unified) });
        self.cgroups.insert(ids, cgroup.clone());
        Some(cgroup)
    }

    /// Keeps memory flat under churn. An unused name is first forgotten in the kernel, which would
    /// then send it again, and dropped here only at the next sweep: a row may be on its way.
    pub fn sweep(&mut self, epoch: &Epoch, forget: impl Fn(u64)) {
        if self.entries.len() < self.sweep_at {
            return;
        }
        let of_rows = epoch.identities().flat_map(|who| [who.cgroup, who.cpu_cgroup, who.program]);
        let mut used: HashSet<u64> =
            epoch.names_in_use.iter().map(|name| name.0).chain(of_rows).collect();
        let ancestors: Vec<u64> =
            used.iter().flat_map(|&id| self.ancestry(id)).map(|(id, ..)| id).collect();
        used.extend(ancestors);
        self.entries.retain(|id, _| used.contains(id) || !self.doomed.contains(id));
        self.doomed = self.entries.keys().copied().filter(|id| !used.contains(id)).collect();
        self.doomed.iter().copied().for_each(forget);
        self.cgroups.clear();
        self.sweep_at = self.entries.len() + used.len().max(MIN_SWEEP);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn directory() -> Directory {
        Directory::new(Names::new("/nonexistent".as_ref()), false)
    }

    fn learn(directory: &mut Directory, id: u64, parent: u64, name: &str) {
        let mut sent = CgroupName { kind: message::CGROUP, unused: 0, id, parent, name: [0; 256] };
        sent.name[..name.len()].copy_from_slice(name.as_bytes());
        directory.learn(message::CGROUP, bytemuck::bytes_of(&sent));
    }

    fn path_of(directory: &mut Directory, cgroup: u64, cpu_cgroup: u64) -> Option<String> {
        directory
            .name(&Identity { cgroup, cpu_cgroup, ..Identity::default() })
            .cgroup
            .keys
            .cgroup
            .clone()
    }

    #[test]
    fn the_deeper_hierarchy_wins_and_a_rename_reaches_the_descendants() {
        let mut directory = directory();
        let nodes =
            [(1, 4, "b"), (2, 5, "c"), (4, 3, "a"), (3, 0, ""), (5, 0, ""), (6, 7, "orphan")];
        nodes.into_iter().for_each(|(id, parent, name)| learn(&mut directory, id, parent, name));
        let paths = [(1, 2), (3, 2), (3, 0), (9, 2), (6, 0)]
            .map(|(unified, cpu)| path_of(&mut directory, unified, cpu));
        assert_eq!(paths, [Some("/a/b".into()), Some("/c".into()), Some("/".into()), None, None]);
        learn(&mut directory, 4, 3, "moved");
        assert_eq!(path_of(&mut directory, 1, 2).as_deref(), Some("/moved/b"));
    }

    #[test]
    fn churn_leaves_memory_flat_and_used_paths_known() {
        let mut directory = directory();
        learn(&mut directory, 1, 0, "");
        for id in 2..20_000 {
            learn(&mut directory, id, 1, "job");
            let epoch = Epoch { names_in_use: vec![(2, 0)], ..Epoch::default() };
            directory.sweep(&epoch, |id| assert!(id > 2));
        }
        assert!(directory.entries.len() <= 2 * MIN_SWEEP + 2);
        assert_eq!(path_of(&mut directory, 2, 0).as_deref(), Some("/job"));
    }
}
