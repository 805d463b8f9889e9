//! Each frequency source against an oracle outside procfreq.

use std::time::Duration;

use procfreq::hardware::Root;
use procfreq::kernel::{Request, SourceChoice};
use procfreq::live::{Options, Session};
use procfreq::perf::Event;
use procfreq::record::{Frequency, RowKind};
use procfreq_tests::{
    Record, Watch, Workload, assert_near, assert_time_near, assert_timing, last_cpu, timed,
};

fn median(mut values: Vec<u64>) -> u64 {
    values.sort_unstable();
    values[values.len() / 2]
}

/// Each whole interval of a process that times its own instructions, with the median that it found.
/// Under `cpus`, the records are those of its CPU.
fn beside_own_timing(load: &str, options: &[&str]) -> Vec<(Record, u64)> {
    let watch = Watch::start(options);
    let mut workload = Workload::start(&format!("{load} cpu={}", last_cpu()));
    let samples = workload.finish();
    let recording = watch.stop();
    let rows = match options[0] {
        "cpus" => recording.of_type("cpu").filter(|cpu| cpu["cpu"] == last_cpu()).collect(),
        _ => recording.rows_of(workload.pid()),
    };
    let pair = |row: &&Record| {
        let end: jiff::Timestamp = row["ts"].as_str().unwrap().parse().unwrap();
        let end = end.as_millisecond() as u64;
        let span = end - row.int("interval_ns") / 1_000_000..end;
        let own: Vec<u64> = samples
            .chunks(2)
            .filter(|sample| span.contains(&sample[0]))
            .map(|sample| sample[1])
            .collect();
        (!own.is_empty()).then(|| ((*row).clone(), median(own)))
    };
    rows[1..rows.len() - 1].iter().filter_map(pair).collect()
}

/// The intervals that the error bound is tried on. It may miss one in twenty of them.
const INTERVALS: usize = 100;

#[test]
fn a_spinner_gets_the_frequency_that_it_measures_itself() {
    timed(|| {
        let mut pairs =
            beside_own_timing("clock 21500 0", &["-i", "200ms", "--fields", "+mhz_hist"]);
        assert_timing!(pairs.len() >= INTERVALS, "only {} intervals", pairs.len());
        pairs.truncate(INTERVALS);
        assert_time_near(
            "MHz",
            median(pairs.iter().map(|(row, _)| row.int("mhz")).collect()),
            median(pairs.iter().map(|pair| pair.1).collect()),
            0.03,
        );
        // An error of 5 % or more would hold the truth too easily, so it counts as a miss.
        let is_miss = |(row, own): &&(Record, u64)| {
            let (mhz, error) = (row.int("mhz"), row.int("mhz_error"));
            mhz.abs_diff(*own) > error || error * 20 >= mhz
        };
        let misses: Vec<_> = pairs.iter().filter(is_miss).collect();
        let errors: Vec<_> =
            pairs.iter().map(|(row, _)| row.int("mhz_error") * 1000 / row.int("mhz")).collect();
        println!(
            "{} misses in {INTERVALS} intervals; the error is {} per mille, and at most {}",
            misses.len(),
            median(errors.clone()),
            errors.iter().max().unwrap()
        );
        assert_timing!(misses.len() * 20 <= INTERVALS, "{misses:?}");
        assert_cycles_and_bands_agree(&pairs);
    });
}

fn assert_cycles_and_bands_agree(pairs: &[(Record, u64)]) {
    for (row, _) in pairs {
        assert_near(
            "cycles",
            row.int("cycles") * 1000 / row.int("measured_ns"),
            row.int("mhz"),
            0.001,
        );
        assert!(row.int("measured_ns") <= row.own_run());
        let bands = row["mhz_hist"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(edge, time)| (edge.parse::<u64>().unwrap(), time.as_u64().unwrap()));
        let (time, weighted) =
            bands.fold((0, 0), |sums, (edge, time)| (sums.0 + time, sums.1 + (edge + 50) * time));
        assert!(
            time == row.int("measured_ns") && (weighted / time).abs_diff(row.int("mhz")) <= 51,
            "{}",
            row.0
        );
    }
}

#[test]
fn short_bursts_get_it_too() {
    timed(|| {
        let pairs = beside_own_timing("clock 2500 4000", &["-i", "500ms"]);
        assert_timing!(pairs.len() >= 3, "only {} intervals", pairs.len());
        pairs.iter().for_each(|(row, own)| assert_time_near("MHz", row.int("mhz"), *own, 0.05));
    });
}

#[test]
fn cpus_shows_it_for_the_spinners_cpu() {
    timed(|| {
        let pairs = beside_own_timing("clock 2500 0", &["cpus", "-i", "500ms"]);
        assert_timing!(pairs.len() >= 3, "only {} intervals", pairs.len());
        pairs.iter().for_each(|(cpu, own)| assert_time_near("MHz", cpu.int("mhz"), *own, 0.03));
    });
}

/// A wrong latency is what a guest has after a move to another kind of core. One that is too low
/// also makes the multiplies read low, just as a sibling does that keeps the multiplier busy.
#[test]
fn with_a_wrong_latency_the_error_holds_the_truth_until_the_probe_calibrates_again() {
    for latency in [1, 7] {
        timed(|| {
            let mut workload = Workload::start(&format!("clock 2500 0 cpu={}", last_cpu()));
            let request =
                Request { source: SourceChoice::ProbeAssuming(latency), ..Request::default() };
            let interval = Some(Duration::from_millis(250));
            let mut session =
                Session::start(Options { request, interval, ..Options::default() }).unwrap();
            let intervals: Vec<_> =
                (0..7).map(|_| session.next_interval().unwrap().unwrap()).collect();
            let pid = Some(workload.pid());
            let own = median(workload.finish().chunks(2).map(|sample| sample[1]).collect());
            let measured = |index: usize| {
                let row = intervals[index].rows(RowKind::Process).iter().find(|row| row.pid == pid);
                let frequency = row.unwrap().usage.frequency;
                (frequency.mhz.unwrap(), frequency.mhz_error.unwrap())
            };
            let ((first, wide), (last, narrow)) = (measured(0), measured(6));
            println!("{first} +-{wide} MHz, then {last} +-{narrow}; the workload timed {own}");
            assert_timing!(first.abs_diff(own) <= wide, "{first} +-{wide} MHz for {own}");
            assert_time_near("MHz", last, own, 0.05);
            assert_timing!(narrow * 10 < last, "the error is still {narrow} MHz");
            let mut notices = intervals.iter().flat_map(|interval| &interval.notices);
            assert_timing!(notices.any(|notice| notice.code == "probe_recalibrated"), "no notice");
        });
    }
}

/// A spinner's frequency through the `aperf` path, with other counters in place of APERF and MPERF.
fn through_aperf(core: &str, reference: &str) -> anyhow::Result<Frequency> {
    let event = |name| Event::parse(&Root::host(), name).unwrap();
    let request = Request {
        source: SourceChoice::AperfFrom(event(core), event(reference)),
        ..Request::default()
    };
    let spinner = Workload::start("cycle 20000 5 10 1 0");
    let mut session = Session::start(Options {
        request,
        interval: Some(Duration::from_millis(500)),
        ..Options::default()
    })?;
    let interval = session.next_interval()?.unwrap();
    assert_eq!(interval.notices, []);
    let row =
        interval.rows(RowKind::Process).iter().find(|row| row.pid == Some(spinner.pid())).unwrap();
    assert_near(
        "measured",
        row.usage.frequency.measured_ns.unwrap().0,
        (row.usage.run_ns.unwrap() - row.usage.steal_ns.unwrap_or_default()).0,
        0.02,
    );
    Ok(row.usage.frequency)
}

#[test]
#[cfg(target_arch = "x86_64")]
fn aperf_with_two_equal_counters_gives_their_rate() {
    let frequency = through_aperf("msr/tsc/", "msr/tsc/").unwrap();
    assert_near(
        "MHz",
        frequency.mhz.unwrap(),
        procfreq::hardware::Processor::read(&Root::host()).tsc_mhz.unwrap(),
        0.005,
    );
    assert!(
        frequency.mhz_source == Some(procfreq::record::MhzSource::Aperf)
            && frequency.mhz_error.unwrap() * 50 < frequency.mhz.unwrap()
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn aperf_with_two_different_counters_gives_the_rate_of_the_first() {
    // `cpu-clock` counts nanoseconds.
    assert_near("MHz", through_aperf("cpu-clock", "msr/tsc/").unwrap().mhz.unwrap(), 1000, 0.005);
    let tsc = procfreq::hardware::Processor::read(&Root::host()).tsc_mhz.unwrap();
    assert_near("MHz", through_aperf("msr/tsc/", "cpu-clock").unwrap().mhz.unwrap(), tsc, 0.005);
}

#[test]
fn a_counter_that_opens_and_stands_still_is_refused() {
    let error = through_aperf("alignment-faults", "cpu-clock").unwrap_err();
    assert!(
        format!("{error:#}").contains("alignment-faults opens but does not count"),
        "{error:#}"
    );
}

#[test]
fn each_source_either_measures_or_is_an_error_with_a_reason() {
    let auto = Watch::record(&["-i", "10ms", "-n", "1"]);
    let start = auto.one("start");
    for source in ["aperf", "cycles", "probe"] {
        let output = procfreq_tests::procfreq(&["--source", source, "-i", "50ms", "-n", "1"])
            .output()
            .unwrap();
        let (stdout, stderr) =
            (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        if output.status.success() {
            let passed_over = start["unavailable"].get(source).map(|why| why.to_string());
            assert!(passed_over.is_none_or(|why| why.contains("takes it all the same")));
            assert_eq!(
                procfreq_tests::Recording::parse(&stdout).one("summary")["mhz_source"],
                source
            );
        } else {
            assert_ne!(start["mhz_source"], source);
            assert_eq!((output.status.code(), &*stdout, stderr.lines().count()), (Some(1), "", 1));
            assert!(stderr.contains(&format!("{source} is unavailable: ")), "{stderr}");
        }
    }
}
