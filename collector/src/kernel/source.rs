//! Chooses where the frequency comes from: the first source that counts, and does so well.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use procfreq_common::Method;

use super::calibrate::{EMULATED, is_emulated};
use super::counters::open_counting;
use crate::hardware::{Processor, Root};
use crate::model::clock::{Clock, PLAUSIBLE_MHZ};
use crate::perf::{Counter, Event, Pinned, why_slow};
use crate::record::MhzSource;
use crate::units::CpuId;

/// How long a counter is watched while this thread spins, and how often.
const WINDOW: Duration = Duration::from_micros(1500);
const WINDOWS: usize = 3;

/// The source that the user asked for.
#[derive(Clone, Debug, Default)]
pub enum SourceChoice {
    #[default]
    Auto,
    Only(MhzSource),
    /// These two in place of APERF and MPERF. It lets tests use counters with a known ratio.
    AperfFrom(Event, Event),
    /// The probe, told at first that a multiply takes this many cycles. It lets tests pose as a
    /// guest that has been moved.
    ProbeAssuming(u64),
    /// As `Auto`, once the probe has declined for this reason.
    AutoWithoutProbe(String),
}

/// A source that works here.
#[derive(Clone, Debug)]
pub struct Source {
    pub clock: Clock,
    /// The core's counter, then the reference, as far as it has them.
    pub events: Vec<Event>,
    /// Why `auto` would rather take a later source.
    drawback: Option<String>,
    /// `auto` has passed over a source that counts, and should take it if the probe declines.
    pub has_fallback: bool,
}

impl Source {
    fn probe() -> Self {
        Self { clock: Clock::probe(), events: Vec::new(), drawback: None, has_fallback: false }
    }

    pub fn method(&self) -> Method {
        [Method::Probe, Method::OneCounter, Method::TwoCounters][self.events.len()]
    }
}

/// The best source that can be checked before the programs load, and why each better one was not
/// taken. The probe is checked later, by `calibrate`.
pub fn choose(
    choice: &SourceChoice,
    root: &Root,
    cpus: &[CpuId],
) -> Result<(Source, BTreeMap<String, String>)> {
    let named = |source, names: &[&str]| {
        let events = names.iter().map(|name| Event::parse(root, name)).collect::<Result<_, _>>();
        let missing =
            "the msr PMU has no aperf and mperf; they need x86, and few hypervisors pass them on";
        check(source, events.map_err(|_| anyhow!(missing))?, root, cpus)
    };
    let attempt = |source| match source {
        MhzSource::Aperf => named(source, &["msr/aperf/", "msr/mperf/"]),
        MhzSource::Cycles => {
            named(source, &["cycles", "ref-cycles"]).or_else(|_| named(source, &["cycles"]))
        }
        MhzSource::Probe => Ok(Source::probe()),
    };
    let source = match choice {
        SourceChoice::Auto => return Ok(best(attempt, is_emulated().then_some(EMULATED))),
        SourceChoice::AutoWithoutProbe(why) => return Ok(best(attempt, Some(why))),
        SourceChoice::Only(source) => attempt(*source).map_err(|error| refusal(*source, &error))?,
        SourceChoice::AperfFrom(core, reference) => {
            check(MhzSource::Aperf, vec![core.clone(), reference.clone()], root, cpus)?
        }
        SourceChoice::ProbeAssuming(_) => Source::probe(),
    };
    Ok((source, BTreeMap::new()))
}

/// The first source that has no drawback. If the probe is known to decline, one with a drawback
/// is better than none.
fn best(
    attempt: impl Fn(MhzSource) -> Result<Source>,
    why_no_probe: Option<&str>,
) -> (Source, BTreeMap<String, String>) {
    let (mut passed_over, mut fallback) = (BTreeMap::new(), None);
    for name in [MhzSource::Aperf, MhzSource::Cycles] {
        let why = match attempt(name) {
            Err(error) => format!("{error:#}"),
            Ok(source) => {
                let Some(drawback) = &source.drawback else { return (source, passed_over) };
                let why = format!("{drawback}; `--source {name}` takes it all the same");
                fallback.get_or_insert(source);
                why
            }
        };
        passed_over.insert(name.to_string(), why);
    }
    match (fallback, why_no_probe) {
        (Some(source), Some(why)) => {
            passed_over.remove(&source.clock.source.to_string());
            passed_over.insert(MhzSource::Probe.to_string(), why.to_owned());
            (source, passed_over)
        }
        (fallback, _) => {
            (Source { has_fallback: fallback.is_some(), ..Source::probe() }, passed_over)
        }
    }
}

/// The error for a source that was asked for by name.
pub fn refusal(source: MhzSource, why: &anyhow::Error) -> anyhow::Error {
    anyhow!("the frequency source {source} is unavailable: {why:#}; use --source auto")
}

/// Watches the counters on this CPU while spinning, and times the reference's rate.
///
/// On the other CPUs they need only open: one that stands still there gives no figure and a notice.
fn check(source: MhzSource, events: Vec<Event>, root: &Root, cpus: &[CpuId]) -> Result<Source> {
    let here = Pinned::here()?;
    // On a host with several kinds of core, each kind must have the events.
    for event in &events {
        if let Some(cpu) = cpus.iter().find(|cpu| event.code(**cpu).is_none()) {
            bail!("CPU {cpu} has no {}", event.name());
        }
    }
    let open =
        |cpu| events.iter().map(|event| open_counting(event, cpu)).collect::<Result<Vec<_>>>();
    cpus.iter().filter(|cpu| **cpu != here.cpu).try_for_each(|&cpu| open(cpu).map(drop))?;
    let counters = open(here.cpu)?;
    let mut clock = Clock { source, reference_khz: 1_000_000, error: 0.0, spinning_mhz: None };
    let mut drawback =
        counters.iter().zip(&events).find_map(|(counter, event)| why_slow(event, counter, &here));
    for (index, (event, counter)) in events.iter().zip(&counters).enumerate() {
        let mut windows = [(0.0, 0.0); WINDOWS];
        for window in &mut windows {
            *window = rate(counter).with_context(|| format!("{} does not count", event.name()))?;
        }
        windows.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mhz, error) = windows[WINDOWS / 2];
        // Xeon Phi counts one in 1,024 on both.
        let least = if source == MhzSource::Aperf { 0.5 } else { *PLAUSIBLE_MHZ.start() };
        ensure!(
            mhz >= least,
            "{} opens but does not count: it showed {mhz:.3} MHz on a busy CPU",
            event.name()
        );
        // A virtual PMU stops while the hypervisor works for the guest, and that time is not steal.
        // A reference counter stops with it, but the clock that stands in for one does not.
        if events.len() == 1 && Processor::read(root).is_guest {
            let (fastest, error) = windows[WINDOWS - 1];
            clock.spinning_mhz = Some(fastest * (1.0 + error));
            drawback.get_or_insert_with(|| {
                "a guest's cycle counter stops during VM exits, and there is no ref-cycles to make up for that".to_owned()
            });
        }
        if index == 1 {
            let scale = if mhz < *PLAUSIBLE_MHZ.start() { 1024.0 } else { 1.0 };
            (clock.reference_khz, clock.error) = ((mhz * scale * 1e3).round() as u64, error);
        }
    }
    Ok(Source { clock, events, drawback, has_fallback: false })
}

/// A counter's rate in MHz while this thread spins, and the relative error of that.
fn rate(counter: &Counter) -> Result<(f64, f64)> {
    // The read with the tightest bracket of a few, since an interrupt can stretch any one.
    let read = || {
        let timed = |_| {
            let before = Instant::now();
            counter.read().map(|reading| (before.elapsed(), before, reading))
        };
        let reads = (0..4).map(timed).collect::<Result<Vec<_>, _>>()?;
        let (bracket, before, reading) =
            reads.into_iter().min_by_key(|read| read.0).context("no reading")?;
        anyhow::Ok((before + bracket / 2, bracket / 2, reading))
    };
    let (began, slack, first) = read()?;
    while began.elapsed() < WINDOW {}
    let (ended, more_slack, last) = read()?;
    let (enabled, running) =
        (last.enabled_ns - first.enabled_ns, last.running_ns - first.running_ns);
    ensure!(running > 0 && running >= enabled - enabled / 100, "it is multiplexed away");
    let seconds = (ended - began).as_secs_f64();
    Ok((
        last.value.saturating_sub(first.value) as f64 / seconds / 1e6,
        (slack + more_slack).as_secs_f64() / seconds,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_counters_decide_the_method() {
        let cycles = Event::parse(&Root::host(), "cycles").unwrap();
        let method =
            |count| Source { events: vec![cycles.clone(); count], ..Source::probe() }.method();
        assert_eq!([0, 1, 2].map(method), [Method::Probe, Method::OneCounter, Method::TwoCounters]);
    }

    /// What `auto` takes and passes over, if each counter is `good`, `slow` or `absent`.
    fn auto(aperf: &str, cycles: &str, why_no_probe: Option<&str>) -> (String, bool, Vec<String>) {
        let attempt = |source| {
            let state = if source == MhzSource::Aperf { aperf } else { cycles };
            ensure!(state != "absent", "absent");
            let drawback = (state == "slow").then(|| "slow".to_owned());
            Ok(Source { clock: Clock { source, ..Clock::probe() }, drawback, ..Source::probe() })
        };
        let (source, passed_over) = best(attempt, why_no_probe);
        let reasons = passed_over.iter().map(|(name, why)| format!("{name}: {why}"));
        (source.clock.source.to_string(), source.has_fallback, reasons.collect())
    }

    #[test]
    fn auto_passes_over_a_source_with_a_drawback_and_says_why() {
        assert_eq!(auto("good", "slow", None), ("aperf".into(), false, vec![]));
        let slow = |name| format!("{name}: slow; `--source {name}` takes it all the same");
        assert_eq!(auto("slow", "good", None), ("cycles".into(), false, vec![slow("aperf")]));
        let reasons = vec!["aperf: absent".into(), slow("cycles")];
        assert_eq!(auto("absent", "slow", None), ("probe".into(), true, reasons));
    }

    #[test]
    fn without_the_probe_a_drawback_is_accepted() {
        let reasons = vec!["aperf: absent".into(), "probe: coarse".into()];
        assert_eq!(auto("absent", "slow", Some("coarse")), ("cycles".into(), false, reasons));
        // The probe then declines once more, and nothing is tried after it.
        assert!(!auto("absent", "absent", Some("coarse")).1);
    }
}
