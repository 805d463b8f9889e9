//! The records about CPUs and the whole host.

use std::collections::BTreeMap;

use procfreq_common::lost;

use super::RecordMaker;
use crate::cpu_list::format_cpu_list;
use crate::model::account::Account;
use crate::model::books::CpuBooks;
use crate::record::{Cpu, Notice, Summary};
use crate::units::{CpuId, Nanos, mul_div};

/// A CPU must have been busy this long for the lack of a frequency to be worth a notice.
const MIN_BUSY: Nanos = Nanos(5_000_000);

impl RecordMaker<'_> {
    pub(super) fn cpu(&self, cpu: CpuId, books: &CpuBooks) -> Cpu {
        let (moved, frequency) = (&books.moved, self.frequency(&books.account));
        let own = books.busy() - Nanos(books.account.amounts.steal);
        let avg_mhz = match frequency.mhz {
            Some(mhz) => mul_div(mhz, own.0, books.capacity().0),
            None => Some(0).filter(|_| own == Nanos::ZERO && self.context.plan.clock.is_some()),
        };
        Cpu {
            cpu,
            busy_ns: Some(books.busy()),
            idle_ns: Some(Nanos(moved.idle)),
            irq_ns: Some(Nanos(moved.irq)),
            softirq_ns: Some(Nanos(moved.softirq)),
            steal_ns: self.context.has_steal.then_some(Nanos(moved.steal)),
            frequency,
            avg_mhz,
            idle_exits: Some(moved.empty_idle_exits),
            cstate_ns: self.by_state(&moved.in_state),
            events: self.events(&books.account),
            ..Cpu::default()
        }
    }

    pub(super) fn summary(&self) -> Summary {
        let tally = self.tally;
        let sum = |get: &dyn Fn(&CpuBooks) -> u64| tally.cpus.values().map(get).sum::<u64>();
        let mut all = Account::default();
        tally.cpus.values().for_each(|cpu| all.add(&cpu.account));
        let mut lost = BTreeMap::from([
            ("threads_full".to_owned(), tally.lost[lost::THREADS_FULL]),
            ("rows_full".to_owned(), tally.lost[lost::ROWS_FULL]),
            ("zones_full".to_owned(), tally.lost[lost::ZONES_FULL]),
            ("waits_full".to_owned(), tally.lost[lost::WAITS_FULL]),
            ("names_full".to_owned(), tally.names_lost),
            ("tasks_over_limit".to_owned(), tally.turned_away.1),
            ("recursion_misses".to_owned(), tally.recursion_misses),
        ]);
        lost.retain(|_, count| *count > 0);
        let listed_ns = tally.processes.values().map(|task| Nanos(task.account.amounts.run)).sum();
        Summary {
            capacity_ns: Nanos(sum(&|cpu| cpu.moved.until)),
            listed_ns,
            unlisted_ns: Nanos(all.amounts.run) - listed_ns - tally.turned_away.0,
            unattributed_ns: Nanos(sum(&|cpu| cpu.moved.unattributed)) + tally.turned_away.0,
            idle_ns: Nanos(sum(&|cpu| cpu.moved.idle)),
            frequency: self.frequency(&all),
            switches: sum(&|cpu| cpu.moved.switches),
            lost_total: lost.values().sum(),
            lost,
            waits_left_out: Some(tally.waits.left_out).filter(|count| *count > 0),
            ..Summary::default()
        }
    }

    pub(super) fn notices(&self) -> Vec<Notice> {
        let list = |is_meant: &dyn Fn(&CpuBooks) -> bool| {
            let cpus: Vec<CpuId> = self
                .tally
                .cpus
                .iter()
                .filter(|(_, books)| is_meant(books))
                .map(|(&cpu, _)| cpu)
                .collect();
            (!cpus.is_empty()).then(|| format_cpu_list(&cpus))
        };
        let mut notices = Vec::new();
        if let Some(clock) = self.context.plan.clock {
            let source = clock.source;
            if let Some(cpus) = list(&|cpu| cpu.moved.counter_faults > 0) {
                notices.push(Notice::new("counter_reset", format!("the {source} counters failed or stepped back on CPU {cpus}; those slices have no frequency")));
            } else if let Some(cpus) = list(&|cpu| {
                Nanos(cpu.account.amounts.run - cpu.account.amounts.steal) > MIN_BUSY
                    && cpu.account.counted.measured == Nanos::ZERO
            }) {
                notices.push(Notice::new(
                    "source_lost",
                    format!(
                        "{source} does not count on CPU {cpus}, so there is no frequency for it"
                    ),
                ));
            }
        }
        for (slot, name) in self.context.events.iter().enumerate() {
            if let (Some(name), Some(cpus)) = (name, list(&|cpu| cpu.moved.event_faults[slot] > 0))
            {
                notices.push(Notice::new(
                    "event_lost",
                    format!("{name} could not be read on CPU {cpus}, so it is left out"),
                ));
            }
        }
        notices
    }
}
