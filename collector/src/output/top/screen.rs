//! Lays out the screen.

use ratatui::buffer::Buffer;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span as Piece, Text};
use ratatui::widgets::Widget;

use super::pages::Page;
use super::timeline::Moment;
use super::view::View;
use super::{cpus, detail, headline, rows};
use crate::output::columns::Span;
use crate::output::prose::{busy, describe};
use crate::record::RowKind;
use crate::text::{plain, tail};

/// The detail pane gives way to the table on a screen that is lower or narrower than this.
const DETAIL_NEEDS: (u16, u16) = (70, 22);
const MAX_HOST_WIDTH: usize = 24;

pub fn draw(view: &mut View, buffer: &mut Buffer, has_colour: bool) {
    view.refresh();
    let [head, body, foot] = Layout::vertical([Length(1), Fill(1), Length(1)]).areas(buffer.area);
    draw_header(view, head, buffer);
    footer(view).render(foot, buffer);

    if let Some(page) = view.page {
        let lines = page.lines(view, body.width.into());
        view.layout.lines = body.height.into();
        view.page_scroll = view.page_scroll.min(lines.len().saturating_sub(view.layout.lines));
        Text::from_iter(lines.into_iter().skip(view.page_scroll)).render(body, buffer);
    } else if let Some(moment) = view.timeline.current() {
        let interval = &moment.interval;
        let strip = cpus::strip(&interval.cpus, body.width.into(), usize::from(body.height) / 5);
        let size = buffer.area;
        let has_detail =
            !view.hides_detail && size.width >= DETAIL_NEEDS.0 && size.height >= DETAIL_NEEDS.1;
        let [top, warning, tabs, table, pane] = Layout::vertical([
            Length(strip.len() as u16),
            Length(1),
            Length(1),
            Fill(1),
            Length(if has_detail { detail::height(size.height) } else { 0 }),
        ])
        .areas(body);
        Text::from(strip).render(top, buffer);
        let alert = headline::line(&interval.troubles(), view.findings(), warning.width.into());
        Line::from(alert.unwrap_or_default()).yellow().render(warning, buffer);
        draw_tabs(view, tabs, buffer);
        if has_detail {
            detail::draw(view, interval, pane, buffer);
        }
        view.layout = rows::draw(view, Span::Interval(interval.interval_ns), table, buffer);
    } else {
        Line::from("Measuring the first interval").dim().render(body, buffer);
    }

    if !has_colour {
        for cell in &mut buffer.content {
            cell.set_fg(Color::Reset).set_bg(Color::Reset);
        }
    }
}

fn draw_header(view: &View, area: Rect, buffer: &mut Buffer) {
    let timeline = &view.timeline;
    let place = timeline.position() + 1;
    let total = timeline.total.map_or(String::new(), |total| format!("/{total}"));
    let state = match (view.is_live, view.is_paused) {
        (true, false) => " LIVE ".green(),
        (true, true) => format!(" PAUSED -{} ", timeline.end().saturating_sub(place)).yellow(),
        (false, _) if timeline.cursor != timeline.position() => format!(" SEEK {place} ").yellow(),
        (false, false) => format!(" PLAY {place}{total} ").green(),
        (false, true) => format!(" REPLAY {place}{total} ").yellow(),
    };
    let recording = if view.options.records { " REC " } else { "" };
    let state = Line::from(vec![recording.red(), state]).reversed();
    let [left, right] =
        Layout::horizontal([Fill(1), Length(state.width() as u16)]).spacing(1).areas(area);
    state.render(right, buffer);

    let Some(Moment { origin, interval, .. }) = timeline.current() else { return };
    let summary = &interval.summary;
    let time = interval.ts.time_of_day();
    let mut parts = vec![
        tail(&plain(&origin.hostname), MAX_HOST_WIDTH).into_owned().bold(),
        format!("{time}Z").into(),
        interval.interval_ns.to_string().into(),
        busy(summary).into(),
        describe(&summary.frequency).into(),
    ];
    // A figure is shown whole or not at all. The length goes first, then the host, then the rest.
    let is_too_wide = |parts: &[Piece]| {
        parts.iter().map(|part| part.width() + 2).sum::<usize>() > usize::from(left.width) + 2
    };
    for place in [2, 0, 1, 1] {
        if is_too_wide(&parts) {
            parts.remove(place);
        }
    }
    Line::from_iter(parts.into_iter().flat_map(|part| [part, "  ".into()])).render(left, buffer);
}

fn draw_tabs(view: &View, area: Rect, buffer: &mut Buffer) {
    let tab = |kind: RowKind| {
        let name = match kind {
            RowKind::Process => "Processes",
            RowKind::Thread => "Threads",
            RowKind::Comm => "Commands",
            RowKind::Program => "Programs",
            RowKind::Cgroup => "Cgroups",
        };
        match kind == view.options.kind {
            true => format!("[{name} {}]", view.rows().len()).bold(),
            false => format!(" {name} ").dim(),
        }
    };
    let filter =
        (!view.search.is_empty()).then(|| format!("  filter: {}", plain(&view.search)).yellow());
    Line::from_iter(view.kinds().into_iter().map(tab).chain(filter)).render(area, buffer);
}

fn footer(view: &View) -> Line<'static> {
    let pause = match (view.is_paused, view.is_live) {
        (false, _) => "pause",
        (true, true) => "live",
        (true, false) => "play",
    };
    let hints: &[(&str, &str)] = match (view.page, view.is_typing) {
        (Some(Page::Help), _) => &[("Esc", "back"), ("↑↓", "scroll")],
        (Some(_), _) => &[("Esc", "back"), ("↑↓", "scroll"), ("←→", "step"), ("Space", pause)],
        (None, true) => &[("Enter", "done"), ("Esc", "clear")],
        (None, false) => &[
            ("?", "help"),
            ("Tab", "view"),
            ("/", "filter"),
            ("←→", "step"),
            ("Space", pause),
            ("w", "why"),
            ("f", "findings"),
            ("q", "quit"),
        ],
    };
    let hint = |(key, action): &(&str, &str)| {
        [(*key).to_owned().cyan().bold(), Piece::raw(format!(" {action}  "))]
    };
    let prompt = view.is_typing.then(|| format!("Filter: {}_", plain(&view.search)).into());
    hints.iter().flat_map(hint).chain(prompt).collect()
}
