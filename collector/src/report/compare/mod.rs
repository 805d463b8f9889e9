//! Before and after: how CPU time changed, and whether cycles or the clock did it.
//! `wall.rs` does the same for a command's wall time.

mod samples;
#[cfg(test)]
mod tests;
mod wall;

use std::collections::BTreeSet;

use anyhow::{Result, bail};

pub use self::samples::Samples;
use self::samples::{Moments, Name, Series, Side};
use crate::record::{Command, Comparison, Per, Verdict, WallChange};
use crate::units::Nanos;

/// CPU time is accounted to about this share, so a smaller change is never conclusive.
const TIME_ERROR: f64 = 0.02;
/// Student's t for 19 in 20, by degrees of freedom. Between entries the larger value is taken.
const STUDENT: [(u64, f64); 9] = [
    (1, 12.71),
    (2, 4.3),
    (3, 3.18),
    (4, 2.78),
    (5, 2.57),
    (7, 2.36),
    (10, 2.23),
    (20, 2.09),
    (60, 2.0),
];

/// The whole command first, if there is one, and then the largest changes.
pub fn compare(mut baseline: Samples, mut current: Samples) -> Result<Vec<Comparison>> {
    baseline.close();
    current.close();
    let (per, before, after) = if baseline.repetitions.count.min(current.repetitions.count) > 0 {
        (Per::Run, &baseline.repetitions, &current.repetitions)
    } else if baseline.intervals.count.min(current.intervals.count) > 0 {
        (Per::Second, &baseline.intervals, &current.intervals)
    } else {
        bail!("the baseline and the input must both come from `run`, or both from `watch`");
    };
    let new_names = after.series.keys().filter(|name| !before.series.contains_key(name));
    let names = before.series.keys().chain(new_names);
    let mut comparisons: Vec<_> =
        names.map(|name| (name, Pair { per, before, after }.compare(name))).collect();
    comparisons.sort_by_key(|&(name, ref comparison)| {
        (*name != Name::Command, std::cmp::Reverse(comparison.change_ns.unsigned_abs()), name)
    });
    Ok(comparisons.into_iter().map(|(_, comparison)| comparison).collect())
}

#[derive(Clone, Copy)]
struct Pair<'a> {
    per: Per,
    before: &'a Side,
    after: &'a Side,
}

impl Pair<'_> {
    fn compare(self, name: &Name) -> Comparison {
        let absent = Series::default();
        let found = [self.before, self.after].map(|side| side.series.get(name));
        let series = found.map(|series| series.unwrap_or(&absent));
        let means = |value: &dyn Fn(&Series) -> f64| {
            [value(series[0]) / self.before.weight, value(series[1]) / self.after.weight]
        };
        let run = means(&|series| series.sum.run.0 as f64);
        let change = run[1] - run[0];
        let [mhz, mhz_error] =
            [|f: &Series| f.sum.frequency.mhz, |f: &Series| f.sum.frequency.mhz_error]
                .map(|get: fn(&Series) -> Option<u64>| series.map(get));
        let share = |side: usize| Some(mhz_error[side]? as f64 / mhz[side]?.max(1) as f64);
        let clock_error = share(0).unwrap_or(0.0) + share(1).unwrap_or(0.0);
        let error = run[0].min(run[1]) * clock_error.max(TIME_ERROR);
        let margin = error.max(self.spread(series.map(|series| series.run)));

        let (comm, cgroup) = match name.clone() {
            Name::Command => (None, None),
            Name::Comm(comm) => (Some(comm), None),
            Name::Cgroup(path) => (None, Some(path)),
        };
        let mut comparison = Comparison {
            comm,
            cgroup,
            verdict: match found {
                [None, _] => Verdict::New,
                [_, None] => Verdict::Gone,
                _ => Verdict::of_change(change, margin),
            },
            message: String::new(),
            per: self.per,
            baseline_run_ns: nanos(run[0]),
            run_ns: nanos(run[1]),
            change_ns: change.round() as i64,
            margin_ns: nanos(margin),
            cycles_change_ns: None,
            clock_change_ns: None,
            steal_change_ns: None,
            baseline_mhz: mhz[0],
            mhz: mhz[1],
            wall: WallChange::default(),
        };

        let mut causes = Vec::new();
        if let [Some(old), Some(new)] = series.map(|series| series.sum.clock()) {
            // Time is cycles × ns per cycle. Weighing each change by the mean of the other factor
            // leaves no remainder, and does not depend on which is taken first.
            let cycles = means(&|series| series.sum.all_cycles().unwrap_or(0.0));
            let pace = [1.0 / old, 1.0 / new];
            let mean = |pair: [f64; 2]| f64::midpoint(pair[0], pair[1]);
            let by_cycles = (cycles[1] - cycles[0]) * mean(pace);
            let by_clock = (pace[1] - pace[0]) * mean(cycles);
            let steal = means(&|series| series.sum.steal.0 as f64);
            let by_steal = steal[1] - steal[0];
            comparison.cycles_change_ns = Some(by_cycles.round() as i64);
            comparison.clock_change_ns = Some(by_clock.round() as i64);
            comparison.steal_change_ns = Some(by_steal.round() as i64);

            let cycles_spread = self.spread(series.map(|series| series.cycles)) * mean(pace);
            if by_cycles.abs() > error.max(cycles_spread) {
                let word = if by_cycles > 0.0 { "more" } else { "fewer" };
                causes.push(format!("{} from {word} cycles", signed(by_cycles as i64)));
            }
            let clocks = series.map(|series| series.mhz);
            let clock_spread = self.spread_of(clocks.map(|mhz| (mhz, mhz.count, mhz.count as f64)));
            if (new - old).abs() > (clock_error * mean([old, new])).max(clock_spread / 1e3) {
                let word = if by_clock > 0.0 { "slower" } else { "faster" };
                let [from, to] = mhz.map(Option::unwrap_or_default);
                causes.push(format!(
                    "{} from a {word} clock ({from} to {to} MHz)",
                    signed(by_clock as i64)
                ));
            }
            if by_steal.abs() > margin {
                causes.push(format!("{} from steal", signed(by_steal as i64)));
            }
        }
        let mut warning = None;
        if *name == Name::Command {
            comparison.wall = self.wall_change(&comparison);
            warning = self.different_endings();
        }
        let sentences =
            [warning, wall::sentence(&comparison.wall), Some(sentence(&comparison, &causes))];
        comparison.message = Vec::from_iter(sentences.into_iter().flatten()).join(" ");
        comparison
    }

    /// A warning, if a run that failed early could pass for a fast one.
    fn different_endings(self) -> Option<String> {
        let ending = |command: &Command| match command.signal {
            Some(signal) => Some(format!("signal {signal}")),
            None => command.exit_code.map(|code| format!("exit code {code}")),
        };
        let [before, after] = [self.before, self.after]
            .map(|side| BTreeSet::from_iter(side.commands.iter().filter_map(ending)));
        (before.union(&after).count() > 1).then(|| {
            let [before, after] = [before, after].map(|all| Vec::from_iter(all).join(" or "));
            format!(
                "The runs may not have done the same work: the baseline ended with {before}, and the \
                 command now ends with {after}."
            )
        })
    }

    fn spread(self, moments: [Moments; 2]) -> f64 {
        let [before, after] = [self.before, self.after].map(|side| (side.count, side.weight));
        self.spread_of([(moments[0], before.0, before.1), (moments[1], after.0, after.1)])
    }

    /// How far two means can lie apart by chance: the confidence interval of their difference.
    /// Repetitions must also differ by more than their standard deviations together, because a
    /// host drifts between two series of runs, and more runs do not average that away.
    fn spread_of(self, sides: [(Moments, u64, f64); 2]) -> f64 {
        let sides = sides.map(|(moments, count, weight)| (moments.deviation(count, weight), count));
        let Some(freedom) =
            sides.iter().filter_map(|(_, count)| count.checked_sub(1)).filter(|&n| n > 0).min()
        else {
            return 0.0;
        };
        // A single sample is taken to scatter as the other side's do.
        let widest = sides[0].0.max(sides[1].0);
        let sides =
            sides.map(|(deviation, n)| (if n > 1 { deviation } else { widest }, n.max(1) as f64));
        let t =
            STUDENT.iter().rfind(|(least, _)| freedom >= *least).map_or(STUDENT[0].1, |(_, t)| *t);
        let chance =
            t * sides.iter().map(|(deviation, n)| deviation.powi(2) / n).sum::<f64>().sqrt();
        if self.per == Per::Run { chance.max(sides[0].0 + sides[1].0) } else { chance }
    }
}

fn sentence(comparison: &Comparison, causes: &[String]) -> String {
    let Comparison { baseline_run_ns: before, run_ns: after, margin_ns, per, .. } = comparison;
    let (name, change) = (comparison.name(), signed(comparison.change_ns));
    let went = format!("CPU time of {name} went from {before} to {after} per {per}");
    let causes = causes.join(", ");
    match comparison.verdict {
        Verdict::New => format!("{name} is not in the baseline, and ran {after} per {per}."),
        Verdict::Gone => {
            format!("{name} is only in the baseline, where it ran {before} per {per}.")
        }
        Verdict::Inconclusive => {
            let parts =
                if causes.is_empty() { causes } else { format!(", though it has {causes}") };
            format!("{went}: inconclusive, as {change} is within the margin of {margin_ns}{parts}.")
        }
        _ if comparison.clock_change_ns.is_none() => {
            format!("{went}; without a frequency on both sides the change cannot be split.")
        }
        _ if causes.is_empty() => format!("{went}; neither cycles nor clock changed beyond doubt."),
        _ => format!("{went}: {causes}."),
    }
}

fn nanos(time: f64) -> Nanos {
    Nanos(time.round() as u64)
}

/// Such as `+12.3ms`.
pub fn signed(ns: i64) -> String {
    let sign = ["-", "", "+"][(ns.signum() + 1) as usize];
    format!("{sign}{}", Nanos(ns.unsigned_abs()))
}
