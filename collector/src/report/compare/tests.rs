//! Comparisons of made-up runs.

use proptest::prelude::*;

use super::*;
use crate::record::{Command, Frequency, MhzSource, Origin, Reason, Row, RowKind, Usage, WallTime};
use crate::units::Cycles;

const MS: i64 = 1_000_000;

/// A process that ran `ms` at `mhz`, give or take 1 %.
fn row(comm: &str, ms: u64, mhz: u64) -> Row {
    let (run, cycles) = (Nanos(ms * MS as u64), ms * mhz * 1000);
    let frequency =
        Frequency::new(Some(MhzSource::Probe), Cycles(cycles), Cycles(cycles / 100), run);
    let usage = Usage { run_ns: Some(run), frequency, ..Usage::default() };
    Row { comm: Some(comm.into()), usage, ..Row::default() }
}

fn repetitions(times: &[u64], mhz: u64) -> Samples {
    let (mut samples, origin) = (Samples::default(), Origin::default());
    for &ms in times {
        samples.add_total(&origin, RowKind::Process, &row("job", ms, mhz));
        samples.end_repetition(&origin, None);
    }
    samples
}

fn only(before: Samples, after: Samples) -> Comparison {
    let [comparison] = compare(before, after).unwrap().try_into().unwrap();
    comparison
}

#[test]
fn the_same_cycles_at_half_the_clock_are_the_clocks_doing() {
    let slower = only(repetitions(&[1000], 3000), repetitions(&[2000], 1500));
    assert_eq!((slower.cycles_change_ns, slower.clock_change_ns), (Some(0), Some(1000 * MS)));
    assert_eq!(
        slower.message,
        "CPU time of job went from 1.00s to 2.00s per run: +1.00s from a slower clock (3000 to 1500 MHz)."
    );
}

#[test]
fn less_work_at_the_same_clock_is_fewer_cycles() {
    let less = only(repetitions(&[1000; 3], 3000), repetitions(&[600; 5], 3000));
    assert_eq!((less.verdict, less.cycles_change_ns), (Verdict::Less, Some(-400 * MS)));
    assert!(less.message.ends_with(": -400ms from fewer cycles."), "{}", less.message);
}

#[test]
fn a_change_within_the_error_or_the_spread_is_inconclusive() {
    let verdict = |a: &[u64], b: &[u64]| only(repetitions(a, 3000), repetitions(b, 3000)).verdict;
    assert_eq!(verdict(&[1000], &[1015]), Verdict::Inconclusive);
    assert_eq!(verdict(&[990, 1000, 1010], &[1090, 1100, 1110]), Verdict::More);
    assert_eq!(verdict(&[900, 1000, 1100], &[1000, 1100, 1200]), Verdict::Inconclusive);
    assert_eq!(verdict(&[900, 1000, 1100], &[1100]), Verdict::Inconclusive);
}

#[test]
fn recordings_of_different_lengths_are_compared_per_second() {
    let watch = |seconds, other| {
        let mut samples = Samples::default();
        let rows = [row("web", 300, 3000), row("web", 200, 3000), row(other, 100, 3000)];
        (0..seconds)
            .for_each(|_| samples.add_interval(RowKind::Process, &rows, Nanos(1000 * MS as u64)));
        samples
    };
    let all = compare(watch(10, "a"), watch(50, "b")).unwrap();
    let found: Vec<_> = all.iter().map(|c| (c.name(), c.verdict, c.run_ns.0 as i64 / MS)).collect();
    assert_eq!(
        found,
        [("a", Verdict::Gone, 0), ("b", Verdict::New, 100), ("web", Verdict::Inconclusive, 500)]
    );
    assert!(compare(watch(1, "a"), repetitions(&[1], 3000)).is_err());
}

/// A command whose times are in ms. `own` is the part of `runq` that it caused itself.
#[derive(Clone, Copy, Debug)]
struct Job {
    active: u64,
    sleep: u64,
    run: u64,
    runq: u64,
    own: u64,
    mhz: u64,
}

const SERIAL: Job = Job { active: 1000, sleep: 0, run: 1000, runq: 0, own: 0, mhz: 3000 };

fn commands(jobs: &[Job]) -> Samples {
    let (mut samples, ms) = (Samples::default(), |ms| Nanos(ms * MS as u64));
    for job in jobs {
        let command = Command {
            real_ns: ms(job.active + job.sleep),
            wall: WallTime {
                idle_reasons_ns_est: [(Reason::Timer, ms(job.sleep))].into(),
                runq_own_ns_est: Some(ms(job.own)),
                ..WallTime::default()
            },
            usage: Usage {
                runq_ns: Some(ms(job.runq)),
                idle_ns: Some(ms(job.sleep)),
                ..row("job", job.run, job.mhz).usage
            },
            ..Command::default()
        };
        samples.end_repetition(&Origin::default(), Some(&command));
    }
    samples
}

#[test]
fn each_cause_of_a_change_in_wall_time_is_named_alone() {
    let parallel = Job { active: 500, ..SERIAL };
    for (job, words) in [
        (Job { sleep: 900, ..SERIAL }, ": +900ms from more sleep (timer). CPU"),
        (parallel, ": -500ms from more parallelism. CPU"),
        (Job { runq: 3000, own: 3000, ..parallel }, ": -500ms from more parallelism. CPU"),
        (Job { active: 2000, run: 2000, ..SERIAL }, ": +1.00s from more work. CPU"),
        (Job { active: 2000, run: 2000, mhz: 1500, ..SERIAL }, ": +1.00s from a slower clock. CPU"),
        (Job { active: 2000, runq: 1000, ..SERIAL }, ": +1.00s from more waiting for a CPU. CPU"),
    ] {
        let message = only(commands(&[SERIAL]), commands(&[job])).message;
        assert!(
            message.starts_with("Wall time went from 1.00s") && message.contains(words),
            "{message}"
        );
    }
}

#[test]
fn waking_idle_cpus_is_not_waiting_behind_others() {
    let side = |waking: u64| {
        let mut samples = commands(&[Job { active: 1000 + waking, runq: waking, ..SERIAL }]);
        samples.repetitions.commands[0].usage.runq_wake_ns = Some(Nanos(waking * MS as u64));
        samples
    };
    let message = only(side(0), side(1000)).message;
    assert!(
        message.contains(": +1.00s from more waiting for idle CPUs to wake up. CPU"),
        "{message}"
    );
}

#[test]
fn a_run_that_failed_does_not_pass_for_a_fast_one() {
    let side = |active, code| {
        let mut samples = commands(&[Job { active, run: active, ..SERIAL }]);
        samples.repetitions.commands[0].exit_code = Some(code);
        samples
    };
    let message = only(side(1000, 0), side(5, 1)).message;
    assert!(
        message.starts_with("The runs may not") && message.contains("exit code 1."),
        "{message}"
    );
    assert!(only(side(1000, 1), side(5, 1)).message.starts_with("Wall time"));
}

#[test]
fn repetitions_narrow_the_margin_of_wall_time_only_if_they_agree() {
    let verdict = |before: &[u64], after: &[u64]| {
        let side = |sleeps: &[u64]| {
            commands(&Vec::from_iter(sleeps.iter().map(|&sleep| Job { sleep, ..SERIAL })))
        };
        only(side(before), side(after)).wall.real_verdict.unwrap()
    };
    assert_eq!(verdict(&[0], &[100]), Verdict::Inconclusive);
    assert_eq!(verdict(&[0, 5, 10], &[100, 105, 110]), Verdict::More);
    assert_eq!(verdict(&[0, 100, 200], &[100, 200, 300]), Verdict::Inconclusive);
}

fn any_job() -> impl Strategy<Value = Job> {
    (1..9000u64, 0..9000u64, 1..9000u64, 0..9000u64, 0..9000u64, 400..6000u64).prop_map(
        |(active, sleep, run, denied, own, mhz)| Job {
            active,
            sleep,
            run,
            runq: denied + own,
            own,
            mhz,
        },
    )
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn the_parts_of_wall_time_add_up(a in prop::collection::vec(any_job(), 1..4), b in prop::collection::vec(any_job(), 1..4)) {
        let wall = only(commands(&a), commands(&b)).wall;
        let sum: i64 = wall.real_parts_ns.values().sum();
        prop_assert!((sum - wall.real_change_ns.unwrap()).abs() <= 5, "{wall:?}");
    }

    #[test]
    fn the_parts_add_up_and_swap_with_the_sides(a in (1..9000u64, 400..6000u64), b in (1..9000u64, 400..6000u64)) {
        let side = |(ms, mhz)| repetitions(&[ms], mhz);
        let (there, back) = (only(side(a), side(b)), only(side(b), side(a)));
        let (cycles, clock) = (there.cycles_change_ns.unwrap(), there.clock_change_ns.unwrap());
        prop_assert!((cycles + clock - (b.0 as i64 - a.0 as i64) * MS).abs() <= 2);
        prop_assert_eq!((back.cycles_change_ns, back.clock_change_ns), (Some(-cycles), Some(-clock)));
    }
}
