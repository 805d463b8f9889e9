//! The keys of `command` that explain its wall time.

use super::RecordMaker;
use crate::record::{Usage, WallTime};
use crate::units::Nanos;

impl RecordMaker<'_> {
    /// `tree` is the usage of the command, which existed for `real`.
    pub fn wall_time(&self, tree: &Usage, real: Nanos) -> WallTime {
        let (tally, samples) = (self.tally, &self.tally.wall);
        let cpus_used = Nanos(tally.tree.amounts.kernel.cpu_time).share_of(real);
        let mut wall = WallTime {
            cpus_used: cpus_used.map(|cpus| (cpus * 1e4).round() / 1e4),
            ..WallTime::default()
        };
        // Where idle time is unknown, so is who was active.
        let Some(idle) = tree.idle_ns else { return wall };
        let active = real - idle;
        wall.serial_ns_est = Some(samples.serial().min(active));
        if self.context.has_reasons {
            wall.idle_reasons_ns_est = samples.idle_reasons(idle);
        }
        let cpus = tally.tree.places.iter().filter(|place| place.run > Nanos::ZERO).count();
        wall.runq_own_ns_est = tree.runq_ns.map(|runq| runq.min(samples.own_wait(cpus as u64)));

        if let Some((key, alone)) = samples.longest_alone()
            && let Some(process) = tally.processes.get(&key).map(|task| &task.named)
        {
            let since_start = |time| (Nanos(time) - Nanos(tally.bounds.start)).min(real);
            wall.alone_pid = Some(process.who.pid);
            wall.alone_comm = Some(process.process_name().to_string());
            wall.alone_program = process.program_name().map(|name| name.to_string());
            wall.alone_cmdline = process.program.as_ref().and_then(|it| it.cmdline.clone());
            wall.alone_ns_est = Some(alone.time.min(active));
            wall.alone_from_ns = Some(since_start(alone.from));
            wall.alone_until_ns = Some(since_start(alone.until));
        }
        wall
    }
}
