//! Goes from a request to attached programs.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use procfreq_common::{Config, Identity, Layout, MAX_EVENTS, Op, SLEEPER_BITS, Sleepers};

use super::btf::Btf;
use super::calibrate::{Latencies, calibrate_all};
use super::counters::{Counters, reserve_descriptors};
use super::cpus::Cpus;
use super::host::{Host, KERNEL_REMEDY};
use super::layout;
use super::programs::{self, EVERY_SYSTEM_CALL, Programs, UNKNOWN_PRCTL};
use super::sizes::{Limits, Sizes};
use super::source::{self, Source, SourceChoice};
use super::tracer::Tracer;
use crate::hardware::{Root, Topology, online_cpus, possible_cpus};
use crate::model::clock::Clock;
use crate::model::epoch::Epoch;
use crate::perf::Event;
use crate::record::MhzSource;
use crate::units::CpuId;

/// Descriptors for the maps, the programs, their links and the output.
const FIXED_DESCRIPTORS: u64 = 112;

/// Why `cgroup` is unavailable where the files show no lockdown, but the kernel acts as under one.
pub const HIDDEN_LOCKDOWN: &str = "the kernel refused the programs that read names, as it does \
                                   under lockdown (confidentiality); -v shows its answer";

/// What to measure.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub root: Root,
    /// The only CPUs to observe, sorted. `None` is all, also those that come online later.
    pub cpus: Option<Vec<CpuId>>,
    pub source: SourceChoice,
    pub events: Vec<Event>,
    pub histogram: bool,
    /// Tasks are not told apart, so the cost does not grow with their number.
    pub only_cpus: bool,
    /// Threads of these processes are reported even while they sleep.
    pub pids: Vec<u32>,
    /// So are those of every process, other than the kernel's.
    pub all_sleepers: bool,
    /// Waits are told apart by thread, and not only by process.
    pub by_thread: bool,
    /// Command lines are kept.
    pub cmdline: bool,
    pub limits: Limits,
    pub zones: Zones,
}

/// Whether to observe the zones of this process's descendants.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Zones {
    #[default]
    Off,
    /// Only where that costs other programs nothing, which is from Linux 6.14.
    IfFree,
    Always,
}

/// What is measured.
#[derive(Clone, Debug)]
pub struct Abilities {
    pub clock: Option<Clock>,
    /// The keys of the extra events that count, in the order of their slots.
    pub events: Vec<Option<String>>,
    pub has_steal: bool,
    pub has_zones: bool,
    pub pid_namespace: Option<u64>,
    pub unavailable: BTreeMap<String, String>,
}

impl Request {
    pub fn wants(&self, cpu: CpuId) -> bool {
        self.cpus.as_ref().is_none_or(|wanted| wanted.binary_search(&cpu).is_ok())
    }

    /// Whether a thread is to be in `epoch` even if it sleeps.
    pub(super) fn is_chosen(&self, who: &Identity, epoch: &Epoch) -> bool {
        let is_asked_for = self.pids.contains(&who.pid) || self.all_sleepers && who.is_kernel == 0;
        is_asked_for && epoch.sleepers_since.is_some() && who.born < epoch.end
    }

    /// The processes whose sleeping threads get an entry at the start.
    fn sleepers(&self) -> Sleepers {
        let mut sleepers: Sleepers = [if self.all_sleepers { u64::MAX } else { 0 }; _];
        for bit in self.pids.iter().map(|pid| pid % SLEEPER_BITS) {
            sleepers[bit as usize / 64] |= 1 << (bit % 64);
        }
        sleepers
    }

    /// Those of the wanted CPUs that are online now.
    pub fn observed(&self) -> Result<Vec<CpuId>> {
        let mut online = online_cpus(&self.root)?;
        online.retain(|cpu| self.wants(*cpu));
        Ok(online)
    }

    /// Counts instructions too where a PMU has them, for the IPC column.
    pub fn add_instructions(&mut self) -> Result<()> {
        if let Some(&cpu) = self.observed()?.first().filter(|_| self.events.len() < MAX_EVENTS) {
            self.events.extend(Event::for_ipc(&self.root, cpu, &self.events));
        }
        Ok(())
    }

    pub fn attach(self) -> Result<(Tracer, Abilities)> {
        Host::check_privilege()?;
        let host = Host::read(&self.root);
        let observed = self.observed()?;
        let btf_bytes = Host::btf(&self.root)?;
        let targets = programs::targets();
        let wanted: Vec<&str> =
            layout::TYPES.into_iter().chain(targets.iter().map(String::as_str)).collect();
        let btf = Btf::scan(&btf_bytes, &wanted).context("cannot read the kernel's BTF")?;
        let layout =
            layout::read(&btf).map_err(|error| anyhow::anyhow!("{error}; {KERNEL_REMEDY}"))?;

        let (source, mut unavailable) = source::choose(&self.source, &self.root, &observed)?;
        reserve_descriptors(
            FIXED_DESCRIPTORS + (observed.len() * (source.events.len() + self.events.len())) as u64,
        )?;

        let has_cheap_hook = btf.id(&programs::target(UNKNOWN_PRCTL)).is_some();
        let zone_hook = match self.zones {
            Zones::Off => None,
            _ if host.is_locked_down => None,
            _ if has_cheap_hook => Some(UNKNOWN_PRCTL),
            Zones::Always => Some(EVERY_SYSTEM_CALL),
            Zones::IfFree => None,
        };
        let possible = possible_cpus(&self.root)?;
        let mut sizes = match self.only_cpus {
            true => Sizes::without_tasks(&possible),
            false => {
                let cpus =
                    [observed.len(), online_cpus(&self.root)?.len()].map(|count| count as u32);
                Sizes::new(self.limits, &possible, cpus, host.threads)
            }
        };
        // Before Linux 6.1 the programs cannot allocate safely. A real-time kernel, whose spinlocks
        // are mutexes, restocks their allocator from a thread that other work can starve.
        if btf.offset_of("bpf_htab.ma").is_none() || btf.offset_of("spinlock.lock").is_some() {
            sizes.allocate_whole();
        }
        let mut config = self.config(&host, &btf, layout, &source, &sizes, zone_hook.is_some());
        log::debug!("the maps take about {} MB", sizes.bytes() / 1_000_000);
        let mut programs = load(&btf, &mut config, &sizes, &self.sleepers(), zone_hook)?;
        drop(btf_bytes);
        unavailable.extend(gaps(&config, &host).map(|(key, why)| (key.into(), why.into())));
        programs.run(None, Op::Introduce, &[])?;

        let (clock, latencies) =
            self.clock(&programs, source.clock, &observed, &mut unavailable)?;
        if let Some(why) = unavailable.get("probe").filter(|_| source.has_fallback) {
            drop(programs);
            return Self { source: SourceChoice::AutoWithoutProbe(why.clone()), ..self }.attach();
        }
        let mut open = |map: &str, event| {
            let mut counters = Counters::new(&mut programs.ebpf, map, event)?;
            observed.iter().try_for_each(|&cpu| counters.open(cpu)).map(|()| counters)
        };
        let frequency = source.events.iter().zip(["CORE", "REFERENCE"]);
        let frequency = frequency.map(|(event, map)| open(map, event)).collect::<Result<_>>()?;
        let (mut extra, mut events) = (Vec::new(), Vec::new());
        for (slot, event) in self.events.iter().enumerate() {
            let left_out =
                |error| unavailable.insert(format!("event_{}", event.key()), format!("{error:#}"));
            let counters = open(&format!("EVENT{slot}"), event).map_err(left_out).ok();
            events.push(counters.is_some().then(|| event.key().to_owned()));
            extra.push(counters);
        }

        let mut tracer =
            Tracer::new(programs, self, sizes, Cpus::new(frequency, extra, latencies))?;
        tracer.programs.attach()?;
        let abilities = Abilities {
            clock,
            events,
            has_steal: layout.queue.rq_steal != Layout::ABSENT,
            has_zones: config.zone_option != 0,
            pid_namespace: host.pid_namespace,
            unavailable,
        };
        Ok((tracer, abilities))
    }

    fn config(
        &self,
        host: &Host,
        btf: &Btf,
        layout: Layout,
        source: &Source,
        sizes: &Sizes,
        has_zones: bool,
    ) -> Config {
        // A lock that sleeps, as this one does on real-time kernels before 6.12, must not be taken
        // inside the scheduler.
        let may_send = btf.offset_of("bpf_ringbuf.spinlock.lock.wait_lock").is_none();

        Config {
            zone_option: if has_zones {
                procfreq_zones::protocol::REGISTER_OPTION as u64
            } else {
                0
            },
            prctl: libc::SYS_prctl as u64,
            layout,
            method: source.method() as u64,
            reference_khz: source.clock.reference_khz,
            events: self.events.len() as u64,
            histogram: self.histogram.into(),
            only_cpus: self.only_cpus.into(),
            by_thread: self.by_thread.into(),
            may_grow: sizes.may_grow().into(),
            bytes_before_read: (sizes.message_bytes / 8).into(),
            may_probe: (!host.is_locked_down).into(),
            may_send: may_send.into(),
            nested_pids: host.has_nested_pids().into(),
            cpu_cgroup_v1: (host.has_v1_cpu_cgroup && layout.cgroup.css_set_cpu != Layout::ABSENT)
                .into(),
        }
    }

    /// The source's clock or, if it is the probe and that declines, none.
    fn clock(
        &self,
        programs: &Programs,
        clock: Clock,
        observed: &[CpuId],
        unavailable: &mut BTreeMap<String, String>,
    ) -> Result<(Option<Clock>, Latencies)> {
        if clock.source != MhzSource::Probe {
            return Ok((Some(clock), Latencies::new()));
        }
        match calibrate_all(programs, &Topology::read(&self.root)?, observed) {
            Ok((latencies, step)) => Ok((Some(Clock { error: step, ..clock }), latencies)),
            Err(error) if matches!(self.source, SourceChoice::Only(_)) => {
                Err(source::refusal(MhzSource::Probe, &error))
            }
            Err(error) => {
                let no_source = "no frequency source works here; see aperf, cycles and probe";
                unavailable.insert("probe".into(), format!("{error:#}"));
                unavailable.insert("mhz".into(), no_source.into());
                Ok((None, Latencies::new()))
            }
        }
    }
}

/// The features that need what this kernel does not allow, each with the reason.
fn gaps(config: &Config, host: &Host) -> impl Iterator<Item = (&'static str, &'static str)> {
    let cannot_read = match config.may_probe {
        0 if host.is_locked_down => {
            Some("kernel lockdown (confidentiality) forbids reading kernel memory")
        }
        0 => Some(HIDDEN_LOCKDOWN),
        _ => None,
    };
    let cannot_name = cannot_read.or((config.may_send == 0)
        .then_some("a real-time kernel before 6.12 cannot safely send names from the scheduler"));
    let no_cgroups = (config.layout.cgroup.task_cgroups == Layout::ABSENT)
        .then_some("the kernel was built without CONFIG_CGROUPS");
    let features = [
        ("cgroup", cannot_name.or(no_cgroups)),
        ("program", cannot_name),
        ("sleep_reasons", cannot_read),
    ];
    features.into_iter().filter_map(|(feature, why)| Some((feature, why?)))
}

/// Loads the programs. A container may not show that the kernel is locked down, so if the
/// verifier refuses the helper that lockdown forbids, there is a second try without it.
fn load(
    btf: &Btf,
    config: &mut Config,
    sizes: &Sizes,
    sleepers: &Sleepers,
    zone_hook: Option<&'static str>,
) -> Result<Programs> {
    let mut loaded = Programs::load(btf, config, sizes, sleepers, zone_hook);
    if loaded.as_ref().is_err_and(|error| format!("{error:#}").contains("bpf_probe_read")) {
        let locked = Config { may_probe: 0, nested_pids: 0, zone_option: 0, ..*config };
        if let Ok(programs) = Programs::load(btf, &locked, sizes, sleepers, None) {
            (loaded, config.may_probe, config.zone_option) = (Ok(programs), 0, 0);
        }
    }
    ensure!(
        config.may_probe != 0 || config.nested_pids == 0,
        "the kernel refuses to read the PIDs of a namespace, as it does under lockdown (confidentiality); run procfreq in the host's PID namespace"
    );
    loaded
}
