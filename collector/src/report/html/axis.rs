//! The time axis. All charts over time share it, so they line up.

use maud::{Markup, html};

use crate::record::Timestamp;
use crate::report::timeline::Column;

pub const WIDTH: f64 = 1000.0;
/// Room for the labels at the left and at the bottom.
pub const LEFT: f64 = 56.0;
const BOTTOM: f64 = 22.0;
const LABEL_WIDTH: f64 = 84.0;
const MAX_TICKS: i64 = 9;
const DAY_MS: i64 = 86_400_000;
/// Round distances between ticks, in ms. Longer ones are whole days.
const STEPS: [i64; 22] = [
    10, 20, 50, 100, 200, 500, 1_000, 2_000, 5_000, 10_000, 15_000, 30_000, 60_000, 120_000,
    300_000, 600_000, 900_000, 1_800_000, 3_600_000, 10_800_000, 21_600_000, 43_200_000,
];

pub fn round(coordinate: f64) -> f64 {
    (coordinate * 10.0).round() / 10.0
}

/// Each column is as wide as the time that it covers. Time between columns takes no room.
pub struct Axis<'a> {
    pub columns: Vec<&'a Column>,
    /// The left edge of each column, and the right edge of the last.
    edges: Vec<f64>,
    /// The ms from one tick to the next.
    step: i64,
}

fn bounds(column: &Column) -> [i64; 2] {
    let [from, to] = [column.period.from, column.period.to].map(|time| time.0.as_millisecond());
    [from, to.max(from + 1)]
}

impl<'a> Axis<'a> {
    /// `None` without columns.
    pub fn new(columns: Vec<&'a Column>) -> Option<Self> {
        let mut sums = vec![0];
        for [from, to] in columns.iter().map(|column| bounds(column)) {
            sums.push(sums[sums.len() - 1] + to - from);
        }
        let whole = sums.last().copied().filter(|&whole| whole > 0)?;
        let edge = |sum: &i64| round(LEFT + (WIDTH - LEFT) * *sum as f64 / whole as f64);
        let least = whole / MAX_TICKS;
        let step = STEPS.into_iter().find(|&step| step >= least);
        let step = step.unwrap_or((least / DAY_MS + 1) * DAY_MS);
        Some(Self { edges: sums.iter().map(edge).collect(), columns, step })
    }

    /// The left and right edge of a column.
    pub fn edges(&self, index: usize) -> [f64; 2] {
        [self.edges[index], self.edges[index + 1]]
    }

    /// A time without records lies at the next edge.
    pub fn x(&self, time: Timestamp) -> f64 {
        let index = self.columns.partition_point(|column| column.period.to < time);
        self.x_in(index.min(self.columns.len() - 1), time.0.as_millisecond())
    }

    fn x_in(&self, index: usize, ms: i64) -> f64 {
        let ([from, to], [left, right]) = (bounds(self.columns[index]), self.edges(index));
        round(left + (right - left) * (ms.clamp(from, to) - from) as f64 / (to - from) as f64)
    }

    /// Whether more time is missing before this column than it covers itself.
    pub fn follows_gap(&self, index: usize) -> bool {
        let now = self.columns[index].period;
        index > 0 && now.from.since(self.columns[index - 1].period.to) > now.to.since(now.from)
    }

    /// A time, as exactly as the axis shows it.
    pub fn label(&self, time: Timestamp) -> String {
        let [first, last] = [0, self.columns.len() - 1].map(|index| self.columns[index].period);
        let format = match self.step {
            _ if last.to.0.as_millisecond() - first.from.0.as_millisecond() > DAY_MS => {
                "%m-%d %H:%M"
            }
            ..100 => "%H:%M:%S%.2f",
            100..1000 => "%H:%M:%S%.1f",
            _ => "%H:%M:%S",
        };
        time.0.strftime(format).to_string()
    }

    /// When a column begins.
    pub fn time(&self, index: usize) -> String {
        self.label(self.columns[index].period.from)
    }

    fn ticks(&self) -> Vec<(f64, Timestamp)> {
        let mut ticks: Vec<(f64, Timestamp)> = Vec::new();
        for (index, column) in self.columns.iter().enumerate() {
            let [from, to] = bounds(column);
            for ms in (from + (-from).rem_euclid(self.step)..to).step_by(self.step as usize) {
                let x = self.x_in(index, ms);
                if ticks.last().is_none_or(|(last, _)| x - last >= LABEL_WIDTH) {
                    ticks.extend(jiff::Timestamp::from_millisecond(ms).map(|t| (x, Timestamp(t))));
                }
            }
        }
        ticks
    }

    /// Shows `text` while the pointer is over a column, between `top` and `top + height`.
    pub fn tip(&self, index: usize, top: f64, height: f64, text: &str) -> Markup {
        let [left, right] = self.edges(index);
        html! {
            rect.hover x=(left) y=(top) width=(round(right - left)) height=(height) {
                title { (self.time(index)) ": " (text) }
            }
        }
    }

    /// A chart of `height` above the axis. A dashed line stands for time without records.
    pub fn frame(&self, name: &str, height: f64, content: Markup) -> Markup {
        html! {
            div.scroll { svg role="img" aria-label=(name) viewBox=(format!("0 0 {WIDTH} {}", height + BOTTOM)) {
                @for (x, time) in self.ticks() {
                    path.grid d=(format!("M{x} 0V{}", height + BOTTOM)) {}
                    @if x < WIDTH - LABEL_WIDTH { text.tick x=(x + 4.0) y=(height + 16.0) { (self.label(time)) } }
                }
                (content)
                @for index in (0..self.columns.len()).filter(|&index| self.follows_gap(index)) {
                    path.gap d=(format!("M{} 0V{height}", self.edges[index])) {}
                }
            } }
        }
    }
}
