//! The wording that findings share, and their form in a terminal.

use std::io::{self, Write};

use crate::record::{Finding, FindingKind, Row};
use crate::text::plain;
use crate::units::{Nanos, mul_div};

/// A finding about `who`, without a culprit.
pub fn about(who: &Row, kind: FindingKind, cost_ns: Nanos, message: String) -> Finding {
    Finding {
        kind,
        cost_ns,
        message,
        pid: who.pid,
        comm: who.comm.clone(),
        cgroup: who.cgroup.cgroup.clone(),
        program: who.program.clone(),
        processes: None,
        began_at: None,
        ended_at: None,
        culprit_program: None,
        culprit_pid: None,
        culprit_comm: None,
    }
}

/// What a sentence calls a subject.
pub fn name(who: &Row) -> String {
    let Some(comm) = who.comm.as_deref().or(who.pid.map(|_| "a process")) else {
        return cgroup_name(who);
    };
    match (who.pid, who.tid, who.processes) {
        (_, _, Some(count)) => format!("{comm} ({count} short-lived tasks)"),
        (Some(pid), Some(tid), _) => format!("{comm} (pid {pid}, thread {tid})"),
        (Some(pid), None, _) => format!("{comm} (pid {pid})"),
        (None, ..) => comm.to_owned(),
    }
}

/// The subject's cgroup, by the name that its operator knows best.
pub fn cgroup_name(who: &Row) -> String {
    let keys = &who.cgroup;
    match (&keys.pod_namespace, &keys.pod, &keys.cgroup) {
        (Some(namespace), Some(pod), _) => format!("pod {namespace}/{pod}"),
        (_, _, Some(path)) => format!("cgroup {path}"),
        _ => "a cgroup".into(),
    }
}

pub fn ran(time: Nanos) -> String {
    if time == Nanos::ZERO { "never ran".into() } else { format!("ran {time}") }
}

pub fn percent(part: Nanos, whole: Nanos) -> String {
    format!("{:.0}%", part.share_of(whole).unwrap_or(0.0) * 100.0)
}

pub fn per_second(count: u64, during: Nanos) -> u64 {
    mul_div(count, 1_000_000_000, during.0).unwrap_or(0)
}

/// The value of `kind` in JSON.
pub fn kind_name(kind: FindingKind) -> String {
    serde_json::json!(kind).as_str().unwrap_or_default().to_owned()
}

/// Writes each finding's cost, kind and sentence, wrapped to `width` cells, or that there is none.
pub fn write_findings(out: &mut dyn Write, findings: &[Finding], width: usize) -> io::Result<()> {
    if findings.is_empty() {
        return writeln!(out, "No findings.");
    }
    writeln!(out, "Findings, costliest first:")?;
    let options = textwrap::Options::new(width).subsequent_indent("         ").break_words(false);
    let options = options.word_splitter(textwrap::WordSplitter::NoHyphenation);
    findings.iter().try_for_each(|Finding { kind, cost_ns, message, .. }| {
        let line = format!("{cost_ns:>7}  {}: {}", kind_name(*kind), plain(message));
        writeln!(out, "{}", textwrap::fill(&line, &options))
    })
}
