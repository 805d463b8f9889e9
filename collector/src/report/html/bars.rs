//! A bar for each row: how its time divides. All bars have one scale.

use maud::{Markup, html};

use super::cast::Cast;
use super::{MAX_ROWS, legend};
use crate::analysis::name;
use crate::output::prose::describe;
use crate::output::split::{Part, Split};
use crate::output::table::ABSENT;
use crate::record::{Reason, Row, RowKind};
use crate::report::HostReport;
use crate::text::plain;
use crate::units::Nanos;

/// So many rows are shown whoever they are. Those that a finding names follow, up to `MAX_ROWS`.
const FIRST_ROWS: usize = 20;

pub fn section(host: &HostReport, cast: &Cast, kind: RowKind, rows: &[Row]) -> Markup {
    let is_shown = |(place, row): &(usize, &Row)| *place < FIRST_ROWS || cast.names(row);
    let shown: Vec<_> = (rows.iter().enumerate().filter(is_shown).take(MAX_ROWS))
        .map(|(_, row)| (row, Split::with_waits(kind, row, &host.waits)))
        .collect();
    let ran = |row: &Row| row.usage.run_ns.unwrap_or_default();
    let hidden_run = rows.iter().map(ran).sum::<Nanos>() - shown.iter().map(|s| ran(s.0)).sum();
    // Rest is cut off at the edge, so that parked threads do not set the scale.
    let active = shown.iter().map(|(_, split)| split.time(|part| !part.is_rest()));
    let scale = active.fold(cast.span, Nanos::max);
    html! {
        section.rows {
            h2 { "Where the time went" }
            (legend(shown.iter().map(|(_, split)| split)))
            div.scroll { table {
                tr {
                    th { (format!("{kind:?}")) } th.bar { div { span { "0" } span { (scale) } } }
                    @for heading in ["MHz", "ran", "waited for a CPU", "slept most in"] { th { (heading) } }
                }
                @for (row, split) in &shown { (line(row, split, scale)) }
            } }
            @if rows.len() > shown.len() { p.facts { (rows.len() - shown.len()) " more rows ran " (hidden_run) "." } }
        }
    }
}

fn label(row: &Row) -> String {
    let group = row.program.clone().or(row.comm.clone()).or(row.cgroup.cgroup.clone());
    plain(&group.filter(|_| row.pid.is_none()).unwrap_or_else(|| name(row))).into_owned()
}

fn line(row: &Row, split: &Split, scale: Nanos) -> Markup {
    let usage = &row.usage;
    let is_queued = |part| matches!(part, Part::Waiting(Reason::Cpu | Reason::Quota));
    let waited = usage.runq_ns.map(|_| split.time(is_queued));
    let is_sleep = |part| !is_queued(part) && !matches!(part, Part::Running | Part::Waking);
    let sleep = split.longest_first().into_iter().find(|&(part, _)| is_sleep(part));
    html! {
        tr {
            td title=[row.cgroup.cgroup.as_deref().map(plain)] { (label(row)) }
            td.bar { div {
                @for (part, time) in split.parts() {
                    @let percent = time.share_of(scale).unwrap_or(0.0).min(1.0) * 100.0;
                    i class=(part.key()) style=(format!("width:{percent:.2}%")) title=(format!("{part} {time}")) {}
                }
            } }
            td title=(describe(&usage.frequency)) {
                (usage.frequency.mhz.map_or(ABSENT.into(), |mhz| mhz.to_string()))
            }
            @for time in [usage.run_ns, waited] { td { (time.map_or(ABSENT.into(), |time| time.to_string())) } }
            td { (sleep.map_or(ABSENT.into(), |(part, time)| format!("{} {time}", part.key()))) }
        }
    }
}
