//! Why a thread slept, and who woke it, against the workload's own clock.

use procfreq_tests::*;

fn slept(rows: &[&Record], reason: &str) -> u64 {
    rows.iter().filter_map(|row| row["sleep_ns"][reason].as_u64()).sum()
}

fn waits_of<'a>(recording: &'a Recording, pid: u32, reason: &str) -> Vec<&'a Record> {
    recording
        .of_type("wait")
        .filter(|wait| wait["pid"] == pid && wait["reason"] == reason)
        .collect()
}

/// Runs `sleep-in WAY`, and checks that `reason` has its sleep. Gives `more` the longest edge, the
/// process's rows, and its own count of major faults.
fn check(way: &str, reason: &str, mut more: impl FnMut(&Record, &[&Record], u64)) {
    timed(|| {
        let watch = Watch::start(&["-i", "1h"]);
        let mut sleeper = Workload::start(&format!("sleep-in {way} 1000 nice=-10"));
        let own = sleeper.finish();
        let recording = watch.stop();
        recording.assert_complete();
        let rows = recording.rows_of(sleeper.pid());
        let (measured, delivery) = (slept(&rows, reason), rows[0].int("wakeups") * WAKEUP_DELIVERY);
        let expected = measured.clamp(own[0].saturating_sub(delivery), own[0]);
        assert_time_near(way, measured, expected, 0.05);
        for row in &rows {
            let reasons = row["sleep_ns"].as_object().unwrap().values();
            assert_eq!(
                reasons.flat_map(|it| it.as_u64()).sum::<u64>(),
                row.int("idle_ns"),
                "{}",
                row.0
            );
        }
        let waits = waits_of(&recording, sleeper.pid(), reason);
        let longest = waits.iter().max_by_key(|wait| wait.int("wait_ns"));
        more(longest.unwrap_or(&&Record(().into())), &rows, own[1]);
    });
}

#[test]
fn a_sleep_that_a_task_ends_has_its_reason_call_and_waker() {
    let poll = if cfg!(target_arch = "x86_64") { "poll" } else { "ppoll" };
    for (reason, calls) in [
        ("pipe", &["read"][..]),
        ("socket", &["recvfrom", "read"]),
        ("poll", &[poll, "ppoll"]),
        ("futex", &["futex"]),
        ("lock", &["flock"]),
        ("child", &["wait4"]),
        ("stopped", &[]),
    ] {
        check(reason, reason, |wait, _, _| {
            assert_eq!(
                (&wait["on"], &wait["on_comm"]),
                (&"task".into(), &"waker".into()),
                "{}",
                wait.0
            );
            match wait["syscall"].as_str() {
                Some(call) => assert!(calls.contains(&call), "{}", wait.0),
                None => assert!(calls.is_empty(), "{}", wait.0),
            }
        });
    }
}

#[test]
fn a_parent_in_vfork_waits_for_its_child() {
    let (recording, _) = run(&[], &[&workload_path(), "blocked", "300"]);
    let wait = recording.of_type("wait").find(|wait| wait["syscall"] == "clone").unwrap();
    assert_eq!([&wait["reason"], &wait["on"]], ["child", "task"]);
}

#[test]
fn a_fork_waits_for_a_lock_and_not_for_its_child() {
    timed(|| {
        let (recording, _) = run(&[], &[&workload_path(), "sleep-in", "fork", "1000"]);
        let in_clone = recording.of_type("wait").filter(|wait| wait["syscall"] == "clone");
        let reasons = Vec::from_iter(in_clone.filter_map(|wait| wait["reason"].as_str()));
        assert!(!reasons.contains(&"child"), "{reasons:?}");
        assert_timing!(reasons.contains(&"lock"), "the forks waited too little for a record");
    });
}

#[test]
fn a_splice_from_a_file_waits_for_its_pipe() {
    check("splice", "pipe", |wait, _, _| assert_eq!(wait["syscall"], "splice", "{}", wait.0));
}

#[test]
fn a_sleep_that_it_asked_for_is_a_timer() {
    check("timer", "timer", |_, rows, _| assert!(rows[0].int("wakeups_timer") >= 10));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_call_is_named_from_its_own_table() {
    let (recording, _) = run(&[], &[&workload_path(), "sleep-in", "timer-32", "300"]);
    let wait = recording.of_type("wait").max_by_key(|wait| wait.int("wait_ns")).unwrap();
    assert_eq!([&wait["reason"], &wait["syscall"], &wait["on"]], ["timer", "nanosleep", "timer"]);
}

/// The disk's interrupts can only land on the spinners.
#[test]
fn on_a_disk_a_sync_waits_for_it_and_never_for_a_bystander() {
    let cpus = std::thread::available_parallelism().unwrap().get();
    let _spinners: Vec<_> = (0..cpus)
        .map(|cpu| Workload::start(&format!("yield 9000000000 cpu={cpu} name=bystander")))
        .collect();
    check("disk", "disk", |wait, _, _| assert_eq!(wait["syscall"], "fsync", "{}", wait.0));
    let (recording, _) = run(&["--by", "thread"], &[&workload_path(), "sleep-in", "disk", "500"]);
    let mut sleeps = recording.of_type("wait").filter(|wait| wait["reason"] != "cpu").peekable();
    assert!(sleeps.peek().is_some());
    sleeps.for_each(|wait| assert_ne!(wait["on_comm"], "bystander", "{}", wait.0));
}

#[test]
fn on_a_disk_a_page_fault_waits_for_memory() {
    let page = tempfile::NamedTempFile::new_in("/var/tmp").unwrap();
    std::fs::write(page.path(), [1; 4096]).and_then(|()| page.as_file().sync_all()).unwrap();
    // SAFETY: the tests run one at a time, and this one has started no thread.
    unsafe { std::env::set_var("PROCFREQ_PAGE", page.path()) };
    check("memory", "memory", |wait, rows, faults| {
        assert!(wait["syscall"].is_null() && faults > 10, "{}", wait.0);
        assert!(
            (faults..faults + 50).contains(&rows[0].int("major_faults")),
            "{faults} {}",
            rows[0].0
        );
    });
}

#[test]
fn a_long_sleep_is_written_whole_and_once_at_any_interval() {
    timed(|| {
        let watches = ["50ms", "700ms", "2s", "1h"].map(|length| Watch::start(&["-i", length]));
        let mut sleeper = Workload::start("sleep-in once 2500");
        let own = sleeper.finish()[0];
        for recording in watches.map(Watch::stop) {
            let [wait] = waits_of(&recording, sleeper.pid(), "pipe")[..] else {
                panic!("{:?}", waits_of(&recording, sleeper.pid(), "pipe"))
            };
            assert_eq!((&wait["on_comm"], wait.int("waits")), (&"waker".into(), 1));
            assert_eq!(wait.int("wait_ns"), wait.int("wait_max_ns"));
            assert_time_near("the sleep", wait.int("wait_ns"), own, 0.05);
        }
    });
}

#[test]
fn a_process_that_sleeps_throughout_has_its_reason_in_every_interval_if_it_is_asked_for() {
    let sleeper = Workload::start("sleep-in once 60000");
    sleep_ms(300);
    let recording = Watch::record(&["-i", "100ms", "-n", "3", "-p", &sleeper.pid().to_string()]);
    for interval in recording.intervals() {
        let row = interval.process(sleeper.pid());
        assert_eq!(
            (&row["sleep_ns"]["pipe"], &row["program"]),
            (&row["interval_ns"], &"workload".into())
        );
        let [wait] = interval.of_type("wait").collect::<Vec<_>>()[..] else {
            panic!("{interval:?}")
        };
        assert_eq!((&wait["syscall"], &wait["wait_ns"]), (&"read".into(), &row["interval_ns"]));
        assert!(wait["on"].is_null() && wait["waits"] == 0, "{}", wait.0);
    }
}

#[test]
fn parked_threads_do_not_drown_a_working_one() {
    let server = Workload::start("cycle 60000 2 10 1 200");
    let recording = Watch::record(&["-i", "500ms", "-n", "2"]);
    let row = recording.intervals()[1].process(server.pid());
    assert!((1..=row.int("interval_ns")).contains(&slept(&[row], "timer")), "{}", row.0);
}
