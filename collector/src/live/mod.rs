//! A live measurement: the kernel and the hardware on one side, records on the other.
//!
//! A thread of its own keeps the kernel's tables drained. It ends an interval only when the reader
//! is waiting for one, so a slow reader makes intervals longer and loses nothing.

mod command;
mod names;
mod sampler;
mod schedule;
mod sleepers;
mod start;
mod wall;

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use rustix::event::{EventfdFlags, eventfd};
use rustix::time::{ClockId, clock_gettime};

pub use self::command::Conclusion;
use self::sampler::{Demand, Period};
pub use self::start::origin;
use crate::heap;
use crate::kernel::Request;
use crate::model::records::{Context, RecordMaker};
use crate::record::{Filter, Interval, RowKind, Start};
use crate::units::Nanos;

/// Memory that is given back must be faulted in again, so a busy host does that only now and then.
const RELEASE_PERIOD: Duration = Duration::from_secs(5);

/// What to measure, and for how long.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub request: Request,
    /// `None` ends an interval only on demand.
    pub interval: Option<Duration>,
    pub count: Option<u64>,
    pub duration: Option<Duration>,
    /// The kinds of row to make besides processes.
    pub kinds: Vec<RowKind>,
    /// Chooses the tasks in those rows. Process rows are never filtered, since anyone can be the
    /// cause of a finding: see [`Interval::narrow`].
    pub filter: Filter,
    /// Only descendants of this process are in those rows.
    pub only_tree: bool,
    /// An interval of 1.5 s or more has windows: see [`Step::Window`]. It then has process rows
    /// only if `kinds` asks for them.
    pub windows: bool,
}

/// What a session gives next.
pub enum Step {
    /// About a second of the running interval, and the last of them comes just before it. It has
    /// unfiltered process rows, waits, CPUs and a summary, but nothing from the hardware's snapshots.
    Window(Interval),
    Interval(Interval),
}

/// The attached programs. Dropping it detaches them.
pub struct Session {
    start: Start,
    context: Context,
    handle: Handle,
    periods: Receiver<Result<Period>>,
    seq: u64,
    is_over: bool,
    cpu_time: Nanos,
    released_at: Option<Instant>,
    /// An interval whose last window has been given out.
    held: Option<Period>,
    /// The whole of a command that has ended.
    command: Option<Period>,
}

/// Reaches a session's sampler from any thread.
#[derive(Clone, Debug)]
pub struct Handle {
    demands: Sender<Demand>,
    bell: Arc<OwnedFd>,
}

impl Handle {
    /// Makes the running interval the last, and ends it as soon as the reader waits for it.
    pub fn stop(&self) {
        self.send(Demand::Stop);
    }

    /// If the sampler has ended, the reader learns why from the other channel.
    fn send(&self, demand: Demand) {
        let _ = self.demands.send(demand);
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }
}

impl Session {
    /// Returns once the programs are attached and the first interval has begun.
    pub fn start(options: Options) -> Result<Self> {
        heap::use_one_arena();
        if !options.only_tree {
            heap::use_small_pages();
        }
        let (demands, inbox) = channel();
        let handle = Handle {
            demands,
            bell: Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?),
        };
        let (outbox, periods) = channel();
        let (report_start, started) = channel();
        let bell = handle.bell.clone();
        std::thread::Builder::new().name("procfreq-sample".into()).spawn(move || {
            raise_priority();
            match start::attach(options) {
                Ok((sampler, start, context)) => {
                    let _ = report_start.send(Ok((start, context)));
                    if let Err(error) = sampler.serve(&bell, &inbox, &outbox) {
                        let _ = outbox.send(Err(error));
                    }
                }
                Err(error) => drop(report_start.send(Err(error))),
            }
        })?;
        let (start, context) = started.recv().context("the sampler ended early")??;
        Ok(Self {
            start,
            context,
            handle,
            periods,
            seq: 0,
            is_over: false,
            cpu_time: own_cpu_time(),
            released_at: None,
            held: None,
            command: None,
        })
    }

    pub fn start_record(&self) -> &Start {
        &self.start
    }

    /// Whether the last interval has been returned.
    pub fn is_over(&self) -> bool {
        self.is_over
    }

    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Waits for the next interval. `None` after the last.
    pub fn next_interval(&mut self) -> Result<Option<Interval>> {
        loop {
            match self.next_step()? {
                Some(Step::Window(_)) => {}
                Some(Step::Interval(interval)) => return Ok(Some(interval)),
                None => return Ok(None),
            }
        }
    }

    /// Waits for the next window or interval. `None` after the last.
    pub fn next_step(&mut self) -> Result<Option<Step>> {
        if let Some(period) = self.held.take() {
            return Ok(Some(Step::Interval(self.interval(&period))));
        }
        if self.is_over {
            return Ok(None);
        }
        if self.released_at.is_none_or(|at| at.elapsed() >= RELEASE_PERIOD) {
            heap::release();
            self.released_at = Some(Instant::now());
        }
        let mut period = self.receive(Demand::Next)?;
        Ok(Some(match period.last_window.take() {
            Some(window) => {
                self.held = Some(period);
                Step::Window(self.window(&window))
            }
            None if period.is_window => Step::Window(self.window(&period)),
            None => Step::Interval(self.interval(&period)),
        }))
    }

    /// Ends the interval now.
    pub fn cut(&mut self) -> Result<Interval> {
        let period = self.receive(Demand::Now)?;
        Ok(self.interval(&period))
    }

    fn receive(&mut self, demand: Demand) -> Result<Period> {
        self.handle.send(demand);
        self.periods.recv().context("the sampler ended early")?
    }

    fn maker<'a>(&'a self, period: &'a Period) -> RecordMaker<'a> {
        let Period { tally, boot_time, quotas, .. } = period;
        RecordMaker::new(&self.context, &self.context.plan, tally, *boot_time, quotas)
    }

    /// It has the `seq` of the interval that it lies in.
    fn window(&self, Period { tally, boot_time, quotas, .. }: &Period) -> Interval {
        let plan = self.context.plan.for_windows();
        RecordMaker::new(&self.context, &plan, tally, *boot_time, quotas).interval(self.seq + 1)
    }

    fn interval(&mut self, period: &Period) -> Interval {
        (self.seq, self.is_over) = (self.seq + 1, period.is_last);
        let mut interval = self.maker(period).interval(self.seq);
        period.hardware.join(&mut interval);
        let cpu_time = own_cpu_time();
        interval.summary.self_cpu_ns =
            Some(cpu_time - std::mem::replace(&mut self.cpu_time, cpu_time));
        interval.summary.self_rss_bytes = own_resident_bytes();
        interval
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.handle.send(Demand::Quit);
    }
}

/// Lets this thread run on a host whose CPUs are overrun, unless the user chose a priority.
/// Without CAP_SYS_NICE it stays as it is, and intervals can come late.
pub fn raise_priority() {
    let thread = Some(rustix::thread::gettid());
    if rustix::process::getpriority_process(thread) == Ok(0) {
        let _ = rustix::process::setpriority_process(thread, -20);
    }
}

fn own_cpu_time() -> Nanos {
    Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default().into()
}

fn own_resident_bytes() -> Option<u64> {
    let pages: u64 =
        std::fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}
