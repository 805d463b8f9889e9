//! Who held the CPUs that a subject waited for.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::reaches;
use super::subject::{Subject, who};
use super::words::{name, percent};
use crate::record::{Policy, Row, RowId, Wait};
use crate::units::{CpuId, Nanos};

/// More than are named, so that a newcomer has room to catch up.
const MAX_CULPRITS: usize = 12;
const MAX_CPUS_NAMED: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct Blame {
    /// Includes the time behind tasks that are not named.
    pub total: Nanos,
    /// Largest first.
    culprits: Vec<(RowId, Row, Nanos)>,
    cpus: BTreeSet<CpuId>,
}

/// Whether the holder's priority put it ahead of ordinary tasks.
pub fn is_favoured(wait: &Wait) -> bool {
    favour(wait.on_policy, wait.on_nice).is_some()
}

pub fn favour(policy: Option<Policy>, nice: Option<i32>) -> Option<String> {
    match (policy, nice) {
        (Some(policy), _) if policy.is_real_time() => {
            Some(format!("which is real-time (SCHED_{})", policy.to_string().to_uppercase()))
        }
        (_, Some(nice @ ..0)) => Some(format!("which is favoured (nice {nice})")),
        _ => None,
    }
}

impl Blame {
    /// `time` behind `holder`, in waits of which `wait` is the largest.
    pub fn of(holder: Option<&Subject>, wait: &Wait, time: Nanos) -> Self {
        let culprit = holder.map(|holder| {
            let known = holder.members.iter().find(|row| row.pid == wait.on_pid);
            let row = Row {
                policy: wait.on_policy,
                nice: wait.on_nice,
                processes: Some(holder.sharing(|row| row.usage.run_ns).len() as u64),
                ..who(known.copied().unwrap_or(&holder.row))
            };
            (holder.id, row, time)
        });
        Self { total: time, culprits: Vec::from_iter(culprit), cpus: BTreeSet::new() }
    }

    pub fn add_cpus(&mut self, cpus: impl IntoIterator<Item = CpuId>) {
        for cpu in cpus {
            if self.cpus.len() <= MAX_CPUS_NAMED {
                self.cpus.insert(cpu);
            }
        }
    }

    pub fn add(&mut self, other: Self) {
        self.total += other.total;
        self.add_cpus(other.cpus);
        for (id, row, time) in other.culprits {
            match self.culprits.iter_mut().find(|known| known.0 == id) {
                Some((_, known, sum)) => {
                    *sum += time;
                    known.processes = known.processes.max(row.processes);
                }
                None => self.culprits.push((id, row, time)),
            }
        }
        self.culprits.sort_by_key(|(id, _, time)| (Reverse(*time), *id));
        self.culprits.truncate(MAX_CULPRITS);
    }

    fn named(&self) -> impl Iterator<Item = &(RowId, Row, Nanos)> {
        self.culprits.iter().take(3).filter(|(.., time)| reaches(*time, 10, self.total))
    }

    pub fn culprit(&self) -> Option<&Row> {
        self.named().next().map(|(_, row, _)| row)
    }

    pub fn place(&self) -> String {
        let cpus = Vec::from_iter(self.cpus.iter().map(CpuId::to_string));
        match cpus.len() {
            1 => format!("CPU {}", cpus[0]),
            2..=MAX_CPUS_NAMED => format!("CPUs {}", cpus.join(",")),
            _ => "a CPU".into(),
        }
    }

    /// The clause that names the culprits.
    pub fn clause(&self) -> String {
        let share = |(place, (_, row, time)): (usize, &(RowId, Row, Nanos))| {
            let favour = favour(row.policy, row.nice).map(|favour| format!(", {favour},"));
            let who = name(row) + &favour.unwrap_or_default();
            let share = percent(*time, self.total);
            if place == 0 {
                format!("{who} caused {share} of that")
            } else {
                format!("{who} {share}")
            }
        };
        let named = Vec::from_iter(self.named().enumerate().map(share));
        match self.culprits.first() {
            _ if !named.is_empty() => named.join(", "),
            Some((_, first, time)) if reaches(*time, 1, self.total) => {
                format!("no one task caused a tenth of that, {} the most", name(first))
            }
            _ => "the culprit was not recorded".into(),
        }
    }
}
