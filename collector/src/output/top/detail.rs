//! The pane on the selected row: its history, its frequencies, its time and its findings.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Block, Borders, Widget};

use super::pages::excerpt;
use super::view::View;
use crate::output::prose::describe;
use crate::output::table::{ABSENT, percent};
use crate::output::text::plain;
use crate::record::{Finding, Interval, Row, RowKind, Usage};
use crate::units::Nanos;

pub const HEIGHT: u16 = 9;
const FIGURES_HEIGHT: u16 = 6;
const HISTOGRAM_WIDTH: u16 = 24;
const LABEL_WIDTH: usize = 6;
/// The room after a graph, for its scale.
const SCALE_WIDTH: usize = 11;
const BAND_MHZ: u32 = procfreq_common::BAND_MHZ as u32;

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
    let first = || Some(*view.rows().first()?);
    let Some(subject) = view.followed.as_ref().or_else(first) else { return };
    let id = subject.id(kind);
    let row = interval.row(id);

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
    let history: Vec<_> = (view.timeline.history(across).into_iter())
        .map(|interval| (interval.interval_ns, interval.row(id).map(|row| &row.usage)))
        .collect();
    let mut lines = graphs(&history, across);
    match row {
        Some(row) => lines.extend(figures_of(&row.usage, interval.interval_ns, across)),
        None => lines.push(labelled("", ["No row in this interval".dim()])),
    }
    Text::from(lines).render(left, buffer);

    let rows = view.timeline.history(across).into_iter().filter_map(|interval| interval.row(id));
    let sum = Row::sum(rows).unwrap_or_default().usage;
    Text::from(histogram(&sum, right.height.into())).render(right, buffer);

    let own = view.findings().iter().filter(|finding| concerns(finding, kind, subject));
    let lines = excerpt(
        own.map(|finding| format!("! {}", finding.message)),
        notes.width.into(),
        notes.height.into(),
    );
    Text::from_iter(lines).yellow().render(notes, buffer);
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
            row.comm.clone().or(row.program.clone()),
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
    let ((run, run_scale), (wait, wait_scale)) = (shares(|u| u.run_ns), shares(|u| u.runq_ns));
    vec![
        labelled("MHz", frequency),
        labelled("run", [run.green(), run_scale]),
        labelled("wait", [wait.red(), wait_scale]),
    ]
}

/// The split of this interval's time, and what woke it.
fn figures_of(usage: &Usage, length: Nanos, across: usize) -> [Line<'static>; 3] {
    let [run, wait, idle] = [usage.run_ns, usage.runq_ns, usage.idle_ns];
    // Threads overlap, so run and wait divide the wall time that is not idle.
    // The bar is short for a task that existed for only part of the interval.
    let [ran, waited, rested] = [run, wait, idle].map(Option::unwrap_or_default);
    let active = (ran + waited).min(length - rested).share_of(length).unwrap_or(0.0);
    let cells = |share: f64| (share.clamp(0.0, 1.0) * across as f64).round() as usize;
    let run_cells = cells(active * ran.share_of(ran + waited).unwrap_or(0.0));
    let idle_cells = cells(active + rested.share_of(length).unwrap_or(0.0)) - cells(active);
    let wait_cells = cells(active).saturating_sub(run_cells);
    let split =
        ["█".repeat(run_cells).green(), "▒".repeat(wait_cells).red(), "·".repeat(idle_cells).dim()];

    let share = |name: &str, time: Option<Nanos>| {
        format!(" {name} {}  ", time.map_or(ABSENT.into(), |time| percent(time, length) + "%"))
    };
    let legend = [
        "█".green(),
        share("run", run).into(),
        "▒".red(),
        share("wait", wait).into(),
        "·".dim(),
        share("idle", idle).into(),
    ];
    let count = |count: Option<u64>| count.map_or(ABSENT.into(), |count| count.to_string());
    let [all, timer, irq, task] =
        [usage.wakeups, usage.wakeups_timer, usage.wakeups_irq, usage.wakeups_task].map(count);
    let woken = format!("{all}: timer {timer}, irq {irq}, task {task}");
    [labelled("time", split), labelled("", legend), labelled("woken", [woken.into()])]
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
