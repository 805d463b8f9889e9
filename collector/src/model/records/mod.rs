//! From a tally to records.

mod host;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use procfreq_common::{BAND_MHZ, IDLE_STATES, ZoneKey, ZoneSums, lost, woken_by};
use procfreq_zones::protocol::Ledger;

use super::account::Account;
use super::epoch::name_from;
use super::tally::{Cgroup, Group, Plan, Quota, Tally, Task};
use crate::record::{Cpu, Frequency, Interval, Notice, Place, Row, RowKind, Usage, Zone};
use crate::units::Nanos;

/// `idle_ns` is left out if more than this share of the interval could not be sampled.
const MAX_UNSAMPLED: f64 = 0.03;

/// What stays the same for a whole run.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub plan: Plan,
    pub boot_id: String,
    pub has_steal: bool,
    pub has_zones: bool,
    /// By the kernel's index.
    pub idle_states: Vec<Arc<str>>,
    /// The extra events by slot. `None` for one that does not count.
    pub events: Vec<Option<Arc<str>>>,
}

/// Makes the records of one interval.
pub struct RecordMaker<'a> {
    context: &'a Context,
    tally: &'a Tally,
    /// When the boot clock was 0.
    boot_time: SystemTime,
    /// By path in the CPU controller.
    quotas: &'a HashMap<String, Quota>,
    /// The context's events, without those that failed at some time in the interval.
    events: Vec<Option<Arc<str>>>,
    /// Time that is not in a row is idle time.
    has_idle: bool,
}

impl<'a> RecordMaker<'a> {
    pub fn new(
        context: &'a Context,
        tally: &'a Tally,
        boot_time: SystemTime,
        quotas: &'a HashMap<String, Quota>,
    ) -> Self {
        let is_sound =
            |slot: usize| tally.cpus.values().all(|cpu| cpu.moved.event_faults[slot] == 0);
        let events = context
            .events
            .iter()
            .enumerate()
            .map(|(slot, name)| name.clone().filter(|_| is_sound(slot)))
            .collect();
        // A slice that found no row would pass for idle time of its thread.
        let unattributed: u64 = tally.cpus.values().map(|cpu| cpu.moved.unattributed).sum();
        let has_gaps = tally.lost[lost::ROWS_FULL] > 0
            && unattributed > tally.end.saturating_sub(tally.start) / 1000;
        Self {
            context,
            tally,
            boot_time,
            quotas,
            events,
            has_idle: !context.plan.is_partial && !has_gaps,
        }
    }

    /// Its process rows are not filtered, and `listed_ns` is their sum.
    pub fn interval(&self, seq: u64) -> Interval {
        let tally = self.tally;
        let mut rows = BTreeMap::new();
        for &kind in self.context.plan.kinds.iter().chain(&[RowKind::Process]) {
            rows.entry(kind).or_insert_with(|| self.rows(kind));
        }
        let cpus: Vec<Cpu> = tally.cpus.iter().map(|(&cpu, books)| self.cpu(cpu, books)).collect();
        Interval {
            seq,
            ts: (self.boot_time + Duration::from_nanos(tally.end + tally.suspended)).into(),
            interval_ns: self.length(),
            summary: self.summary(),
            notices: tally.notices.iter().cloned().chain(self.notices()).collect(),
            rows,
            cpus,
            ..Interval::default()
        }
    }

    /// The usage of the tree that procfreq started, which existed for `real`.
    /// What the hardware join adds comes from its processes' rows in `interval`.
    pub fn tree(&self, real: Nanos, interval: &Interval) -> Usage {
        let members = interval.rows(RowKind::Process).iter().filter(|row| row.in_tree);
        let Usage { energy_uj_est, limited_by, .. } = Row::sum(members).unwrap_or_default().usage;
        Usage { energy_uj_est, limited_by, ..self.usage(&self.tally.tree, real) }
    }

    pub fn zones(
        &self,
        ledger: &Ledger,
        seen: &[(ZoneKey, ZoneSums)],
    ) -> (Vec<Zone>, Option<Notice>) {
        let skew = self.tally.cpus.values().map(|cpu| cpu.skew).max().unwrap_or(0);
        let is_whole = self.tally.lost[lost::ZONES_FULL] == 0;
        super::zones::join(ledger, seen, is_whole, self.context, &self.events, skew)
    }

    fn length(&self) -> Nanos {
        Nanos(self.tally.end) - Nanos(self.tally.start)
    }

    fn rows(&self, kind: RowKind) -> Vec<Row> {
        let tally = self.tally;
        match kind {
            RowKind::Process => tally
                .processes
                .values()
                .map(|task| self.task(task, task.who.process_born))
                .collect(),
            RowKind::Thread => (tally.threads.values())
                .map(|task| Row {
                    tid: Some(task.who.tid),
                    comm: Some(name_from(bytemuck::bytes_of(&task.who.comm)).into_owned()),
                    ..self.task(task, task.who.born)
                })
                .collect(),
            RowKind::Comm => tally
                .comms
                .iter()
                .map(|(name, group)| Row {
                    comm: Some(name.clone()),
                    ..self.group(group, Row::default())
                })
                .collect(),
            RowKind::Program => Vec::new(),
            RowKind::Cgroup => tally
                .cgroups
                .values()
                .map(|group| self.group(group, self.cgroup(&group.cgroup)))
                .collect(),
        }
    }

    fn task(&self, task: &Task, born: u64) -> Row {
        let (who, tally) = (&task.who, self.tally);
        let existed = Nanos(task.exited_at.unwrap_or(tally.end).min(tally.end))
            - Nanos(born.max(tally.start));
        Row {
            pid: Some(who.pid),
            comm: Some(task.process_name().into_owned()),
            ppid: Some(who.ppid).filter(|&ppid| ppid != 0 || who.pid == who.host_pid),
            uid: Some(who.uid),
            started_at: Some((self.boot_time + Duration::from_nanos(who.process_born_boot)).into()),
            process_key: Some(format!(
                "{}-{}-{}",
                self.context.boot_id, who.host_pid, who.process_born_boot
            )),
            threads: Some(if task.exited_at.is_some() {
                task.most_threads
            } else {
                who.threads.max(1)
            }),
            exited: Some(task.exited_at.is_some()),
            usage: self.usage(&task.account, existed),
            places: task.account.places.clone(),
            in_tree: who.in_tree != 0,
            ..self.cgroup(&task.cgroup)
        }
    }

    fn group(&self, group: &Group, keys: Row) -> Row {
        Row {
            processes: Some(group.processes.len() as u64),
            usage: self.usage(&group.account, self.length()),
            places: group.account.places.clone(),
            ..keys
        }
    }

    fn cgroup(&self, cgroup: &Cgroup) -> Row {
        let quota = cgroup.cpu_path.as_ref().and_then(|path| self.quotas.get(path));
        Row {
            cgroup: cgroup.keys.clone(),
            quota_pct: quota.map(|quota| quota.quota_pct),
            throttled_ns: quota.and_then(|quota| quota.throttled_ns),
            throttled_periods: quota.and_then(|quota| quota.throttled_periods),
            ..Row::default()
        }
    }

    /// It has no `..`, so that the compiler names a figure that is not filled in.
    fn usage(&self, account: &Account, existed: Nanos) -> Usage {
        let amounts = &account.amounts;
        let is_sampled =
            account.unsampled.share_of(self.length()).is_none_or(|share| share <= MAX_UNSAMPLED);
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
            user_ns: None,
            sys_ns: None,
            major_faults: None,
            runq_wake_ns: None,
            runq_hist: BTreeMap::new(),
            sleep_ns: BTreeMap::new(),
            // The hardware join fills these in.
            energy_uj_est: None,
            limited_by: BTreeMap::new(),
        }
    }

    fn frequency(&self, account: &Account) -> Frequency {
        let counted = account.counted;
        Frequency::new(
            self.context.plan.clock.map(|clock| clock.source),
            counted.cycles,
            counted.error,
            counted.measured,
        )
    }

    fn by_state(&self, times: &[u64; IDLE_STATES]) -> BTreeMap<Arc<str>, Nanos> {
        let named = self.context.idle_states.iter().zip(times).filter(|(_, time)| **time > 0);
        named.map(|(name, &time)| (name.clone(), Nanos(time))).collect()
    }

    fn events(&self, account: &Account) -> BTreeMap<Arc<str>, u64> {
        let count = |slot: usize| account.events.as_ref().map_or(0, |counts| counts[slot]);
        self.events
            .iter()
            .enumerate()
            .filter_map(|(slot, name)| Some((name.clone()?, count(slot))))
            .collect()
    }
}
