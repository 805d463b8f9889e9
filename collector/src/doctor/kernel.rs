//! What the kernel offers and forbids. On a live host the programs are really attached to find out.

use anyhow::Result;

use crate::hardware::{Coverage, Processor, Root, idle_state_names};
use crate::kernel::{HIDDEN_LOCKDOWN, Host, Request, SourceChoice};
use crate::live::{Options, Session};
use crate::perf::Pmu;
use crate::record::{MhzSource, Start};

/// In the order in which `auto` tries them, with what each is.
pub const SOURCES: [(MhzSource, &str); 3] = [
    (MhzSource::Aperf, "APERF and MPERF, read at each switch"),
    (MhzSource::Cycles, "the PMU's cycle counter, read at each switch"),
    (MhzSource::Probe, "timed chains of multiplies and additions"),
];

pub fn examine(root: &Root, processor: &Processor, coverage: &mut Coverage) {
    coverage.note("cpuidle", cpuidle(root));
    coverage.note("btf", btf(root));
    if let Ok(modes) = root.text("sys/kernel/security/lockdown") {
        coverage.note("lockdown", lockdown(&modes));
    }
    if !root.is_live() {
        let untried = "a copied tree cannot tell; run `procfreq doctor` on the host itself";
        for (source, listed) in listed_sources(root, processor) {
            coverage
                .note(source, listed.map(|what| format!("{what}; not tried, as this is a copy")));
        }
        return note_untried(coverage, untried);
    }

    let privilege = Host::check_privilege().map(|()| "may load eBPF programs".to_owned());
    coverage.note("privilege", privilege.map_err(|error| error.to_string()));
    coverage.note("pid_namespace", pid_namespace(&Host::read(root)));
    let mut blocker =
        ["privilege", "btf"].into_iter().find(|f| coverage.unavailable.contains_key(*f));
    if blocker.is_none() {
        let start = attach(root, SourceChoice::Auto);
        let loaded = start.as_ref().map(|_| "the programs load and attach".to_owned());
        coverage.note("ebpf", loaded.map_err(|error| format!("{error:#}")));
        match start {
            Ok(start) => note_start(root, processor, start, coverage),
            Err(_) => blocker = Some("ebpf"),
        }
    }
    if let Some(blocker) = blocker {
        for (source, listed) in listed_sources(root, processor).into_iter().filter(|s| s.1.is_err())
        {
            coverage.note(source, listed);
        }
        note_untried(coverage, &format!("cannot be tried; see {blocker}"));
    }
}

fn attach(root: &Root, source: SourceChoice) -> Result<Start> {
    let request = Request { root: root.clone(), source, ..Request::default() };
    Ok(Session::start(Options { request, ..Options::default() })?.start_record().clone())
}

/// Notes what a real start found, and tries the sources that it did not need.
fn note_start(root: &Root, processor: &Processor, start: Start, coverage: &mut Coverage) {
    for (source, what) in SOURCES {
        let name = source.to_string();
        if start.mhz_source == Some(source) {
            coverage.note(&name, Ok(format!("{what}; the source that `auto` takes")));
        } else if !start.unavailable.contains_key(&name) {
            let tried = attach(root, SourceChoice::Only(source));
            coverage
                .note(&name, tried.map(|_| what.to_owned()).map_err(|error| format!("{error:#}")));
        }
    }
    let steal = if processor.is_guest {
        "the hypervisor's steal clock"
    } else {
        "none, as this is no guest"
    };
    let cgroup = match Host::read(root).has_v1_cpu_cgroup {
        true => "each task's path in v2, or in the CPU controller's v1 hierarchy",
        false => "each task's path in v2",
    };
    for (feature, what) in
        [("steal", steal), ("cgroup", cgroup), ("quota", "the CPU controller's files")]
    {
        if !start.unavailable.contains_key(feature) {
            coverage.note(feature, Ok(what.to_owned()));
        }
    }
    // A container can hide the file that shows lockdown, but not its effect.
    if !coverage.knows("lockdown") {
        let effect = start.unavailable.values().find(|reason| *reason == HIDDEN_LOCKDOWN);
        coverage.note("lockdown", effect.cloned().map_or(lockdown("[none]"), Err));
    }
    coverage.unavailable.extend(start.unavailable);
}

fn note_untried(coverage: &mut Coverage, reason: &str) {
    let features = "aperf cycles probe privilege ebpf lockdown steal pid_namespace cgroup quota";
    for feature in features.split(' ') {
        if !coverage.knows(feature) {
            coverage.note(feature, Err(reason.to_owned()));
        }
    }
}

fn cpuidle(root: &Root) -> Result<String, String> {
    let driver = root.text("sys/devices/system/cpu/cpuidle/current_driver").ok();
    match idle_state_names(root).len() {
        0 => {
            Err("there is no cpuidle driver, so idle time is only split into POLL and HALT".into())
        }
        states => Ok(format!("{states} states, by {}", driver.as_deref().unwrap_or("sysfs"))),
    }
}

fn btf(root: &Root) -> Result<String, String> {
    const FILE: &str = "sys/kernel/btf/vmlinux";
    let found = match root.is_live() {
        true => Host::btf(root).map(drop).map_err(|error| format!("{error:#}")),
        false if root.path(FILE).exists() => Ok(()),
        false => Err(format!("this tree has no {FILE}; the host needs CONFIG_DEBUG_INFO_BTF=y")),
    };
    found.map(|()| format!("/{FILE}"))
}

/// From a list of modes in which the active one is in brackets.
fn lockdown(modes: &str) -> Result<String, String> {
    if modes.contains("[confidentiality]") {
        let effect = "kernel lockdown (confidentiality) forbids reading cgroup names and the PIDs of \
                      a nested namespace, even to root; times and frequencies still work. Boot with \
                      lockdown=integrity to lift that";
        return Err(effect.to_owned());
    }
    let mode = if modes.contains("[integrity]") { "integrity mode" } else { "off" };
    Ok(format!("{mode}, so it forbids nothing that procfreq does"))
}

fn pid_namespace(host: &Host) -> Result<String, String> {
    let Some(inode) = host.pid_namespace else {
        return Err("/proc/self/ns/pid cannot be read; mount /proc".to_owned());
    };
    Ok(match host.has_nested_pids() {
        false => "the host's, so every task is listed".to_owned(),
        true => format!(
            "nested ({inode}): PIDs are this namespace's, and tasks outside it are not listed; \
             share the host's PID namespace to see them"
        ),
    })
}

/// What the files show of the counters. Whether they count can only be tried.
fn listed_sources(
    root: &Root,
    processor: &Processor,
) -> [(&'static str, Result<String, String>); 2] {
    let lists_aperf =
        Pmu::find(root, "msr").is_some_and(|pmu| pmu.events().contains(&"aperf".into()));
    let has_pmu = !Pmu::of_cores(root).is_empty()
        || ["arch_perfmon", "perfctr_core"].iter().any(|flag| processor.has_flag(flag));
    let sources = [
        ("aperf", lists_aperf || processor.has_flag("aperfmperf"), "APERF and MPERF"),
        ("cycles", has_pmu, "a PMU"),
    ];
    sources.map(|(source, is_there, what)| match (is_there, processor.is_guest) {
        (true, _) => (source, Ok(format!("the processor has {what}"))),
        (false, true) => {
            (source, Err(format!("the hypervisor does not pass {what} to this guest")))
        }
        (false, false) => (source, Err(format!("neither cpuinfo nor sysfs shows {what}"))),
    })
}
