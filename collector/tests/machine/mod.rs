//! A simulated machine: a sysfs tree in a temporary folder, and registers that tests move by hand.
#![allow(dead_code, unused_imports, reason = "each test file uses its own part of this")]

mod pmu;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard};

use procfreq::cpu_list::format_cpu_list;
use procfreq::hardware::{EventGroup, Gateway, Monitor, Root};
use procfreq::output::cpus::write_cpus;
use procfreq::perf::Code;
use procfreq::record::{Cpu, Interval};
use procfreq::units::{CpuId, Nanos};
use tempfile::TempDir;

pub use self::pmu::Driver;

pub const SECOND: u64 = 1_000_000_000;
pub const HASWELL: u32 = 60;
pub const HASWELL_SERVER: u32 = 63;
pub const TSC: u32 = 0x10;
pub const MPERF: u32 = 0xe7;
pub const APERF: u32 = 0xe8;

#[derive(Default)]
pub struct State {
    pub registers: BTreeMap<(u32, u32), u64>,
    pub now: u64,
    /// Every read so far: CPU and address.
    pub reads: Vec<(u32, u32)>,
    /// This many of the next reads fail.
    pub failures: usize,
    pmus: pmu::Pmus,
}

struct Registers(Arc<Mutex<State>>);

impl Gateway for Registers {
    fn read(&mut self, cpu: CpuId, address: u32) -> io::Result<u64> {
        let mut state = self.0.lock().unwrap();
        state.reads.push((cpu.0, address));
        if state.failures > 0 {
            state.failures -= 1;
            return Err(io::ErrorKind::Interrupted.into());
        }
        state.registers.get(&(cpu.0, address)).copied().ok_or(io::Error::other("no such MSR"))
    }

    fn has_events(&self) -> bool {
        true
    }

    fn open_events(&mut self, codes: &[Code], cpu: CpuId) -> Result<Box<dyn EventGroup>, String> {
        pmu::open(&self.0, codes, cpu.0)
    }

    fn now(&self) -> Nanos {
        Nanos(self.0.lock().unwrap().now)
    }
}

/// A CPU's number, package, die and core ID.
pub type Location = (u32, u32, u32, u32);

pub struct Machine {
    folder: TempDir,
    locations: Vec<Location>,
    state: Arc<Mutex<State>>,
}

impl Machine {
    /// One Intel CPU of family 6.
    pub fn single(model: u32) -> Self {
        Self::intel(model, &[(0, 0, 0, 0)])
    }

    pub fn intel(model: u32, locations: &[Location]) -> Self {
        Self::new("GenuineIntel", 6, model, locations)
    }

    pub fn new(vendor: &str, family: u32, model: u32, locations: &[Location]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let machine = Self { folder, locations: locations.to_vec(), state: Arc::default() };
        machine.write(
            "proc/cpuinfo",
            format!(
                "vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\n\
                 flags\t\t: tsc aperfmperf dtherm pts\n"
            ),
        );
        machine.write("sys/devices/system/cpu/online", format_cpu_list(&machine.cpus()));
        for &(cpu, package, die, core) in locations {
            let ids = [("physical_package_id", package), ("die_id", die), ("core_id", core)];
            for (name, id) in ids {
                machine.write(&format!("sys/devices/system/cpu/cpu{cpu}/topology/{name}"), id);
            }
        }
        machine
    }

    pub fn root(&self) -> Root {
        Root::new(self.folder.path().to_owned())
    }

    pub fn cpus(&self) -> Vec<CpuId> {
        self.locations.iter().map(|location| CpuId(location.0)).collect()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn write(&self, file: &str, value: impl Display) {
        let path = self.root().path(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, format!("{value}\n")).unwrap();
    }

    /// Makes a powercap zone, such as `intel-rapl:0`.
    pub fn zone(&self, zone: &str, name: &str, energy_uj: u64, range: Option<u64>) {
        self.write(&format!("sys/class/powercap/{zone}/name"), name);
        self.energy(zone, energy_uj);
        if let Some(range) = range {
            self.write(&format!("sys/class/powercap/{zone}/max_energy_range_uj"), range);
        }
    }

    pub fn energy(&self, zone: &str, energy_uj: u64) {
        self.write(&format!("sys/class/powercap/{zone}/energy_uj"), energy_uj);
    }

    /// Sets a register on every CPU.
    pub fn set_all(&self, address: u32, value: u64) {
        self.locations.iter().for_each(|location| self.set(location.0, address, value));
    }

    pub fn set(&self, cpu: u32, address: u32, value: u64) {
        self.state().registers.insert((cpu, address), value);
    }

    pub fn add(&self, cpu: u32, address: u32, amount: u64) {
        *self.state().registers.get_mut(&(cpu, address)).unwrap() += amount;
    }

    /// Gives every CPU a TSC, an APERF and an MPERF that have run for a while.
    pub fn with_clocks(self) -> Self {
        [TSC, APERF, MPERF].into_iter().for_each(|clock| self.set_all(clock, 9_000_000));
        self
    }

    pub fn run(&self, cpu: u32, tsc: u64, aperf: u64, mperf: u64) {
        for (clock, ticks) in [(TSC, tsc), (APERF, aperf), (MPERF, mperf)] {
            self.add(cpu, clock, ticks);
        }
    }

    /// A monitor of all its CPUs, at the start of an interval.
    pub fn monitor(&self) -> Monitor {
        self.monitor_of(&self.cpus())
    }

    pub fn monitor_of(&self, observed: &[CpuId]) -> Monitor {
        let registers = Box::new(Registers(self.state.clone()));
        let mut monitor = Monitor::with_gateway(&self.root(), observed, registers);
        monitor.rebase();
        monitor
    }

    /// Lets time pass, and returns an interval with all its CPUs and no hardware figures yet.
    pub fn wait(&self, ns: u64) -> Interval {
        self.state().now += ns;
        let cpus = self.cpus().into_iter().map(|cpu| Cpu { cpu, ..Cpu::default() }).collect();
        Interval { interval_ns: Nanos(ns), cpus, ..Interval::default() }
    }

    /// Lets time pass, and ends the interval.
    pub fn sample(&self, monitor: &mut Monitor, ns: u64) -> Interval {
        let mut interval = self.wait(ns);
        monitor.sample().join(&mut interval);
        interval
    }
}

pub fn table(interval: &Interval) -> String {
    let mut out = Vec::new();
    write_cpus(&mut out, interval, &Default::default()).unwrap();
    String::from_utf8(out).unwrap()
}

/// One column of the table: the summary, then each CPU.
pub fn column(interval: &Interval, heading: &str) -> Vec<String> {
    let table = table(interval);
    let mut lines = table.lines().skip(1 + interval.notices.len()).map(str::split_whitespace);
    let index = lines.next().unwrap().position(|cell| cell == heading);
    let index = index.unwrap_or_else(|| panic!("no {heading} in\n{table}"));
    lines.filter_map(|mut cells| Some(cells.nth(index)?.to_owned())).collect()
}

pub fn codes(interval: &Interval) -> Vec<&str> {
    interval.notices.iter().map(|notice| notice.code.as_str()).collect()
}

pub fn energy(interval: &Interval, domain: &str) -> Option<u64> {
    interval.packages.first()?.energy_uj.get(domain).copied()
}

pub fn limits(flags: &BTreeMap<Arc<str>, bool>) -> Vec<&str> {
    flags.keys().map(|name| &**name).collect()
}
