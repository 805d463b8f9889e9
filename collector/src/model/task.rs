//! The sums of one process or thread.

use std::borrow::Cow;
use std::sync::Arc;

use super::account::Account;
use super::activity::Activity;
use super::epoch::{Epoch, ThreadKey};
use super::names::{Cgroup, Named};
use super::parts::Part;
use crate::units::Nanos;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Exit {
    pub at: u64,
    /// As `wait` would tell.
    pub status: u32,
}

impl Exit {
    pub fn signal(self) -> Option<i32> {
        libc::WIFSIGNALED(self.status as i32).then(|| libc::WTERMSIG(self.status as i32))
    }

    pub fn code(self) -> Option<i32> {
        libc::WIFEXITED(self.status as i32).then(|| libc::WEXITSTATUS(self.status as i32))
    }
}

/// A process or a thread.
#[derive(Clone, Debug)]
pub struct Task {
    pub named: Named,
    pub exit: Option<Exit>,
    pub most_threads: u32,
    pub account: Account,
    /// `account` by cgroup. It is empty while there is only `named.cgroup`.
    shares: Vec<(Arc<Cgroup>, Account)>,
}

impl Task {
    /// The parts of one thread, or of one process, as one task.
    pub fn combine(parts: &[&Part], epoch: &Epoch) -> Self {
        let mut named = parts[0].named.clone();
        let mut activity = Activity::default();
        for part in parts {
            named.learn(&part.named);
            activity.add(ThreadKey::of(&part.named.who), &part.account, &part.marks);
        }
        let mut task = Self {
            named,
            exit: parts.iter().filter_map(|part| part.exit).max(),
            most_threads: parts.iter().map(|part| part.most_threads).fold(1, u32::max),
            account: activity.finish(&epoch.grid, epoch.end),
            shares: Vec::new(),
        };
        if parts.iter().any(|part| part.named.cgroup != task.named.cgroup) {
            parts.iter().for_each(|part| task.add_share(&part.named.cgroup, &part.account));
        }
        task
    }

    /// Adds a later epoch.
    pub fn add(&mut self, later: &Task) {
        let is_divided = !(self.shares.is_empty() && later.shares.is_empty());
        if is_divided || self.named.cgroup != later.named.cgroup {
            if self.shares.is_empty() {
                self.shares.push((self.named.cgroup.clone(), self.account.clone()));
            }
            later.shares().for_each(|(cgroup, account)| self.add_share(cgroup, account));
        }
        self.named.learn(&later.named);
        self.exit = self.exit.max(later.exit);
        self.most_threads = self.most_threads.max(later.most_threads);
        self.account.add(&later.account);
    }

    fn add_share(&mut self, cgroup: &Arc<Cgroup>, account: &Account) {
        match self.shares.iter_mut().find(|(known, _)| known == cgroup) {
            Some((_, sum)) => sum.add(account),
            None => self.shares.push((cgroup.clone(), account.clone())),
        }
    }

    /// What it did in each cgroup.
    pub fn shares(&self) -> impl Iterator<Item = (&Arc<Cgroup>, &Account)> {
        let whole = self.shares.is_empty().then_some((&self.named.cgroup, &self.account));
        self.shares.iter().map(|(cgroup, account)| (cgroup, account)).chain(whole)
    }

    /// The same for its rows, the busiest first. A cgroup in which it only slept gets no row.
    pub fn rows(&self) -> Vec<(&Arc<Cgroup>, Cow<'_, Account>)> {
        let mut shares =
            Vec::from_iter(self.shares().map(|(cgroup, it)| (cgroup, Cow::Borrowed(it))));
        shares.sort_by_key(|(_, account)| std::cmp::Reverse(account.busy()));
        while shares.len() > 1
            && let Some((_, quiet)) = shares.pop_if(|(_, account)| account.busy() == Nanos::ZERO)
        {
            shares[0].1.to_mut().add(&quiet);
        }
        shares
    }
}
