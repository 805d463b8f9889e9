//! The totals of a command and its descendants, for people.

use std::io::{self, Write};

use super::prose::describe;
use crate::record::{Command, Usage};
use crate::text::plain;
use crate::units::Nanos;

/// A smaller share of the wall time is not worth a line.
const LEAST_SHARE: f64 = 0.01;

pub fn write_command(out: &mut dyn Write, command: &Command, width: usize) -> io::Result<()> {
    let Command { usage, processes, .. } = command;
    let end = match (command.exit_code, command.signal) {
        (Some(code), _) => format!("exit code {code}"),
        (None, Some(signal)) => format!("signal {signal}"),
        (None, None) => "no status".into(),
    };
    let noun = if *processes == 1 { "process" } else { "processes" };
    writeln!(out, "{}: {end}, {processes} {noun}", plain(&command.comm))?;

    let serial = serial(command);
    let cmdline = command.wall.alone_cmdline.clone().filter(|_| serial.is_some());
    let lines = [
        ("time", Some(time(command))),
        ("scheduler", Some(scheduler(usage))),
        ("serial", serial),
        ("", cmdline),
        ("idle", idle(command)),
        ("frequency", Some(describe(&usage.frequency))),
    ];
    let events =
        usage.events.iter().map(|(name, count)| ("event", Some(format!("{count} {name}"))));
    for (label, text) in lines.into_iter().chain(events) {
        let Some(text) = text else { continue };
        let (first, others) = (format!("  {label:11}"), " ".repeat(13));
        let options = textwrap::Options::new(width)
            .word_splitter(textwrap::WordSplitter::NoHyphenation)
            .initial_indent(&first)
            .subsequent_indent(&others);
        writeln!(out, "{}", textwrap::fill(&plain(&text), options))?;
    }
    Ok(())
}

fn list(times: &[(Option<Nanos>, &str)]) -> String {
    let known = times.iter().filter_map(|(time, what)| Some(format!("{} {what}", (*time)?)));
    Vec::from_iter(known).join(", ")
}

fn time(Command { real_ns, usage, wall, .. }: &Command) -> String {
    let times = list(&[(Some(*real_ns), "real"), (usage.user_ns, "user"), (usage.sys_ns, "sys")]);
    times + &wall.cpus_used.map(|cpus| format!("; {cpus:.2} CPUs used")).unwrap_or_default()
}

/// The kernel counts some of the time in which an idle CPU wakes up for a task as that task's own.
/// Where that shows, the line says so, or it would seem to contradict user plus system time.
fn scheduler(usage: &Usage) -> String {
    let [steal, waking] = [usage.steal_ns, usage.runq_wake_ns].map(Option::unwrap_or_default);
    let if_any = |time: Nanos| (time > Nanos::ZERO).then_some(time);
    let ran = usage.run_ns.map(|run| run - steal);
    let times = list(&[
        (ran, "ran"),
        (if_any(steal), "stolen"),
        (usage.cpu_wait(), "waited"),
        (usage.blocked_ns.and_then(if_any), "blocked"),
        (if_any(waking), "waking idle CPUs"),
    ]);
    let cpu_time = usage.user_ns.unwrap_or_default() + usage.sys_ns.unwrap_or_default();
    let counted = (cpu_time - ran.unwrap_or(cpu_time)).min(waking);
    match counted.share_of(cpu_time) >= Some(0.02) {
        true => format!("{times}, of which the kernel counts {counted} as CPU time"),
        false => times,
    }
}

fn is_notable(time: Nanos, command: &Command) -> bool {
    time.share_of(command.real_ns).is_some_and(|share| share >= LEAST_SHARE)
}

fn serial(command: &Command) -> Option<String> {
    let wall = &command.wall;
    let serial =
        wall.serial_ns_est.filter(|&time| command.processes > 1 && is_notable(time, command))?;
    let longest = || {
        let name = wall.alone_program.as_ref().or(wall.alone_comm.as_ref())?;
        let (pid, time) = (wall.alone_pid?, wall.alone_ns_est?);
        let (from, until) = (wall.alone_from_ns?, wall.alone_until_ns?);
        Some(format!(": {time} of it {name} (pid {pid}), between {from} and {until}"))
    };
    Some(format!("about {serial} with one process active{}", longest().unwrap_or_default()))
}

fn idle(command: &Command) -> Option<String> {
    let idle = command.usage.idle_ns.filter(|&time| is_notable(time, command))?;
    let mut reasons = Vec::from_iter(&command.wall.idle_reasons_ns_est);
    reasons.retain(|(_, time)| is_notable(**time, command));
    reasons.sort_by_key(|(_, time)| std::cmp::Reverse(**time));
    let reasons = Vec::from_iter(reasons.iter().map(|(reason, time)| format!("{time} {reason}")));
    let why = if reasons.is_empty() { "" } else { ": about " };
    Some(format!("{idle} with nothing active{why}{}", reasons.join(", ")))
}
