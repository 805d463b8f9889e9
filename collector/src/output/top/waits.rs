//! Whom the selected row waited for, in lines for the detail pane.

use ratatui::style::Stylize;
use ratatui::text::Line;

use super::pages::first_line;
use crate::output::split::{Part, waits_of};
use crate::output::table::percent;
use crate::record::{Interval, Row, RowKind, Wait};
use crate::units::Nanos;
use crate::why::{Edges, describe};

/// The edges that begin at `row`, summed over `history`. Delays come before rest.
pub fn edges(history: &[&Interval], kind: RowKind, row: &Row) -> Vec<Wait> {
    let mut edges = Edges::default();
    for interval in history {
        edges.add(waits_of(kind, row, &interval.waits).map(|wait| of_all_threads(wait, kind)));
    }
    let mut edges: Vec<_> = edges.totals().into_iter().cloned().collect();
    let interest = |wait: &Wait| wait.wait_ns.0 as f64 * Part::Waiting(wait.reason).interest();
    edges.sort_by(|a, b| interest(b).total_cmp(&interest(a)));
    edges
}

/// Leaves out what tells the row's own members apart, so that their waits add up, and a system
/// call that only repeats the reason.
fn of_all_threads(wait: &Wait, kind: RowKind) -> Wait {
    let mut wait = Wait { on_tid: None, ..wait.clone() };
    wait.tid = wait.tid.filter(|_| kind == RowKind::Thread);
    wait.syscall.take_if(|call| *call == wait.reason.to_string());
    if kind.is_group() {
        (wait.pid, wait.process_key, wait.comm, wait.program, wait.cgroup) = Default::default();
    }
    wait
}

/// An edge as a share of `span`, in `width` cells. A sleep that began before `span` has its length.
pub fn line(wait: &Wait, span: Nanos, width: usize) -> Line<'static> {
    let amount = if wait.wait_max_ns > span {
        wait.wait_ns.to_string()
    } else {
        percent(wait.wait_ns, span) + "%"
    };
    let amount = format!("{amount:>6} ");
    let amount = if Part::Waiting(wait.reason).is_delay() { amount.red() } else { amount.into() };
    let words =
        first_line(&describe(wait), width.saturating_sub(amount.width())).unwrap_or_default();
    let mut line = Line::from_iter([amount, words.into()]);
    let longest = (wait.waits > 1).then(|| format!(", up to {}", wait.wait_max_ns).dim());
    line.extend(longest.filter(|longest| line.width() + longest.width() <= width));
    line
}
