//! Heat maps of the CPUs over time.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::axis::{Axis, LEFT, round};
use crate::report::timeline::CpuCell;
use crate::units::CpuId;

/// Cells have this many shades. Neighbours of one shade are drawn as one.
const SHADES: f64 = 20.0;

/// How busy each CPU was and, if that differed, how fast.
pub fn maps(axis: &Axis) -> Markup {
    let cells = || axis.columns.iter().flat_map(|column| &column.cpus);
    let cpus: BTreeSet<CpuId> = cells().map(|(&cpu, _)| cpu).collect();
    let speeds = || cells().filter_map(|(_, cell)| cell.frequency.mhz);
    let range = speeds().min().zip(speeds().max()).filter(|&(low, high)| low < high - high / 10);
    let busy = |cell: &CpuCell| Some(cell.busy.share_of(cell.length)? * 100.0);
    let mhz = |cell: &CpuCell| Some(cell.frequency.mhz? as f64);
    html! {
        @if !cpus.is_empty() {
            (heat_map("How busy each CPU was", "run", "% busy", [0.0, 100.0], axis, &cpus, &busy))
        }
        @if let Some((low, high)) = range {
            (heat_map("How fast each CPU ran", "cpu", " MHz", [high as f64, low as f64], axis, &cpus, &mhz))
        }
    }
}

/// `scale` has the values of the lightest and the darkest shade. A cell without a value is blank.
fn heat_map(
    name: &str,
    colour: &str,
    unit: &str,
    scale: [f64; 2],
    axis: &Axis,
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
                @let shades: Vec<_> = axis.columns.iter().map(|c| value(c.cpus.get(cpu)?).map(shade)).enumerate().collect();
                @for alike in shades.chunk_by(|a, b| a.1 == b.1) {
                    @if let (index, Some(shade)) = alike[0] {
                        @let [left, right] = [axis.edges(index)[0], axis.edges(index + alike.len() - 1)[1]];
                        rect x=(left) y=(top) width=(round(right - left)) height=(row_height - 1.0) opacity=(opacity(shade)) {
                            title { (format!("CPU {cpu}, {}: about {:.0}{unit}", axis.time(index), scale[0] + shade * span)) }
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
            (axis.frame(name, cpus.len() as f64 * row_height, content))
        }
    }
}
