//! Follows every channel from one value to the next, through wraps, resets and failed reads.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use super::join::{Count, Figures};
use super::registers::Limits;
use super::{Channel, Counting, Delta, Domain, Layout, Meaning, Quantity, Raw, Scope};
use crate::record::Notice;
use crate::units::Nanos;

/// How often a package's limit flags are looked at during a long interval.
const STATUS_PERIOD: Nanos = Nanos(1_000_000_000);
/// Polls come no closer together than this, whatever a counter's range claims.
const MIN_PERIOD: Nanos = Nanos(100_000_000);
/// Hardware updates some counters in steps, up to this far apart.
const UPDATE_LAG: Nanos = Nanos(100_000_000);
const MIN_TSC_TICKS_PER_NS: f64 = 0.1;

/// Why a counter's figure is left out of an interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Unreadable,
    SteppedBack,
    Jumped,
    Unwatched,
    Stalled,
    Restarted,
}

impl Fault {
    /// A notice's code, and what it says that the counter did.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Unreadable => ("counter_unreadable", "could not be read"),
            Self::SteppedBack => ("counter_stepped_back", "stepped back"),
            Self::Jumped => ("counter_jumped", "rose faster than is possible"),
            Self::Unwatched => ("counter_unwatched", "went unread for long enough to wrap"),
            Self::Stalled => ("counter_stalled", "stood still or ran far too slowly"),
            Self::Restarted => {
                ("counter_restarted", "stopped, as when a CPU goes offline, and was opened again")
            }
        }
    }
}

/// What one channel has shown in the current interval.
#[derive(Debug, Default)]
struct Seen {
    /// The interval began with a value to count from.
    has_baseline: bool,
    counts: u128,
    elapsed: Nanos,
    fault: Option<Fault>,
    temp_c: Option<i64>,
    limits: Limits,
}

#[derive(Debug)]
struct Track {
    channel: Channel,
    last: Option<Raw>,
    seen: Seen,
    /// Whether the counter has ever been seen to grow.
    has_moved: bool,
    /// The length of the latest run of intervals in which it did not.
    still_for: Nanos,
    /// The last interval's fault. One that lasts is reported once.
    reported: Option<Fault>,
}

/// Raw values go in; one [`Delta`] comes out for each interval.
#[derive(Debug)]
pub struct Accumulator {
    layout: Arc<Layout>,
    tracks: Vec<Track>,
    /// The lowest power that each package has drawn over an interval.
    lowest_watts: BTreeMap<u32, f64>,
}

impl Channel {
    /// How often it has to be read between samples, if at all. Only packages' flags are polled:
    /// polling every core's would keep waking the whole machine.
    pub fn poll_period(&self) -> Option<Nanos> {
        match (self.meaning, self.scope) {
            (Meaning::Counter(_, counting), _) => {
                Some(Nanos(counting.wrap_time()?.0 / 4).max(MIN_PERIOD))
            }
            (Meaning::Status(_), Scope::Package(_)) => Some(STATUS_PERIOD),
            _ => None,
        }
    }
}

impl Accumulator {
    /// Channels are known by their place in `channels` from here on.
    pub fn new(layout: Layout, channels: impl IntoIterator<Item = Channel>) -> Self {
        let track = |channel| Track {
            channel,
            last: None,
            seen: Seen::default(),
            has_moved: false,
            still_for: Nanos::ZERO,
            reported: None,
        };
        let tracks = channels.into_iter().map(track).collect();
        Self { layout: Arc::new(layout), tracks, lowest_watts: BTreeMap::new() }
    }

    /// Takes a channel's next value. `None` is a read that failed at the end of an interval.
    pub fn observe(&mut self, channel: usize, raw: Option<Raw>) {
        let Track { channel, last, seen, .. } = &mut self.tracks[channel];
        let before = mem::replace(last, raw);
        seen.temp_c = raw.and_then(|now| channel.meaning.temp_c(now.value));
        match (channel.meaning, before, raw) {
            (_, _, None) => seen.fault = Some(Fault::Unreadable),
            (Meaning::Counter(_, counting), Some(before), Some(now)) => {
                match step(counting, before, now) {
                    Ok(counts) => seen.counts += u128::from(counts),
                    Err(fault) => seen.fault = seen.fault.or(Some(fault)),
                }
                seen.elapsed += now.at - before.at;
            }
            (Meaning::Counter(..), None, _) | (Meaning::Millidegrees, ..) => {}
            (Meaning::Status(status), before, Some(now)) => {
                seen.limits.extend(status.active(now.value));
                // A sticky bit that was already set says nothing about this interval.
                seen.limits.extend(status.logged(before.map_or(0, |old| now.value & !old.value)));
            }
        }
    }

    /// Takes the first value of a counter that was opened again. The interval has lost its figure.
    pub fn restart(&mut self, channel: usize, raw: Raw) {
        let track = &mut self.tracks[channel];
        (track.last, track.seen.fault) = (Some(raw), Some(Fault::Restarted));
    }

    /// Forgets all but the latest values, which become the start of an interval.
    pub fn rebase(&mut self) {
        for track in &mut self.tracks {
            track.seen = Seen { has_baseline: track.last.is_some(), ..Seen::default() };
        }
    }

    /// Ends the interval at the latest values.
    pub fn take(&mut self) -> Delta {
        let mut figures = BTreeMap::<Scope, Figures>::new();
        let mut faults = BTreeMap::<(Fault, String), Vec<Scope>>::new();
        for track in &mut self.tracks {
            let figures = figures.entry(track.channel.scope).or_default();
            if let Meaning::Counter(quantity, counting) = track.channel.meaning {
                figures.add(quantity, track.count(quantity, counting));
            }
            let Track { channel, seen, reported, .. } = track;
            figures.temp_c = figures.temp_c.max(seen.temp_c);
            figures.limits.append(&mut seen.limits);
            if let Some(fault) = seen.fault.filter(|_| *reported != seen.fault) {
                let subject = match channel.meaning {
                    Meaning::Counter(quantity, _) => quantity.to_string(),
                    Meaning::Millidegrees => "the temperature".to_owned(),
                    Meaning::Status(_) => "the limit status".to_owned(),
                };
                faults.entry((fault, subject)).or_default().push(channel.scope);
            }
            *reported = seen.fault;
        }
        self.rebase();
        for (scope, figures) in &mut figures {
            let energy = figures.count(Quantity::Energy(Domain::Package));
            if let (&Scope::Package(id), Some(energy)) = (scope, energy)
                && energy.elapsed >= UPDATE_LAG
            {
                let lowest = self.lowest_watts.entry(id).or_insert(f64::INFINITY);
                *lowest = lowest.min(energy.amount * 1e3 / energy.elapsed.0 as f64);
                figures.lowest_energy = Some(*lowest * energy.elapsed.0 as f64 / 1e3);
            }
        }
        Delta::new(self.layout.clone(), figures, faults.into_iter().map(notice).collect())
    }
}

impl Track {
    /// How much the counter grew in this interval, if that can be trusted.
    fn count(&mut self, quantity: Quantity, counting: Counting) -> Option<Count> {
        let seen = &mut self.seen;
        if !seen.has_baseline || seen.fault.is_some() {
            return None;
        }
        self.has_moved |= seen.counts > 0;
        self.still_for = if seen.counts > 0 { Nanos::ZERO } else { self.still_for + seen.elapsed };
        let count = Count::new(seen.counts as f64 * counting.scale, seen.elapsed);
        let longest_pause = longest_pause(quantity);
        let is_slow = quantity == Quantity::Tsc
            && count.amount <= count.elapsed.0 as f64 * MIN_TSC_TICKS_PER_NS;
        if is_slow || seen.counts == 0 && longest_pause.is_some_and(|pause| self.still_for >= pause)
        {
            seen.fault = Some(Fault::Stalled);
            return None;
        }
        // Until such a counter has moved once, a pause cannot be told from a stuck counter.
        (self.has_moved || longest_pause.is_none()).then_some(count)
    }
}

/// The counts from `before` to `now`.
fn step(counting: Counting, before: Raw, now: Raw) -> Result<u64, Fault> {
    let elapsed = now.at - before.at;
    if counting.wrap_time().is_some_and(|wrap_time| elapsed >= wrap_time) {
        return Err(Fault::Unwatched);
    }
    let difference = now.value.wrapping_sub(before.value);
    let counts = match counting.wraps_at {
        // Signed, because a perf event's total can fall below 0.
        Some(range) => i128::from(difference as i64)
            .checked_rem_euclid(range.into())
            .map_or(u64::MAX, |counts| counts as u64),
        None => difference,
    };
    let most = counting.max_per_second * (elapsed + UPDATE_LAG).0 as f64 / 1e9;
    if counts as f64 * counting.scale <= most {
        Ok(counts)
    } else if counts > counting.wraps_at.unwrap_or(u64::MAX) / 2 || now.value < before.value {
        Err(Fault::SteppedBack)
    } else {
        Err(Fault::Jumped)
    }
}

/// How long a working counter can stand still. `None` if there is no limit.
fn longest_pause(quantity: Quantity) -> Option<Nanos> {
    match quantity {
        // Even the read keeps a CPU out of idle for a moment.
        Quantity::Aperf | Quantity::Mperf | Quantity::AperfAgain => Some(Nanos::ZERO),
        Quantity::Energy(Domain::Package) => Some(UPDATE_LAG),
        // These always draw power, but their meters can be slower.
        Quantity::Energy(Domain::Dram | Domain::Platform) => Some(Nanos(10 * UPDATE_LAG.0)),
        _ => None,
    }
}

/// One notice covers all the places where the same thing happened.
fn notice(((fault, subject), mut scopes): ((Fault, String), Vec<Scope>)) -> Notice {
    scopes.dedup();
    let (code, deed) = fault.words();
    let place = Scope::describe(&scopes);
    let outcome = "its figures are left out until it has counted through a whole interval";
    Notice::new(code, format!("{subject} of {place} {deed}; {outcome}"))
}
