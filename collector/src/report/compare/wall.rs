//! How a command's wall time changed, and why.
//!
//! Wall time is sleep, in which nothing of the command was active, plus active time. Active time
//! is demand divided by parallelism, where demand is the CPU time that the command was ready to
//! use: what it ran, and what it was denied. Waiting behind its own threads is no demand, so
//! `make -j8` and `make -j2` on two CPUs come out alike.

use std::collections::{BTreeMap, BTreeSet};

use super::samples::Moments;
use super::{Pair, TIME_ERROR, nanos, signed};
use crate::record::{Command, Comparison, Reason, Verdict, WallChange};
use crate::units::Nanos;

/// With one repetition on each side the spread is unknown, and is taken to be this share.
const UNKNOWN_SPREAD: f64 = 0.25;
/// The time that it takes to start a process varies by about this much.
const LEAST_MARGIN_NS: f64 = 2e6;

/// A figure of one repetition.
type Figure<'a> = &'a dyn Fn(&Command) -> f64;

fn time(time: Option<Nanos>) -> f64 {
    time.unwrap_or_default().0 as f64
}

fn real(command: &Command) -> f64 {
    command.real_ns.0 as f64
}

fn idle(command: &Command) -> f64 {
    time(command.usage.idle_ns)
}

fn steal(command: &Command) -> f64 {
    time(command.usage.steal_ns)
}

fn work(command: &Command) -> f64 {
    time(command.usage.run_ns) - steal(command)
}

fn mean(pair: [f64; 2]) -> f64 {
    f64::midpoint(pair[0], pair[1])
}

impl Pair<'_> {
    /// `whole` is the comparison of the whole command's CPU time.
    pub(super) fn wall_change(self, whole: &Comparison) -> WallChange {
        if self.before.commands.is_empty() || self.after.commands.is_empty() {
            return WallChange::default();
        }
        let [before, after] = self.means(&real);
        let margin = self.scatter(&real).max(self.least_margin(before.min(after)));
        let mut change = WallChange {
            baseline_real_ns: Some(nanos(before)),
            real_ns: Some(nanos(after)),
            real_change_ns: Some((after - before).round() as i64),
            real_margin_ns: Some(nanos(margin)),
            real_verdict: Some(Verdict::of_change(after - before, margin)),
            ..WallChange::default()
        };
        let has_times = |command: &Command| {
            let usage = &command.usage;
            usage.run_ns > Some(Nanos::ZERO) && usage.runq_ns.and(usage.idle_ns).is_some()
        };
        if self.commands().all(has_times) {
            let least = self.least_margin(mean([before, after]));
            for (name, (part, margin)) in
                self.active_parts(whole).into_iter().chain(self.sleep_parts())
            {
                change.real_parts_ns.insert(name.clone(), part.round() as i64);
                change.real_part_margins_ns.insert(name, nanos(margin.max(least)));
            }
        }
        change
    }

    /// Each part's change and its scatter. Weighing a change of one factor by the mean of the other
    /// leaves no remainder.
    fn active_parts(self, whole: &Comparison) -> BTreeMap<String, (f64, f64)> {
        // Older recordings lack the estimate, and both sides must be taken alike.
        let knows_own = self.commands().all(|command| command.wall.runq_own_ns_est.is_some());
        let knows_waking = self.commands().all(|command| command.usage.runq_wake_ns.is_some());
        let waking = |command: &Command| time(command.usage.runq_wake_ns.filter(|_| knows_waking));
        let denied = |command: &Command| {
            let own = command.wall.runq_own_ns_est.filter(|_| knows_own);
            (time(command.usage.runq_ns) - time(own) - waking(command)).max(0.0)
        };
        let demand =
            |command: &Command| time(command.usage.run_ns) + denied(command) + waking(command);
        let active = |command: &Command| real(command) - idle(command);
        let (demands, actives) = (self.means(&demand), self.means(&active));
        // Wall time for each unit of demand.
        let paces = [actives[0] / demands[0], actives[1] / demands[1]];
        let scaled = |figure: Figure| {
            let (change, scatter) = self.change(figure);
            (change * mean(paces), scatter * mean(paces))
        };

        let mut by_work = scaled(&work);
        let mut parts = BTreeMap::new();
        if let Some(by_clock) = whole.clock_change_ns.map(|ns| ns as f64 * mean(paces)) {
            let mhz = |command: &Command| command.usage.frequency.mhz.unwrap_or(0) as f64;
            let error = |command: &Command| command.usage.frequency.mhz_error.unwrap_or(0) as f64;
            let doubt = self.scatter(&mhz).max(self.means(&error).iter().sum());
            let margin = doubt / mean(self.means(&mhz)) * mean(self.means(&work)) * mean(paces);
            parts.insert("clock".into(), (by_clock, margin));
            by_work = (by_work.0 - by_clock, by_work.1.max(margin));
        }
        if self.commands().any(|command| command.usage.steal_ns.is_some()) {
            parts.insert("steal".into(), scaled(&steal));
        }
        if knows_waking {
            parts.insert("waking".into(), scaled(&waking));
        }
        let pace_scatter = self.scatter(&|command| active(command) / demand(command));
        let by_parallelism = ((paces[1] - paces[0]) * mean(demands), pace_scatter * mean(demands));
        parts.extend([
            ("work".into(), by_work),
            ("cpu_wait".into(), scaled(&denied)),
            ("parallelism".into(), by_parallelism),
        ]);
        parts
    }

    fn sleep_parts(self) -> BTreeMap<String, (f64, f64)> {
        let has_reasons = |command: &Command| {
            idle(command) == 0.0 || !command.wall.idle_reasons_ns_est.is_empty()
        };
        if !self.commands().all(has_reasons) {
            return [("sleep".into(), self.change(&idle))].into();
        }
        let reasons: BTreeSet<&Reason> =
            self.commands().flat_map(|command| command.wall.idle_reasons_ns_est.keys()).collect();
        let part = |reason| {
            let slept =
                |command: &Command| time(command.wall.idle_reasons_ns_est.get(reason).copied());
            (format!("sleep_{reason}"), self.change(&slept))
        };
        reasons.into_iter().map(part).collect()
    }

    fn commands(&self) -> impl Iterator<Item = &Command> {
        self.before.commands.iter().chain(&self.after.commands)
    }

    fn means(self, figure: Figure) -> [f64; 2] {
        [self.before, self.after]
            .map(|side| side.commands.iter().map(figure).sum::<f64>() / side.commands.len() as f64)
    }

    fn change(self, figure: Figure) -> (f64, f64) {
        let [before, after] = self.means(figure);
        (after - before, self.scatter(figure))
    }

    fn scatter(self, figure: Figure) -> f64 {
        self.spread_of([self.before, self.after].map(|side| {
            let moments = Moments::of(side.commands.iter().map(figure));
            (moments, moments.count, moments.count as f64)
        }))
    }

    fn least_margin(self, real: f64) -> f64 {
        let is_single = self.before.commands.len().max(self.after.commands.len()) == 1;
        (real * if is_single { UNKNOWN_SPREAD } else { TIME_ERROR }).max(LEAST_MARGIN_NS)
    }
}

/// The change and the causes that are beyond doubt, the largest first.
pub fn sentence(change: &WallChange) -> Option<String> {
    let (before, after) = (change.baseline_real_ns?, change.real_ns?);
    let went = format!("Wall time went from {before} to {after} per run");
    if change.real_verdict? == Verdict::Inconclusive {
        let (by, margin) = (signed(change.real_change_ns?), change.real_margin_ns?);
        return Some(format!("{went}: inconclusive, as {by} is within the margin of {margin}."));
    }
    let firm =
        change.parts().into_iter().filter(|(_, part, margin)| part.unsigned_abs() > margin.0);
    let causes: Vec<_> = firm
        .map(|(name, part, _)| format!("{} from {}", signed(part), cause(name, part)))
        .collect();
    Some(match (causes.is_empty(), change.real_parts_ns.is_empty()) {
        (false, _) => format!("{went}: {}.", causes.join(", ")),
        (true, false) => format!("{went}; no part of it changed beyond doubt."),
        (true, true) => format!("{went}; the recordings lack the times to split that."),
    })
}

fn cause(name: &str, part: i64) -> String {
    let pick = |slower, faster| if part > 0 { slower } else { faster };
    let amount = pick("more", "less");
    match (name, name.strip_prefix("sleep_")) {
        (_, Some(reason)) => format!("{amount} sleep ({reason})"),
        ("clock", _) => format!("a {} clock", pick("slower", "faster")),
        ("cpu_wait", _) => format!("{amount} waiting for a CPU"),
        ("waking", _) => format!("{amount} waiting for idle CPUs to wake up"),
        ("parallelism", _) => format!("{} parallelism", pick("less", "more")),
        _ => format!("{amount} {name}"),
    }
}
