//! Takes a snapshot of the hardware at the end of each interval.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use super::sensor::Source;
use super::survey::{Inventory, Purpose};
use super::{Coverage, Gateway, Root, gateway};
use crate::model::hardware::{Accumulator, Delta, Raw};
use crate::units::{CpuId, Nanos};

/// A source, and where its values go in the accumulator.
struct Feed {
    source: Source,
    channels: std::ops::Range<usize>,
    poll_period: Option<Nanos>,
    read_at: Nanos,
}

/// Reads each counter once per interval, at its own scope, and only on the observed CPUs.
pub struct Monitor {
    root: Root,
    gateway: Box<dyn Gateway>,
    feeds: Vec<Feed>,
    accumulator: Accumulator,
    coverage: Coverage,
}

impl Monitor {
    /// Opens what there is. [`Self::unavailable`] tells of the rest.
    pub fn open(root: &Root, observed: &[CpuId]) -> Self {
        Self::with_gateway(root, observed, gateway(root))
    }

    pub fn with_gateway(root: &Root, observed: &[CpuId], mut gateway: Box<dyn Gateway>) -> Self {
        let Inventory { layout, sensors, coverage, .. } =
            Inventory::take(root, observed, &mut *gateway, Purpose::Measure);
        let mut channels = Vec::new();
        let mut feeds = Vec::new();
        for sensor in sensors {
            feeds.push(Feed {
                source: sensor.source,
                channels: channels.len()..channels.len() + sensor.channels.len(),
                poll_period: sensor
                    .channels
                    .iter()
                    .filter_map(|channel| channel.poll_period())
                    .min(),
                read_at: Nanos::ZERO,
            });
            channels.extend(sensor.channels);
        }
        Self {
            root: root.clone(),
            gateway,
            feeds,
            accumulator: Accumulator::new(layout, channels),
            coverage,
        }
    }

    /// Each feature that is missing for some or all of the observed CPUs, and why.
    pub fn unavailable(&self) -> BTreeMap<String, String> {
        self.coverage.unavailable.clone()
    }

    /// Starts an interval now.
    pub fn rebase(&mut self) {
        self.read(false);
        self.accumulator.rebase();
    }

    /// How often [`Self::poll`] has to be called between samples, if at all.
    pub fn poll_period(&self) -> Option<Duration> {
        self.feeds.iter().filter_map(|feed| feed.poll_period).min().map(Duration::from)
    }

    /// Reads the counters that could wrap unseen, and the packages' limit flags.
    pub fn poll(&mut self) {
        self.read(true);
    }

    /// Ends an interval, and starts the next.
    pub fn sample(&mut self) -> Delta {
        self.read(false);
        self.accumulator.take()
    }

    fn read(&mut self, is_poll: bool) {
        let now = self.gateway.now();
        for feed in &mut self.feeds {
            // Half a period is enough, so that a poll which comes a little early is not wasted.
            let is_due =
                feed.poll_period.is_some_and(|period| (now - feed.read_at).0 >= period.0 / 2);
            if is_poll && !is_due {
                continue;
            }
            let mut outcome = feed.source.read(&self.root, &mut *self.gateway);
            let mut is_reopened = false;
            if let Source::Perf(events) = &mut feed.source
                && outcome
                    .as_ref()
                    .map_or(true, |read| events.has_stopped(read.0, self.gateway.now()))
            {
                is_reopened = true;
                outcome = (events.reopen(&mut *self.gateway).map_err(io::Error::other))
                    .and_then(|()| feed.source.read(&self.root, &mut *self.gateway));
            }
            match outcome {
                Ok((at, values)) => {
                    feed.read_at = now;
                    for (channel, value) in feed.channels.clone().zip(values) {
                        match is_reopened {
                            true => self.accumulator.restart(channel, Raw { value, at }),
                            false => self.accumulator.observe(channel, Some(Raw { value, at })),
                        }
                    }
                }
                // The next read can still count from the last good one.
                Err(_) if is_poll && !is_reopened => {}
                Err(_) => {
                    feed.channels.clone().for_each(|lost| self.accumulator.observe(lost, None))
                }
            }
        }
    }
}
