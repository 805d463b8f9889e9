//! Times the read of a counter. Most hypervisors trap it, which makes it too slow for every switch.

use std::io;
use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::{Counter, Event, generic};
use crate::units::CpuId;

/// A processor reads its own counter in well under this, and a VM exit takes longer.
const SLOW_READ: Duration = Duration::from_nanos(500);
const READS: usize = 24;

/// Why `counter`, which is `event` on the CPU that this thread is pinned to, should not be read at
/// each switch. `None` if it is fast, or cannot be timed.
pub fn why_slow(event: &Event, counter: &Counter, here: &Pinned) -> Option<String> {
    // The same system call on a software event, which touches no register.
    let baseline = Counter::open(generic::find("cpu-clock")?, here.cpu).ok()?;
    let extra = extra_time(|| counter.read().map(drop), || baseline.read().map(drop)).ok()?;
    log::debug!("a read of {} takes {extra:?} more than one of cpu-clock", event.name());
    (extra > SLOW_READ).then(|| {
        format!(
            "a read of {} takes {} ns, as when a hypervisor traps it, and every switch would pay that",
            event.name(),
            extra.as_nanos()
        )
    })
}

/// How much longer `read` takes than `baseline`. The quickest of each has met no interrupt.
fn extra_time(
    read: impl Fn() -> io::Result<()>,
    baseline: impl Fn() -> io::Result<()>,
) -> io::Result<Duration> {
    let time = |call: &dyn Fn() -> io::Result<()>| {
        let began = Instant::now();
        call().map(|()| began.elapsed())
    };
    let mut quickest = (Duration::MAX, Duration::MAX);
    for _ in 0..READS {
        quickest = (quickest.0.min(time(&read)?), quickest.1.min(time(&baseline)?));
    }
    Ok(quickest.0.saturating_sub(quickest.1))
}

/// Keeps this thread on the CPU it is on. Moving to another could mean starving there.
pub struct Pinned {
    pub cpu: CpuId,
    before: Option<CpuSet>,
}

impl Pinned {
    pub fn here() -> io::Result<Self> {
        let cpu = sched_getcpu();
        let before = sched_getaffinity(None).ok().filter(|_| cpu < CpuSet::MAX_CPU);
        if before.is_some() {
            let mut only = CpuSet::new();
            only.set(cpu);
            sched_setaffinity(None, &only)?;
        }
        Ok(Self { cpu: CpuId(cpu as u32), before })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        if let Some(before) = &self.before {
            // It fails only if all those CPUs have gone, and then the kernel has moved us.
            let _ = sched_setaffinity(None, before);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn spin(micros: u64) -> io::Result<()> {
        let began = Instant::now();
        while began.elapsed() < Duration::from_micros(micros) {}
        Ok(())
    }

    #[test]
    fn a_read_is_slow_only_if_it_always_takes_longer_than_the_baseline() {
        assert!(extra_time(|| spin(4), || spin(2)).unwrap() > SLOW_READ);
        let reads = Cell::new(0);
        let often_interrupted =
            || spin(if reads.replace(reads.get() + 1) % 2 == 0 { 50 } else { 2 });
        assert!(extra_time(often_interrupted, || spin(2)).unwrap() <= SLOW_READ);
    }
}
