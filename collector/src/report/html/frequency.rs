//! Frequency over time, on a scale that shows a drop and hides noise.

use maud::{Markup, html};

use super::axis::{Axis, LEFT, WIDTH, round};
use super::cast::Cast;
use crate::output::prose::describe;
use crate::record::Frequency;
use crate::report::timeline::Column;
use crate::text::tail;

const TOP: f64 = 10.0;
/// The style sheet has this many colours for subjects' lines.
const SUBJECT_LINES: usize = 4;
/// The scale spans at least this share of its highest value.
const LEAST_SPAN: f64 = 0.2;
/// The chart is low if everything lies within this share of the highest value.
const STEADY: f64 = 0.1;

/// The frequency of what hardly ran says little.
fn mhz(frequency: &Frequency, column: &Column) -> Option<u64> {
    frequency.mhz.filter(|_| frequency.measured_ns.is_none_or(|ran| ran.0 > column.length.0 / 200))
}

/// The lowest and highest line of the grid, and the distance between its lines.
fn scale(low: u64, high: u64, lines: f64) -> [f64; 3] {
    let (low, high) = (low as f64, (high as f64).max(1.0));
    let low = low.min(high * (1.0 - LEAST_SPAN));
    let step = ((high - low) / lines / 100.0).ceil() * 100.0;
    [(low / step).floor() * step, (high / step).ceil() * step, step]
}

/// The host's frequency, the range of its CPUs, and the leading subjects.
pub fn section(cast: &Cast, axis: &Axis, nominal: Option<u64>) -> Markup {
    let series =
        |mhz: &dyn Fn(&Column) -> Option<u64>| axis.columns.iter().map(|c| mhz(c)).collect();
    let mut lines: Vec<(String, Vec<Option<u64>>)> =
        vec![("all CPUs".into(), series(&|column| column.frequency.mhz))];
    for subject in cast.leading(SUBJECT_LINES) {
        let values = series(&|column| mhz(&column.subjects.get(&subject.id())?.frequency, column));
        lines
            .extend(values.iter().any(Option::is_some).then(|| (cast.full_label(subject), values)));
    }
    let ranges = axis.columns.iter().map(|column| {
        let all = || column.cpus.values().filter_map(|cell| mhz(&cell.frequency, column));
        all().min().zip(all().max())
    });
    let drawn = || {
        let ends = ranges.clone().flatten().flat_map(<[u64; 2]>::from);
        lines.iter().flat_map(|(_, values)| values).flatten().copied().chain(ends)
    };
    let Some((lowest, highest)) = drawn().min().zip(drawn().max()) else {
        return html! { section.frequency { h2 { "Frequency" } p { "No frequency was measured." } } };
    };
    let is_steady = lowest as f64 >= highest as f64 * (1.0 - STEADY);
    let (height, grid_lines) = if is_steady { (60.0, 2.0) } else { (150.0, 5.0) };
    // A clock that is always below nominal has dropped too.
    let [floor, ceiling, step] = scale(lowest, highest.max(nominal.unwrap_or(0)), grid_lines);
    let nominal = nominal.filter(|&mhz| mhz as f64 >= floor);
    let y = |mhz: f64| round(TOP + height * (ceiling - mhz) / (ceiling - floor));
    let across = |mhz: f64| format!("M{LEFT} {}H{WIDTH}", y(mhz));
    let steps = |values: &[Option<u64>]| {
        let step = |(index, mhz): (usize, &Option<u64>)| {
            let goes_on = index > 0 && values[index - 1].is_some() && !axis.follows_gap(index);
            let [left, right] = axis.edges(index);
            Some(format!("{}{left} {}H{right}", if goes_on { 'L' } else { 'M' }, y((*mhz)? as f64)))
        };
        values.iter().enumerate().filter_map(step).collect::<String>()
    };
    let content = html! {
        @for mhz in (0..=((ceiling - floor) / step).round() as u32).map(|n| floor + f64::from(n) * step) {
            path.grid d=(across(mhz)) {}
            text.left x=(LEFT - 6.0) y=(y(mhz) + 4.0) { (mhz) }
        }
        @for (index, range) in ranges.clone().enumerate() {
            @if let Some((low, high)) = range {
                @let [left, right] = axis.edges(index);
                path.area.range d=(format!("M{left} {}H{right}V{}H{left}z", y(low as f64), y(high as f64))) {}
            }
        }
        @if let Some(nominal) = nominal { path.gap d=(across(nominal as f64)) {} }
        @for (index, (_, values)) in lines.iter().enumerate() {
            path class=(format!("line line{index}")) d=(steps(values)) {}
        }
        @for (index, column) in axis.columns.iter().enumerate() {
            (axis.tip(index, TOP, height, &describe(&column.frequency)))
        }
    };
    html! {
        section.frequency {
            h2 { "Frequency while running: " @if is_steady { "steady, " } (lowest) " to " (highest) " MHz" }
            p.legend {
                @for (index, (name, _)) in lines.iter().enumerate() {
                    span { i class=(format!("line{index}")) {} (tail(name, 48)) }
                }
                span { i.range {} "slowest to fastest CPU" }
                @if let Some(nominal) = nominal { span { i.nominal {} "nominal " (nominal) } }
            }
            (axis.frame("Frequency over time", TOP + height + 4.0, content))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_drop_of_a_fifth_fills_much_of_the_scale_and_noise_does_not(high in 1500..6000u64) {
            let filled = |low: u64| {
                let [floor, ceiling, _] = scale(low, high, 5.0);
                assert!(floor <= low as f64 && high as f64 <= ceiling);
                (high - low) as f64 / (ceiling - floor)
            };
            prop_assert!(filled(high - high / 5) > 0.5);
            prop_assert!(filled(high - high / 100) < 0.06);
        }
    }
}
