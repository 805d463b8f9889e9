//! Terminals that close, readers that are slow, and other things that procfreq is started with.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use procfreq_tests::{
    Recording, Watch, assert_timing, give_terminal, procfreq, procfreq_path, signal, sleep_ms,
    timed,
};
use rustix::fs::{CWD, Mode, OFlags, fcntl_setfl, mkfifoat};
use rustix::process::Signal;

/// It ends by itself after 20 s, whatever becomes of the test.
const BOUNDED: [&str; 4] = ["-i", "20ms", "-d", "20s"];

fn await_an_interval(file: &Path) {
    let count = || fs::read_to_string(file).unwrap_or_default().matches("\"summary\"").count();
    let before = count();
    let has_come = (0..500).any(|_| {
        sleep_ms(20);
        count() > before + 1
    });
    assert!(has_come, "nothing more was written to {}", file.display());
}

/// Returns once an interval is in `file`. Dropping the second value closes the terminal.
fn record_on_a_terminal(file: &Path) -> (Child, fs::File) {
    let mut command = procfreq(&BOUNDED);
    let terminal = give_terminal(command.arg("-o").arg(file));
    let child = command.spawn().unwrap();
    await_an_interval(file);
    (child, terminal)
}

/// Long before its 20 s are over.
#[track_caller]
fn assert_ends(child: &mut Child) {
    let began = Instant::now();
    assert_eq!(child.wait().unwrap().code(), Some(0));
    assert!(began.elapsed() < Duration::from_secs(10), "it lived on");
}

#[test]
fn closing_the_terminal_ends_a_recording_and_rotating_it_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("log");
    let (mut child, terminal) = record_on_a_terminal(&file);
    fs::rename(&file, folder.path().join("log.1")).unwrap();
    signal(child.id(), Signal::HUP);
    await_an_interval(&file);
    drop(terminal);
    assert_ends(&mut child);
    Recording::parse(&fs::read_to_string(file).unwrap()).assert_balanced();
}

/// sudo keeps its command on a terminal of its own, and passes the hangup on.
#[test]
fn a_hangup_that_is_passed_on_ends_a_recording() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("log");
    let (mut child, _terminal) = record_on_a_terminal(&file);
    signal(child.id(), Signal::HUP);
    assert_ends(&mut child);
}

#[test]
fn a_closed_terminal_ends_a_recording_under_sudo_though_its_file_is_gone() {
    const LIKE_SUDO: &str =
        r#"trap : HUP; setsid --ctty "$@" < "$0" & until wait $!; do kill -HUP $! || exit; done"#;
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("log");
    let mut holder = Command::new("true");
    let inner = give_terminal(&mut holder);
    let mut sudo = Command::new("sh");
    sudo.args(["-c", LIKE_SUDO, rustix::pty::ptsname(&inner, []).unwrap().to_str().unwrap()]);
    let outer = give_terminal(sudo.arg(procfreq_path()).args(BOUNDED).arg("-o").arg(&file));
    let mut child = sudo.spawn().unwrap();
    await_an_interval(&file);
    fs::remove_file(&file).unwrap();
    drop(outer);
    assert_ends(&mut child);
}

#[test]
fn only_a_hangup_that_follows_no_rotation_ends_a_recording() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("log");
    let (mut child, _terminal) = record_on_a_terminal(&file);
    for old in ["log.1", "log.2"] {
        fs::rename(&file, folder.path().join(old)).unwrap();
        signal(child.id(), Signal::HUP);
        await_an_interval(&file);
    }
    signal(child.id(), Signal::HUP);
    assert_ends(&mut child);
}

#[test]
fn under_nohup_or_without_a_terminal_a_hangup_ends_nothing() {
    for wrapper in ["nohup", "setsid"] {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("log");
        let mut command = Command::new(wrapper);
        command.arg(procfreq_path()).args(BOUNDED).arg("-o").arg(&file).current_dir(&folder);
        let terminal = (wrapper == "nohup").then(|| give_terminal(&mut command));
        let mut child = command.spawn().unwrap();
        await_an_interval(&file);
        drop(terminal);
        signal(child.id(), Signal::HUP);
        await_an_interval(&file);
        signal(child.id(), Signal::TERM);
        assert_ends(&mut child);
    }
}

#[test]
fn a_fifo_whose_reader_is_stuck_does_not_keep_it_from_stopping() {
    let of_run = ["run", "-i", "10ms", "-o", "fifo", "--", "sleep", "20"];
    for (args, status) in [(&[&BOUNDED[..], &["-o", "fifo"]].concat()[..], 0), (&of_run, 128 + 15)]
    {
        timed(|| {
            let folder = tempfile::tempdir().unwrap();
            let fifo = folder.path().join("fifo");
            mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
            let mut child = procfreq(args).current_dir(&folder).spawn().unwrap();
            let mut reader = fs::File::open(&fifo).unwrap();
            rustix::pipe::fcntl_setpipe_size(&reader, 4096).unwrap();
            reader.read_exact(&mut [0]).unwrap();
            sleep_ms(500);
            signal(child.id(), Signal::TERM);
            let began = Instant::now();
            let ended = (0..500).find_map(|_| {
                sleep_ms(20);
                child.try_wait().unwrap()
            });
            drop(reader);
            child.wait().unwrap();
            assert_eq!(ended.expect("it lived on").code(), Some(status));
            assert_timing!(began.elapsed() < Duration::from_secs(3), "{:?}", began.elapsed());
        });
    }
}

/// Gives the command a small non-blocking pipe, and reads it slowly.
fn read_slowly(mut command: Command, is_stderr: bool) -> (Option<i32>, String) {
    let (mut reader, writer) = io::pipe().unwrap();
    fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
    rustix::pipe::fcntl_setpipe_size(&writer, 4096).unwrap();
    if is_stderr {
        command.stderr(writer)
    } else {
        command.stdout(writer)
    };
    let mut child = command.spawn().unwrap();
    drop(command);
    let mut bytes = Vec::new();
    while reader.by_ref().take(2048).read_to_end(&mut bytes).unwrap() > 0 {
        sleep_ms(5);
    }
    (child.wait().unwrap().code(), String::from_utf8(bytes).unwrap())
}

#[test]
fn a_non_blocking_pipe_with_a_slow_reader_loses_nothing() {
    let (status, text) =
        read_slowly(procfreq(&["-i", "10ms", "-n", "30", "--by", "thread"]), false);
    assert_eq!((status, Recording::parse(&text).intervals().len()), (Some(0), 30));

    let script = "for i in $(seq 50); do /bin/true; done; exit 7";
    let (status, text) = read_slowly(procfreq(&["run", "--", "sh", "-c", script]), true);
    assert_eq!((status, Recording::parse(&text).one("command").int("processes")), (Some(7), 52));

    let whole = String::from_utf8(procfreq(&["schema"]).output().unwrap().stdout).unwrap();
    assert_eq!(read_slowly(procfreq(&["schema"]), false), (Some(0), whole));
}

#[test]
fn times_are_true_in_a_time_namespace() {
    for offset in ["3", "-3", "100000"] {
        let mut command = Command::new("unshare");
        command.args(["-fT", "--boottime", offset, "--monotonic", offset]).arg(procfreq_path());
        let recording = Watch::spawn(command.args(["-i", "100ms", "-n", "1"])).wait();
        let time = |kind| recording.one(kind)["ts"].as_str().unwrap().parse::<jiff::Timestamp>();
        let times = [time("start").unwrap(), time("summary").unwrap(), jiff::Timestamp::now()];
        assert!(times.is_sorted(), "{offset}: {times:?}");
    }
}

/// Signals past 32 are left out, because the C library keeps some of them for itself.
#[test]
fn the_command_inherits_ignored_and_blocked_signals_and_closed_streams() {
    let seen = |setup: &str, wrapper: &str| {
        let script = format!(
            "exec <&-; env {setup} {wrapper} grep -E 'Sig(Blk|Ign)' /proc/self/status | cut -c17-; \
             env {setup} {wrapper} cat /proc/self/limits; {wrapper} ls -l /proc/self/fd/0 | wc -l"
        );
        String::from_utf8(Command::new("sh").args(["-c", &script]).output().unwrap().stdout)
    };
    for setup in ["--ignore-signal=PIPE", "--ignore-signal=CHLD,HUP", "--block-signal=CHLD,TERM"] {
        let direct = seen(setup, "").unwrap();
        assert!(direct.contains("Max open files"), "{direct}");
        let wrapper = format!("{} run --", procfreq_path().display());
        assert_eq!(seen(setup, &wrapper).unwrap(), direct, "{setup}");
    }
}

#[test]
fn the_interrupt_key_ends_a_series_and_its_report_is_still_written() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("log");
    let mut command = procfreq(&["run", "--repeat", "3", "-o", file.to_str().unwrap()]);
    let mut terminal = give_terminal(command.args(["--", "sh", "-c", "echo; exec sleep 5"]));
    let mut child = command.spawn().unwrap();
    terminal.read_exact(&mut [0]).unwrap();
    terminal.write_all(b"\x03").unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGINT));
    let recording = Recording::parse(&fs::read_to_string(file).unwrap());
    assert_eq!(recording.one("command").int("signal"), 2);
}
