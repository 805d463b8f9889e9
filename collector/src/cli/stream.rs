//! Runs a live measurement until it is over, a signal stops it, or its reader goes away.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileTypeExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{SignalKind, signal};

use crate::live::{self, Session};
use crate::record::{Interval, Start};
use crate::system::sink::Sink;

/// How long a stream gets to take the last interval. Its reader may be stuck for good.
const STREAM_GRACE: Duration = Duration::from_secs(2);
const FILE_GRACE: Duration = Duration::from_secs(30);

/// Writes a measurement out. The sink is flushed after each call.
pub trait Printer: Send + 'static {
    /// Called once the probes are attached, and again for each new file after a rotation.
    fn start(&mut self, sink: &mut Sink, start: &Start) -> Result<()>;
    fn interval(&mut self, sink: &mut Sink, interval: Interval) -> Result<()>;
    fn end(&mut self, _sink: &mut Sink) -> Result<()> {
        Ok(())
    }
}

/// SIGINT and SIGTERM end the running interval early, and that is written too.
/// SIGHUP reopens an output file; without one it ends the process as usual.
pub fn follow(options: live::Options, sink: Sink, printer: impl Printer) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut hangup = sink.has_path().then(|| signal(SignalKind::hangup())).transpose()?;
        let grace = if sink.has_path() { FILE_GRACE } else { STREAM_GRACE };
        let pipe = watch_pipe(sink.file())?;

        let session = Session::start(options)?;
        let (handle, must_reopen) = (session.handle(), Arc::new(AtomicBool::new(false)));
        let (report, mut outcome) = tokio::sync::oneshot::channel();
        spawn_writer(session, sink, printer, must_reopen.clone(), |outcome| drop(report.send(outcome)))?;

        let mut is_stopping = false;
        loop {
            tokio::select! {
                outcome = &mut outcome => return outcome.context("the writer ended early")?,
                Some(_) = async { Some(pipe.as_ref()?.ready(Interest::ERROR).await) } => return Ok(()),
                Some(()) = async { hangup.as_mut()?.recv().await } => must_reopen.store(true, Ordering::Relaxed),
                () = tokio::time::sleep(grace), if is_stopping => {
                    // A stream's reader may be stderr's too, and then a message would hang.
                    ensure!(hangup.is_none(), "the output file did not take the last interval in {grace:?}");
                    return Ok(());
                }
                _ = async { tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} } } => {
                    is_stopping = true;
                    handle.stop();
                }
            }
        }
    })
}

/// A pipe reports the loss of its reader at once, long before the next write would.
fn watch_pipe(file: &File) -> Result<Option<AsyncFd<File>>> {
    if !file.metadata()?.file_type().is_fifo() {
        return Ok(None);
    }
    // SAFETY: a `File` owns its descriptor, and keeps it until it is dropped.
    Ok(Some(unsafe { AsyncFd::register_with_interest(file.try_clone()?, Interest::ERROR) }?))
}

/// Writes block, so they get a thread that can be left behind. It calls `report` as it ends.
pub fn spawn_writer(
    session: Session,
    sink: Sink,
    printer: impl Printer,
    must_reopen: Arc<AtomicBool>,
    report: impl FnOnce(Result<()>) + Send + 'static,
) -> Result<()> {
    std::thread::Builder::new().name("procfreq-write".into()).spawn(move || {
        live::raise_priority();
        report(write_all(session, sink, printer, &must_reopen));
    })?;
    Ok(())
}

fn write_all(
    mut session: Session,
    mut sink: Sink,
    mut printer: impl Printer,
    must_reopen: &AtomicBool,
) -> Result<()> {
    printer.start(&mut sink, session.start_record())?;
    sink.flush()?;
    // Fails only if systemd has gone, and then nobody waits for it.
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
    while let Some(interval) = session.next_interval()? {
        if (must_reopen.swap(false, Ordering::Relaxed) || sink.is_replaced()) && sink.reopen()? {
            printer.start(&mut sink, session.start_record())?;
        }
        printer.interval(&mut sink, interval)?;
        sink.flush()?;
    }
    printer.end(&mut sink)?;
    Ok(sink.flush()?)
}
