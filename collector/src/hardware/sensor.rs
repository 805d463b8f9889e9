//! A sensor: something that one read takes values from, and what each value means.

use std::io;

use super::{EventGroup, Gateway, Root};
use crate::model::hardware::Channel;
use crate::perf::Code;
use crate::units::{CpuId, Nanos};

/// A register that an interrupted read missed is nearly always there at the next try.
const TRIES: usize = 3;

/// A read that nothing delays takes less.
const MAX_READ_TIME: Nanos = Nanos(500_000);

#[derive(Debug)]
pub(super) enum Source {
    Perf(Events),
    /// Perf events that a copied tree lists. They cannot be read.
    Listed,
    /// Registers of one CPU, read in this order.
    Registers(CpuId, Vec<u32>),
    /// A sysfs attribute that holds one integer.
    File(String),
}

#[derive(Debug)]
pub(super) struct Sensor {
    pub source: Source,
    /// One for each value that the source gives.
    pub channels: Vec<Channel>,
}

/// A group of perf events, and what is needed to open it again.
#[derive(Debug)]
pub(super) struct Events {
    group: Box<dyn EventGroup>,
    codes: Vec<Code>,
    cpu: CpuId,
    /// The gateway's time and the group's own at the last check.
    checked_at: (Nanos, Nanos),
}

impl Events {
    pub fn open(gateway: &mut dyn Gateway, codes: Vec<Code>, cpu: CpuId) -> Result<Self, String> {
        let group = gateway.open_events(&codes, cpu)?;
        Ok(Self { group, codes, cpu, checked_at: (gateway.now(), Nanos::ZERO) })
    }

    /// Whether the group, whose time has just read `counted`, no longer counts.
    ///
    /// The kernel detaches a CPU's events for good when it goes offline. A group of one event can
    /// still be read, and only its time shows it. A second read costs an interrupt, so it is made
    /// only if that time has fallen behind ours.
    pub fn has_stopped(&mut self, counted: Nanos, now: Nanos) -> bool {
        let before = std::mem::replace(&mut self.checked_at, (now, counted));
        let (passed, advanced) = (now - before.0, counted - before.1);
        // NTP bends our clock by up to 500 parts in a million.
        let is_behind = advanced + MAX_READ_TIME + Nanos(passed.0 / 1000) < passed;
        is_behind && !self.group.read().is_ok_and(|again| again.0 > counted)
    }

    /// Keeps the old group if that fails, as it does while the CPU is offline.
    pub fn reopen(&mut self, gateway: &mut dyn Gateway) -> Result<(), String> {
        *self = Self::open(gateway, self.codes.clone(), self.cpu)?;
        Ok(())
    }
}

impl Source {
    pub fn is_perf(&self) -> bool {
        matches!(self, Self::Perf(_) | Self::Listed)
    }

    /// The time of the read, and the values.
    pub fn read(&self, root: &Root, gateway: &mut dyn Gateway) -> io::Result<(Nanos, Vec<u64>)> {
        let mut outcome = self.read_once(root, gateway);
        for _ in 1..TRIES {
            outcome = outcome.or_else(|_| self.read_once(root, gateway));
        }
        outcome
    }

    fn read_once(&self, root: &Root, gateway: &mut dyn Gateway) -> io::Result<(Nanos, Vec<u64>)> {
        let values = match self {
            // The kernel takes its time on the counters' own CPU, together with the values.
            Self::Perf(events) => return events.group.read(),
            Self::Listed => return Err(io::ErrorKind::Unsupported.into()),
            Self::Registers(cpu, addresses) => {
                let values = addresses.iter().map(|&address| gateway.read(*cpu, address));
                values.collect::<io::Result<_>>()?
            }
            // A temperature can be negative, and keeps its sign bit.
            Self::File(path) => {
                vec![root.text(path)?.parse::<i128>().map_err(io::Error::other)? as u64]
            }
        };
        Ok((gateway.now(), values))
    }
}
