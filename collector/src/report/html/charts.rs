//! The charts over time, in SVG. All have the same columns, so they line up.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::bars::label;
use crate::output::prose::describe;
use crate::report::HostReport;
use crate::report::timeline::{Column, CpuCell};
use crate::units::CpuId;

const WIDTH: f64 = 1000.0;
/// Room for the labels at the left and at the bottom.
const LEFT: f64 = 56.0;
const BOTTOM: f64 = 22.0;
const TOP: f64 = 10.0;
const PLOT_HEIGHT: f64 = 200.0;
/// The style sheet has this many colours for lines.
const ROW_LINES: usize = 4;
const TIME_LABELS: usize = 6;
/// A heat map's cells have this many shades. Neighbours of one shade are drawn as one.
const SHADES: f64 = 20.0;

/// The left edge of a column. A fraction lies inside it.
fn x(columns: &[&Column], index: f64) -> f64 {
    round(LEFT + (WIDTH - LEFT) * index / columns.len() as f64)
}

fn round(coordinate: f64) -> f64 {
    (coordinate * 10.0).round() / 10.0
}

/// Whether more time is missing before this column than it covers itself.
fn follows_gap(columns: &[&Column], index: usize) -> bool {
    let now = columns[index].period;
    index > 0 && now.from.since(columns[index - 1].period.to) > now.to.since(now.from)
}

fn time(columns: &[&Column], index: usize) -> String {
    let whole = columns[columns.len() - 1].period.to.0.duration_since(columns[0].period.from.0);
    let format = match whole.as_secs() {
        ..10 => "%H:%M:%S%.1f",
        10..86_400 => "%H:%M:%S",
        _ => "%m-%d %H:%M",
    };
    columns[index].period.from.0.strftime(format).to_string()
}

/// A chart of `height` with a time axis below it. A dashed line stands for time without records.
fn frame(name: &str, columns: &[&Column], height: f64, content: Markup) -> Markup {
    let step = columns.len().div_ceil(TIME_LABELS);
    let labelled =
        (0..columns.len()).step_by(step).filter(|&at| x(columns, at as f64) < WIDTH - 80.0);
    html! {
        div.scroll { svg role="img" aria-label=(name) viewBox=(format!("0 0 {WIDTH} {}", height + BOTTOM)) {
            (content)
            @for index in labelled {
                @let left = x(columns, index as f64);
                path.grid d=(format!("M{left} {height}v{BOTTOM}")) {}
                text x=(left + 4.0) y=(height + 16.0) { (time(columns, index)) }
            }
            @for index in (0..columns.len()).filter(|&index| follows_gap(columns, index)) {
                path.gap d=(format!("M{} 0V{height}", x(columns, index as f64))) {}
            }
        } }
    }
}

/// The host's frequency, the range of its CPUs, and the first rows.
pub fn frequency(host: &HostReport, columns: &[&Column]) -> Markup {
    let series = |mhz: &dyn Fn(&Column) -> Option<u64>| columns.iter().map(|c| mhz(c)).collect();
    let rows = host.rows.iter().flat_map(|(&kind, rows)| rows.iter().map(move |row| (kind, row)));
    let mut lines: Vec<(String, Vec<Option<u64>>)> = rows
        .take(super::MAX_ROWS)
        .map(|(kind, row)| (label(row), series(&|column| column.mhz_of(kind, row))))
        .filter(|(_, values): &(_, Vec<_>)| values.iter().any(Option::is_some))
        .take(ROW_LINES)
        .collect();
    lines.insert(0, ("all CPUs".into(), series(&|column| column.frequency.mhz)));
    let ranges = columns.iter().map(|column| {
        let all = || column.cpus.values().filter_map(|cell| cell.frequency.mhz);
        all().min().zip(all().max())
    });
    let nominal = host.start.as_ref().and_then(|start| start.nominal_mhz);
    let highs = ranges.clone().flatten().map(|(_, high)| high);
    let Some(highest) =
        lines.iter().flat_map(|(_, values)| values).flatten().copied().chain(highs).max()
    else {
        return html! { section.frequency { h2 { "Frequency over time" } p { "No frequency was measured." } } };
    };
    let highest = highest.max(nominal.unwrap_or(0));
    let tick = highest.div_ceil(6).max(1).next_multiple_of(500);
    let ticks = highest / tick + 1;
    let y = |mhz: f64| round(TOP + PLOT_HEIGHT * (1.0 - mhz / (ticks as f64 * tick as f64)));
    let across = |mhz: f64| format!("M{LEFT} {}H{WIDTH}", y(mhz));
    let steps = |values: &[Option<u64>]| {
        let step = |(index, mhz): (usize, &Option<u64>)| {
            let goes_on = index > 0 && values[index - 1].is_some() && !follows_gap(columns, index);
            let [left, right] = [index, index + 1].map(|edge| x(columns, edge as f64));
            Some(format!("{}{left} {}H{right}", if goes_on { 'L' } else { 'M' }, y((*mhz)? as f64)))
        };
        values.iter().enumerate().filter_map(step).collect::<String>()
    };
    let content = html! {
        @for mhz in (0..=ticks).map(|step| step as f64 * tick as f64) {
            path.grid d=(across(mhz)) {}
            text.left x=(LEFT - 6.0) y=(y(mhz) + 4.0) { (mhz) }
        }
        @for (index, range) in ranges.enumerate() {
            @if let Some((low, high)) = range {
                @let [left, right] = [index, index + 1].map(|edge| x(columns, edge as f64));
                path.range d=(format!("M{left} {}H{right}V{}H{left}z", y(low as f64), y(high as f64))) {}
            }
        }
        @if let Some(nominal) = nominal { path.gap d=(across(nominal as f64)) {} }
        @for (index, (_, values)) in lines.iter().enumerate() {
            path class=(format!("line line{index}")) d=(steps(values)) {}
        }
        @for (index, column) in columns.iter().enumerate() {
            @let [left, right] = [index, index + 1].map(|edge| x(columns, edge as f64));
            rect.hover x=(left) y=(TOP) width=(round(right - left)) height=(PLOT_HEIGHT) {
                title { (time(columns, index)) ": " (describe(&column.frequency)) }
            }
        }
    };
    html! {
        section.frequency {
            h2 { "Frequency over time, in MHz while running" }
            p.legend {
                @for (index, (name, _)) in lines.iter().enumerate() {
                    span { i class=(format!("line{index}")) {} (name) }
                }
                span { i.range {} "slowest to fastest CPU" }
                @if let Some(nominal) = nominal { span { i.nominal {} "nominal " (nominal) } }
            }
            (frame("Frequency over time", columns, TOP + PLOT_HEIGHT, content))
        }
    }
}

/// How busy each CPU was and, if that differed, how fast.
pub fn heat_maps(columns: &[&Column]) -> Markup {
    let cells = || columns.iter().flat_map(|column| &column.cpus);
    let cpus: BTreeSet<CpuId> = cells().map(|(&cpu, _)| cpu).collect();
    let speeds = || cells().filter_map(|(_, cell)| cell.frequency.mhz);
    let range = speeds().min().zip(speeds().max()).filter(|&(low, high)| low < high - high / 10);
    let busy = |cell: &CpuCell| Some(cell.busy.share_of(cell.length)? * 100.0);
    let mhz = |cell: &CpuCell| Some(cell.frequency.mhz? as f64);
    html! {
        @if !cpus.is_empty() {
            (heat_map("How busy each CPU was", "run", "% busy", [0.0, 100.0], columns, &cpus, &busy))
        }
        @if let Some((low, high)) = range {
            (heat_map("How fast each CPU ran", "wait", " MHz", [high as f64, low as f64], columns, &cpus, &mhz))
        }
    }
}

/// `scale` has the values of the lightest and the darkest shade. A cell without a value is blank.
fn heat_map(
    name: &str,
    colour: &str,
    unit: &str,
    scale: [f64; 2],
    columns: &[&Column],
    cpus: &BTreeSet<CpuId>,
    value: &dyn Fn(&CpuCell) -> Option<f64>,
) -> Markup {
    let row_height = (640.0 / cpus.len() as f64).clamp(3.0, 22.0).floor();
    let label_step = (13.0 / row_height).ceil() as usize;
    let span = scale[1] - scale[0];
    let shade =
        |value: f64| (((value - scale[0]) / span).clamp(0.0, 1.0) * SHADES).round() / SHADES;
    let opacity = |shade: f64| format!("{:.2}", 0.08 + 0.92 * shade);
    let content = html! {
        g class=(format!("cells {colour}")) {
            @for (place, cpu) in cpus.iter().enumerate() {
                @let top = place as f64 * row_height;
                @let shades: Vec<_> = columns.iter().map(|c| value(c.cpus.get(cpu)?).map(shade)).enumerate().collect();
                @for alike in shades.chunk_by(|a, b| a.1 == b.1) {
                    @if let (index, Some(shade)) = alike[0] {
                        @let [left, right] = [index, index + alike.len()].map(|edge| x(columns, edge as f64));
                        rect x=(left) y=(top) width=(round(right - left)) height=(row_height - 1.0) opacity=(opacity(shade)) {
                            title { (format!("CPU {cpu}, {}: about {:.0}{unit}", time(columns, index), scale[0] + shade * span)) }
                        }
                    }
                }
            }
        }
        @for (place, cpu) in cpus.iter().enumerate().step_by(label_step) {
            text.left x=(LEFT - 6.0) y=(((place as f64 + 0.5) * row_height + 4.0).max(10.0)) { "CPU " (cpu) }
        }
    };
    html! {
        section.heat {
            h2 { (name) }
            p.legend {
                @for shade in [0.0, 0.5, 1.0] {
                    span {
                        i class=(colour) style=(format!("opacity:{}", opacity(shade))) {}
                        (format!("{:.0}{unit}", scale[0] + shade * span))
                    }
                }
            }
            (frame(name, columns, cpus.len() as f64 * row_height, content))
        }
    }
}
