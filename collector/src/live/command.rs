//! Measures a command that `run` starts: its intervals, if there are any, and then the whole of it.

use anyhow::{Context as _, Result};
use procfreq_zones::protocol::Ledger;

use super::sampler::Demand;
use super::{Handle, Session};
use crate::record::{Interval, Usage, WallTime, Zone};
use crate::units::Nanos;

/// All that a command did.
pub struct Conclusion {
    /// One interval that covers all of it.
    pub interval: Interval,
    /// The usage of the command and its descendants.
    pub tree: Usage,
    pub wall: WallTime,
    /// How many of them ended after the interval had run out of room.
    pub exits_without_rows: u64,
    pub zones: Vec<Zone>,
}

impl Handle {
    /// Ends the command's last interval as soon as `child`, which has just been reaped, has left its
    /// CPU. `None` if it could not be started.
    pub fn end_command(&self, child: Option<u32>) {
        self.send(Demand::EndCommand { child });
    }
}

impl Session {
    /// Drops what was measured since the last command ended.
    pub fn begin_command(&mut self) -> Result<()> {
        self.receive(Demand::Now).map(drop)
    }

    /// Gives each of the command's intervals to `take`, until [`Handle::end_command`] is called.
    pub fn follow_command(&mut self, mut take: impl FnMut(Interval) -> Result<()>) -> Result<()> {
        loop {
            let mut period = self.receive(Demand::Next)?;
            let whole = period.whole.take();
            if whole.is_some() || !period.ends_command {
                take(self.interval(&period))?;
            }
            if period.ends_command {
                self.command = Some(whole.map_or(period, |whole| *whole));
                return Ok(());
            }
        }
    }

    /// Call it after [`Self::follow_command`]. The command ran for `real`, and `ledger` is what its
    /// tree has said of its zones.
    pub fn conclude(&mut self, real: Nanos, ledger: &Ledger) -> Result<Conclusion> {
        let period = self.command.take().context("the command has not ended")?;
        let maker = self.maker(&period);
        let mut interval = maker.interval(0);
        period.hardware.join(&mut interval);
        let (zones, notice) = maker.zones(ledger, &period.zones);
        interval.notices.extend(notice);
        let tree = maker.tree(real, &interval);
        let (wall, exits_without_rows) =
            (maker.wall_time(&tree, real), period.tally.exits_turned_away);
        Ok(Conclusion { interval, tree, wall, exits_without_rows, zones })
    }
}
