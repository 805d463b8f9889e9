//! What happened when: the findings, and below them a lane for each subject that matters.

use maud::{Markup, html};

use super::axis::{Axis, LEFT, WIDTH, round};
use super::cast::Cast;
use super::{findings, legend};
use crate::output::split::Split;
use crate::record::Finding;
use crate::report::timeline::Subject;
use crate::text::{plain, tail};
use crate::units::Nanos;

const MAX_LANES: usize = 6;
const TITLE_HEIGHT: f64 = 26.0;
const PLOT_HEIGHT: f64 = 52.0;
/// Resting threads can stretch a lane's scale to this many times what the others need.
const MAX_STRETCH: f64 = 2.0;

pub fn section(all: &[Finding], cast: &Cast, axis: &Axis) -> Markup {
    let subjects = cast.leading(MAX_LANES);
    let (marks, first) = findings::marks(all, axis);
    let top = |lane: usize| first + lane as f64 * (TITLE_HEIGHT + PLOT_HEIGHT);
    let content = html! {
        (marks)
        @for (place, &subject) in subjects.iter().enumerate() { (lane(subject, cast, axis, top(place))) }
    };
    html! {
        @if top(subjects.len()) > 0.0 {
            section.lanes {
                h2 { "What happened when" }
                (legend(subjects.iter().map(|subject| &cast.totals[&subject.id()])))
                (axis.frame("Findings, and each subject's time", top(subjects.len()) + 4.0, content))
            }
        }
    }
}

fn lane(subject: Subject, cast: &Cast, axis: &Axis, top: f64) -> Markup {
    let id = subject.id();
    let cells: Vec<_> = (axis.columns.iter().enumerate())
        .filter_map(|(index, column)| {
            Some((index, column.length, &column.subjects.get(&id)?.split))
        })
        .collect();
    let threads = scale(cells.iter().map(|&(_, length, split)| (length, split)));
    let (top, bottom) = (top + TITLE_HEIGHT, top + TITLE_HEIGHT + PLOT_HEIGHT);
    let y = |time: Nanos, length: Nanos| {
        round(bottom - PLOT_HEIGHT * (time.share_of(length).unwrap_or(0.0) / threads).min(1.0))
    };
    let total = &cast.totals[&id];
    let mut areas: Vec<_> = total.parts().map(|(part, _)| (part, String::new())).collect();
    for &(index, length, split) in &cells {
        let ([left, right], mut below) = (axis.edges(index), Nanos::ZERO);
        for (part, time) in split.parts() {
            let [low, high] = [below, below + time].map(|sum| y(sum, length));
            below += time;
            if let Some((_, area)) = areas.iter_mut().find(|area| area.0 == part && high < low) {
                area.push_str(&format!("M{left} {low}V{high}H{right}V{low}z"));
            }
        }
    }
    html! {
        g.lane {
            text x=(LEFT) y=(top - 6.0) {
                tspan.name { (tail(&cast.full_label(subject), 48)) }
                tspan dx="12" { (summary(total, |time| time.to_string())) }
                @if let Some(cgroup) = subject.cgroup { title { (plain(cgroup)) } }
            }
            path.grid d=(format!("M{LEFT} {top}H{WIDTH}M{LEFT} {bottom}H{WIDTH}")) {}
            text.left x=(LEFT - 6.0) y=(top + 9.0) { (threads * 100.0) "%" }
            text.left x=(LEFT - 6.0) y=(bottom) { "0" }
            @for (part, area) in areas { path class=(format!("area {}", part.key())) d=(area) {} }
            @for &(index, length, split) in &cells {
                @let percent = |time: Nanos| format!("{:.1}%", time.share_of(length).unwrap_or(0.0) * 100.0);
                (axis.tip(index, top, PLOT_HEIGHT, &summary(split, percent)))
            }
        }
    }
}

/// How many threads' time a lane is high. Running and delays always fit. Rest may be cut off, so
/// that a pool of parked threads does not flatten the one that works.
fn scale<'a>(cells: impl Iterator<Item = (Nanos, &'a Split)>) -> f64 {
    let (mut active, mut all) = (1.0_f64, Vec::new());
    for (length, split) in cells {
        let threads = |time: Nanos| time.share_of(length).unwrap_or(0.0);
        active = active.max(threads(split.time(|part| !part.is_rest())));
        all.push(threads(split.time(|_| true)));
    }
    all.sort_by(f64::total_cmp);
    let usual = all.get(all.len() / 2).copied().unwrap_or(0.0);
    // A thread's times can exceed the interval by a rounding error.
    (active.max(usual.min(active * MAX_STRETCH)) - 0.02).ceil()
}

/// The longest parts, in words. Rest comes last.
fn summary(split: &Split, amount: impl Fn(Nanos) -> String) -> String {
    let whole = split.time(|_| true);
    let mut parts = split.longest_first();
    parts.retain(|&(_, time)| time.share_of(whole) >= Some(0.005));
    parts.sort_by_key(|(part, _)| part.is_rest());
    parts.truncate(4);
    Vec::from_iter(parts.into_iter().map(|(part, time)| format!("{part} {}", amount(time))))
        .join(" · ")
}
