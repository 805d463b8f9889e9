//! The kernel's PMUs over the simulated registers, with the arithmetic of each driver.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Mutex};

use procfreq::hardware::EventGroup;
use procfreq::perf::Code;
use procfreq::units::Nanos;

use super::{Machine, State};

/// How a driver turns two values of a register into counts. Energy has a unit of 2⁻ⁿ J.
#[derive(Clone, Copy, Debug)]
pub enum Driver {
    /// `arch/x86/events/msr.c`: the plain difference.
    Msr,
    /// `arch/x86/events/rapl.c`: the difference is a signed 32-bit number.
    Rapl(u32),
    /// `drivers/powercap/intel_rapl_common.c`: it ignores the wrap, and rounds the unit down.
    Powercap(u32),
}

impl Driver {
    fn counts(self, before: u64, now: u64) -> i64 {
        match self {
            Self::Msr => now.wrapping_sub(before) as i64,
            Self::Rapl(n) => i64::from(now.wrapping_sub(before) as i32) << (32 - n),
            Self::Powercap(n) => {
                let scale = ((1_000_000_000 >> n) << 32) / 1_000_000_000;
                (i64::from(now as u32) - i64::from(before as u32)) * scale
            }
        }
    }
}

#[derive(Default)]
pub struct Pmus {
    /// Each listed event's driver and register. Its index is its `config`.
    listed: Vec<(Driver, u32)>,
    groups: Vec<Counting>,
    offline: BTreeSet<u32>,
}

struct Counting {
    cpu: u32,
    opened_at: u64,
    /// When its CPU went offline.
    detached_at: Option<u64>,
    /// Each event's `config`, last register value and total.
    events: Vec<(usize, u64, u64)>,
}

impl State {
    /// A register that the package lacks reads 0.
    fn event_register(&self, cpu: u32, config: usize) -> u64 {
        self.registers.get(&(cpu, self.pmus.listed[config].1)).copied().unwrap_or(0)
    }

    fn update_group(&mut self, index: usize) {
        let Counting { cpu, detached_at: None, ref events, .. } = self.pmus.groups[index] else {
            return;
        };
        let update = |&(config, before, total): &(usize, u64, u64)| {
            let now = self.event_register(cpu, config);
            (config, now, total.wrapping_add_signed(self.pmus.listed[config].0.counts(before, now)))
        };
        self.pmus.groups[index].events = events.iter().map(update).collect();
    }
}

struct Group(Arc<Mutex<State>>, usize);

impl std::fmt::Debug for Group {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "group {}", self.1)
    }
}

impl EventGroup for Group {
    fn read(&self) -> io::Result<(Nanos, Vec<u64>)> {
        let mut state = self.0.lock().unwrap();
        state.update_group(self.1);
        let group = &state.pmus.groups[self.1];
        // A detached group loses its members. A single event still reads, and its time stands.
        if group.detached_at.is_some() && group.events.len() > 1 {
            return Err(io::Error::other("a short read"));
        }
        let enabled = group.detached_at.unwrap_or(state.now) - group.opened_at;
        Ok((Nanos(enabled), group.events.iter().map(|event| event.2).collect()))
    }
}

pub fn open(
    shared: &Arc<Mutex<State>>,
    codes: &[Code],
    cpu: u32,
) -> Result<Box<dyn EventGroup>, String> {
    let mut state = shared.lock().unwrap();
    if state.pmus.offline.contains(&cpu) {
        return Err("that CPU is offline".to_owned());
    }
    let configs = codes.iter().map(|code| code.config[0] as usize);
    // Clocks tick before the first read, so totals start at 1.
    let events = configs.map(|config| (config, state.event_register(cpu, config), 1)).collect();
    let opened_at = state.now;
    state.pmus.groups.push(Counting { cpu, opened_at, detached_at: None, events });
    Ok(Box::new(Group(shared.clone(), state.pmus.groups.len() - 1)))
}

impl Machine {
    /// Lists an event, such as `power/energy-pkg`, that follows the register at `address`.
    pub fn event(&self, name: &str, driver: Driver, address: u32) {
        let (pmu, event) = name.split_once('/').unwrap();
        let folder = format!("sys/bus/event_source/devices/{pmu}");
        let listed = &mut self.state().pmus.listed;
        self.write(&format!("{folder}/type"), 20);
        self.write(&format!("{folder}/events/{event}"), format!("config={}", listed.len()));
        listed.push((driver, address));
    }

    /// Updates every event, as a driver's overflow timer does.
    pub fn overflow_timer(&self) {
        let mut state = self.state();
        (0..state.pmus.groups.len()).for_each(|index| state.update_group(index));
    }

    /// The kernel detaches the CPU's events, and does not attach them again.
    pub fn take_offline(&self, cpu: u32) {
        self.overflow_timer();
        let mut state = self.state();
        let now = state.now;
        state.pmus.offline.insert(cpu);
        for group in state.pmus.groups.iter_mut().filter(|group| group.cpu == cpu) {
            group.detached_at.get_or_insert(now);
        }
    }

    pub fn bring_online(&self, cpu: u32) {
        self.state().pmus.offline.remove(&cpu);
    }
}
