//! All access to model-specific registers and to the hardware's perf events. It cannot write.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

use super::Root;
use super::processor::hex;
use crate::perf::{self, Code};
use crate::units::{CpuId, Nanos};

/// A dump of a thousand registers on each of a thousand CPUs is smaller.
const MAX_DUMP_BYTES: u64 = 32 << 20;

/// Perf events of one CPU that are read together.
pub trait EventGroup: Send + std::fmt::Debug {
    /// How long the group has counted, and each event's total.
    fn read(&self) -> io::Result<(Nanos, Vec<u64>)>;
}

impl EventGroup for perf::Group {
    fn read(&self) -> io::Result<(Nanos, Vec<u64>)> {
        perf::Group::read(self)
    }
}

/// The registers, perf events and clock of a machine. Tests put a simulated one behind it.
pub trait Gateway: Send {
    /// Interrupts `cpu`, unless the caller runs there. An error says its cause and remedy; its
    /// kind is `PermissionDenied` if the register may well be there.
    fn read(&mut self, cpu: CpuId, address: u32) -> io::Result<u64>;

    /// Whether it can count the events that the machine's sysfs lists. A copied tree cannot.
    fn has_events(&self) -> bool {
        false
    }

    /// Starts to count `codes` on `cpu`. An error says its cause and remedy.
    fn open_events(&mut self, _codes: &[Code], _cpu: CpuId) -> Result<Box<dyn EventGroup>, String> {
        Err("a copied tree has no perf events".to_owned())
    }

    fn now(&self) -> Nanos {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        Nanos(now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64)
    }
}

/// The running kernel's devices or, for a copied tree, its `msr.tsv`.
pub fn gateway(root: &Root) -> Box<dyn Gateway> {
    if !root.is_live() {
        return Box::new(Dump::read(root));
    }
    // A container can be given the host's `sys` under the root, and the devices in its own `/dev`.
    let root = if root.path("dev/cpu").exists() { root.clone() } else { Root::host() };
    Box::new(Devices { root, open: HashMap::new() })
}

struct Devices {
    root: Root,
    open: HashMap<CpuId, File>,
}

impl Gateway for Devices {
    fn read(&mut self, cpu: CpuId, address: u32) -> io::Result<u64> {
        let device = match self.open.entry(cpu) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(self.root.open(format!("dev/cpu/{cpu}/msr")).map_err(explain)?)
            }
        };
        let mut bytes = [0; 8];
        device.read_exact_at(&mut bytes, address.into()).map_err(explain)?;
        Ok(u64::from_ne_bytes(bytes))
    }

    fn has_events(&self) -> bool {
        true
    }

    fn open_events(&mut self, codes: &[Code], cpu: CpuId) -> Result<Box<dyn EventGroup>, String> {
        Ok(Box::new(perf::open_group(codes, cpu)?))
    }
}

fn explain(error: io::Error) -> io::Error {
    let cause = match error.raw_os_error().unwrap_or(0) {
        libc::ENOENT => "there is no /dev/cpu/N/msr (run `modprobe msr`)".to_owned(),
        libc::EACCES | libc::EPERM => {
            "/dev/cpu/N/msr was refused (it needs root with CAP_SYS_RAWIO, and some vendors' \
             kernels refuse it under lockdown)"
                .to_owned()
        }
        libc::EIO => "the processor refuses to read its MSR".to_owned(),
        _ => format!("cannot read /dev/cpu/N/msr: {error}"),
    };
    io::Error::new(error.kind(), cause)
}

/// Lines of a CPU number, an address and a value, the last two in `0x` hex.
struct Dump(HashMap<(CpuId, u32), u64>);

impl Dump {
    fn read(root: &Root) -> Self {
        let row = |line: String| {
            let mut cells = line.split_whitespace();
            let cpu = CpuId(cells.next()?.parse().ok()?);
            Some(((cpu, hex(cells.next()?)?.try_into().ok()?), hex(cells.next()?)?))
        };
        let file = root.open("msr.tsv").into_iter();
        let lines = file.flat_map(|file| BufReader::new(file.take(MAX_DUMP_BYTES)).lines());
        Self(lines.map_while(Result::ok).filter_map(row).collect())
    }
}

impl Gateway for Dump {
    fn read(&mut self, cpu: CpuId, address: u32) -> io::Result<u64> {
        let missing = || io::Error::other("its MSR is not recorded in this tree");
        self.0.get(&(cpu, address)).copied().ok_or_else(missing)
    }
}
