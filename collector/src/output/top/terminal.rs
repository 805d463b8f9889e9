//! Owns the terminal, and runs the view until the user or a signal ends it.

use std::io::{self, IsTerminal, Stdout};
use std::mem::ManuallyDrop;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::{Context, Result};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::terminal::{
    Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode, enable_raw_mode,
};
use ratatui::crossterm::{cursor, event, execute};

use super::keys::{Request, press};
use super::screen;
use super::timeline::{Moment, Recording};
use super::view::{Options, View};
use crate::system::signals::{
    self, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, Signals,
};
use crate::system::stdio::{Blocking, stdout};

/// How long a seek may keep keys waiting.
const PATIENCE: Duration = Duration::from_millis(100);
/// A recording plays at its own pace, within these bounds.
const PACE: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(1));
/// How long after a signal the process ends, whatever it is waiting for.
const LAST_RESORT: Duration = Duration::from_secs(15);
/// Events that can wait for a slow terminal.
const BACKLOG: usize = 16;

enum Event {
    Key(event::KeyEvent),
    Request(Request),
    Moment(Box<Moment>),
}

/// Where the view's intervals, keys and signals arrive.
pub struct Inbox {
    sender: SyncSender<Event>,
    events: Receiver<Event>,
}

/// Hands live intervals to the view, from another thread.
#[derive(Clone)]
pub struct Feed(SyncSender<Event>);

impl Feed {
    /// Never waits: a terminal that is stuck misses intervals, and a recording does not.
    pub fn offer(&self, moment: Moment) {
        let _ = self.0.try_send(Event::Moment(Box::new(moment)));
    }

    /// Ends the view, because no more intervals will come.
    pub fn end(&self) {
        let _ = self.0.send(Event::Request(Request::Quit));
    }
}

impl Default for Inbox {
    fn default() -> Self {
        let (sender, events) = sync_channel(BACKLOG);
        Self { sender, events }
    }
}

impl Inbox {
    pub fn feed(&self) -> Feed {
        Feed(self.sender.clone())
    }

    fn forward_signals(&self) -> io::Result<()> {
        let caught = Signals::catch(&[SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT])?;
        let sender = self.sender.clone();
        caught.for_each(move |signal| {
            let request = match signal {
                SIGTSTP => Request::Suspend,
                SIGCONT => Request::Repaint,
                _ => Request::Quit,
            };
            if request == Request::Quit {
                // The view cannot act on a signal while it writes to a terminal that is stuck.
                thread::spawn(move || {
                    thread::sleep(LAST_RESORT);
                    let _ = disable_raw_mode();
                    signals::act_by_default(signal)
                });
            }
            let _ = sender.send(Event::Request(request));
        })
    }

    fn forward_keys(&self) -> io::Result<()> {
        let sender = self.sender.clone();
        thread::Builder::new().name("procfreq-keys".into()).spawn(move || {
            let translate = |input| match input {
                event::Event::Key(key) => Some(Event::Key(key)),
                event::Event::Resize(..) => Some(Event::Request(Request::Repaint)),
                _ => None,
            };
            // Reading fails when the terminal has hung up.
            let inputs = std::iter::from_fn(|| event::read().ok()).filter_map(translate);
            inputs.chain([Event::Request(Request::Quit)]).try_for_each(|event| sender.send(event))
        })?;
        Ok(())
    }
}

/// Shows `recording`, or else what the inbox's feed offers, until the user quits.
pub fn show(options: Options, inbox: Inbox, recording: Option<Recording>) -> Result<()> {
    inbox.forward_signals()?;
    let report_panic = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        leave();
        report_panic(panic);
    }));
    let outcome = enter().context("cannot set up the terminal").and_then(|()| {
        inbox.forward_keys()?;
        run(View::new(options, recording.is_none()), &inbox.events, recording)
    });
    // After a hangup drawing fails, and there is nobody to tell.
    let has_hung_up = !io::stdout().is_terminal();
    leave();
    if has_hung_up { Ok(()) } else { outcome }
}

fn enter() -> io::Result<()> {
    enable_raw_mode()?;
    execute!(stdout(), EnterAlternateScreen, Clear(ClearType::All))
}

fn leave() {
    let _ = execute!(stdout(), LeaveAlternateScreen, cursor::Show);
    let _ = disable_raw_mode();
}

fn run(mut view: View, events: &Receiver<Event>, mut recording: Option<Recording>) -> Result<()> {
    let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    // Dropping it would print, and so panic, if the terminal has hung up.
    let mut terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(stdout()))?);
    let mut shown_at = Instant::now();
    loop {
        let mut wait = Duration::MAX;
        if let Some(recording) = &mut recording {
            let length = view.timeline.current().map(|moment| moment.interval.interval_ns);
            let pace = Duration::from(length.unwrap_or_default()).clamp(PACE.0, PACE.1);
            if view.is_paused || shown_at.elapsed() >= pace {
                view.timeline.cursor =
                    view.timeline.cursor.saturating_add((!view.is_paused).into());
                shown_at = Instant::now();
            }
            let has_arrived = recording.seek(&mut view.timeline, PATIENCE)?;
            view.is_paused |= view.timeline.total == Some(view.timeline.cursor.saturating_add(1));
            if !has_arrived {
                wait = Duration::ZERO;
            } else if !view.is_paused {
                wait = pace.saturating_sub(shown_at.elapsed());
            }
        }
        terminal.draw(|frame| screen::draw(&mut view, frame.buffer_mut(), has_colour))?;

        let was_paused = view.is_paused;
        let mut next = events.recv_timeout(wait).ok();
        // Intervals that have piled up share one drawing. A key acts on what was drawn.
        while let Some(Event::Moment(moment)) = next {
            view.receive(*moment);
            next = events.try_recv().ok();
        }
        let request = match next {
            Some(Event::Key(key)) => {
                view.refresh();
                press(&mut view, key)
            }
            Some(Event::Request(request)) => Some(request),
            Some(Event::Moment(_)) | None => None,
        };
        if was_paused {
            shown_at = Instant::now();
        }
        match request {
            Some(Request::Quit) => return Ok(()),
            Some(Request::Suspend) => {
                leave();
                signals::raise(SIGSTOP)?;
                enter()?;
                repaint(&mut terminal)?;
            }
            Some(Request::Repaint) => repaint(&mut terminal)?,
            None => {}
        }
    }
}

/// Makes the next drawing a whole one.
fn repaint(terminal: &mut Terminal<CrosstermBackend<Blocking<Stdout>>>) -> io::Result<()> {
    // The buffer that is compared with becomes blank, like the screen.
    terminal.swap_buffers();
    execute!(stdout(), Clear(ClearType::All))
}
