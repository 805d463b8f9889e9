//! From the kernel's boot clock to the time of day.

use std::fs;
use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

/// A smaller change is an artefact of reading two clocks one after the other.
const STEP: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug)]
pub struct WallClock {
    /// How far our time namespace sets our boot clock ahead of the kernel's.
    offset_ns: i128,
    boot_time: SystemTime,
}

impl WallClock {
    pub fn new() -> Self {
        let offset_ns = namespace_offsets().as_deref().and_then(boot_offset).unwrap_or(0);
        let mut clock = Self { offset_ns, boot_time: SystemTime::UNIX_EPOCH };
        clock.boot_time();
        clock
    }

    /// When the kernel's boot clock was 0. It changes only if the time of day is stepped.
    pub fn boot_time(&mut self) -> SystemTime {
        let read = |_| {
            let (before, now, after) = (since_boot(), SystemTime::now(), since_boot());
            let kernels = (before.as_nanos() as i128 - self.offset_ns).max(0);
            (after - before, now - Duration::from_nanos_u128(kernels as u128))
        };
        let (_, latest) = (0..3).map(read).min().unwrap_or((STEP, self.boot_time));
        if latest.duration_since(self.boot_time).unwrap_or_else(|back| back.duration()) > STEP {
            self.boot_time = latest;
        }
        self.boot_time
    }
}

fn since_boot() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

/// The file tells of the namespace that our children would get. On older kernels, `unshare -T`
/// without `--fork` leaves us outside that one.
fn namespace_offsets() -> Option<String> {
    let namespace = |name| fs::read_link(format!("/proc/self/ns/{name}")).ok();
    let is_ours = namespace("time")? == namespace("time_for_children")?;
    fs::read_to_string("/proc/self/timens_offsets").ok().filter(|_| is_ours)
}

/// Each line has a clock, seconds that may be negative, and nanoseconds to add to them.
fn boot_offset(offsets: &str) -> Option<i128> {
    let line = offsets.lines().find_map(|line| line.strip_prefix("boottime"))?;
    let mut numbers = line.split_whitespace().map(|number| number.parse::<i128>().ok());
    Some(numbers.next()?? * 1_000_000_000 + numbers.next()??)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nanoseconds_count_upward_from_negative_seconds() {
        let offsets = "monotonic           7         0\nboottime           -3 250000000\n";
        assert_eq!(boot_offset(offsets), Some(-2_750_000_000));
    }
}
