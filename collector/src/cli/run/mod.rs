//! `procfreq run`.

mod writer;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};

use self::writer::Writer;
use super::measure::{MeasureOptions, parse_interval};
use super::options::{OutputOptions, RowOptions};
use super::{BadUsage, say};
use crate::kernel::Zones;
use crate::live::{self, Conclusion, Session};
use crate::record::{Command, Notice, RowKind, Usage};
use crate::system::child::{Ended, Launcher};
use crate::system::reader::Patience;
use crate::system::signals::{self, SIGINT};
use crate::system::zone_file::ZoneFile;

#[derive(clap::Args, Debug)]
#[command(mut_arg("pid", |arg| arg.hide(true)))]
pub struct Args {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    /// Run it N times, so that `report --baseline` knows the spread. A failure ends the series
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Also write intervals of this length while it runs, for `top` and for charts
    #[arg(short, long, value_name = "TIME", value_parser = parse_interval)]
    interval: Option<Duration>,
    /// Observe zones on a kernel before 6.14 too, where that slows every system call of the host
    #[arg(long)]
    zones: bool,
    #[command(flatten)]
    rows: RowOptions,
    #[command(flatten)]
    output: OutputOptions,
    #[command(flatten)]
    measure: MeasureOptions,
}

/// Sets `status` to the command's as soon as that is known.
pub fn run(args: Args, status: &mut ExitCode) -> Result<()> {
    ensure!(
        args.rows.pid.is_empty(),
        BadUsage("--pid does not apply to `run`; use `procfreq watch --pid`".into())
    );
    let mut options = args.measure.live(&args.rows)?;
    let fields = args.output.fields.clone().unwrap_or_default();
    options.request.histogram = fields.names("mhz_hist");
    options.request.cmdline = fields.names("cmdline");
    options.request.zones = if args.zones { Zones::Always } else { Zones::IfFree };
    options.request.add_instructions()?;
    let mut writer = Writer::open(&args)?;
    (options.kinds, options.interval, options.only_tree) =
        (writer.kinds.clone(), args.interval, true);

    let mut launcher = Launcher::for_invoker();
    let mut session = Session::start(options)?;
    writer.set_start(session.start_record());
    for repetition in 1..=args.repeat {
        if repetition > 1 {
            session.begin_command()?;
        }
        // A full or read-only temporary folder must not keep the command from running.
        let zone_file = ZoneFile::new(launcher.uid());
        let environment = Vec::from_iter(zone_file.as_ref().map(ZoneFile::variable));
        let output = writer.output().try_clone()?;
        let (ended, followed) = follow(&mut session, &mut writer, || {
            let ended = launcher.run(&args.command, &environment)?;
            if ended.was_stopped {
                zone_file.iter().for_each(ZoneFile::unlink);
                Patience::new(output).exit_when_over(ended.code());
            }
            Ok(ended)
        });
        let ended = match ended {
            Ok(ended) => ended,
            Err(error) => {
                say(&format!("cannot run {}: {error}", args.command[0].display()));
                *status =
                    ExitCode::from(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
                return Ok(());
            }
        };
        *status = ExitCode::from(ended.code());
        followed?;

        let ledger = zone_file.and_then(|file| file.read());
        let no_file = ledger.as_ref().err().map(|error| {
            Notice::new(
                "zones_incomplete",
                format!("zones cannot be reported: {error}; set TMPDIR"),
            )
        });
        let mut conclusion = session.conclude(ended.real.into(), &ledger.unwrap_or_default())?;
        conclusion.interval.notices.extend(no_file);
        let command = describe(&args.command[0], &ended, &conclusion);
        writer.write_totals(conclusion, &command)?;
        if ended.was_interrupted && ended.status.signal() == Some(SIGINT) {
            // A shell stops its script only if the foreground process dies of the interrupt.
            signals::raise(SIGINT)?;
        }
        if !ended.status.success() || ended.was_stopped {
            break;
        }
    }
    Ok(())
}

/// Writes the intervals on a thread of their own, so that output that is stuck holds up neither the
/// command's signals nor the timing of its end.
fn follow(
    session: &mut Session,
    writer: &mut Writer,
    launch: impl FnOnce() -> io::Result<Ended>,
) -> (io::Result<Ended>, Result<()>) {
    let (handle, has_failed) = (session.handle(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        let follower = scope.spawn(|| {
            live::raise_priority();
            session.follow_command(|interval| match has_failed.load(Ordering::SeqCst) {
                true => Ok(()),
                false => writer.write_interval(interval),
            })
        });
        let ended = launch();
        has_failed.store(ended.is_err(), Ordering::SeqCst);
        handle.end_command(ended.as_ref().ok().map(|ended| ended.pid));
        (ended, follower.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn describe(program: &OsString, ended: &Ended, conclusion: &Conclusion) -> Command {
    let rows = conclusion.interval.rows(RowKind::Process);
    let processes = || rows.iter().filter(|row| row.in_tree && row.other_cgroup.is_none());
    let file_name = || Path::new(program).file_name().unwrap_or_default().to_string_lossy().into();
    Command {
        comm: (processes().find(|row| row.pid == Some(ended.pid)))
            .and_then(|row| row.comm.clone())
            .unwrap_or_else(file_name),
        exit_code: ended.status.code(),
        signal: ended.status.signal(),
        real_ns: ended.real.into(),
        processes: processes().count() as u64 + conclusion.exits_without_rows,
        wall: conclusion.wall.clone(),
        usage: Usage {
            user_ns: Some(ended.user.into()),
            sys_ns: Some(ended.sys.into()),
            ..conclusion.tree.clone()
        },
    }
}
