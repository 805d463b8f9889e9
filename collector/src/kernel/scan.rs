//! Reads the table of threads at a cut, for the spells that are still open.

use std::collections::hash_map::Entry;

use anyhow::Result;
use aya::Ebpf;
use foldhash::HashMap;
use procfreq_common::{LIVE_RUN, LiveSlots, Op, Sighting, Spell, Stamp, Thread, left};

use super::growing::Growing;
use super::programs::Programs;
use super::sizes::Size;
use super::start::Request;
use super::table::Table;
use crate::model::epoch::{Epoch, Pending, ProcessKey};
use crate::units::CpuId;

/// Slots are handed out, and read, in runs of this many.
const RUN: u32 = 256;
/// Reading this many free entries costs as much as another call.
const MAX_GAP: u32 = 4;

pub struct Threads {
    entries: Growing<Thread>,
    live: Table<u32, LiveSlots>,
    slots: u32,
    /// How many there were at the last visit.
    pub count: u32,
}

/// One pass over the table.
pub struct Scan<'a> {
    pub programs: &'a Programs,
    pub request: &'a Request,
    pub epoch: &'a mut Epoch,
    /// What has been found of throttling, by a thread's cgroups, CPU and `throttled_seen`.
    pub throttled: HashMap<(u64, u64, u16, u64), u64>,
}

impl Threads {
    pub fn new(ebpf: &mut Ebpf, size: Size) -> Result<Self> {
        let entries = Growing::new(ebpf, "THREADS", size, RUN)?;
        Ok(Self { entries, live: Table::take(ebpf, "LIVE_SLOTS")?, slots: size.limit, count: 0 })
    }

    /// Visits every thread. The cost follows the threads that there are, not those that there were.
    pub fn for_each(&mut self, mut visit: impl FnMut(&Thread) -> Result<()>) -> Result<()> {
        let mut flags = vec![[0; _]; self.slots.div_ceil(LIVE_RUN) as usize];
        self.live.read_range(0, &mut flags)?;
        self.count = memchr::memchr_iter(1, flags.as_flattened()).count() as u32;
        let mut used =
            memchr::memchr_iter(1, flags.as_flattened()).map(|slot| slot as u32).peekable();
        let mut threads = Vec::new();
        while let Some(first) = used.next() {
            let mut last = first;
            while let Some(slot) =
                used.next_if(|&slot| slot - last <= MAX_GAP && slot - first < RUN)
            {
                last = slot;
            }
            threads.resize((last + 1 - first) as usize, Thread::default());
            self.entries.read_range(first, &mut threads)?;
            threads.iter().filter(|thread| thread.key != 0).try_for_each(&mut visit)?;
        }
        Ok(())
    }
}

impl Scan<'_> {
    pub fn visit(&mut self, thread: &Thread) -> Result<()> {
        let who = &thread.who;
        if self.epoch.alive.last() != Some(&ProcessKey::of(who)) {
            self.epoch.alive.push(ProcessKey::of(who));
        }
        for id in [who.cgroup, who.cpu_cgroup, who.program] {
            if self.epoch.names_in_use.iter().rev().take(3).all(|&(last, _)| last != id) {
                self.epoch.names_in_use.push((id, thread.slot));
            }
        }

        let (end, cpu) = (self.epoch.end, CpuId(thread.queue.into()));
        let is_chosen = self.request.is_chosen(who, self.epoch);
        let mut spell = thread.spell;
        if spell.arrived == 0 {
            spell.woken = thread.woken;
        }
        let matters = |spell: &Spell| self.epoch.needs(spell) || is_chosen;
        if !self.request.wants(cpu) || spell.left == Stamp::NONE || spell.left.time() >= end {
            spell = Spell::default();
        } else if spell.arrived == 0 && matters(&spell) {
            self.complete(thread, &mut spell)?;
        }
        if self.epoch.needs(&spell) || is_chosen {
            self.epoch.pending.push(Pending { who: *who, spell, cpu });
        }
        Ok(())
    }

    /// Asks the kernel for what the programs will learn only when an open spell ends.
    fn complete(&mut self, thread: &Thread, spell: &mut Spell) -> Result<()> {
        let arguments = [thread.slot.into(), spell.left.0, spell.woken.0];
        let programs = self.programs;
        let inspect = || {
            programs.run(None, Op::Inspect, &arguments).map(|found| Sighting(found.unwrap_or(0)))
        };

        // A wakeup before the thread left either raced with its sleep, or ended an earlier one that
        // never reached the scheduler. Only the kernel can tell which.
        let may_sleep =
            spell.left.tag() != left::RUNNABLE && spell.woken.time() <= spell.left.time();
        if may_sleep {
            let found = inspect()?;
            if found.0 & Sighting::RUNNABLE == 0 {
                (spell.woken, spell.cause) = (Stamp::NONE, found.cause());
                return Ok(());
            }
        }
        let queue = (thread.who.cgroup, thread.who.cpu_cgroup, thread.queue, thread.throttled_seen);
        if let Entry::Vacant(unseen) = self.throttled.entry(queue) {
            let found = inspect()?;
            if found.0 & Sighting::RUNNABLE != 0 {
                unseen.insert(found.throttled());
            }
        }
        spell.throttled += self.throttled.get(&queue).unwrap_or(&0);
        Ok(())
    }
}
