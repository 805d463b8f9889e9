//! What each key does. They follow htop's where it has one for the same job.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::pages::Page;
use super::view::View;
use crate::output::columns::Column;
use crate::record::RowKind;

const MAX_SEARCH_BYTES: usize = 256;

pub const HELP: &[(&str, &str)] = &[
    ("Up Down PgUp PgDn", "Select a row, and follow it from then on"),
    ("Home End", "The first row, whichever that is; the last row"),
    ("Tab, H", "Processes, threads or cgroups; threads on or off"),
    ("< > F6, I", "Sort by the previous or next column; invert"),
    ("P M W N", "Sort by run time, MHz, wait or PID"),
    ("/ \\ F3 F4, Esc", "Filter by name, cgroup, pod or PID; clear it"),
    ("Space Z", "Pause or go on. Collection and recording never pause"),
    ("Left Right, [ ]", "One interval back or on; 60 of them"),
    ("{ }", "The first interval; the last"),
    ("Enter", "Hide or show the detail pane"),
    ("w", "Why: where the row's time went, and whom it waited for"),
    ("f, 1", "Findings, notices and what is not measured; all CPUs"),
    ("? h F1, q F10", "This help; quit"),
];

/// What a key asks of the terminal.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Quit,
    Suspend,
    Repaint,
}

pub fn press(view: &mut View, key: KeyEvent) -> Option<Request> {
    if key.modifiers.contains(KeyModifiers::CONTROL) {
        return match key.code {
            KeyCode::Char('c') => Some(Request::Quit),
            KeyCode::Char('z') => Some(Request::Suspend),
            KeyCode::Char('l') => Some(Request::Repaint),
            // Some terminals send this for Backspace.
            KeyCode::Char('h') => press(view, KeyCode::Backspace.into()),
            _ => None,
        };
    }
    let is_taken = match view.page {
        Some(_) => on_page(view, key.code),
        None => view.is_typing && while_typing(view, key.code),
    };
    if is_taken { None } else { on_table(view, key.code) }
}

/// How many lines a key moves by.
fn motion(view: &View, key: KeyCode) -> Option<isize> {
    let page = view.layout.lines.max(1) as isize;
    Some(match key {
        KeyCode::Up => -1,
        KeyCode::Down => 1,
        KeyCode::PageUp => -page,
        KeyCode::PageDown => page,
        KeyCode::Home => isize::MIN,
        KeyCode::End => isize::MAX,
        _ => return None,
    })
}

/// How many intervals a key moves by.
fn travel(key: KeyCode) -> Option<isize> {
    Some(match key {
        KeyCode::Left => -1,
        KeyCode::Right => 1,
        KeyCode::Char('[') => -60,
        KeyCode::Char(']') => 60,
        KeyCode::Char('{') => isize::MIN,
        KeyCode::Char('}') => isize::MAX,
        _ => return None,
    })
}

fn on_page(view: &mut View, key: KeyCode) -> bool {
    if travel(key).is_some() || matches!(key, KeyCode::Char(' ' | 'Z') | KeyCode::F(10)) {
        return false;
    }
    match motion(view, key) {
        Some(lines) => view.page_scroll = view.page_scroll.saturating_add_signed(lines),
        None => (view.page, view.page_scroll) = (None, 0),
    }
    true
}

fn while_typing(view: &mut View, key: KeyCode) -> bool {
    match key {
        KeyCode::Char(c) if view.search.len() < MAX_SEARCH_BYTES => view.search.push(c),
        KeyCode::Char(_) => {}
        KeyCode::Backspace => drop(view.search.pop()),
        KeyCode::Enter => {
            view.is_typing = false;
            return true;
        }
        _ => return false,
    }
    view.followed = None;
    true
}

fn on_table(view: &mut View, key: KeyCode) -> Option<Request> {
    use KeyCode::{BackTab, Char, Enter, Esc, F, Home, Tab};
    match key {
        Char('q') | F(10) => return Some(Request::Quit),
        Char('?' | 'h') | F(1) => view.page = Some(Page::Help),
        Char('f') => view.page = Some(Page::Findings),
        Char('w') => (view.followed, view.page) = (Some(view.subject()?.clone()), Some(Page::Why)),
        Char('1') => view.page = Some(Page::Cpus),
        Char('/' | '\\') | F(3 | 4) => view.is_typing = true,
        Esc => (view.is_typing, view.search, view.followed) = Default::default(),
        Home => view.followed = None,
        Enter => view.hides_detail ^= true,
        Char(' ' | 'Z') => view.toggle_pause(),
        Tab | BackTab => {
            let kind = view.options.kind;
            view.switch_to(neighbour(view.kinds(), |other| *other == kind, key == Tab)?);
        }
        Char('H') if view.options.kind == RowKind::Thread => view.switch_to(RowKind::Process),
        Char('H') => view.switch_to(RowKind::Thread),
        Char('I') => view.is_inverted ^= true,
        Char('P' | 'T') => sort_by(view, Column::find("run_ns")),
        Char('M') => sort_by(view, Column::find("mhz")),
        Char('W') => sort_by(view, Column::find("cpu_wait_ns")),
        Char('N') => sort_by(view, Column::find("pid")),
        Char('<' | ',' | '>' | '.') | F(6) => {
            let sortable = view.layout.columns.iter().copied().filter(|c| c.is_sortable());
            let (sort, forwards) = (view.sort(), !matches!(key, Char('<' | ',')));
            sort_by(view, neighbour(sortable.collect(), |c| c.key == sort.key, forwards));
        }
        _ => match motion(view, key) {
            Some(lines) => view.move_selection(lines),
            None => view.step(travel(key)?),
        },
    }
    None
}

fn sort_by(view: &mut View, column: Option<&'static Column>) {
    (view.options.sort, view.is_inverted) = (column, false);
}

/// The item after or before the current one, in a ring.
fn neighbour<T: Copy>(ring: Vec<T>, is_current: impl Fn(&T) -> bool, forwards: bool) -> Option<T> {
    let place = ring.iter().position(is_current)?;
    Some(ring[(place + if forwards { 1 } else { ring.len() - 1 }) % ring.len()])
}
