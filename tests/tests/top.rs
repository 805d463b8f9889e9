//! `procfreq top` on a pseudo-terminal, seen through a terminal emulator.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::num::NonZeroU16;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

use procfreq_tests::{Recording, Workload, give_terminal, last_cpu, procfreq, signal, sleep_ms};
use rustix::process::Signal;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

const HOSTILE: &str = "\x1b[2J\"a'\nb";
const HOSTILE_PLAIN: &str = r#"\u{1b}[2J"a'\nb"#;

struct Top {
    child: Child,
    /// The end that a terminal holds. `None` once it has hung up.
    terminal: Option<File>,
    emulator: vt100::Parser,
}

impl Top {
    fn start(command: &mut Command) -> Self {
        let terminal = give_terminal(command);
        rustix::fs::fcntl_setfl(&terminal, rustix::fs::OFlags::NONBLOCK).unwrap();
        tcsetwinsize(&terminal, size(80, 24)).unwrap();
        let child = command.spawn().unwrap();
        Self {
            child,
            terminal: Some(terminal),
            emulator: vt100::Parser::new(cells(24), cells(80), 0),
        }
    }

    fn terminal(&self) -> &File {
        self.terminal.as_ref().unwrap()
    }

    fn screen(&mut self) -> String {
        let mut bytes = Vec::new();
        // It ends with an error once there is nothing more to read.
        let _ = self.terminal.as_ref().map(|mut terminal| terminal.read_to_end(&mut bytes));
        self.emulator.process(&bytes);
        self.emulator.screen().contents()
    }

    #[track_caller]
    fn until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        for _ in 0..1500 {
            self.screen();
            if holds(self) {
                return;
            }
            sleep_ms(20);
        }
        panic!("waited in vain for {what}:\n{}", self.screen());
    }

    /// Types `keys`, and waits for `text`.
    #[track_caller]
    fn expect(&mut self, keys: &str, text: &str) {
        self.terminal().write_all(keys.as_bytes()).unwrap();
        self.until(text, |top| top.screen().contains(text));
    }

    /// Waits for the exit code, and checks that the terminal is as it was.
    #[track_caller]
    fn end(&mut self) -> Option<i32> {
        self.until("the end", |top| top.child.try_wait().unwrap().is_some());
        self.screen();
        if let Some(terminal) = &self.terminal {
            let screen = self.emulator.screen();
            assert!(!screen.alternate_screen() && !screen.hide_cursor());
            let modes = tcgetattr(terminal).unwrap().local_modes;
            assert!(modes.contains(LocalModes::ICANON | LocalModes::ECHO));
        }
        self.child.wait().unwrap().code()
    }

    fn has_colour(&self) -> bool {
        let mut cells = (0..24 * 80).filter_map(|n| self.emulator.screen().cell(n / 80, n % 80));
        cells.any(|cell| cell.fgcolor() != vt100::Color::Default)
    }
}

impl Drop for Top {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn cells(count: u16) -> NonZeroU16 {
    count.try_into().unwrap()
}

fn size(ws_col: u16, ws_row: u16) -> Winsize {
    Winsize { ws_col, ws_row, ws_xpixel: 0, ws_ypixel: 0 }
}

fn top(args: &[&str]) -> Command {
    let mut command = procfreq(&["top"]);
    command.args(args).env_remove("NO_COLOR");
    command
}

fn summaries(file: &Path) -> usize {
    fs::read_to_string(file).unwrap().matches(r#""type":"summary""#).count()
}

#[test]
fn what_it_shows_live_it_records_and_replays_without_root() {
    let spinner = Workload::start(&format!("spin 60000 name={HOSTILE}"));
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("top.jsonl");
    let mut live = Top::start(top(&["-i", "200ms", "-o"]).arg(&file));
    live.expect("", HOSTILE_PLAIN);
    assert!(live.has_colour());
    live.expect(&format!("/{}\r", spinner.pid()), "[Processes 1]");
    live.expect("\t", "[Threads 1]");
    live.expect(" ", "PAUSED");
    let paused_at = summaries(&file);
    live.until("the recording to go on", |_| summaries(&file) > paused_at + 2);
    live.expect("{", "PAUSED");
    live.expect("q", "");
    assert_eq!(live.end(), Some(0));

    let recording = Recording::parse(&fs::read_to_string(&file).unwrap());
    let count = recording.intervals().len();
    let row = recording.intervals()[1].process(spinner.pid());
    assert_eq!(row["comm"], HOSTILE);

    // The checkout may lie where other users cannot reach it.
    let program = folder.path().join("procfreq");
    fs::copy(procfreq_tests::procfreq_path(), &program).unwrap();
    for path in [folder.path(), &file, &program] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut command = Command::new(program);
    command.args(["top", "--pid", &spinner.pid().to_string()]).arg(&file);
    let mut replay = Top::start(command.uid(65534).env("NO_COLOR", "1"));
    replay.expect("", "REPLAY 1");
    replay.expect("}", &format!("REPLAY {count}/{count}"));
    replay.expect("{\x1b[C", "REPLAY 2/");
    replay.expect("", &format!("run {:.1}%", row.share("run_ns") * 100.0));
    replay.expect("", HOSTILE_PLAIN);
    assert!(!replay.has_colour());
    replay.expect(" ", &format!("REPLAY {count}/{count}"));
}

impl Top {
    /// Waits for a line that holds all of `texts`.
    #[track_caller]
    fn expect_line(&mut self, texts: &[&str]) {
        let holds = |line: &str| texts.iter().all(|text| line.contains(text));
        self.until(&texts.join(" and "), |top| top.screen().lines().any(holds));
    }
}

#[test]
fn the_pane_and_why_name_who_holds_the_cpu() {
    let cpu = last_cpu();
    let hog = Workload::start(&format!("spin 60000 cpu={cpu} name={HOSTILE}"));
    let victim = Workload::start(&format!("spin 60000 cpu={cpu} name=victim"));
    let hog = format!("{HOSTILE_PLAIN} (pid {})", hog.pid());
    let mut top = Top::start(&mut top(&["-i", "200ms", "--pid", &victim.pid().to_string()]));
    top.expect_line(&["waits ", &format!("waiting for CPU {cpu}, behind {hog}")]);
    top.until("the culprit in the headline", |top| {
        let screen = top.screen();
        let above_the_table = screen.split("[Processes").next().unwrap();
        above_the_table.lines().any(|line| line.starts_with("! ") && line.contains(&hog))
    });
    top.expect("w", "Esc back");
    top.expect_line(&[&format!("victim (pid {})", victim.pid()), "ran"]);
    top.expect_line(&["behind", &hog]);
}

#[test]
fn a_commands_intervals_replay_with_reasons_and_wakers() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let script = "(for n in $(seq 40); do sleep 0.03; echo; done) | cat";
    let mut run = procfreq(&["run", "-i", "200ms", "-o"]);
    assert!(
        run.arg(file.path()).args(["--", "bash", "-c", script]).output().unwrap().status.success()
    );

    let mut top = Top::start(top(&["--comm", "^cat$"]).arg(file.path()));
    top.expect("\x1b[C\x1b[C", "REPLAY 3");
    top.expect_line(&["sleep pipe "]);
    top.expect_line(&["waits ", "pipe (read), waiting for bash (pid "]);
    top.expect("w", "Esc back");
    top.expect_line(&["pipe (read), waiting for bash (pid "]);
}

#[test]
fn it_follows_the_terminals_size() {
    let mut top = Top::start(&mut top(&["-i", "200ms"]));
    top.expect("", "woken");
    top.emulator.screen_mut().set_size(cells(12), cells(140));
    tcsetwinsize(top.terminal(), size(140, 12)).unwrap();
    top.until("more columns and no detail pane", |top| {
        top.screen().contains("WAKE") && !top.screen().contains("woken")
    });
}

#[test]
fn every_way_out_restores_the_terminal_and_finishes_the_recording() {
    let ways: [fn(&mut Top); 5] = [
        |top| top.expect("\x03", ""),
        |top| signal(top.child.id(), Signal::TERM),
        |top| signal(top.child.id(), Signal::INT),
        |top| signal(top.child.id(), Signal::QUIT),
        |top| top.terminal = None,
    ];
    for way in ways {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut top = Top::start(top(&["-i", "1h", "-o"]).arg(file.path()));
        top.expect("", "LIVE");
        way(&mut top);
        assert_eq!((top.end(), summaries(file.path())), (Some(0), 1));
    }
}

#[test]
fn a_terminal_that_is_not_read_does_not_hold_up_the_recording() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut top = Top::start(top(&["-i", "20ms", "-n", "60", "-o"]).arg(file.path()));
    top.expect("", "LIVE");
    let line = ioctl_tiocgptpeer(top.terminal(), OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    rustix::termios::tcflow(&line, rustix::termios::Action::OOff).unwrap();
    top.until("all intervals", |_| summaries(file.path()) == 60);
    rustix::termios::tcflow(&line, rustix::termios::Action::OOn).unwrap();
    assert_eq!(top.end(), Some(0));
}

#[test]
fn what_it_cannot_show_it_refuses_with_the_cause() {
    let output = top(&[]).output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
    let empty = tempfile::NamedTempFile::new().unwrap();
    let empty = empty.path().to_str().unwrap();
    let cases: [(&[&str], _, _); 6] = [
        (&[empty], 1, "has no records"),
        (&["/no/such"], 1, "cannot open"),
        (&["-"], 1, "not a file"),
        (&[empty, "-i1"], 2, "cannot be used"),
        (&["-o", "-"], 2, "give -o a file"),
        (&["-o", "/dev/full"], 1, "No space"),
    ];
    for (args, code, cause) in cases {
        let mut top = Top::start(&mut top(args));
        assert_eq!(top.end(), Some(code), "{args:?}");
        top.expect("", cause);
    }
}
