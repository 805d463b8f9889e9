//! Loads and attaches the programs. Dropping them detaches them, and so does the death of the process.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::sync::Mutex;
use std::thread::{self, ScopedJoinHandle};

use anyhow::{Context, Result, bail};
use aya::maps::ProgramArray;
use aya::programs::{
    BtfTracePoint, Iter, Program, ProgramError, RawTracePoint, RawTracePointRunOptions, TestRun,
};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use procfreq_common::{CHUNK, Config, LIVE_RUN, Op, Sleepers};
use rustix::process::chroot;
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::btf::Btf;
use super::host::KERNEL_REMEDY;
use super::refusal::explain;
use super::sizes::Sizes;
use super::table::recursion_misses;
use super::{growing, object};
use crate::model::calls;
use crate::units::CpuId;

const TRACEPOINT_PREFIX: &str = "btf_trace_";
const TASK_ITERATOR: &str = "bpf_iter_task";
const MAX_ZONES: u32 = 16_384;

/// It is attached while the others load, and does nothing until they are attached too. The first
/// attachment can wait 60 ms, for the kernel to finish detaching the programs of an earlier run.
const FIRST: &str = "hrtimer_expire_exit";
/// The other tracepoints that are always used, in the order of attachment. An exit comes before its entry,
/// so that nothing is begun and never ended.
const ALWAYS: [&str; 7] = [
    "hrtimer_expire_entry",
    "irq_handler_exit",
    "irq_handler_entry",
    "softirq_exit",
    "softirq_entry",
    "cpu_idle",
    "sched_switch",
];
/// Those that follow tasks. They come after the switch, for the same reason.
const FOR_TASKS: [&str; 4] =
    ["sched_waking", "sched_process_exec", "sched_wakeup_new", "sched_migrate_task"];
/// The programs that close slices. Each takes about as long to load as all others together.
const LONGEST: [&str; 2] = ["sched_switch", "closer"];
const MAX_LOADERS: usize = 4;
/// Only x86 has it.
const CALL_FROM_CPU: &str = "call_function_single_exit";
/// Only cgroups of version 1 can be renamed.
const RENAME: &str = "cgroup_rename";
pub const UNKNOWN_PRCTL: &str = "task_prctl_unknown";
pub const EVERY_SYSTEM_CALL: &str = "sys_enter";

/// A tracepoint's name in BTF.
pub fn target(tracepoint: &str) -> String {
    format!("{TRACEPOINT_PREFIX}{tracepoint}")
}

/// The names in BTF of all that a program may attach to.
pub fn targets() -> Vec<String> {
    let tracepoints = ALWAYS.into_iter().chain(FOR_TASKS).chain([
        CALL_FROM_CPU,
        RENAME,
        UNKNOWN_PRCTL,
        EVERY_SYSTEM_CALL,
    ]);
    tracepoints.map(target).chain([TASK_ITERATOR.into()]).collect()
}

pub struct Programs {
    pub ebpf: Ebpf,
    tracepoints: Vec<&'static str>,
}

impl Programs {
    /// Makes the maps and loads the programs, with the one for `zone_hook` if there is one.
    /// Threads of `sleepers` get an entry even if they sleep. Nothing is measured yet.
    pub fn load(
        btf: &Btf,
        config: &Config,
        sizes: &Sizes,
        sleepers: &Sleepers,
        zone_hook: Option<&'static str>,
    ) -> Result<Self> {
        let has_tasks = config.only_cpus == 0;
        let for_tasks: &[&str] = if has_tasks { &FOR_TASKS } else { &[] };
        let rename = (has_tasks && config.cpu_cgroup_v1 != 0).then_some(RENAME);
        let call = btf.id(&target(CALL_FROM_CPU)).filter(|_| has_tasks).map(|_| CALL_FROM_CPU);
        let tracepoints =
            [&ALWAYS, call.as_slice(), rename.as_slice(), for_tasks, zone_hook.as_slice()].concat();
        let mut names: Vec<String> = tracepoints.iter().map(|name| target(name)).collect();
        names.push(TASK_ITERATOR.into());
        if let Some(name) = names.iter().find(|name| btf.id(name).is_none()) {
            bail!("this kernel has no {name}; {KERNEL_REMEDY}");
        }

        let object = object::configured(config)?;
        let call_kinds = calls::kinds();
        let [rows, edges] = sizes.pools;
        let tables =
            [("THREADS", sizes.threads, 1), ("ROWS", rows, CHUNK), ("EDGES", edges, CHUNK)];
        let growing = tables.map(|(name, size, unit)| growing::maps(name, size, unit)).concat();
        let (threads, rows) = (sizes.threads.limit, rows.limit);
        let if_used = |is_used: u64, entries| if is_used != 0 { entries } else { 1 };
        let is_verbose = log::log_enabled!(log::Level::Debug);
        let log_level = if is_verbose && config.may_send != 0 { u8::MAX } else { 0 };
        let (ebpf, outline) = thread::scope(|scope| {
            let outline =
                scope.spawn(|| aya::Btf::parse(&btf.outline(&names), aya::Endianness::default()));
            let mut loader = loader_without_btf();
            for (name, entries) in &growing {
                loader.map_max_entries(name, *entries);
            }
            let ebpf = loader
                .btf(None)
                .verifier_log_level(if is_verbose {
                    VerifierLogLevel::default()
                } else {
                    // With no level at all, aya's second try hides the cause of a refusal.
                    VerifierLogLevel::STATS
                })
                .override_global("SLEEPERS", sleepers, true)
                .override_global("CALL_KINDS", &call_kinds, true)
                .override_global(aya_log::LEVEL, &log_level, true)
                .map_max_entries("SLOTS", threads)
                .map_max_entries("LIVE_SLOTS", threads.div_ceil(LIVE_RUN))
                .map_max_entries("TURNS", sizes.cpu_numbers)
                .map_max_entries("HOLDERS", if has_tasks { 2 * sizes.cpu_numbers } else { 1 })
                .map_max_entries("EVENT_COUNTS", if_used(config.events, rows))
                .map_max_entries("HISTOGRAMS", if_used(config.histogram, rows))
                .map_max_entries("ZONED", if_used(config.zone_option, threads))
                .map_max_entries("ZONES", if_used(config.zone_option, MAX_ZONES))
                .map_max_entries("MESSAGES", sizes.message_bytes)
                .map_max_entries("AYA_LOGS", 16 << 10)
                .load(bytemuck::cast_slice(&object));
            (ebpf, joined(outline))
        });
        let mut ebpf = ebpf.map_err(|error| explain("the eBPF maps", error.into()))?;
        let outline = outline?;

        let is_used = |name: &str, program: &Program| match program {
            Program::BtfTracePoint(_) => tracepoints.contains(&name),
            Program::Iter(_) => has_tasks,
            _ => true,
        };
        let used = ebpf.programs_mut().filter(|(name, program)| is_used(name, program));
        load_all(used.collect(), &outline)?;
        let closer = ebpf.program("closer").context("a program is missing")?.fd()?.try_clone()?;
        let jumps = ebpf.map_mut("CLOSER").context("a map is missing")?;
        ProgramArray::try_from(jumps)?.set(0, &closer, 0)?;
        Ok(Self { ebpf, tracepoints })
    }

    pub fn attach(&mut self) -> Result<()> {
        for name in &self.tracepoints {
            let program: &mut BtfTracePoint =
                self.ebpf.program_mut(name).context("a program is missing")?.try_into()?;
            program.attach().map_err(|error| cannot_attach(name, error))?;
        }
        if self.tracepoints.contains(&FOR_TASKS[0]) { self.seed() } else { Ok(()) }
    }

    /// Looks at every task once, to find those that are starved or blocked already.
    fn seed(&mut self) -> Result<()> {
        let program: &mut Iter =
            self.ebpf.program_mut("seed").context("no seed program")?.try_into()?;
        let link = program.attach()?;
        let mut tasks = program.take_link(link)?.into_file()?;
        // The program writes nothing. The kernel pauses a long walk with EAGAIN.
        while let Err(error) = tasks.read(&mut [0]) {
            if !matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) {
                return Err(error).context("cannot list the tasks");
            }
        }
        Ok(program.unload()?)
    }

    /// Runs the control program on `cpu`, or here. `None` if that CPU is offline.
    pub fn run(&self, cpu: Option<CpuId>, op: Op, arguments: &[u64]) -> Result<Option<u32>> {
        let arguments = [&[op as u64], arguments].concat();
        self.test_run("control", cpu, &arguments).with_context(|| format!("cannot run {op:?}"))
    }

    /// Has `cpu` pass the latest cut, and tells its probe the cycles that a multiply takes.
    /// Returns 1 if it has passed, and `None` if it is offline.
    pub fn flush(&self, cpu: CpuId, multiply_cycles: u64) -> Result<Option<u32>> {
        self.test_run("flush", Some(cpu), &[multiply_cycles]).context("cannot flush a CPU")
    }

    fn test_run(&self, name: &str, cpu: Option<CpuId>, arguments: &[u64]) -> Result<Option<u32>> {
        let program: &RawTracePoint =
            self.ebpf.program(name).context("a program is missing")?.try_into()?;
        let mut options = RawTracePointRunOptions { cpu: cpu.map(|cpu| cpu.0), args: [0; 12] };
        options.args[..arguments.len()].copy_from_slice(arguments);
        match program.test_run(options) {
            Ok(result) => Ok(Some(result.return_value)),
            Err(ProgramError::SyscallError(error))
                if error.io_error.raw_os_error() == Some(libc::ENXIO) =>
            {
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// How often the kernel has skipped one of the programs.
    pub fn recursion_misses(&self) -> u64 {
        let loaded = self.ebpf.programs().filter_map(|(_, program)| program.fd().ok());
        loaded.filter_map(|fd| recursion_misses(fd.as_fd()).ok()).sum()
    }
}

/// The verifier takes most of the start-up time, and can check several programs at once.
fn load_all(mut programs: Vec<(&str, &mut Program)>, outline: &aya::Btf) -> Result<()> {
    let load = |(name, program): (&str, &mut Program)| {
        let loaded = match program {
            Program::BtfTracePoint(program) => program.load(name, outline),
            Program::Iter(program) => program.load("task", outline),
            program => <&mut RawTracePoint>::try_from(program).and_then(RawTracePoint::load),
        };
        loaded.map_err(|error| explain(&format!("the eBPF program `{name}`"), error.into()))
    };
    let (_, first) = programs
        .extract_if(.., |(name, _)| *name == FIRST)
        .next()
        .context("a program is missing")?;
    load((FIRST, first))?;
    let first: &mut RawTracePoint = first.try_into()?;

    // The longest are taken first, so that all threads end at about the same time.
    programs.sort_by_key(|(name, _)| LONGEST.contains(name));
    let waiting = Mutex::new(programs);
    let next = || waiting.lock().ok()?.pop();
    let threads = crate::system::threads_up_to(MAX_LOADERS);
    thread::scope(|scope| {
        let work = |_| scope.spawn(|| std::iter::from_fn(next).try_for_each(load));
        let loaders = Vec::from_iter((0..threads).map(work));
        let attached = first.attach(FIRST).map_err(|error| cannot_attach(FIRST, error));
        loaders.into_iter().try_for_each(joined).and(attached.map(drop))
    })
}

fn cannot_attach(tracepoint: &str, error: ProgramError) -> anyhow::Error {
    explain(&format!("to attach to `{tracepoint}`"), error.into())
}

fn joined<T>(thread: ScopedJoinHandle<T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// `EbpfLoader::new` always parses the kernel's BTF, which takes 20 ms and 25 MB, and nothing here
/// needs the result. So it runs on a thread of its own, for which that file does not exist.
/// Without CAP_SYS_CHROOT it is only slower.
fn loader_without_btf<'a>() -> EbpfLoader<'a> {
    thread::scope(|scope| {
        joined(scope.spawn(|| {
            // SAFETY: CLONE_FS gives this thread its own root and working folder, and nothing else.
            let _ = unsafe { unshare_unsafe(UnshareFlags::FS) }
                .and_then(|()| chroot("/sys/kernel/btf"));
            EbpfLoader::new()
        }))
    })
}
