//! The pane on the selected row: its history, its time, whom it waited for, and its findings.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Block, Borders, Widget};

use super::timeline::FINDINGS_SPAN;
use super::view::{View, is_same};
use super::{headline, waits};
use crate::output::prose::describe;
use crate::output::split::{Part, Split};
use crate::output::table::{ABSENT, percent};
use crate::record::{Finding, Interval, Reason, Row, RowKind, Usage};
use crate::text::plain;
use crate::units::Nanos;

const FIGURES_HEIGHT: u16 = 6;
const HISTOGRAM_WIDTH: u16 = 24;
const LABEL_WIDTH: usize = 6;
/// The room after a graph, for its scale.
const SCALE_WIDTH: usize = 11;
const BAND_MHZ: u32 = procfreq_common::BAND_MHZ as u32;

/// The pane's height on a screen of `screen` lines. A taller one has room for more waits.
pub fn height(screen: u16) -> u16 {
    1 + FIGURES_HEIGHT + (screen / 6).clamp(3, 8)
}

/// One glyph whose height is `share`. A gap stands for no value.
pub fn level(share: Option<f64>) -> char {
    const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    share.map_or(' ', |share| LEVELS[((share * 7.0).round() as usize).min(7)])
}

/// `width` cells, of which `share` are filled.
pub fn bar(share: f64, width: usize) -> String {
    let filled = ((share * width as f64).round() as usize).min(width);
    format!("{:width$}", "■".repeat(filled))
}

pub fn draw(view: &View, interval: &Interval, area: Rect, buffer: &mut Buffer) {
    let kind = view.options.kind;
    let Some(subject) = view.subject() else { return };
    let row = find(interval, kind, subject);

    let title = format!(" {} ", plain(&title(kind, row.unwrap_or(subject))));
    let block = Block::new().borders(Borders::TOP).title(title.bold());
    let [figures, notes] =
        Layout::vertical([Constraint::Length(FIGURES_HEIGHT), Constraint::Fill(1)])
            .areas(block.inner(area));
    block.render(area, buffer);
    let [left, right] =
        Layout::horizontal([Constraint::Fill(1), Constraint::Length(HISTOGRAM_WIDTH)])
            .areas(figures);

    let across = usize::from(left.width).saturating_sub(LABEL_WIDTH + SCALE_WIDTH);
    let rows: Vec<_> = (view.timeline.history(across).into_iter())
        .map(|interval| (interval.interval_ns, find(interval, kind, subject)))
        .collect();
    let history =
        Vec::from_iter(rows.iter().map(|&(length, row)| (length, row.map(|row| &row.usage))));
    let mut lines = graphs(&history, across);
    match row {
        Some(row) => lines.extend(figures_of(interval, kind, row, left.width.into())),
        None => lines.push(labelled("", ["No row in this interval".dim()])),
    }
    Text::from(lines).render(left, buffer);

    let sum = Row::sum(rows.iter().filter_map(|&(_, row)| row)).unwrap_or_default().usage;
    Text::from(histogram(&sum, right.height.into())).render(right, buffer);

    Text::from(notes_on(view, subject, notes)).render(notes, buffer);
}

fn find<'a>(interval: &'a Interval, kind: RowKind, subject: &Row) -> Option<&'a Row> {
    interval.rows(kind).iter().find(|row| is_same(kind, row, subject))
}

/// Whom it waited for in the last intervals, and the findings that name it. The first finding
/// always has a line, and the others get those that the waits leave.
fn notes_on(view: &View, subject: &Row, area: Rect) -> Vec<Line<'static>> {
    let (kind, height) = (view.options.kind, usize::from(area.height));
    let own = view.findings().iter().filter(|finding| concerns(finding, kind, subject));
    let own = own.filter_map(|finding| headline::finding("! ", finding, area.width.into()));
    let findings: Vec<_> = own.map(|text| Line::from(text).yellow()).collect();

    let history = view.timeline.history(FINDINGS_SPAN);
    let span: Nanos = history.iter().map(|interval| interval.interval_ns).sum();
    let edges = waits::edges(&history, kind, subject);
    let room = height.saturating_sub(findings.len().min(1));
    let waits = edges.iter().take(room).enumerate().map(|(place, wait)| {
        let mut line = labelled(if place == 0 { "waits" } else { "" }, []);
        line.extend(waits::line(wait, span, usize::from(area.width) - LABEL_WIDTH));
        line
    });
    waits.chain(findings).collect()
}

fn title(kind: RowKind, row: &Row) -> String {
    let id = row.tid.or(row.pid).filter(|_| kind != RowKind::Cgroup).map(|id| id.to_string());
    let exited = row.exited.filter(|&exited| exited).map(|_| "(exited)".to_owned());
    let frequency =
        row.usage.frequency.mhz.map(|_| format!("at {}", describe(&row.usage.frequency)));
    let place = row.cgroup.pod.as_ref().or(row.cgroup.cgroup.as_ref());
    let parts = match kind {
        RowKind::Cgroup => [place.cloned(), frequency, None, None, None],
        _ => [
            id,
            if kind == RowKind::Thread { row.comm.clone() } else { row.name().map(String::from) },
            exited,
            frequency,
            place.map(|place| format!("in {place}")),
        ],
    };
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn concerns(finding: &Finding, kind: RowKind, row: &Row) -> bool {
    let is_cgroup = finding.cgroup.is_some() && finding.cgroup == row.cgroup.cgroup;
    match kind {
        RowKind::Cgroup => is_cgroup,
        RowKind::Program => [&finding.program, &finding.culprit_program].contains(&&row.program),
        RowKind::Comm => [&finding.comm, &finding.culprit_comm].contains(&&row.comm),
        RowKind::Process | RowKind::Thread => {
            (row.pid.is_some() && [finding.pid, finding.culprit_pid].contains(&row.pid))
                || (finding.pid.is_none() && is_cgroup)
                || (finding.processes > Some(1) && is_cgroup && finding.program == row.program)
        }
    }
}

fn labelled<const N: usize>(label: &str, spans: [Span<'static>; N]) -> Line<'static> {
    [format!("{label:LABEL_WIDTH$}").cyan()].into_iter().chain(spans).collect()
}

/// Frequency, run time and wait over the past intervals, the latest on the right.
fn graphs(history: &[(Nanos, Option<&Usage>)], across: usize) -> Vec<Line<'static>> {
    let graph = |values: &[Option<f64>], low: f64, high: f64| {
        let levels = values.iter().map(|value| level(value.map(|v| (v - low) / (high - low))));
        format!("{:>across$}", String::from_iter(levels))
    };
    let mhz: Vec<_> = history.iter().map(|(_, usage)| (*usage)?.frequency.mhz).collect();
    let frequency = match (mhz.iter().flatten().min(), mhz.iter().flatten().max()) {
        (Some(&low), Some(&high)) => {
            // The scale spans a fifth of the peak at least, so that noise does not look like change.
            let low = low.min(high - high / 5);
            let values: Vec<_> = mhz.iter().map(|mhz| mhz.map(|mhz| mhz as f64)).collect();
            [graph(&values, low as f64, high as f64).cyan(), format!(" {low}-{high}").dim()]
        }
        _ => ["not measured".dim(), "".into()],
    };
    let shares = |time: fn(&Usage) -> Option<Nanos>| {
        let share = |&(length, usage): &(Nanos, Option<&Usage>)| time(usage?)?.share_of(length);
        let values: Vec<_> = history.iter().map(share).collect();
        let high = values.iter().flatten().fold(1.0, |high: f64, &share| high.max(share));
        (graph(&values, 0.0, high), format!(" 0-{:.0}%", high * 100.0).dim())
    };
    let ((run, run_scale), (wait, wait_scale)) = (shares(|u| u.run_ns), shares(Usage::cpu_wait));
    vec![
        labelled("MHz", frequency),
        labelled("run", [run.green(), run_scale]),
        labelled("wait", [wait.red(), wait_scale]),
    ]
}

/// How this interval's time divides, what it slept in, and what woke it.
fn figures_of(interval: &Interval, kind: RowKind, row: &Row, width: usize) -> [Line<'static>; 3] {
    let (usage, split) = (&row.usage, Split::with_waits(kind, row, &interval.waits));
    let share = |name: &str, time: Option<Nanos>| {
        let share = time.map_or(ABSENT.into(), |time| percent(time, interval.interval_ns) + "%");
        format!("{name} {share}")
    };
    let is_visible = |time: &Nanos| time.share_of(interval.interval_ns) >= Some(0.0005);
    let of = |wanted| Some(split.time(|part| part == wanted));
    let rare = |name, part| of(part).filter(is_visible).map(|time| share(name, Some(time)));
    let times = [
        Some(share("run", usage.run_ns)),
        Some(share("wait", usage.runq_ns.and(of(Part::Waiting(Reason::Cpu))))),
        rare("quota", Part::Waiting(Reason::Quota)),
        rare("CPU waking", Part::Waking),
        Some(share("idle", usage.idle_ns)),
    ];
    let mut sleeps = split.longest_first();
    sleeps.retain(|(part, time)| {
        matches!(part, Part::Waiting(r) if r.is_sleep()) && is_visible(time)
    });
    let sleeps = sleeps.into_iter().map(|(part, time)| share(&part.key(), Some(time)));
    let room = width.saturating_sub(LABEL_WIDTH + 1);
    let count = |count: Option<u64>| count.map_or(ABSENT.into(), |count| count.to_string());
    let [all, timer, irq, task] =
        [usage.wakeups, usage.wakeups_timer, usage.wakeups_irq, usage.wakeups_task].map(count);
    let woken = format!("{all}: timer {timer}, irq {irq}, task {task}");
    [
        labelled("time", [fitting(times.into_iter().flatten(), room).into()]),
        labelled("sleep", [fitting(sleeps, room).into()]),
        labelled("woken", [woken.into()]),
    ]
}

/// The first of `figures` that fit in `room` whole.
fn fitting(figures: impl Iterator<Item = String>, room: usize) -> String {
    let mut figures: Vec<_> = figures.collect();
    while figures.join("  ").len() > room {
        figures.pop();
    }
    if figures.is_empty() { ABSENT.into() } else { figures.join("  ") }
}

/// On-CPU time by frequency, fastest first, in bands that are wide enough to fit `height`.
fn histogram(usage: &Usage, height: usize) -> Vec<Line<'static>> {
    let total: Nanos = usage.mhz_hist.values().copied().sum();
    let mut lines = vec![Line::from("  MHz  share of run time").dim()];
    // A stray sample must not stretch the scale: the outer bands take in the tails.
    let is_notable = |(_, time): &(&u32, &Nanos)| time.share_of(total) >= Some(0.005);
    let notable = || usage.mhz_hist.iter().filter(is_notable).map(|(mhz, _)| mhz / BAND_MHZ);
    let (Some(low), Some(high), 2..) = (notable().next(), notable().next_back(), height) else {
        lines.push(Line::from("       not recorded").dim());
        return lines;
    };
    let step = (high - low) / (height as u32 - 1) + 1;
    let mut bands = vec![Nanos::ZERO; ((high - low) / step + 1) as usize];
    for (mhz, &time) in &usage.mhz_hist {
        bands[(((mhz / BAND_MHZ).clamp(low, high) - low) / step) as usize] += time;
    }
    lines.extend(bands.iter().enumerate().rev().map(|(band, time)| {
        let share = time.share_of(total).unwrap_or(0.0);
        Line::from(vec![
            format!("{:>5}+ ", (low + band as u32 * step) * BAND_MHZ).into(),
            bar(share, usize::from(HISTOGRAM_WIDTH) - 12).cyan(),
            format!("{:>4.0}%", share * 100.0).into(),
        ])
    }));
    lines
}
