//! The wording that findings share, and their form in a terminal.

use std::io::{self, Write};

use foldhash::HashMap;

use crate::record::{Finding, FindingKind, Row};
use crate::text::plain;
use crate::units::{Nanos, mul_div};

const DAY: Nanos = super::millis(86_400_000);

/// A subject's name or, without one, its cgroup.
pub fn title(who: &Row) -> String {
    who.name().or(who.pid.map(|_| "a process")).map_or_else(|| cgroup_name(who), str::to_owned)
}

/// What a sentence calls a subject.
pub fn name(who: &Row) -> String {
    let title = title(who);
    match (who.pid, who.tid, who.processes) {
        (Some(pid), _, Some(count @ 2..)) => {
            format!("{title} ({count} processes, such as pid {pid})")
        }
        (Some(pid), Some(tid), _) => format!("{title} (pid {pid}, thread {tid})"),
        (Some(pid), None, _) => format!("{title} (pid {pid})"),
        (None, ..) => title,
    }
}

pub fn times(count: u64) -> String {
    if count == 1 { "once".into() } else { format!("{count} times") }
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

/// When a finding began and ended, as times of day in UTC.
pub fn when(finding: &Finding) -> Option<String> {
    let (began, ended) = finding.began_at.zip(finding.ended_at)?;
    Some(match ended.since(began) < DAY {
        true if began.time_of_day() == ended.time_of_day() => {
            format!("{} UTC", ended.time_of_day())
        }
        true => format!("{} to {} UTC", began.time_of_day(), ended.time_of_day()),
        false => format!("{began:.0} to {ended:.0}"),
    })
}

/// The row that ran longest. The processes of one name and cgroup are added up, since a loop of
/// short commands can fill a CPU.
pub fn busiest<'a>(totals: impl IntoIterator<Item = &'a Row>) -> Option<Row> {
    let mut by_name = HashMap::<_, (Nanos, Vec<&Row>)>::default();
    for row in totals {
        let Some(run) = row.usage.run_ns else { continue };
        let (sum, rows) = by_name.entry((row.name(), &row.cgroup.cgroup, row.tid)).or_default();
        *sum += run;
        rows.push(row);
    }
    let (_, (_, rows)) = by_name.into_iter().max_by_key(|&(who, (run, _))| (run, who))?;
    let lead = rows.iter().max_by_key(|row| row.usage.run_ns)?;
    let processes = lead.processes.or(Some(rows.len() as u64));
    Some(Row { pid: lead.pid, processes, ..Row::sum(rows)? })
}

/// What to say when there is no finding. `totals` are the rows of the whole time.
pub fn all_clear<'a>(totals: impl IntoIterator<Item = &'a Row>) -> String {
    let mut text = String::from(
        "No findings. That is no proof of health: a lock convoy or a slow backend looks like rest.",
    );
    if let Some(row) = &busiest(totals) {
        let run = row.usage.run_ns.unwrap_or_default();
        text += &format!(" The most CPU time went to {}, which {}", name(row), ran(run));
        let longest = row.usage.sleep_ns.iter().max_by_key(|(_, time)| **time);
        if let Some((reason, time)) = longest.filter(|(_, time)| super::reaches(**time, 1, run)) {
            text += &format!(" and slept longest in {reason} ({time})");
        }
        text += ".";
    }
    text + " `procfreq why NAME` shows what a service waits for."
}

/// Writes each finding's cost, kind, sentence and time, wrapped to `width` cells, or [`all_clear`].
pub fn write_findings<'a>(
    out: &mut dyn Write,
    findings: &[Finding],
    totals: impl IntoIterator<Item = &'a Row>,
    width: usize,
) -> io::Result<()> {
    let options = textwrap::Options::new(width).break_words(false);
    let options = options.word_splitter(textwrap::WordSplitter::NoHyphenation);
    if findings.is_empty() {
        return writeln!(out, "{}", textwrap::fill(&plain(&all_clear(totals)), options));
    }
    writeln!(out, "Findings, costliest first:")?;
    let options = options.subsequent_indent("         ");
    findings.iter().try_for_each(|finding @ Finding { kind, cost_ns, message, .. }| {
        let when = when(finding).map(|when| format!(" {when}.")).unwrap_or_default();
        let line = format!("{cost_ns:>7}  {}: {}{when}", kind_name(*kind), plain(message));
        writeln!(out, "{}", textwrap::fill(&line, &options))
    })
}
