use proptest::prelude::*;

use super::*;
use crate::record::{Timestamp, Usage};

const SECOND: u64 = 1_000_000_000;

fn row(name: &str, run: u64, wait: u64) -> Row {
    let usage = Usage { run_ns: Some(Nanos(run)), runq_ns: Some(Nanos(wait)), ..Usage::default() };
    Row { program: Some(name.into()), usage, ..Row::default() }
}

/// Adds the interval of one second that ends at `second`.
fn add(timeline: &mut Timeline, second: u64, rows: &[Row], waits: Vec<Wait>) {
    let to = Timestamp(jiff::Timestamp::from_second(1_800_000_000 + second as i64).unwrap());
    let interval = Interval { interval_ns: Nanos(SECOND), waits, ..Interval::default() };
    timeline.add(Period { from: to.before(Nanos(SECOND)), to }, &interval, RowKind::Process, rows);
}

/// The time of one part in each column.
fn times(timeline: &Timeline, name: &str, part: Part) -> Vec<u64> {
    let id = Subject { name: Some(name), cgroup: None }.id();
    let time = |column: &Column| Some(column.subjects.get(&id)?.split.time(|p| p == part).0);
    timeline.columns().into_iter().map(|column| time(column).unwrap_or(0)).collect()
}

#[test]
fn a_long_sleep_is_drawn_where_it_lay_and_not_where_it_was_written() {
    let (mut timeline, length) = (Timeline::default(), Nanos(3 * SECOND + SECOND / 2));
    let stop = Wait {
        program: Some("redis".into()),
        reason: Reason::Stopped,
        waits: 1,
        wait_ns: length,
        wait_max_ns: length,
        ..Wait::default()
    };
    add(&mut timeline, 1, &[], vec![]);
    add(&mut timeline, 2, &[row("redis", 1, 0)], vec![]);
    (3..=5).for_each(|second| add(&mut timeline, second, &[], vec![]));
    // Both of its threads were stopped, and the time is filled once.
    add(&mut timeline, 6, &[row("redis", 1, 0)], vec![stop.clone(), stop.clone()]);
    // It is stopped again, and still is when the recording ends.
    add(&mut timeline, 7, &[], vec![]);
    add(&mut timeline, 8, &[], vec![Wait { waits: 0, wait_max_ns: Nanos(2 * SECOND), ..stop }]);
    let stopped = times(&timeline, "redis", Part::Waiting(Reason::Stopped));
    assert_eq!(stopped, [0, 0, SECOND, SECOND, SECOND, 0, SECOND, SECOND]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 8, ..crate::testing::seeded() })]

    #[test]
    fn memory_is_bounded_and_a_short_starvation_is_kept(seconds in 200..1200u64, at in 0..200u64) {
        let mut timeline = Timeline::default();
        for second in 0..seconds {
            let mut rows: Vec<_> = (0..40).map(|n| row(&format!("{second}.{n}"), 1000, 0)).collect();
            rows.extend((second == at).then(|| row("victim", 0, SECOND)));
            add(&mut timeline, second, &rows, vec![]);
        }
        let columns = timeline.columns();
        prop_assert!(columns.len() <= MAX_COLUMNS);
        prop_assert!(columns.iter().all(|column| column.subjects.len() <= 2 * KEPT_SUBJECTS));
        prop_assert_eq!(columns.iter().map(|column| column.length.0).sum::<u64>(), seconds * SECOND);
        let waited = times(&timeline, "victim", Part::Waiting(Reason::Cpu));
        prop_assert_eq!(waited.iter().sum::<u64>(), SECOND);
    }
}
