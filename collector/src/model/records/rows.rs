//! The records about processes, threads and their groups.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use procfreq_common::{BAND_MHZ, Identity, woken_by};

use super::RecordMaker;
use super::waits::{policy_of, reason_of};
use crate::model::account::Account;
use crate::model::groups::Group;
use crate::model::names::Cgroup;
use crate::model::task::Task;
use crate::record::{Place, Reason, Row, RowKind, Usage};
use crate::units::Nanos;

/// `idle_ns` is left out if more than this share of the interval could not be sampled.
const MAX_UNSAMPLED: f64 = 0.03;

impl RecordMaker<'_> {
    pub(super) fn rows(&self, kind: RowKind) -> Vec<Row> {
        let tally = self.tally;
        match kind {
            RowKind::Process => self.tasks(kind, &tally.processes),
            RowKind::Thread => {
                let mut rows = self.tasks(kind, &tally.threads);
                // A thread that was admitted can have been in another cgroup too.
                if self.plan.filter.cgroup.is_some() || self.plan.filter.pod.is_some() {
                    rows.retain(|row| self.plan.filter.admits_row(row));
                }
                rows
            }
            _ => (tally.groups.get(&kind).into_iter().flat_map(|groups| &groups.by_name))
                .map(|(name, group)| self.group(kind, name, group))
                .collect(),
        }
    }

    /// Oldest first, which is how they lie in memory, and keeps the processes of a service together.
    fn tasks<K: Ord + Copy>(&self, kind: RowKind, tasks: &HashMap<K, Box<Task>>) -> Vec<Row> {
        let mut tasks = Vec::from_iter(tasks.iter().map(|(key, task)| (*key, task)));
        tasks.sort_unstable_by_key(|(key, _)| *key);
        let mut rows = Vec::with_capacity(tasks.len());
        tasks.into_iter().for_each(|(_, task)| self.add_task(kind, task, &mut rows));
        rows
    }

    pub(super) fn process_key(&self, who: &Identity) -> String {
        format!("{}-{}-{}", self.context.boot_id, who.host_pid, who.process_born_boot)
    }

    /// Adds a row for each cgroup that a process or thread was active in.
    fn add_task(&self, kind: RowKind, task: &Task, rows: &mut Vec<Row>) {
        let (named, who, tally) = (&task.named, &task.named.who, self.tally);
        let is_thread = kind == RowKind::Thread;
        let (born, name, priority) = match is_thread {
            true => (who.born, named.thread_name(), who.priority),
            false => (who.process_born, named.process_name(), who.process_priority),
        };
        let existed = Nanos(task.exit.map_or(tally.end, |exit| exit.at.min(tally.end)))
            - Nanos(born.max(tally.bounds.start));
        let shares = task.rows();
        for (place, (cgroup, account)) in shares.iter().enumerate() {
            let exit = task.exit.filter(|_| place == 0);
            let status = exit.filter(|_| !is_thread && who.is_kernel == 0);
            let mut usage = self.usage(account, existed);
            if shares.len() > 1 {
                usage.idle_ns = self.usage(&task.account, existed).idle_ns.filter(|_| place == 0);
            } else if self.context.has_reasons && (is_thread || task.most_threads == 1) {
                count_the_rest_as_other(&mut usage);
            }
            rows.push(Row {
                pid: Some(who.pid),
                tid: is_thread.then_some(who.tid),
                comm: Some(name.to_string()),
                program: named.program_name().map(|name| name.to_string()),
                cmdline: named.program.as_ref().and_then(|program| program.cmdline.clone()),
                ppid: Some(who.ppid).filter(|&ppid| ppid != 0 || who.pid == who.host_pid),
                uid: Some(who.uid),
                policy: policy_of(priority),
                nice: Some(priority.nice.into()),
                started_at: Some(
                    (self.boot_time + Duration::from_nanos(who.process_born_boot)).into(),
                ),
                process_key: Some(self.process_key(who)),
                threads: Some(task.exit.map_or(who.threads.max(1), |_| task.most_threads)),
                exited: Some(exit.is_some()),
                exit_code: status.and_then(|exit| exit.code()),
                signal: status.and_then(|exit| exit.signal()),
                other_cgroup: (place > 0).then_some(true),
                usage,
                places: account.places.clone(),
                in_tree: who.tree == tally.tree_id,
                ..self.cgroup(cgroup)
            });
        }
    }

    fn group(&self, kind: RowKind, name: &str, group: &Group) -> Row {
        let keys = match kind {
            RowKind::Cgroup => self.cgroup(&group.cgroup),
            RowKind::Program => Row { program: Some(name.into()), ..Row::default() },
            _ => Row { comm: Some(name.into()), ..Row::default() },
        };
        Row {
            processes: Some(group.processes),
            usage: self.usage(&group.account, self.tally.length()),
            places: group.account.places.clone(),
            ..keys
        }
    }

    fn cgroup(&self, cgroup: &Cgroup) -> Row {
        let quota = cgroup.cpu_path.as_ref().and_then(|path| self.quotas.get(path));
        Row {
            cgroup: cgroup.keys.clone(),
            quota_pct: quota.map(|quota| quota.quota_pct),
            quota_cgroup: quota.and_then(|quota| quota.level.above(cgroup.cpu_path.as_ref()?)),
            ancestor_quota_pct: quota.map(|quota| quota.level.quota_pct),
            throttled_ns: quota.and_then(|quota| quota.throttled_ns),
            throttled_periods: quota.and_then(|quota| quota.throttled_periods),
            quota_periods: quota.and_then(|quota| quota.quota_periods),
            ..Row::default()
        }
    }

    /// It has no `..`, so that the compiler names a figure that is not filled in.
    pub(super) fn usage(&self, account: &Account, existed: Nanos) -> Usage {
        let amounts = &account.amounts;
        let is_sampled = account
            .unsampled
            .share_of(self.tally.length())
            .is_none_or(|share| share <= MAX_UNSAMPLED);
        let bands = account
            .histogram
            .iter()
            .flat_map(|bands| bands.iter().zip((0..).step_by(BAND_MHZ as usize)));
        Usage {
            frequency: self.frequency(account),
            run_ns: Some(Nanos(amounts.run)),
            steal_ns: self.context.has_steal.then_some(Nanos(amounts.steal)),
            runq_ns: Some(Nanos(amounts.runq)),
            runq_max_ns: Some(Nanos(amounts.runq_max)),
            blocked_ns: Some(Nanos(amounts.blocked)),
            idle_ns: (is_sampled && self.has_idle).then(|| existed - account.active),
            switches: Some(amounts.switches),
            preemptions: Some(amounts.preemptions),
            migrations: Some(amounts.migrations),
            top_cpu: Place::longest(&account.places, |place| place.run),
            runq_cpu: Place::longest(&account.places, |place| place.runq),
            wakeups: Some(amounts.wakeups.iter().sum()),
            wakeups_timer: Some(amounts.wakeups[woken_by::TIMER as usize]),
            wakeups_irq: Some(amounts.wakeups[woken_by::IRQ as usize]),
            wakeups_task: Some(amounts.wakeups[woken_by::TASK as usize]),
            idle_exits: Some(amounts.idle_exits),
            idle_ended_ns: Some(Nanos(amounts.idle_ended.iter().sum())),
            cstate_ns: self.by_state(&amounts.idle_ended),
            mhz_hist: bands
                .filter(|(time, _)| **time > 0)
                .map(|(&time, mhz)| (mhz, Nanos(time)))
                .collect(),
            events: self.events(account),
            user_ns: Some(Nanos(amounts.kernel.cpu_time) - account.system_time()),
            sys_ns: Some(account.system_time()),
            major_faults: Some(amounts.kernel.major_faults),
            runq_wake_ns: Some(Nanos(amounts.runq_wake.min(amounts.runq))),
            runq_hist: (account.waits.iter().zip(0..))
                .filter(|(count, _)| **count > 0)
                .map(|(&count, bucket)| (1 << bucket, count))
                .collect(),
            sleep_ns: (amounts.slept.iter().zip(0..))
                .filter(|(time, _)| **time > 0 && self.has_idle && self.context.has_reasons)
                .map(|(&time, reason)| (reason_of(reason), Nanos(time)))
                .collect(),
            // The hardware join fills these in.
            energy_uj_est: None,
            limited_by: BTreeMap::new(),
        }
    }
}

/// One thread can be idle outside any sleep: from the start of its fork until it is first runnable.
fn count_the_rest_as_other(usage: &mut Usage) {
    let rest = usage.idle_ns.unwrap_or_default() - usage.sleep_ns.values().copied().sum();
    if rest > Nanos::ZERO {
        *usage.sleep_ns.entry(Reason::Other).or_default() += rest;
    }
}
