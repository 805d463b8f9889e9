//! Findings: what cost time, who paid and who caused it.
//!
//! Each second is judged alone, so that a short incident is not averaged away. The seconds in
//! which one subject met one kind of harm form an episode, and an episode that cost enough is a
//! finding. Blame comes from `wait` records alone.

mod blame;
mod clock;
mod contention;
mod episode;
mod harm;
mod host;
mod judge;
mod quota;
mod second;
mod series;
mod sleeps;
mod stall;
mod subject;
mod symptoms;
#[cfg(test)]
mod tests;
mod words;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use self::clock::Clocks;
use self::episode::Episode;
use self::harm::Verdict;
use self::host::Smis;
pub use self::series::Series;
use self::subject::Scene;
pub use self::words::{all_clear, busiest, kind_name, name, when, write_findings};
use crate::largest::keep_largest;
use crate::record::{Finding, FindingKind, Interval, Row, RowId, Start};
use crate::units::Nanos;

/// Shorter intervals are added up to this length before they are judged.
const LEAST_JUDGED: Nanos = Nanos(900_000_000);
/// The least time that is worth a finding, unless the run is shorter than [`SHORT_RUN`].
const FLOOR: Nanos = millis(500);
const SHORT_RUN: Nanos = millis(2_000);
/// Past this many episodes, the half that matters least is forgotten.
const MAX_EPISODES: usize = 512;
/// The costliest findings of each kind are kept, so that one kind cannot bury another.
const MAX_PER_KIND: usize = 10;

/// Judges the intervals of one run, in bounded memory.
#[derive(Clone, Debug, Default)]
pub struct Analysis {
    /// The length of all that was judged. Episodes are timed by it, because `ts` can step.
    span: Nanos,
    /// Without a `start`, PIDs are taken to be the host's.
    has_nested_pids: bool,
    clocks: Clocks,
    /// Short intervals that do not make a second yet.
    pending: Option<Box<Interval>>,
    open: BTreeMap<(FindingKind, RowId), Episode>,
    /// Those that are over and were findings.
    closed: Vec<Episode>,
}

impl Analysis {
    pub fn start(&mut self, start: &Start) {
        self.has_nested_pids = start.has_nested_pids();
        self.clocks.nominal = start.nominal_mhz;
    }

    /// Takes an interval, or a window within one. No time may be given twice.
    pub fn add(&mut self, interval: &Interval) {
        if self.pending.is_none() && interval.interval_ns >= LEAST_JUDGED {
            return self.judge(interval);
        }
        let pending = self.pending.get_or_insert_default();
        second::extend(pending, interval);
        if pending.interval_ns >= LEAST_JUDGED {
            self.judge_pending();
        }
    }

    /// Takes what only a whole interval has, after its windows were added.
    pub fn add_hardware(&mut self, interval: &Interval) {
        let began = self.span - interval.interval_ns;
        for episode in self.open.values_mut().chain(&mut self.closed) {
            episode.name_limits(interval, began);
        }
        self.book(Smis::judge(interval), interval);
    }

    fn judge_pending(&mut self) {
        if let Some(pending) = self.pending.take().filter(|it| it.interval_ns > Nanos::ZERO) {
            self.judge(&pending);
        }
    }

    fn judge(&mut self, interval: &Interval) {
        self.span += interval.interval_ns;
        let scene = Scene::new(interval, self.has_nested_pids);
        self.clocks.observe(&scene);
        self.book(judge::verdicts(&scene, &self.clocks), interval);
    }

    fn book<'a>(&mut self, verdicts: impl IntoIterator<Item = Verdict<'a>>, interval: &Interval) {
        for verdict in verdicts {
            match self.open.get_mut(&verdict.key()) {
                Some(episode) => episode.extend(verdict, interval, self.span),
                None => drop(
                    self.open.insert(verdict.key(), Episode::new(verdict, interval, self.span)),
                ),
            }
        }
        let span = self.span;
        self.open.values_mut().for_each(|episode| episode.weigh(FLOOR));
        let over = self.open.extract_if(.., |_, episode| episode.is_over(span));
        self.closed.extend(over.map(|(_, episode)| episode).filter(|episode| episode.is_found));

        if self.open.len() > MAX_EPISODES {
            keep_largest(&mut self.open, MAX_EPISODES / 2, |(_, episode)| episode.worth());
        }
        if self.closed.len() > MAX_EPISODES {
            keep_largest(&mut self.closed, MAX_EPISODES / 2, |episode| episode.worth());
        }
    }

    /// Judges what is left, as if the run ended here.
    fn conclude(&mut self) {
        self.judge_pending();
        if self.span < SHORT_RUN {
            self.open.values_mut().for_each(|episode| episode.weigh(episode.floor_in_short_run()));
        }
    }

    #[cfg(test)]
    pub fn findings(&self) -> Vec<Finding> {
        self.findings_about(|_| true)
    }

    /// The findings about the rows that `is_chosen` accepts, and those about the whole host,
    /// costliest first.
    /// It is shown who a row is, not its usage. A culprit can be anyone.
    pub fn findings_about(&self, is_chosen: impl Fn(&Row) -> bool) -> Vec<Finding> {
        let mut series = Series::default();
        self.episodes(is_chosen).into_iter().for_each(|finding| series.add(finding));
        series.finish()
    }

    /// The same, with one finding for each episode, in no order.
    pub fn episodes(&self, is_chosen: impl Fn(&Row) -> bool) -> Vec<Finding> {
        let mut whole = Cow::Borrowed(self);
        if self.pending.is_some() || self.span < SHORT_RUN {
            whole.to_mut().conclude();
        }
        whole.tell(&is_chosen, |_| true).into_iter().map(|(_, finding)| finding).collect()
    }

    /// For a log: the findings that are new, that have ended, or that have lasted another minute.
    /// Each has all of its episode so far. With `is_last`, all that the log still lacks.
    pub fn news(&mut self, is_chosen: impl Fn(&Row) -> bool, is_last: bool) -> Vec<Finding> {
        if is_last {
            self.conclude();
        }
        let span = self.span;
        // A written finding cannot be withdrawn, so a symptom waits while its cause may become one.
        let is_early = |episode: &Episode| {
            let mut causes = self.open.values().filter(|other| other.is_brewing(span));
            !is_last && !episode.is_over(span) && causes.any(|cause| cause.explains(episode))
        };
        let mut news = self.tell(&is_chosen, |it| it.is_due(span, is_last) && !is_early(it));
        for (episode, place) in self.closed.iter_mut().zip(self.open.len()..) {
            if news.binary_search_by_key(&place, |(told, _)| *told).is_err() {
                episode.settle();
            }
        }
        rank(&mut news, |(_, finding)| finding);
        let episodes = self.open.values_mut().chain(&mut self.closed);
        for (place, episode) in episodes.enumerate() {
            // What finds no room now is written with a later interval.
            if let Some((_, finding)) = news.iter_mut().find(|(told, _)| *told == place) {
                episode.mark_written(span, finding);
            }
        }
        news.into_iter().map(|(_, finding)| finding).collect()
    }

    /// The findings of the wanted episodes, with their places. Mere symptoms are left out.
    fn tell(
        &self,
        is_chosen: &dyn Fn(&Row) -> bool,
        is_wanted: impl Fn(&Episode) -> bool,
    ) -> Vec<(usize, Finding)> {
        let all = || self.open.values().chain(&self.closed);
        let is_symptom = |episode: &Episode| {
            all().any(|other| {
                other.is_found && other.explains(episode) && other.lead(is_chosen).is_some()
            })
        };
        let wanted = all().enumerate().filter(|(_, it)| it.is_found && is_wanted(it));
        wanted
            .filter(|(_, episode)| episode.was_written() || !is_symptom(episode))
            .filter_map(|(place, episode)| Some((place, episode.finding(is_chosen)?)))
            .collect()
    }
}

/// Puts the costliest first, and keeps the first few of each kind.
fn rank<T>(items: &mut Vec<T>, finding: fn(&T) -> &Finding) {
    items.sort_by_key(|item| {
        (Reverse(finding(item).cost_ns), finding(item).kind, finding(item).pid)
    });
    let mut counts = BTreeMap::<FindingKind, usize>::new();
    items.retain(|item| {
        let count = counts.entry(finding(item).kind).or_default();
        *count += 1;
        *count <= MAX_PER_KIND
    });
}

const fn millis(count: u64) -> Nanos {
    Nanos(count * 1_000_000)
}

/// Whether `part` is more than nothing, and at least `percent` % of `whole`.
fn reaches(part: Nanos, percent: u64, whole: Nanos) -> bool {
    part > Nanos::ZERO && u128::from(part.0) * 100 >= u128::from(whole.0) * u128::from(percent)
}

/// `amount × part / whole`, or nothing if `whole` is zero.
fn portion(amount: Nanos, part: Nanos, whole: Nanos) -> Nanos {
    Nanos(crate::units::mul_div(amount.0, part.0, whole.0).unwrap_or(0))
}

/// The mean length of `count` waits. With none ended, one is still open.
fn mean(time: Nanos, count: u64) -> Nanos {
    Nanos(time.0 / count.max(1))
}
