//! Sets a measurement up, and describes it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context as _, Result};
use procfreq_common::IDLE_STATES;

use super::Options;
use super::names::Directory;
use super::sampler::{Sampler, Whole, Window};
use super::schedule::Schedule;
use super::wall::WallClock;
use crate::cgroup::{Names, Quotas};
use crate::hardware::{Monitor, Processor, idle_state_names};
use crate::kernel::Request;
use crate::model::records::Context;
use crate::model::tally::{Ending, Plan, Tally};
use crate::record::{Origin, RowKind, SCHEMA, Start};

/// The keys that all records of this run share.
pub fn origin(hostname: Option<String>, labels: BTreeMap<String, String>) -> Origin {
    use std::hash::{BuildHasher, RandomState};
    Origin {
        schema: SCHEMA,
        hostname: hostname
            .unwrap_or_else(|| rustix::system::uname().nodename().to_string_lossy().into_owned()),
        run_id: format!("{:016x}", RandomState::new().hash_one(SystemTime::now())),
        labels,
    }
}

pub fn attach(options: Options) -> Result<(Sampler, Start, Context)> {
    let Options { mut request, interval, count, duration, mut kinds, filter, only_tree, windows } =
        options;
    kinds.sort_unstable();
    kinds.dedup();
    request.by_thread = kinds.contains(&RowKind::Thread);
    let Request { by_thread, all_sleepers, cmdline, only_cpus, .. } = request;
    let (root, is_partial) = (request.root.clone(), request.cpus.is_some());
    let (mut tracer, abilities) = request.attach()?;
    let boot_id = (root.with_proc().text("proc/sys/kernel/random/boot_id"))
        .context("cannot read the boot's ID; mount /proc")?;
    // The first cut only makes the CPUs known.
    tracer.cut(Duration::from_secs(1), None, || {})?;
    let wall = WallClock::new();
    let directory = Directory::new(Names::new(&root.path("")), cmdline);

    let processor = Processor::read(&root);
    let monitored = tracer.online();
    let (monitor, quotas) = (Monitor::open(&root, &monitored), Quotas::open(&root.path("")));
    let mut unavailable = monitor.unavailable();
    unavailable.extend(abilities.unavailable);
    unavailable.extend(quotas.unavailable().map(|reason| ("quota".into(), reason)));
    // A guest's steal clock is past zero within moments of its boot, if it has one.
    let has_steal = abilities.has_steal && (!processor.is_guest || tracer.has_seen_steal());
    if !has_steal {
        let reason = match abilities.has_steal {
            true => "the hypervisor does not report stolen time, so run_ns includes it",
            false => "the kernel was built without CONFIG_PARAVIRT or CONFIG_FAIR_GROUP_SCHED",
        };
        unavailable.insert("steal".into(), reason.into());
    }
    if is_partial {
        unavailable.insert(
            "idle_ns".into(),
            "with --cpu, a task that is not seen may be running elsewhere".into(),
        );
    }

    // Without a driver the kernel calls polling state 0 and halting state 1.
    let mut idle_states = idle_state_names(&root);
    if idle_states.is_empty() {
        idle_states = vec!["POLL".into(), "HALT".into()];
    }
    idle_states.extend((idle_states.len()..IDLE_STATES).map(|index| format!("state{index}")));

    let has_reasons = !unavailable.contains_key("sleep_reasons");
    let start = Start {
        version: env!("CARGO_PKG_VERSION").into(),
        kernel: rustix::system::uname().release().to_string_lossy().into_owned(),
        boot_id,
        cpu_model: processor.model_name,
        cpus: monitored.len() as u32,
        mhz_source: abilities.clock.map(|clock| clock.source),
        nominal_mhz: processor.nominal_mhz,
        pid_namespace: abilities.pid_namespace,
        filtered: is_partial || !filter.is_empty(),
        findings: false,
        unavailable,
    };
    let now = Instant::now();
    let schedule = Schedule::new(now, interval, count, duration, !only_cpus);
    let has_windows = windows && schedule.is_long();
    let plan = Plan {
        clock: abilities.clock,
        kinds,
        keeps_evidence: !has_windows,
        filter,
        only_tree,
        is_partial,
        by_thread,
        all_sleepers,
        no_cgroup: Default::default(),
    };
    let context = Context {
        plan: plan.clone(),
        boot_id: start.boot_id.clone(),
        has_steal,
        has_zones: abilities.has_zones,
        has_reasons,
        idle_states: idle_states.into_iter().map(Into::into).collect(),
        events: abilities.events.into_iter().map(|key| key.map(Into::into)).collect(),
    };

    let mut sampler = Sampler {
        root,
        tracer,
        plan,
        tally: Tally::default(),
        window: None,
        whole: None,
        is_ending_whole: false,
        directory,
        throttling: Default::default(),
        quotas,
        monitor,
        monitored,
        wall,
        schedule,
    };
    sampler.cut(Ending::Continues, Ending::Continues, Monitor::rebase)?;
    let began = sampler.tally.end;
    sampler.tally = Tally::starting_at(began);
    sampler.window = has_windows.then(|| Window {
        plan: sampler.plan.for_windows(),
        tally: Tally::starting_at(began),
        due: sampler.schedule.epoch_due,
    });
    sampler.whole = (only_tree && interval.is_some()).then(|| {
        let mut monitor = Monitor::open(&sampler.root, &sampler.monitored);
        monitor.rebase();
        Whole { tally: Tally::starting_at(began), monitor, throttling: Default::default() }
    });
    Ok((sampler, start, context))
}
