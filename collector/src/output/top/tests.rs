//! Whole screens, from made-up records. `INSTA_UPDATE=always cargo test` renews the snapshots.

use std::sync::Arc;

use proptest::prelude::*;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::KeyCode::{self, Char, Down, End, Enter, Esc, Left, Tab};
use ratatui::layout::Rect;
use ratatui::style::Color;

use super::keys::{Request, press};
use super::screen::draw;
use super::timeline::Moment;
use super::view::{Options, View};
use crate::record::{
    CgroupKeys, Cpu, EndedBy, Finding, FindingKind, Frequency, Interval, MhzSource, Notice, Origin,
    Reason, Row, RowKind, Start, Summary, Usage, Wait,
};
use crate::units::{CpuId, Cycles, Nanos};

const HOSTILE: &str = "\x1b[2J\"a'\nb";

fn ms(ms: u64) -> Nanos {
    Nanos(ms * 1_000_000)
}

fn frequency(mhz: u64, time: Nanos) -> Frequency {
    let cycles = mhz * time.0 / 1000;
    Frequency::new(Some(MhzSource::Aperf), Cycles(cycles), Cycles(cycles / 200), time)
}

fn row(pid: u32, comm: &str, cgroup: &str, mhz: u64, run: u64, wait: u64) -> Row {
    let usage = Usage {
        frequency: frequency(mhz, ms(run)),
        run_ns: Some(ms(run)),
        runq_ns: Some(ms(wait)),
        runq_wake_ns: Some(Nanos::ZERO),
        sleep_ns: [(Reason::Socket, ms(1000 - run - wait))].into(),
        runq_max_ns: Some(ms(wait.min(4))),
        blocked_ns: Some(Nanos::ZERO),
        idle_ns: Some(ms(1000 - run - wait)),
        switches: Some(wait + 12),
        top_cpu: Some(CpuId(0)),
        runq_cpu: Some(CpuId(0)),
        wakeups: Some(12),
        wakeups_timer: Some(7),
        wakeups_irq: Some(1),
        wakeups_task: Some(4),
        mhz_hist: [(mhz as u32 / 100 * 100, ms(run))].into(),
        ..Usage::default()
    };
    let cgroup = Arc::new(CgroupKeys { cgroup: Some(cgroup.into()), ..CgroupKeys::default() });
    Row { pid: Some(pid), comm: Some(comm.into()), cgroup, usage, ..Row::default() }
}

/// From the 13th second on, a backup shares CPU 0 with a database, and the clock falls.
fn moment(seq: u64, cpus: u32) -> Moment {
    let (mhz, shared) = if seq > 12 { (3400 - (seq - 12) * 60, 400) } else { (3400, 0) };
    let mut processes = vec![
        row(812, "postgres", "/system.slice/postgresql.service", mhz, 900 - shared, shared),
        row(4_100_200, HOSTILE, &format!("/user.slice/{HOSTILE}"), 2800, 20, 1),
        row(77, "日本語の名", "/", 1200, 3, 0),
    ];
    processes.extend((shared > 0).then(|| row(9001, "backup", "/cron", mhz, 450, 500)));
    let waited = |reason, time: u64, on: &Row| Wait {
        pid: Some(812),
        comm: processes[0].comm.clone(),
        cgroup: processes[0].cgroup.cgroup.clone(),
        reason,
        syscall: reason.is_sleep().then(|| "recvfrom".into()),
        cpu: (!reason.is_sleep()).then_some(CpuId(0)),
        on: Some(EndedBy::Task),
        on_pid: on.pid,
        on_comm: on.comm.clone(),
        on_cgroup: on.cgroup.cgroup.clone(),
        wait_ns: ms(time),
        waits: time / 4,
        wait_max_ns: ms(4),
        ..Wait::default()
    };
    let mut waits = vec![waited(Reason::Socket, 100, &processes[1])];
    waits.extend(processes.get(3).map(|backup| waited(Reason::Cpu, shared, backup)));
    let thread = |row: &Row| Row { tid: row.pid, ..row.clone() };
    let cgroup = |row: &Row| Row { pid: None, comm: None, ..row.clone() };
    let cpu = |n: u32| {
        let busy = ms(if n == 0 { 973 } else { u64::from(n * 137 % 1000) });
        Cpu {
            cpu: CpuId(n),
            busy_ns: Some(busy),
            idle_ns: Some(ms(1000) - busy),
            frequency: frequency(mhz - u64::from(n % 5) * 400, busy),
            ..Cpu::default()
        }
    };
    let cpus: Vec<Cpu> = (0..cpus).map(cpu).collect();
    let interval = Interval {
        seq,
        ts: format!("2026-03-01T08:15:{seq:02}.000Z").parse().unwrap(),
        interval_ns: ms(1000),
        rows: [
            (RowKind::Thread, processes.iter().map(thread).collect()),
            (RowKind::Cgroup, processes.iter().map(cgroup).collect()),
            (RowKind::Process, processes),
        ]
        .into(),
        summary: Summary {
            capacity_ns: ms(1000 * cpus.len() as u64),
            idle_ns: cpus.iter().filter_map(|cpu| cpu.idle_ns).sum(),
            frequency: frequency(mhz, ms(1000)),
            ..Summary::default()
        },
        cpus,
        waits,
        notices: Vec::from_iter(
            (seq == 3).then(|| Notice::new("cpu_offline", "CPU 4 went offline")),
        ),
        ..Interval::default()
    };
    let unavailable = [("energy".into(), "this host has no powercap driver".into())].into();
    Moment {
        origin: Arc::new(Origin { hostname: "db-7".into(), ..Origin::default() }),
        start: Arc::new(Start { unavailable, ..Start::default() }),
        interval,
    }
}

fn live(cpus: u32) -> View {
    let mut view = View::new(Options::default(), true);
    (1..=24).for_each(|seq| view.receive(moment(seq, cpus)));
    view
}

fn finding() -> Finding {
    Finding {
        evidence: None,
        quota_cgroup: None,
        program: None,
        processes: None,
        began_at: None,
        ended_at: None,
        culprit_program: None,
        kind: FindingKind::CpuContention,
        cost_ns: ms(4000),
        message: "postgres (pid 812) waited 4.00s for CPU 0 and ran 5.00s, while backup (pid 9001) held that CPU.".into(),
        pid: Some(812),
        comm: Some("postgres".into()),
        cgroup: None,
        culprit_pid: Some(9001),
        culprit_comm: Some("backup".into()),
    }
}

/// Presses some keys, and returns the screen after the last.
fn after(view: &mut View, keys: &[KeyCode], size: (u16, u16)) -> Buffer {
    let mut screen = Buffer::empty(Rect::new(0, 0, size.0, size.1));
    for key in [KeyCode::Null].iter().chain(keys) {
        press(view, (*key).into());
        // The snapshots are of the layout, and should outlast a change in the wording of findings.
        view.findings = Some((view.timeline.position(), vec![finding()]));
        screen.reset();
        draw(view, &mut screen, true);
    }
    screen
}

/// A wide character is followed by the cell that it covers.
fn text(screen: &Buffer) -> String {
    let lines = screen.content.chunks(screen.area.width.max(1).into());
    let line =
        |cells: &[ratatui::buffer::Cell]| String::from_iter(cells.iter().map(|c| c.symbol()));
    lines.map(|cells| line(cells).trim_end().to_owned() + "\n").collect()
}

#[test]
fn screens() {
    let screens: [(&str, u32, &[KeyCode], _); 10] = [
        ("processes", 4, &[], (80, 24)),
        ("threads_by_mhz_inverted", 4, &[Tab, Char('M'), Char('I'), Enter], (80, 12)),
        ("cgroups_paused", 4, &[Tab, Tab, Left, Down], (80, 24)),
        ("filter", 4, &[Char('/'), Char('P'), Char('o')], (80, 16)),
        ("help", 4, &[Char('?')], (80, 24)),
        ("findings", 4, &[Char('f')], (80, 24)),
        ("cpus", 6, &[Char('1')], (80, 14)),
        ("wide_with_32_cpus", 32, &[], (140, 36)),
        ("192_cpus", 192, &[Enter], (80, 24)),
        ("tiny", 4, &[], (40, 10)),
    ];
    for (name, cpus, keys, size) in screens {
        let screen = text(&after(&mut live(cpus), keys, size));
        insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
            insta::assert_snapshot!(name, screen);
        });
    }
}

#[test]
fn findings_are_those_of_the_intervals_on_screen() {
    let mut view = live(2);
    view.refresh();
    assert!(view.findings().iter().any(|f| (f.pid, f.culprit_pid) == (Some(812), Some(9001))));
    view.step(-12);
    view.refresh();
    assert_eq!(view.findings(), []);
}

#[test]
fn the_selection_follows_its_process() {
    let mut view = live(2);
    after(&mut view, &[Down, Char('N')], (80, 24));
    assert_eq!(view.rows()[view.selected().unwrap()].pid, Some(9001));
    let before_it_began = text(&after(&mut view, &[Char('{')], (80, 24)));
    assert!(before_it_began.contains("No row in this interval"), "{before_it_began}");
}

/// The screen at 80×24 for one interval that `change` has altered.
fn screen_of(change: impl FnOnce(&mut Interval), keys: &[KeyCode]) -> String {
    let (mut view, mut moment) = (View::new(Options::default(), true), moment(1, 2));
    change(&mut moment.interval);
    view.receive(moment);
    text(&after(&mut view, keys, (80, 24)))
}

fn processes(interval: &mut Interval) -> &mut Vec<Row> {
    interval.rows.get_mut(&RowKind::Process).unwrap()
}

#[test]
fn an_idle_cpu_that_wakes_is_not_shown_as_a_wait() {
    let waking = |interval: &mut Interval| {
        let usage = &mut processes(interval)[0].usage;
        (usage.run_ns, usage.runq_ns, usage.runq_wake_ns) =
            (Some(ms(300)), Some(ms(600)), Some(ms(600)));
    };
    let screen = screen_of(waking, &[]);
    assert!(screen.contains("run 30.0%  wait 0.0%  CPU waking 60.0%"), "{screen}");
    assert!(screen.lines().any(|line| line.starts_with("wait ") && line.contains('▁')), "{screen}");
    assert_eq!(screen.matches("60.0").count(), 1, "{screen}");
}

#[test]
fn the_selection_passes_a_process_with_rows_in_two_cgroups() {
    let split = |interval: &mut Interval| {
        let extra = row(812, "postgres", "/other", 3000, 100, 0);
        processes(interval).push(Row { other_cgroup: Some(true), ..extra });
    };
    assert!(screen_of(split, &[Down]).contains("in /other ─"));
    assert!(screen_of(split, &[Down, Down]).contains("\n 4100200 "));
}

#[test]
fn why_stays_with_its_row_through_time() {
    let mut view = live(2);
    let screen = text(&after(&mut view, &[Char('w')], (80, 24)));
    assert!(screen.contains("postgres (pid 812)") && screen.contains("behind backup"), "{screen}");
    let closing = screen.split_once("\nOver ").unwrap().1.split("\n\n").next().unwrap();
    assert!(closing.ends_with('.'), "{screen}");
    let screen = text(&after(&mut view, &[Esc, Down, Char('w'), Char('{')], (80, 24)));
    assert!(screen.contains("no process with the ID 9001"), "{screen}");
}

#[test]
fn a_replay_of_cgroups_shows_the_findings_that_were_recorded() {
    let (mut view, mut moment) = (View::new(Options::default(), false), moment(1, 2));
    moment.start = Arc::new(Start { findings: true, ..Start::default() });
    moment.interval.rows.retain(|kind, _| kind.is_group());
    moment.interval.findings.push(finding());
    view.receive(moment);
    view.refresh();
    assert_eq!(view.findings(), [finding()]);
}

#[test]
fn a_pause_holds_the_screen_and_not_the_collection() {
    let mut view = live(2);
    after(&mut view, &[Char(' ')], (80, 24));
    view.receive(moment(25, 2));
    assert!(text(&after(&mut view, &[], (80, 24))).contains("08:15:24Z"));
    assert!(text(&after(&mut view, &[Char(' ')], (80, 24))).contains("08:15:25Z"));
}

#[test]
fn q_is_text_in_the_filter_and_quits_outside_it() {
    let mut view = live(2);
    let requests = [Char('/'), Char('q'), Esc, Char('q')].map(|key| press(&mut view, key.into()));
    assert_eq!(requests, [None, None, None, Some(Request::Quit)]);
}

#[test]
fn without_colour_only_the_colours_change() {
    let mut view = live(2);
    let coloured = after(&mut view, &[], (80, 24));
    let mut bare = Buffer::empty(coloured.area);
    draw(&mut view, &mut bare, false);
    assert!(bare.content.iter().all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset)));
    assert_eq!(text(&bare), text(&coloured));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, ..crate::testing::seeded() })]

    #[test]
    fn at_80_columns_the_headline_keeps_its_culprit(victim in "[a-z日 ]{1,90}", culprit in "[A-Z]{1,20}", more in 0..30usize) {
        let finding = Finding {
            message: format!("{victim} waited for a long time, and for all that time it was behind {culprit} (pid 4100200)."),
            comm: Some(victim),
            culprit_comm: Some(culprit.clone()),
            culprit_pid: Some(4_100_200),
            ..finding()
        };
        let line = super::headline::line(&[], &vec![finding; more + 1], 80).unwrap();
        prop_assert!(unicode_width::UnicodeWidthStr::width(&*line) <= 80, "{}", line);
        prop_assert!(line.ends_with(&format!(" {culprit} (pid 4100200)")), "{}", line);
    }

    #[test]
    fn no_size_or_key_panics_or_lets_a_control_character_out(
        size in (0..130u16, 0..40u16),
        cpus in prop::sample::select(vec![0, 1, 7, 40, 300]),
        keys in prop::collection::vec(prop::sample::select(Vec::from_iter(
            "?fw1/ HIPMN<>[]{}\x1b".chars().map(Char).chain([Down, End, Enter, Esc, Left, Tab])
        )), 0..8),
    ) {
        let screen = after(&mut live(cpus), &keys, size);
        prop_assert!(!screen.content.iter().any(|cell| cell.symbol().contains(char::is_control)));
    }
}
