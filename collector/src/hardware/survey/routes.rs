//! The three kinds of route to a figure: perf events, sysfs files and registers.

use std::collections::BTreeMap;
use std::io;

use super::Survey;
use crate::hardware::Root;
use crate::hardware::sensor::{Events, Sensor, Source};
use crate::model::hardware::{Channel, Counting, Meaning, Scope};
use crate::perf::{Code, Pmu};
use crate::units::CpuId;

/// Why a route cannot be taken.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Miss {
    pub cause: String,
    /// It exists, but a permission or an option stands in the way.
    pub is_barred: bool,
}

/// The name of a route that works and its reads, or why each route that was tried does not.
pub(super) type Route = Result<(&'static str, Vec<Sensor>), Vec<Miss>>;

pub(super) fn absent(cause: impl Into<String>) -> Vec<Miss> {
    vec![Miss { cause: cause.into(), is_barred: false }]
}

fn barred(cause: impl Into<String>) -> Vec<Miss> {
    vec![Miss { cause: cause.into(), is_barred: true }]
}

fn not_observed() -> Vec<Miss> {
    barred("reading it would interrupt a CPU that --cpu leaves out")
}

pub(super) trait OrElse {
    /// Tries `next` if this route failed, and keeps both reasons if that fails too.
    fn or_try(self, next: impl FnOnce() -> Route) -> Route;
}

impl OrElse for Route {
    fn or_try(self, next: impl FnOnce() -> Route) -> Route {
        self.or_else(|first| next().map_err(|second| [first, second].concat()))
    }
}

/// One route through all the parts of a figure. A sum that lacked a part would mislead.
pub(super) fn all_of<T>(parts: &[T], mut route: impl FnMut(&T) -> Route) -> Route {
    parts.iter().try_fold(("", Vec::new()), |(_, mut sensors), part| {
        let (origin, more) = route(part)?;
        sensors.extend(more);
        Ok((origin, sensors))
    })
}

/// A PMU's sysfs folder, read once.
struct Listing {
    /// Each event's code and scale.
    events: BTreeMap<String, (Code, Option<f64>)>,
    readers: Option<Vec<CpuId>>,
}

/// The PMUs that the survey uses.
#[derive(Default)]
pub(super) struct Pmus(BTreeMap<&'static str, Listing>);

/// Each one's name, its name as a source, and the remedy if it is missing.
const PMUS: [(&str, &str, &str); 5] = [
    ("msr", "msr PMU", ""),
    ("cstate_core", "cstate_core PMU", " (on Intel, try `modprobe intel_cstate`)"),
    ("cstate_pkg", "cstate_pkg PMU", " (on Intel, try `modprobe intel_cstate`)"),
    ("power", "power PMU", " (try `modprobe rapl`)"),
    ("power_core", "power_core PMU", ""),
];

impl Pmus {
    pub fn read(root: &Root) -> Self {
        let list = |(name, _, _)| {
            let pmu = Pmu::find(root, name)?;
            let event = |event: String| {
                let entry = (pmu.encode(&event).ok()?, pmu.scale(&event));
                Some((event, entry))
            };
            let events = pmu.events().into_iter().filter_map(event).collect();
            Some((name, Listing { events, readers: pmu.readers() }))
        };
        Self(PMUS.into_iter().filter_map(list).collect())
    }

    pub fn lists(&self, pmu: &str, event: &str) -> bool {
        self.0.get(pmu).is_some_and(|pmu| pmu.events.contains_key(event))
    }

    pub fn scale(&self, pmu: &str, event: &str) -> Option<f64> {
        self.0.get(pmu)?.events.get(event)?.1
    }
}

fn sensor(source: Source, scope: Scope, meanings: impl Iterator<Item = Meaning>) -> Vec<Sensor> {
    vec![Sensor { source, channels: meanings.map(|meaning| Channel { scope, meaning }).collect() }]
}

impl Survey<'_> {
    /// Events of `pmu` that `cpus` share, as one group.
    pub(super) fn by_perf(
        &mut self,
        pmu: &str,
        cpus: &[CpuId],
        scope: Scope,
        events: &[(impl AsRef<str>, Meaning)],
    ) -> Route {
        let (_, origin, remedy) = PMUS.into_iter().find(|known| known.0 == pmu).unwrap_or_default();
        let listing =
            self.pmus.0.get(pmu).ok_or_else(|| absent(format!("there is no {origin}{remedy}")))?;
        let codes = events.iter().map(|(name, _)| Some(listing.events.get(name.as_ref())?.0));
        let codes = (codes.collect::<Option<Vec<_>>>().filter(|codes| !codes.is_empty()))
            .ok_or_else(|| absent(format!("the {origin} does not list it")))?;
        // The kernel moves a shared event to the CPU in its mask, wherever it was opened.
        let is_reader = |cpu: &&CpuId| {
            listing.readers.as_ref().is_none_or(|readers| readers.binary_search(cpu).is_ok())
        };
        let &cpu = (cpus.iter().find(is_reader))
            .ok_or_else(|| absent(format!("the {origin} does not cover it")))?;
        self.may_interrupt(cpu)?;
        let source = match self.gateway.has_events() {
            true => Source::Perf(Events::open(self.gateway, codes, cpu).map_err(barred)?),
            false => Source::Listed,
        };
        Ok((origin, sensor(source, scope, events.iter().map(|event| event.1))))
    }

    /// Registers that `cpus` share.
    pub(super) fn by_registers(
        &mut self,
        cpus: &[CpuId],
        scope: Scope,
        registers: &[(u32, Meaning)],
        zero: Zero,
    ) -> Route {
        if registers.is_empty() {
            return Err(absent("procfreq knows no MSR for it on this processor"));
        }
        for &(address, meaning) in registers {
            // Bits above a counter's range hold something else.
            let value = match (self.register(cpus, address)?, meaning) {
                (value, Meaning::Counter(_, Counting { wraps_at: Some(range), .. })) => {
                    value % range
                }
                (value, _) => value,
            };
            // A hypervisor answers 0 for many registers that it does not pass through.
            if value == 0 && (zero == Zero::IsDead || self.processor.is_guest) {
                return Err(absent("its MSR reads 0"));
            }
        }
        let addresses = registers.iter().map(|register| register.0).collect();
        let source = Source::Registers(self.observed_among(cpus)?, addresses);
        Ok(("MSR", sensor(source, scope, registers.iter().map(|register| register.1))))
    }

    /// A sysfs attribute of the driver called `origin`.
    pub(super) fn by_file(
        &mut self,
        origin: &'static str,
        path: String,
        scope: Scope,
        meaning: Meaning,
    ) -> Route {
        let source = Source::File(path);
        match source.read(self.root, self.gateway) {
            Ok(_) => Ok((origin, sensor(source, scope, [meaning].into_iter()))),
            Err(error) => Err(match error.kind() {
                io::ErrorKind::PermissionDenied => barred(format!("only root may read {origin}")),
                io::ErrorKind::NotFound => absent(format!("sysfs has no {origin} for it")),
                _ => absent(format!("{origin} gives no value: {error}")),
            }),
        }
    }

    /// One value of a register that `cpus` share.
    pub(super) fn register(&mut self, cpus: &[CpuId], address: u32) -> Result<u64, Vec<Miss>> {
        if self.processor.vendor.is_none() && self.is_live {
            return Err(absent("only x86 processors have MSRs"));
        }
        let source = Source::Registers(self.observed_among(cpus)?, vec![address]);
        match source.read(self.root, self.gateway) {
            Ok((_, values)) => Ok(values[0]),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Err(barred(error.to_string()))
            }
            Err(error) => Err(absent(error.to_string())),
        }
    }

    pub(super) fn may_interrupt(&self, cpu: CpuId) -> Result<(), Vec<Miss>> {
        self.observed_among(&[cpu]).map(drop)
    }

    fn observed_among(&self, cpus: &[CpuId]) -> Result<CpuId, Vec<Miss>> {
        cpus.iter().copied().find(|cpu| self.observed.contains(cpu)).ok_or_else(not_observed)
    }
}

/// What it means if a register holds 0.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Zero {
    /// Nothing has happened yet.
    IsValue,
    /// It would have grown since boot, so it does not count.
    IsDead,
}
