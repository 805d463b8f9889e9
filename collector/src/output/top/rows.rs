//! The table of processes, threads or cgroups.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span as Text};
use ratatui::widgets::Widget;
use unicode_width::UnicodeWidthStr;

use super::view::{Drawn, View};
use crate::output::columns::{Column, SPARE, Span, default_keys};
use crate::output::grid::Align;
use crate::output::table::ABSENT;
use crate::record::{Row, Unit};
use crate::text::{plain, tail};

/// Columns that join the default ones, in this order, if they fit and some row has a value.
const EXTRAS: [&str; 10] = [
    "limited_by",
    "ipc",
    "runq_max_ns",
    "switches",
    "wakeups",
    "idle_exits",
    "steal_ns",
    "preemptions",
    "pod",
    "cgroup",
];
const NAME_WIDTH: usize = 15;
/// A path gets this much before extra columns get any.
const PATH_WIDTH: usize = 36;

pub fn draw(view: &View, span: Span, area: Rect, buffer: &mut Buffer) -> Drawn {
    let (rows, selected) = (view.rows(), view.selected());
    let lines = usize::from(area.height.saturating_sub(1));
    let mut first_row = view.layout.first_row.min(rows.len().saturating_sub(lines));
    if let Some(selected) = selected {
        first_row = first_row.max((selected + 1).saturating_sub(lines)).min(selected);
    }
    let shown = &rows[first_row..rows.len().min(first_row + lines)];
    let columns = choose(view, shown, span, area.width.into());

    let heading = columns.iter().map(|&(column, width)| {
        let heading = column.heading(span);
        if column.key != view.sort().key {
            return cell(column, &heading, width).green();
        }
        let ascends = column.ascends() != view.is_inverted;
        // The mark takes the place of the gap after the cell.
        let mut text = cell(column, &heading, width).content.into_owned();
        let end = text.trim_end().len();
        text.replace_range(end..=end, if ascends { "▲" } else { "▼" });
        text.cyan().bold()
    });
    let heading = Line::from_iter(heading).green().reversed();
    let body = shown.iter().zip(first_row..).map(|(row, place)| {
        let cells = columns.iter().map(|&(column, width)| {
            cell(column, column.cell(row, span).as_deref().unwrap_or(ABSENT), width)
        });
        Line::from_iter(cells).style(match (Some(place) == selected, row.exited) {
            (true, _) => Style::new().reversed(),
            (false, Some(true)) => Style::new().dim(),
            (false, _) => Style::new(),
        })
    });
    for (line, area) in [heading].into_iter().chain(body).zip(area.rows()) {
        line.render(area, buffer);
    }
    Drawn { columns: columns.into_iter().map(|(column, _)| column).collect(), first_row, lines }
}

/// `width` cells and a gap.
fn cell(column: &Column, text: &str, width: usize) -> Text<'static> {
    let text = plain(text);
    let text = tail(&text, width);
    let padding = " ".repeat(width.saturating_sub(text.width()));
    Text::raw(match column.align() {
        Align::Left => format!("{text}{padding} "),
        Align::Right => format!("{padding}{text} "),
    })
}

/// The columns that fit in `room`, with their widths. The sorted one is always among them.
fn choose(view: &View, rows: &[&Row], span: Span, room: usize) -> Vec<(&'static Column, usize)> {
    // Each column has a least width, so that the table stands still as its numbers change.
    let sized = |column: &'static Column| {
        let widest = || rows.iter().filter_map(|row| Some(column.cell(row, span)?.width())).max();
        let width = match (column.key, column.unit) {
            ("sleep", _) => 7,
            (_, Unit::Text) => NAME_WIDTH,
            ("pid" | "tid", _) => 7,
            ("top_cpu" | "mhz_error", _) => widest().unwrap_or(0).max(3),
            _ => widest().unwrap_or(0).max(4),
        };
        (column, width.max(column.heading(span).len()))
    };
    let used = |columns: &[(_, usize)]| columns.iter().map(|(_, width)| width + 1).sum::<usize>();
    let has = |columns: &[(&Column, _)], key| columns.iter().any(|(column, _)| column.key == key);

    let defaults = default_keys(view.options.kind);
    let mut columns: Vec<_> = defaults.into_iter().filter_map(Column::find).map(sized).collect();
    let reserved = if has(&columns, "cgroup") { PATH_WIDTH - NAME_WIDTH } else { 0 };
    for column in EXTRAS.into_iter().filter_map(Column::find) {
        let is_present = rows.iter().any(|row| column.cell(row, span).is_some());
        let fits = used(&columns) + reserved + sized(column).1 < room;
        if is_present && fits && !has(&columns, column.key) {
            columns.push(sized(column));
        }
    }
    let sort = view.sort();
    if !has(&columns, sort.key) {
        columns.push(sized(sort));
    }
    for spare in SPARE.into_iter().filter(|&key| key != sort.key) {
        if used(&columns) + reserved / 3 > room {
            columns.retain(|(column, _)| column.key != spare);
        }
    }
    while used(&columns) > room
        && let Some(last @ 1..) = columns.iter().rposition(|(column, _)| column.key != sort.key)
    {
        columns.remove(last);
    }
    let spare = room.saturating_sub(used(&columns));
    if let Some((_, width)) =
        columns.iter_mut().rfind(|(c, _)| c.unit == Unit::Text && c.key != "sleep")
    {
        *width += spare;
    }
    columns
}
