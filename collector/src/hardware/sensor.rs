//! A sensor: something that one read takes values from, and what each value means.

use std::io;

use super::{EventGroup, Gateway, Root};
use crate::model::hardware::Channel;
use crate::units::{CpuId, Nanos};

/// A register that an interrupted read missed is nearly always there at the next try.
const TRIES: usize = 3;

#[derive(Debug)]
pub(super) enum Source {
    Perf(Box<dyn EventGroup>),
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
            Self::Perf(group) => return group.read(),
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
