//! Running, waiting, blocked and idle time, against the kernel's own clocks and known loads.

use procfreq_tests::*;

#[track_caller]
fn assert_share(row: &Record, key: &str, expected: f64, tolerance: f64) {
    assert_timing!(
        (row.share(key) - expected).abs() <= tolerance,
        "{key} is not {expected}: {}",
        row.0
    );
}

#[track_caller]
fn assert_never_idle(row: &Record) {
    assert!(row.share("idle_ns") <= 0.0001, "{}", row.0);
}

#[test]
fn run_time_agrees_with_the_kernel() {
    for load in ["spin 1000", "cycle 1600 10 40 1 0", "cycle 1200 30 50 4 0"] {
        timed(|| {
            let watch = Watch::start(&["-i", "250ms"]);
            let mut workload = Workload::start(load);
            let kernel = workload.finish()[0];
            let recording = watch.stop();
            recording.assert_complete();
            assert_time_near(
                load,
                recording.rows_of(workload.pid()).iter().map(|row| row.own_run()).sum(),
                kernel,
                0.02,
            );
        });
    }
}

#[test]
fn three_spinners_on_one_cpu_each_run_a_third_and_wait_the_rest() {
    timed(|| {
        let spinners = [(); 3].map(|()| Workload::start(&format!("spin 20000 cpu={}", last_cpu())));
        let recording = Watch::record(&["-n", "2"]);
        recording.assert_complete();
        for (interval, spinner) in recording
            .intervals()
            .iter()
            .flat_map(|interval| spinners.iter().map(move |spinner| (interval, spinner)))
        {
            let row = interval.process(spinner.pid());
            assert_share(row, "run_ns", 1.0 / 3.0, 0.05);
            assert_share(row, "runq_ns", 2.0 / 3.0, 0.05);
            assert_never_idle(row);
            assert_eq!((row.int("top_cpu"), row.int("migrations")), (last_cpu() as u64, 0));
            assert_eq!(row.int("preemptions"), row.int("switches"));
        }
    });
}

#[test]
fn a_task_that_starved_before_the_start_is_waiting_in_every_interval() {
    let victim = Workload::start(&format!("spin 20000 cpu={} fifo=1", last_cpu()));
    let hog = Workload::start(&format!("spin 20000 cpu={} fifo=2", last_cpu()));
    let mut command = std::process::Command::new("taskset");
    let recording = Watch::spawn(
        command.arg("1").arg(procfreq_tests::procfreq_path()).args(["-i", "50ms", "-n", "8"]),
    )
    .wait();
    recording.assert_complete();
    for interval in recording.intervals() {
        let row = interval.process(victim.pid());
        assert_eq!(
            (row.int("run_ns"), row.int("idle_ns"), row.get("mhz")),
            (0, 0, None),
            "{}",
            row.0
        );
        assert_eq!([row.int("runq_ns"), row.int("runq_max_ns")], [row.int("interval_ns"); 2]);
        assert_eq!(row.int("runq_cpu"), last_cpu() as u64);
        assert_never_idle(interval.process(hog.pid()));
    }
    drop((victim, hog));
}

#[test]
fn a_task_that_is_moved_and_starves_waits_for_its_new_cpu() {
    let victim = Workload::start("nap 100000 5000 cpu=0 fifo=1");
    let watch = Watch::start(&["-i", "50ms"]);
    let mut hog = Workload::start(&format!("spin 600 cpu={} fifo=2", last_cpu()));
    let mut target = rustix::thread::CpuSet::new();
    target.set(last_cpu());
    rustix::thread::sched_setaffinity(rustix::process::Pid::from_raw(victim.pid() as i32), &target)
        .unwrap();
    hog.finish();
    let recording = watch.stop();
    let starved: Vec<_> =
        recording.rows_of(victim.pid()).into_iter().filter(|row| row.int("run_ns") == 0).collect();
    assert!(
        !starved.is_empty() && starved.iter().all(|row| row["runq_cpu"] == last_cpu()),
        "{starved:?}"
    );
}

#[test]
fn a_sleeper_that_wakes_and_starves_is_waiting_from_its_wakeup() {
    timed(|| {
        let victim = Workload::start(&format!("nap 1 900000 cpu={} fifo=1", last_cpu()));
        let woken = std::time::Instant::now() + std::time::Duration::from_millis(900);
        let watch = Watch::start(&["-i", "50ms"]);
        std::thread::sleep(
            woken - std::time::Instant::now() - std::time::Duration::from_millis(100),
        );
        Workload::start(&format!("spin 500 cpu={} fifo=2", last_cpu())).finish();
        sleep_ms(50);
        let recording = watch.stop();
        assert_time_near("the wait", recording.total(victim.pid(), "runq_ns"), 400 * MS, 0.15);
        assert_eq!(recording.total(victim.pid(), "wakeups_timer"), 1);
        let rows = recording.rows_of(victim.pid());
        assert!(
            rows[1..rows.len() - 1].iter().all(|row| row.int("idle_ns") == 0) && rows.len() > 2,
            "{rows:?}"
        );
    });
}

#[test]
fn a_task_that_hangs_is_blocked_in_every_interval() {
    let early = Workload::start("blocked 20000");
    let watch = Watch::start(&["-i", "100ms"]);
    let late = Workload::start("blocked 20000");
    sleep_ms(900);
    let recording = watch.stop();
    for (pid, from) in [(early.pid(), 0), (late.pid(), 4)] {
        for interval in &recording.intervals()[from..] {
            let row = interval.process(pid);
            assert_eq!(
                [row.int("blocked_ns"), row.int("idle_ns")],
                [row.int("interval_ns"); 2],
                "{}",
                row.0
            );
        }
    }
}

/// An idle kernel thread sleeps uninterruptibly too, but the kernel marks it as no load: state `I`.
#[test]
fn an_idle_kernel_thread_is_not_blocked() {
    let idle_rescuer = |entry: std::io::Result<std::fs::DirEntry>| {
        let stat = std::fs::read_to_string(entry.ok()?.path().join("stat")).ok()?;
        let (pid, rest) = stat.split_once(" (")?;
        let (name, rest) = rest.rsplit_once(") ")?;
        // Every kernel has this one, and it works only when memory runs out.
        (name.contains("mm_pe") && rest.starts_with('I')).then(|| pid.to_owned())
    };
    let pid = std::fs::read_dir("/proc").unwrap().find_map(idle_rescuer);
    let pid =
        pid.expect("no idle rescuer of mm_percpu_wq; the test needs the host's PID namespace");
    let recording = Watch::record(&["-i", "100ms", "-n", "2", "--pid", &pid]);
    assert_eq!(recording.of_type("process").count(), 2);
    for row in recording.of_type("process") {
        assert_eq!((row.int("blocked_ns"), row.int("idle_ns")), (0, row.int("interval_ns")));
    }
}

#[test]
fn a_sleeper_is_listed_as_idle_only_when_it_is_chosen() {
    let sleeper = Workload::start("sleep 20000 3");
    sleep_ms(50);
    let pid = sleeper.pid().to_string();
    let chosen = Watch::record(&["-i", "50ms", "-n", "3", "--pid", &pid, "--min-run", "1ms"]);
    chosen.assert_complete();
    assert_eq!(chosen.of_type("process").count(), 3);
    for row in chosen.of_type("process") {
        assert_eq!(
            (row.int("idle_ns"), row.int("run_ns"), row.int("threads")),
            (row.int("interval_ns"), 0, 3)
        );
        assert_eq!(
            (&row["comm"], row.get("mhz"), row.int("ppid")),
            (&"workload".into(), None, std::process::id().into())
        );
    }
    assert_eq!(
        Watch::record(&["-i", "50ms", "-n", "1", "--pid", &pid, "--by", "thread"])
            .of_type("thread")
            .count(),
        3
    );
    assert_eq!(Watch::record(&["-i", "50ms", "-n", "1"]).rows_of(sleeper.pid()).len(), 0);
}

#[test]
fn idle_is_the_time_in_which_no_thread_worked() {
    timed(|| {
        let server = Workload::start("cycle 20000 250 1000 2 200");
        let recording = Watch::record(&["-n", "2"]);
        for interval in recording.intervals() {
            assert_share(interval.process(server.pid()), "idle_ns", 0.75, 0.03);
            assert_eq!(interval.process(server.pid()).int("threads"), 202);
        }
    });
}

#[test]
fn a_threads_times_add_up_to_the_interval() {
    let workload = Workload::start("cycle 20000 3 10 3 0");
    let recording = Watch::record(&[
        "-i",
        "10ms",
        "-n",
        "100",
        "--by",
        "thread",
        "--pid",
        &workload.pid().to_string(),
    ]);
    recording.assert_complete();
    assert_eq!(recording.of_type("thread").count(), 300);
    for row in recording.of_type("thread") {
        let spent = row.int("run_ns") + row.int("runq_ns") + row.int("idle_ns");
        assert!(spent.abs_diff(row.int("interval_ns")) <= 10_000, "{}", row.0);
    }
}

#[test]
fn only_the_chosen_cpus_are_observed() {
    timed(|| {
        let (inside, outside) = (
            Workload::start(&format!("spin 20000 cpu={}", last_cpu())),
            Workload::start("spin 20000 cpu=0"),
        );
        let recording =
            Watch::record(&["-i", "200ms", "-n", "2", "--cpu", &last_cpu().to_string()]);
        recording.assert_complete();
        assert!(recording.one("start")["unavailable"]["idle_ns"].is_string());
        assert!(recording.rows_of(outside.pid()).is_empty());
        for interval in recording.intervals() {
            assert_share(interval.summary(), "capacity_ns", 1.0, 0.001);
            assert_eq!(
                interval.of_type("cpu").map(|cpu| cpu.int("cpu")).collect::<Vec<_>>(),
                [last_cpu() as u64]
            );
            let row = interval.process(inside.pid());
            assert!(row.get("idle_ns").is_none(), "{}", row.0);
            assert_timing!(row.share("run_ns") > 0.7, "{}", row.0);
        }
    });
}
