//! The thread that cuts epochs and adds them up.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::OwnedFd;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use procfreq_common::{ZoneKey, ZoneSums};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::names::Directory;
use super::schedule::Schedule;
use super::wall::WallClock;
use crate::cgroup::Quotas;
use crate::hardware::{Monitor, Root};
use crate::kernel::Tracer;
use crate::model::hardware::Delta;
use crate::model::names::Quota;
use crate::model::tally::{Ending, Plan, Tally};
use crate::record::RowKind;
use crate::units::CpuId;

/// A child is reaped just before its last switch. This is how long to wait for that.
const EXIT_WAIT: Duration = Duration::from_millis(500);

/// What the reader wants.
#[derive(Clone, Copy, Debug)]
pub enum Demand {
    /// The running interval or window, when it is due.
    Next,
    /// The running interval, at once.
    Now,
    /// The next interval that is wanted is a command's last, and ends once this child has exited.
    EndCommand {
        child: Option<u32>,
    },
    Stop,
    Quit,
}

/// All that an interval's records are made from.
pub struct Period {
    pub tally: Tally,
    pub hardware: Delta,
    pub quotas: HashMap<String, Quota>,
    pub zones: Vec<(ZoneKey, ZoneSums)>,
    pub boot_time: SystemTime,
    pub is_last: bool,
    /// It is a window, and not an interval.
    pub is_window: bool,
    /// The window that ends with this interval.
    pub last_window: Option<Box<Period>>,
    /// It is the last interval of a command.
    pub ends_command: bool,
    /// All of that command, if it has intervals.
    pub whole: Option<Box<Period>>,
}

/// What a command with intervals has done since it began.
pub struct Whole {
    pub tally: Tally,
    pub monitor: Monitor,
    pub throttling: HashMap<String, Quota>,
}

/// The second tally, which is judged about once a second within a long interval.
pub struct Window {
    pub plan: Plan,
    pub tally: Tally,
    pub due: Instant,
}

pub struct Sampler {
    pub root: Root,
    pub tracer: Tracer,
    pub plan: Plan,
    pub tally: Tally,
    pub window: Option<Window>,
    pub whole: Option<Whole>,
    /// The cut that is being made ends `whole` too.
    pub is_ending_whole: bool,
    pub directory: Directory,
    pub quotas: Quotas,
    /// What the interval's windows have sampled of the quotas so far.
    pub throttling: HashMap<String, Quota>,
    pub monitor: Monitor,
    /// The CPUs that `monitor` was opened for.
    pub monitored: Vec<CpuId>,
    pub wall: WallClock,
    pub schedule: Schedule,
}

impl Sampler {
    pub fn serve(
        mut self,
        bell: &OwnedFd,
        demands: &Receiver<Demand>,
        periods: &Sender<Result<Period>>,
    ) -> Result<()> {
        let (mut wanted, mut is_stopping, mut ended_command) = (None, false, None);
        let mut polled_at = Instant::now();
        loop {
            for demand in demands.try_iter() {
                match demand {
                    Demand::Quit => return Ok(()),
                    Demand::Stop => is_stopping = true,
                    Demand::EndCommand { child } => ended_command = Some(child),
                    Demand::Next | Demand::Now => wanted = Some(demand),
                }
            }
            if self.tracer.read_messages(|kind, bytes| self.directory.learn(kind, bytes)) {
                self.schedule.hurry();
            }
            let now = Instant::now();
            let due = match wanted {
                Some(Demand::Next) if !is_stopping && ended_command.is_none() => self.schedule.due,
                Some(_) => Some(now),
                None => None,
            };
            let window_due =
                self.window.as_ref().map(|window| window.due).filter(|_| due.is_some());
            let poll_due = self.monitor.poll_period().map(|period| polled_at + period);
            if due.is_some_and(|due| due <= now) {
                if let Some(Some(pid)) = ended_command {
                    self.await_exit(pid)?;
                }
                let ends_command = ended_command.take().is_some();
                let is_on_demand = ends_command || matches!(wanted, Some(Demand::Now));
                let period =
                    Period { ends_command, ..self.end_interval(is_stopping, is_on_demand)? };
                if is_on_demand {
                    self.tracer.begin_tree()?;
                }
                (wanted, polled_at) = (None, now);
                if period.is_last | periods.send(Ok(period)).is_err() {
                    return Ok(());
                }
            } else if window_due.is_some_and(|due| due <= now) {
                self.cut(Ending::Continues, Ending::Ends, |_| {})?;
                wanted = None;
                if self.end_window().is_some_and(|window| periods.send(Ok(window)).is_err()) {
                    return Ok(());
                }
            } else if self.schedule.epoch_due <= now {
                self.cut(Ending::Continues, Ending::Continues, |_| {})?;
            } else if poll_due.is_some_and(|due| due <= now) {
                self.monitor.poll();
                self.whole.iter_mut().for_each(|whole| whole.monitor.poll());
                polled_at = now;
            } else {
                let wake = [due, window_due, poll_due]
                    .into_iter()
                    .flatten()
                    .fold(self.schedule.epoch_due, Instant::min);
                self.sleep(bell, wake - now)?;
            }
        }
    }

    fn sleep(&self, bell: &OwnedFd, time: Duration) -> Result<()> {
        let messages = self.tracer.messages();
        let mut sources = [PollFd::new(bell, PollFlags::IN), PollFd::new(&messages, PollFlags::IN)];
        match poll(&mut sources, Some(&Timespec::try_from(time)?)) {
            Ok(_) if !sources[0].revents().is_empty() => drop(rustix::io::read(bell, &mut [0; 8])?),
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Ends an epoch, and adds it to the interval and to the window, each with its own ending.
    pub fn cut(
        &mut self,
        of_interval: Ending,
        of_window: Ending,
        at_cut: impl FnOnce(&mut Monitor),
    ) -> Result<()> {
        let length = self.schedule.begin_epoch(Instant::now());
        let for_window = self.window.as_ref().and_then(|it| it.tally.sleepers_since(of_window));
        let since = self.tally.sleepers_since(of_interval).into_iter().chain(for_window).min();
        let mut epoch = self.tracer.cut(length, since, || at_cut(&mut self.monitor))?;
        if self.tracer.read_messages(|kind, bytes| self.directory.learn(kind, bytes)) {
            self.schedule.hurry();
        }
        self.directory.complete(&mut epoch, &mut self.tracer)?;
        self.directory.sweep(&epoch, |id| self.tracer.forget_name(id));
        self.tally.add(&epoch, of_interval, &self.plan, |who| self.directory.name(who));
        if let Some(Window { plan, tally, .. }) = &mut self.window {
            tally.add(&epoch, of_window, plan, |who| self.directory.name(who));
        }
        if let Some(Whole { tally, .. }) = &mut self.whole {
            let ending = if self.is_ending_whole { of_interval } else { Ending::Continues };
            tally.add(&epoch, ending, &self.plan, |who| self.directory.name(who));
        }
        Ok(())
    }

    fn await_exit(&mut self, pid: u32) -> Result<()> {
        // Each cut interrupts every CPU, so the pauses grow.
        let (began, mut pause) = (Instant::now(), Duration::from_millis(1));
        loop {
            self.cut(Ending::Continues, Ending::Continues, |_| {})?;
            let is_alive = self
                .tally
                .processes
                .values()
                .any(|task| task.named.who.pid == pid && task.exit.is_none());
            if !is_alive || began.elapsed() > EXIT_WAIT {
                return Ok(());
            }
            std::thread::sleep(pause);
            pause *= 2;
        }
    }

    fn end_interval(&mut self, is_stopping: bool, is_on_demand: bool) -> Result<Period> {
        let now = Instant::now();
        if is_on_demand {
            self.schedule.restart(now);
        }
        let is_last = self.schedule.advance(now) | is_stopping;
        let ending = match self.schedule.settles(now) {
            _ if is_last || is_on_demand => Ending::Concludes,
            true => Ending::Settles,
            false => Ending::Ends,
        };
        let mut hardware = Delta::default();
        self.is_ending_whole = is_on_demand;
        self.cut(ending, Ending::Ends, |monitor| hardware = monitor.sample())?;
        if self.tracer.online() != self.monitored {
            self.monitored = self.tracer.online();
            self.monitor = Monitor::open(&self.root, &self.monitored);
            self.monitor.rebase();
        }
        let (last_window, tally) = (self.end_window().map(Box::new), self.tally.take());
        self.sample_quotas(&tally);
        let quotas = std::mem::take(&mut self.throttling);
        let has_zones = self.plan.only_tree && is_on_demand;
        let zones = if has_zones { self.tracer.take_zones()? } else { Vec::new() };
        let mut period =
            Period { hardware, zones, is_last, last_window, ..self.period(tally, quotas) };
        period.whole = self.add_to_whole(&mut period).map(Box::new);
        Ok(period)
    }

    /// Returns the whole if `interval` ends it.
    fn add_to_whole(&mut self, interval: &mut Period) -> Option<Period> {
        let whole = self.whole.as_mut()?;
        add_throttling(&mut whole.throttling, &interval.quotas);
        if !self.is_ending_whole {
            whole.monitor.poll();
            return None;
        }
        let (hardware, zones) = (whole.monitor.sample(), std::mem::take(&mut interval.zones));
        let (tally, quotas) = (whole.tally.take(), std::mem::take(&mut whole.throttling));
        Some(Period { hardware, zones, ..self.period(tally, quotas) })
    }

    /// Takes the window that a cut has just ended.
    fn end_window(&mut self) -> Option<Period> {
        let window = self.window.as_mut()?;
        window.due = self.schedule.epoch_due;
        let tally = window.tally.take();
        let quotas = self.sample_quotas(&tally);
        Some(Period { is_window: true, ..self.period(tally, quotas) })
    }

    fn period(&mut self, tally: Tally, quotas: HashMap<String, Quota>) -> Period {
        Period {
            tally,
            quotas,
            boot_time: self.wall.boot_time(),
            hardware: Delta::default(),
            zones: Vec::new(),
            is_last: false,
            is_window: false,
            last_window: None,
            ends_command: false,
            whole: None,
        }
    }

    /// Returns the throttling of a tally's cgroups since the last sample, and adds it to the interval's.
    fn sample_quotas(&mut self, tally: &Tally) -> HashMap<String, Quota> {
        let groups = tally.groups.get(&RowKind::Cgroup).into_iter();
        let of_groups =
            groups.flat_map(|groups| groups.by_name.values()).map(|group| &group.cgroup);
        let tasks = tally.processes.values().chain(tally.threads.values());
        let cgroups =
            tasks.flat_map(|task| task.shares()).map(|(cgroup, _)| cgroup).chain(of_groups);
        let paths: BTreeSet<&str> =
            cgroups.filter_map(|cgroup| cgroup.cpu_path.as_deref()).collect();
        let quotas = self.quotas.sample(&Vec::from_iter(paths));
        add_throttling(&mut self.throttling, &quotas);
        quotas
    }
}

fn add_throttling(sums: &mut HashMap<String, Quota>, quotas: &HashMap<String, Quota>) {
    for (path, quota) in quotas {
        sums.entry(path.clone()).and_modify(|sum| sum.add(quota)).or_insert(*quota);
    }
}
