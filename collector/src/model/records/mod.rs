//! From a tally to records.

mod host;
mod rows;
mod waits;
mod wall;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use procfreq_common::{IDLE_STATES, ZoneKey, ZoneSums, lost};
use procfreq_zones::protocol::Ledger;

pub(super) use self::waits::reason_of;
use super::account::Account;
use super::names::Quota;
use super::tally::{Plan, Tally};
use crate::record::{Cpu, Frequency, Interval, Notice, Row, RowKind, Usage, Zone};
use crate::units::Nanos;

/// What stays the same for a whole run.
#[derive(Clone, Debug, Default)]
pub struct Context {
    pub plan: Plan,
    pub boot_id: String,
    pub has_steal: bool,
    pub has_zones: bool,
    /// The kernel lets the programs see what a task sleeps in.
    pub has_reasons: bool,
    /// By the kernel's index.
    pub idle_states: Vec<Arc<str>>,
    /// The extra events by slot. `None` for one that does not count.
    pub events: Vec<Option<Arc<str>>>,
}

/// Makes the records of one interval.
pub struct RecordMaker<'a> {
    context: &'a Context,
    /// The one that `tally` was added up by.
    plan: &'a Plan,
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
        plan: &'a Plan,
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
        let has_gaps = tally.lost[lost::ROWS_FULL] > 0 && unattributed > tally.length().0 / 1000;
        Self {
            context,
            plan,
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
        for &kind in self.plan.kinds.iter().chain(&[RowKind::Process]) {
            rows.entry(kind).or_insert_with(|| self.rows(kind));
        }
        let cpus: Vec<Cpu> = tally.cpus.iter().map(|(&cpu, books)| self.cpu(cpu, books)).collect();
        Interval {
            seq,
            ts: (self.boot_time + Duration::from_nanos(tally.end + tally.suspended)).into(),
            interval_ns: tally.length(),
            waits: self.waits(),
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
