//! Episodes, and what a log is told of them.

use super::*;

fn starved(seconds: usize) -> Vec<Interval> {
    let rows = [task(1, 50, 950, Value::Null), task(2, 950, 0, Value::Null)];
    vec![second(rows, [behind(1, 2, 950, 300, Value::Null)]); seconds]
}

fn calm(seconds: usize) -> Vec<Interval> {
    vec![second([], []); seconds]
}

/// The log of a run that writes after every `every` seconds, and the findings of its table.
fn log(seconds: Vec<Interval>, every: usize) -> (Vec<Finding>, Vec<Finding>) {
    let (mut analysis, mut log, last) = (Analysis::default(), Vec::new(), seconds.len());
    for (second, count) in timed(seconds.clone()).zip(1..) {
        analysis.add(&second);
        if count % every == 0 || count == last {
            log.extend(analysis.news(|_| true, count == last));
        }
    }
    (log, analyse(seconds).findings())
}

#[test]
fn two_seconds_in_a_minute_are_found_and_timed() {
    let (log, _) = log([calm(20), starved(2), calm(98)].concat(), 60);
    let [finding] = &log[..] else { panic!("{log:#?}") };
    assert_eq!((finding.began_at, finding.ended_at), (Some(at(20_000)), Some(at(22_000))));
    let evidence = finding.evidence.as_ref().unwrap();
    assert_eq!(Vec::from_iter(evidence.processes.iter().map(|row| row.pid)), [Some(1), Some(2)]);
    assert_eq!(evidence.waits, starved(1)[0].waits);
}

#[test]
fn a_problem_that_lasts_is_written_once_a_minute() {
    let (log, _) = log([starved(150), calm(30)].concat(), 1);
    let ends = Vec::from_iter(log.iter().map(|finding| finding.ended_at));
    assert_eq!(ends, [1, 61, 121, 150].map(|second| Some(at(second * 1000))));
    assert!(log.iter().all(|finding| finding.began_at == Some(at(0))));
}

#[test]
fn an_incident_outlasts_a_day_of_churn_in_bounded_memory() {
    let blocked = |pid, time| second([task(pid, 0, 0, json!({"blocked_ns": time}))], []);
    let churn = (2..5_000).map(|pid| blocked(pid, 600));
    let analysis = analyse(std::iter::repeat_n(blocked(1, 1000), 5).chain(churn));
    assert!(analysis.open.len().max(analysis.closed.len()) <= MAX_EPISODES);
    assert_eq!(gists(&analysis.findings())[0], (Blocked, 5000, Some(1), None));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_log_gives_the_findings_of_the_table(
        spells in prop::collection::vec((0..8usize, 0..15usize), 1..5),
        every in 1..70usize,
    ) {
        let seconds = spells.iter().flat_map(|&(bad, good)| [starved(bad), calm(good)]).flatten();
        let (log, table) = log(seconds.collect(), every);
        let mut series = Series::default();
        log.into_iter().rev().for_each(|finding| series.add(Finding { evidence: None, ..finding }));
        prop_assert_eq!(series.finish(), table);
    }
}
