//! Times a hardware snapshot and its join over a copied machine tree, at four sizes.
//!
//! `cargo run --release --example snapshot -- TREE`
//!
//! Each register read is a real system call, on `/dev/zero`. The interrupt that a real read sends
//! to its CPU is not in these figures. The peer is the same reads and nothing else.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use procfreq::hardware::{Gateway, Monitor, Root, Topology, gateway};
use procfreq::record::{Cpu, Interval};
use procfreq::units::{CpuId, Nanos};

const ROUNDS: usize = 101;
/// The cost per CPU at full size may be this many times that at an eighth of it.
const MAX_GROWTH: f64 = 1.5;

static READS: AtomicU64 = AtomicU64::new(0);
/// The simulated time, in milliseconds.
static CLOCK: AtomicU64 = AtomicU64::new(1);

/// The tree's recorded settings. Every other register is a counter that ticks at 1 GHz or, for
/// RAPL, at 1 kHz.
struct Ticking {
    recorded: Box<dyn Gateway>,
    device: File,
}

impl Gateway for Ticking {
    fn read(&mut self, cpu: CpuId, address: u32) -> io::Result<u64> {
        READS.fetch_add(1, Relaxed);
        self.device.read_exact_at(&mut [0; 8], address.into())?;
        match address {
            0xce | 0x606 | 0x610 | 0x614 => self.recorded.read(cpu, address),
            0x19c | 0x1a2 | 0x1b1 => Ok(1 << 31 | 90 << 16),
            0x34 | 0x611..=0x61b | 0x639 | 0x641 | 0x64d => Ok(CLOCK.load(Relaxed)),
            _ => Ok(self.now().0),
        }
    }

    fn now(&self) -> Nanos {
        Nanos(CLOCK.load(Relaxed) * 1_000_000)
    }
}

struct Size {
    cpus: Vec<CpuId>,
    monitor: Monitor,
    open_ms: f64,
    reads: u64,
    snapshot_us: Vec<f64>,
    bare_us: Vec<f64>,
}

impl Size {
    fn open(root: &Root, cpus: &[CpuId]) -> Result<Self> {
        let registers = Ticking { recorded: gateway(root), device: File::open("/dev/zero")? };
        let start = Instant::now();
        let mut monitor = Monitor::with_gateway(root, cpus, Box::new(registers));
        let open_ms = start.elapsed().as_secs_f64() * 1e3;
        monitor.rebase();
        let (snapshot_us, bare_us) = Default::default();
        Ok(Self { cpus: cpus.to_vec(), monitor, open_ms, reads: 0, snapshot_us, bare_us })
    }

    fn round(&mut self, device: &File) -> Result<()> {
        let cpus = self.cpus.iter().map(|&cpu| Cpu { cpu, ..Cpu::default() }).collect();
        let mut interval =
            Interval { interval_ns: Nanos(1_000_000_000), cpus, ..Interval::default() };
        READS.store(0, Relaxed);
        let start = Instant::now();
        self.monitor.sample().join(black_box(&mut interval));
        self.snapshot_us.push(start.elapsed().as_secs_f64() * 1e6);
        ensure!(interval.cpus.iter().all(|cpu| cpu.c0_mhz.is_some()), "a CPU has no frequency");

        self.reads = READS.load(Relaxed);
        let start = Instant::now();
        (0..self.reads).try_for_each(|_| device.read_exact_at(&mut [0; 8], 0))?;
        self.bare_us.push(start.elapsed().as_secs_f64() * 1e6);
        Ok(())
    }
}

fn median(times: &mut [f64]) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn main() -> Result<()> {
    let root = Root::new(std::env::args_os().nth(1).context("name a machine tree")?.into());
    // Whole cores, so that every size has the same mix of scopes.
    let cores = Topology::read(&root)?.group_by(|location| (location.package_id, location.core));
    let all: Vec<_> = cores.into_values().flatten().collect();
    let sizes = [8, 4, 2, 1].map(|part| Size::open(&root, &all[..all.len().div_ceil(part)]));
    let mut sizes = sizes.into_iter().collect::<Result<Vec<_>>>()?;
    let device = File::open("/dev/zero")?;
    for _ in 0..ROUNDS {
        CLOCK.fetch_add(1000, Relaxed);
        sizes.iter_mut().try_for_each(|size| size.round(&device))?;
    }

    let mut out = io::stdout();
    writeln!(out, "CPUs  open ms  reads  snapshot us  us per CPU  over bare reads")?;
    let mut per_cpu = Vec::new();
    for Size { cpus, open_ms, reads, snapshot_us, bare_us, .. } in &mut sizes {
        let (count, us) = (cpus.len(), median(snapshot_us));
        let (each, ratio) = (us / count as f64, us / median(bare_us));
        writeln!(out, "{count:4} {open_ms:8.1} {reads:6} {us:12.0} {each:11.2} {ratio:15.2}x")?;
        per_cpu.push(each);
    }
    let growth = per_cpu[3] / per_cpu[0];
    writeln!(out, "With 8 times the CPUs, each costs {growth:.2} times as much.")?;
    ensure!(growth <= MAX_GROWTH, "the cost grows faster than the number of CPUs");
    Ok(())
}
