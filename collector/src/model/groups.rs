//! Adds up all tasks of one name, program or cgroup.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::account::Account;
use super::activity::Activity;
use super::epoch::{Epoch, ProcessKey, ThreadKey};
use super::names::{Cgroup, Named};
use super::parts::Part;
use crate::record::RowKind;

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub cgroup: Arc<Cgroup>,
    pub processes: u64,
    pub account: Account,
}

/// The groups of one kind. Its memory follows the groups and the live processes, however many exit.
#[derive(Clone, Debug, Default)]
pub struct Groups {
    pub by_name: HashMap<Arc<str>, Group>,
    /// The groups that count each live process.
    counted_in: HashMap<ProcessKey, Vec<Arc<str>>>,
    /// What the running epoch has added.
    activities: HashMap<Arc<str>, Activity>,
}

pub type GroupsByKind = BTreeMap<RowKind, Groups>;

impl Groups {
    /// Adds a part of `process` to its group of `kind`, if it has one.
    pub fn add(&mut self, kind: RowKind, process: &Named, part: &Part) {
        let comm = process.process_name();
        let name = match kind {
            RowKind::Program => process.program_name().map(|name| &**name),
            RowKind::Cgroup => part.named.cgroup.keys.cgroup.as_deref(),
            _ => Some(&*comm),
        };
        let Some(name) = name else { return };
        let name = self.by_name.get_key_value(name).map_or_else(|| name.into(), |it| it.0.clone());
        let counted_in = self.counted_in.entry(ProcessKey::of(&process.who)).or_default();
        let is_new = !counted_in.contains(&name);
        if is_new {
            // A process can be in several cgroups, but counts under its last name alone.
            let earlier = counted_in.pop_if(|_| kind != RowKind::Cgroup);
            if let Some(earlier) = earlier.and_then(|name| self.by_name.get_mut(&name)) {
                earlier.processes -= 1;
            }
            counted_in.push(name.clone());
        }
        let group = self.by_name.entry(name.clone()).or_default();
        group.processes += u64::from(is_new);
        group.cgroup = part.named.cgroup.clone();
        let thread = ThreadKey::of(&part.named.who);
        self.activities.entry(name).or_default().add(thread, &part.account, &part.marks);
    }

    pub fn end_epoch(&mut self, epoch: &Epoch) {
        for (name, activity) in self.activities.drain() {
            let account = activity.finish(&epoch.grid, epoch.end);
            self.by_name.entry(name).or_default().account.add(&account);
        }
        self.counted_in.retain(|process, _| epoch.is_alive(*process));
    }
}
