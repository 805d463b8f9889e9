//! A bar for each row: how its time divides into running, waiting and idling.

use maud::{Markup, html};

use super::MAX_ROWS;
use crate::analysis::name;
use crate::output::prose::describe;
use crate::output::table::ABSENT;
use crate::output::text::plain;
use crate::record::{Row, RowKind};
use crate::units::Nanos;

const PARTS: [&str; 4] = ["run", "wait", "blocked", "idle"];

pub fn section(kind: RowKind, rows: &[Row]) -> Markup {
    let (shown, hidden) = rows.split_at(rows.len().min(MAX_ROWS));
    let hidden_run: Nanos = hidden.iter().filter_map(|row| row.usage.run_ns).sum();
    html! {
        section.rows {
            h2 { "Where the time went" }
            p.legend { @for part in PARTS { span { i class=(part) {} (part) } } }
            div.scroll { table {
                tr {
                    th { (format!("{kind:?}")) } th {} th { "MHz" }
                    @for part in PARTS { th { (part) } }
                }
                @for row in shown { (line(row)) }
            } }
            @if !hidden.is_empty() { p.facts { (hidden.len()) " more rows ran " (hidden_run) "." } }
        }
    }
}

/// What a total's row is called on the page.
pub fn label(row: &Row) -> String {
    let group = row.comm.clone().or(row.cgroup.cgroup.clone()).filter(|_| row.pid.is_none());
    plain(&group.unwrap_or_else(|| name(row))).into_owned()
}

fn line(row: &Row) -> Markup {
    let usage = &row.usage;
    let times = [usage.run_ns, usage.runq_ns, usage.blocked_ns, usage.idle_ns];
    // A blocked task is also idle, so the bar draws that time once.
    let mut lengths = times.map(Option::unwrap_or_default);
    lengths[3] = lengths[3] - lengths[2];
    let whole: Nanos = lengths.into_iter().sum();
    html! {
        tr {
            td title=[row.cgroup.cgroup.as_deref().map(plain)] { (label(row)) }
            td.bar { div {
                @for (part, length) in PARTS.into_iter().zip(lengths) {
                    @let percent = length.share_of(whole).unwrap_or(0.0) * 100.0;
                    i class=(part) style=(format!("width:{percent:.2}%")) title=(format!("{part} {percent:.1}%")) {}
                }
            } }
            td title=(describe(&usage.frequency)) {
                (usage.frequency.mhz.map_or(ABSENT.into(), |mhz| mhz.to_string()))
            }
            @for time in times { td { (time.map_or(ABSENT.into(), |time| time.to_string())) } }
        }
    }
}
