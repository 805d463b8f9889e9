//! Runs a live measurement until it is over, a signal stops it, or its reader goes away.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::Builder;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::live::{self, Handle, Session, Step};
use crate::record::{Interval, Start};
use crate::system::hangup::Hangups;
use crate::system::reader::{LOOK_PERIOD, Patience, await_close};
use crate::system::signals::{SIGHUP, SIGINT, SIGTERM, Signals};
use crate::system::sink::Sink;

/// How long the last interval may take in all, on a host that hardly lets the collector run.
const LONGEST_END: Duration = Duration::from_secs(30);

/// Writes a measurement out. The sink is flushed after each call.
pub trait Printer: Send + 'static {
    /// Called once the eBPF programs are attached, and again for each new file after a rotation.
    fn start(&mut self, sink: &mut Sink, start: &Start) -> Result<()>;
    /// About a second of a longer interval, if the options ask for windows.
    fn window(&mut self, _window: &Interval) {}
    fn interval(&mut self, sink: &mut Sink, interval: Interval) -> Result<()>;
    fn last_interval(&mut self, sink: &mut Sink, interval: Interval) -> Result<()> {
        self.interval(sink, interval)
    }
    fn end(&mut self, _sink: &mut Sink) -> Result<()> {
        Ok(())
    }
}

/// SIGINT, SIGTERM and the closing of the terminal end the running interval early, and that is
/// written too. Any other SIGHUP reopens an output file; without one it ends the process as usual.
pub fn follow(options: live::Options, sink: Sink, printer: impl Printer) -> Result<()> {
    // Before the start, during which the terminal can be closed or the file rotated.
    let hangups = sink.path().map(|path| Arc::new(Hangups::new(path)));
    let caught: &[i32] =
        if hangups.is_some() { &[SIGINT, SIGTERM, SIGHUP] } else { &[SIGINT, SIGTERM] };
    let signals = Signals::catch(caught)?;

    let (end, ended) = mpsc::channel();
    let on_end = move || _ = end.send(());
    let writer = PrinterThread::spawn(
        Session::start(options)?,
        sink,
        hangups.clone(),
        printer,
        on_end.clone(),
    )?;
    signals.for_each(move |signal| {
        if !(signal == SIGHUP && hangups.as_deref().is_some_and(Hangups::is_rotation)) {
            on_end();
        }
    })?;
    ended.recv()?;
    writer.finish()
}

/// Writes block, so they get a thread that can be left behind.
pub struct PrinterThread {
    session: Handle,
    /// The output as it was opened.
    output: File,
    outcome: mpsc::Receiver<Result<()>>,
}

impl PrinterThread {
    /// Calls `on_end` when the measurement is over, writing has failed, or the reader has gone.
    pub fn spawn(
        session: Session,
        sink: Sink,
        hangups: Option<Arc<Hangups>>,
        printer: impl Printer,
        on_end: impl FnOnce() + Clone + Send + 'static,
    ) -> Result<Self> {
        let (report, outcome) = mpsc::channel();
        let end = move |outcome| {
            let _ = report.send(outcome);
            on_end();
        };
        let kind = sink.file().metadata()?.file_type();
        let writer = Self { session: session.handle(), output: sink.file().try_clone()?, outcome };
        if kind.is_fifo() {
            let (pipe, end) = (sink.file().try_clone()?, end.clone());
            Builder::new()
                .name("procfreq-pipe".into())
                .spawn(move || end(await_close(&pipe).map_err(Into::into)))?;
        }
        Builder::new().name("procfreq-write".into()).spawn(move || {
            live::raise_priority();
            end(write_all(session, sink, printer, hangups.as_deref()));
        })?;
        Ok(writer)
    }

    /// Ends the measurement, and waits a limited time for its last interval to be written.
    pub fn finish(self) -> Result<()> {
        self.session.stop();
        let (stopped_at, mut patience) = (Instant::now(), Patience::new(self.output));
        while stopped_at.elapsed() < LONGEST_END {
            match self.outcome.recv_timeout(LOOK_PERIOD) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Disconnected) => bail!("the writer ended early"),
                Err(RecvTimeoutError::Timeout) if patience.is_over() => return Ok(()),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
        bail!("the last interval was not written in {LONGEST_END:?}")
    }
}

fn write_all(
    mut session: Session,
    mut sink: Sink,
    mut printer: impl Printer,
    hangups: Option<&Hangups>,
) -> Result<()> {
    printer.start(&mut sink, session.start_record())?;
    sink.flush()?;
    // Fails only if systemd has gone, and then nobody waits for it.
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
    while let Some(step) = session.next_step()? {
        let interval = match step {
            Step::Interval(interval) => interval,
            Step::Window(window) => {
                printer.window(&window);
                continue;
            }
        };
        let is_new_file = match hangups {
            Some(hangups) => hangups.follow_rotation(&mut sink)?,
            None => sink.is_replaced() && sink.reopen()?,
        };
        if is_new_file {
            printer.start(&mut sink, session.start_record())?;
        }
        match session.is_over() {
            true => printer.last_interval(&mut sink, interval)?,
            false => printer.interval(&mut sink, interval)?,
        }
        sink.flush()?;
    }
    printer.end(&mut sink)?;
    Ok(sink.flush()?)
}
