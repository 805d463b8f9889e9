//! One side of a comparison: each name's mean and scatter, over repetitions or over intervals.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::record::{Command, Frequency, Origin, Row, RowKind, Usage};
use crate::units::Nanos;

/// What is matched between the two sides.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    /// The whole tree that `run` started. It matches whatever the two commands were called.
    Command,
    Comm(String),
    Cgroup(String),
}

#[derive(Debug, Default)]
pub struct Samples {
    /// Amounts per repetition, and per second.
    pub repetitions: Side,
    pub intervals: Side,
    /// The totals of each run's repetition that has not met its `command` yet.
    open: BTreeMap<(String, String), HashMap<Name, Sum>>,
}

#[derive(Debug, Default)]
pub struct Side {
    pub count: u64,
    /// The number of repetitions, or of seconds.
    pub weight: f64,
    pub series: HashMap<Name, Series>,
    /// One for each repetition, where the whole command is compared.
    pub commands: Vec<Command>,
}

/// One name in all samples. In a sample that lacks it, it ran for no time.
#[derive(Debug, Default)]
pub struct Series {
    pub sum: Sum,
    pub run: Moments,
    pub cycles: Moments,
    /// Only of the samples that have one, weighted alike.
    pub mhz: Moments,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    pub run: Nanos,
    pub steal: Nanos,
    pub frequency: Frequency,
}

/// Weighted sums of values and of their squares.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moments {
    pub count: u64,
    values: f64,
    squares: f64,
}

impl Sum {
    fn of(usage: &Usage) -> Self {
        let [run, steal] = [usage.run_ns, usage.steal_ns].map(Option::unwrap_or_default);
        Self { run, steal, frequency: usage.frequency }
    }

    fn add(&mut self, other: Self) {
        self.run += other.run;
        self.steal += other.steal;
        self.frequency += other.frequency;
    }

    /// Cycles per nanosecond.
    pub fn clock(&self) -> Option<f64> {
        let (cycles, measured) = (self.frequency.cycles?.0, self.frequency.measured_ns?.0);
        (cycles > 0 && measured > 0).then(|| cycles as f64 / measured as f64)
    }

    /// The cycles in all of its time on a CPU. The measured ones may cover only a part.
    pub fn all_cycles(&self) -> Option<f64> {
        Some((self.run - self.steal).0 as f64 * self.clock()?)
    }
}

impl Moments {
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut moments = Self::default();
        values.for_each(|value| moments.add(value, 1.0));
        moments
    }

    fn add(&mut self, value: f64, weight: f64) {
        self.count += 1;
        self.values += weight * value;
        self.squares += weight * value * value;
    }

    /// The standard deviation of `count` samples of total `weight`, of which the rest were zero.
    pub fn deviation(&self, count: u64, weight: f64) -> f64 {
        if count < 2 {
            return 0.0;
        }
        let variance = self.squares / weight - (self.values / weight).powi(2);
        (variance.max(0.0) * count as f64 / (count - 1) as f64).sqrt()
    }
}

impl Side {
    fn add(&mut self, sample: HashMap<Name, Sum>, weight: f64) {
        self.count += 1;
        self.weight += weight;
        for (name, sum) in sample {
            let series = self.series.entry(name).or_default();
            series.sum.add(sum);
            series.run.add(sum.run.0 as f64 / weight, weight);
            if let Some((clock, cycles)) = sum.clock().zip(sum.all_cycles()) {
                series.cycles.add(cycles / weight, weight);
                series.mhz.add(clock * 1e3, 1.0);
            }
        }
    }
}

fn gather(sample: &mut HashMap<Name, Sum>, kind: RowKind, row: &Row) {
    let name = match kind {
        RowKind::Cgroup => row.cgroup.cgroup.clone().map(Name::Cgroup),
        RowKind::Program => row.program.clone().or(row.comm.clone()).map(Name::Comm),
        _ => row.comm.clone().map(Name::Comm),
    };
    if let Some(name) = name.filter(|_| row.usage.run_ns.is_some()) {
        sample.entry(name).or_default().add(Sum::of(&row.usage));
    }
}

fn run_of(origin: &Origin) -> (String, String) {
    (origin.hostname.clone(), origin.run_id.clone())
}

impl Samples {
    pub fn add_interval(&mut self, kind: RowKind, rows: &[Row], length: Nanos) {
        if length > Nanos::ZERO {
            let mut sample = HashMap::default();
            rows.iter().for_each(|row| gather(&mut sample, kind, row));
            self.intervals.add(sample, length.0 as f64 / 1e9);
        }
    }

    pub fn add_total(&mut self, origin: &Origin, kind: RowKind, row: &Row) {
        gather(self.open.entry(run_of(origin)).or_default(), kind, row);
    }

    pub fn end_repetition(&mut self, origin: &Origin, command: Option<&Command>) {
        let mut sample = self.open.remove(&run_of(origin)).unwrap_or_default();
        sample.extend(command.map(|command| (Name::Command, Sum::of(&command.usage))));
        self.repetitions.add(sample, 1.0);
        self.repetitions.commands.extend(command.cloned());
    }

    /// Totals that no `command` followed are a repetition that was cut short or, if there is no
    /// other, the output of `report`.
    pub(super) fn close(&mut self) {
        if self.repetitions.count == 0 {
            let open = std::mem::take(&mut self.open);
            open.into_values().for_each(|sample| self.repetitions.add(sample, 1.0));
        }
    }
}
