//! How a metric is declared, summed and handed to the client library.

use std::collections::BTreeMap;

use prometheus::proto::{self, LabelPair, MetricFamily, MetricType};

use crate::record::{Figure, Value};
use crate::text::plain;

/// How a metric gets its values from a record. Where it gets none, there is no series.
pub enum Read<T: 'static> {
    One(fn(&T) -> Option<f64>),
    /// Several series, told apart by one more label.
    By(&'static str, fn(&T) -> Vec<(String, f64)>),
    Figure(&'static Figure<T>),
}

/// The end of a metric's name, its help text and its values. It is a counter if the name ends in
/// `_total`, or else a gauge.
pub struct Metric<T: 'static>(pub &'static str, pub &'static str, pub Read<T>);

impl<T> Metric<T> {
    fn is_gauge(&self) -> bool {
        !self.0.ends_with("_total")
    }
}

/// One thing that has metrics: the host, a CPU, a cgroup.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    labels: Vec<(&'static str, String)>,
    /// By the metric's place in its table, and the value of its own label if it has one.
    values: BTreeMap<(usize, String), f64>,
}

impl Subject {
    /// Replaces its labels. Those without a value are left out.
    pub fn label<S: AsRef<str>>(
        &mut self,
        labels: impl IntoIterator<Item = (&'static str, Option<S>)>,
    ) -> &mut Self {
        let safe = |(name, value): (_, Option<S>)| Some((name, plain(value?.as_ref()).into()));
        self.labels = labels.into_iter().filter_map(safe).collect();
        self
    }

    pub fn add<T>(&mut self, metrics: &[Metric<T>], record: &T) {
        for (index, metric) in metrics.iter().enumerate() {
            let add = |(label, value): (String, f64)| {
                *self.values.entry((index, plain(&label).into())).or_default() += value;
            };
            match metric.2 {
                Read::One(read) => {
                    read(record).map(|value| (String::new(), value)).into_iter().for_each(add);
                }
                Read::By(_, read) => {
                    read(record).into_iter().for_each(add);
                }
                Read::Figure(figure) => match (figure.get)(record) {
                    Some(Value::Map(entries)) => {
                        entries.into_iter().filter_map(in_base_units).for_each(add)
                    }
                    value => value
                        .and_then(|value| in_base_units((String::new(), value)))
                        .into_iter()
                        .for_each(add),
                },
            }
        }
    }

    /// A sample without a value, with its labels and maybe one more.
    pub fn sample(&self, more: Option<(&str, &str)>) -> proto::Metric {
        let pair = |(name, value): (&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        };
        let labels = self.labels.iter().map(|(name, value)| (*name, value.as_str())).chain(more);
        proto::Metric::from_label(labels.map(pair).collect())
    }

    /// A gauge holds for one interval: a reading that is no longer made must not linger.
    pub fn clear_gauges<T>(&mut self, metrics: &[Metric<T>]) {
        self.values.retain(|(index, _), _| !metrics[*index].is_gauge());
    }
}

fn in_base_units((label, value): (String, Value)) -> Option<(String, f64)> {
    match value {
        Value::Number(count) => Some((label, count as f64)),
        Value::Time(time) => Some((label, time.0 as f64 / 1e9)),
        _ => None,
    }
}

/// The metrics of some subjects that all use the table `metrics`, named `procfreq_{scope}…`.
pub fn families<'a, T>(
    scope: &str,
    metrics: &[Metric<T>],
    subjects: impl Iterator<Item = &'a Subject> + Clone,
) -> impl Iterator<Item = MetricFamily> {
    metrics.iter().enumerate().filter_map(move |(index, metric)| {
        let mut samples = Vec::new();
        for subject in subjects.clone() {
            let own = subject.values.range((index, String::new())..(index + 1, String::new()));
            samples.extend(own.map(|((_, label), &value)| sample(metric, subject, label, value)));
        }
        let kind = if metric.is_gauge() { MetricType::GAUGE } else { MetricType::COUNTER };
        family(format!("procfreq_{scope}{}", metric.0), metric.1, kind, samples)
    })
}

/// `None` without a sample.
pub fn family(
    name: String,
    help: &str,
    kind: MetricType,
    samples: Vec<proto::Metric>,
) -> Option<MetricFamily> {
    let mut family = MetricFamily::default();
    family.set_name(name);
    family.set_help(help.into());
    family.set_field_type(kind);
    family.set_metric(samples);
    Some(family).filter(|family| !family.get_metric().is_empty())
}

fn sample<T>(metric: &Metric<T>, subject: &Subject, label: &str, value: f64) -> proto::Metric {
    let own = match metric.2 {
        Read::By(name, _) => Some((name, label)),
        Read::Figure(figure) => figure.label.map(|name| (name, label)),
        Read::One(_) => None,
    };
    let mut sample = subject.sample(own);
    if metric.is_gauge() {
        let mut gauge = proto::Gauge::default();
        gauge.set_value(value);
        sample.set_gauge(gauge);
    } else {
        let mut counter = proto::Counter::default();
        counter.set_value(value);
        sample.set_counter(counter);
    }
    sample
}
