//! When intervals and epochs end.

use std::time::{Duration, Instant};

/// Without intervals, epochs start short and double. Each has the same number of sampling
/// instants, so a short command is sampled as finely as a long one.
const FIRST_EPOCH: Duration = Duration::from_millis(16);
/// A longer interval is divided into epochs of about this length, so that the sampling instants stay
/// about a millisecond apart.
const USUAL_EPOCH: Duration = Duration::from_secs(1);
/// The same where tasks are not told apart, and nothing is sampled.
const EPOCH_WITHOUT_TASKS: Duration = Duration::from_secs(60);
/// Each cut interrupts every observed CPU, so an early one comes no sooner than this after the last.
const MIN_EARLY_EPOCH: Duration = Duration::from_millis(50);
/// How often open sleeps are written.
const SETTLING_PERIOD: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub struct Schedule {
    interval: Option<Duration>,
    /// The intervals that are left.
    count: Option<u64>,
    began: Instant,
    interval_began: Instant,
    end: Option<Instant>,
    /// When the running interval is to end.
    pub due: Option<Instant>,
    usual_epoch: Duration,
    epoch_began: Instant,
    /// When the running epoch is to end.
    pub epoch_due: Instant,
    settled_at: Instant,
}

impl Schedule {
    pub fn new(
        now: Instant,
        interval: Option<Duration>,
        count: Option<u64>,
        duration: Option<Duration>,
        has_tasks: bool,
    ) -> Self {
        let end = duration.and_then(|duration| now.checked_add(duration));
        let mut schedule = Self {
            interval,
            count,
            began: now,
            interval_began: now,
            end,
            due: None,
            usual_epoch: if has_tasks { USUAL_EPOCH } else { EPOCH_WITHOUT_TASKS },
            epoch_began: now,
            epoch_due: now,
            settled_at: now,
        };
        schedule.plan(now);
        schedule
    }

    /// Ends an interval. Returns whether it was the last.
    pub fn advance(&mut self, now: Instant) -> bool {
        self.count = self.count.map(|count| count.saturating_sub(1));
        self.interval_began = now;
        self.plan(now);
        self.count == Some(0) || self.end.is_some_and(|end| now >= end)
    }

    /// Begins a new beat, for another command.
    pub fn restart(&mut self, now: Instant) {
        self.began = now;
    }

    /// Intervals keep to the beat that they started on, and skip a beat that would come too soon.
    fn plan(&mut self, now: Instant) {
        self.due = self.interval.map(|interval| {
            let beats = (now - self.began + interval / 2).as_nanos() / interval.as_nanos() + 1;
            let due = self.began + Duration::from_nanos_u128(beats * interval.as_nanos());
            self.end.map_or(due, |end| end.min(due))
        });
    }

    /// Returns how long the epoch that begins now is to last.
    pub fn begin_epoch(&mut self, now: Instant) -> Duration {
        let length = match (self.due, self.interval) {
            (Some(due), _) if due > now => (due - now) / self.epochs_in(due - now),
            (_, Some(interval)) => interval.min(self.usual_epoch),
            (_, None) => (now - self.interval_began).clamp(FIRST_EPOCH, USUAL_EPOCH),
        };
        (self.epoch_began, self.epoch_due) = (now, now + length);
        length
    }

    fn epochs_in(&self, time: Duration) -> u32 {
        (time.div_duration_f64(self.usual_epoch).round() as u32).max(1)
    }

    /// Whether an interval has more than one epoch.
    pub fn is_long(&self) -> bool {
        self.interval.is_some_and(|interval| self.epochs_in(interval) > 1)
    }

    /// Ends the epoch as early as that may be.
    pub fn hurry(&mut self) {
        self.epoch_due = self.epoch_due.min(self.epoch_began + MIN_EARLY_EPOCH);
    }

    /// Whether the interval that ends now is to settle.
    pub fn settles(&mut self, now: Instant) -> bool {
        let is_due = now - self.settled_at >= SETTLING_PERIOD;
        if is_due {
            self.settled_at = now;
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn intervals_do_not_drift_and_do_not_bunch_up_after_a_stall() {
        let zero = Instant::now();
        let mut schedule = Schedule::new(zero, Some(100 * MS), None, None, true);
        for (now, due) in [(103, 200), (249, 300), (990, 1100)] {
            assert!(!schedule.advance(zero + now * MS));
            assert_eq!(schedule.due, Some(zero + due * MS));
        }
    }

    #[test]
    fn a_long_interval_has_equal_epochs_of_about_a_second() {
        let (zero, mut lengths) = (Instant::now(), Vec::new());
        let mut schedule = Schedule::new(zero, Some(3600 * MS), None, None, true);
        while Some(schedule.epoch_due) < schedule.due {
            lengths.push(schedule.begin_epoch(schedule.epoch_due));
        }
        assert_eq!(lengths, [900 * MS; 4]);
    }

    /// The pools are taken to fill up again a microsecond after each cut.
    #[test]
    fn early_cuts_interrupt_512_cpus_at_most_10_752_times_a_second() {
        let zero = Instant::now();
        let mut schedule = Schedule::new(zero, Some(1000 * MS), None, None, true);
        let (mut now, mut interrupts) = (zero, 0);
        while now < zero + 10_000 * MS {
            schedule.begin_epoch(now);
            interrupts += 512;
            schedule.hurry();
            now = schedule.epoch_due.max(now + Duration::from_micros(1));
            if Some(now) >= schedule.due {
                schedule.advance(now);
            }
        }
        assert!((10 * 10_000..=10 * 10_752).contains(&interrupts), "{interrupts}");
    }

    #[test]
    fn a_duration_cuts_the_last_interval_short() {
        let zero = Instant::now();
        let mut schedule = Schedule::new(zero, Some(100 * MS), Some(9), Some(150 * MS), true);
        assert!(!schedule.advance(zero + 100 * MS));
        assert_eq!(schedule.begin_epoch(zero + 100 * MS), 50 * MS);
        assert!(schedule.advance(zero + 150 * MS));
    }
}
