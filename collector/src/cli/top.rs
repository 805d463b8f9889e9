//! `procfreq top`.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::measure::{MeasureOptions, TimingOptions};
use super::options::RowOptions;
use super::stream::{Printer, PrinterThread};
use super::{BadUsage, say};
use crate::live::Session;
use crate::output::json::JsonLines;
use crate::output::select::Ranking;
use crate::output::top::{Feed, Inbox, Moment, Moments, Options, Recording, show};
use crate::read::{Intervals, Skipped};
use crate::record::{Filter, Interval, Notice, Origin, RowKind, Start};
use crate::system::sink::Sink;

#[derive(clap::Args, Debug)]
#[command(mut_arg("top", |arg| arg.hide(true)), mut_arg("min_run", |arg| arg.hide(true)))]
pub struct Args {
    /// Step through this recording, plain or in gzip, instead of measuring
    #[arg(value_name = "FILE", conflicts_with_all = ["output", "TimingOptions", "MeasureOptions"])]
    file: Option<PathBuf>,
    /// Also append JSON lines to this file. A new one gets mode 0600
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    timing: TimingOptions,
    #[command(flatten)]
    rows: RowOptions,
    #[command(flatten)]
    measure: MeasureOptions,
}

pub fn run(args: Args) -> Result<()> {
    if args.rows.ranking().hides() {
        bail!(BadUsage("top lists every active row; leave out --top and --min-run".into()));
    }
    if !io::stdout().is_terminal() {
        bail!(BadUsage(
            "top needs a terminal; `watch` and `report` write to pipes and files".into()
        ));
    }
    let inbox = Inbox::default();
    let options = Options {
        kind: args.rows.by,
        filter: args.rows.filter(),
        sort: args.rows.sort,
        records: args.output.is_some(),
    };
    match &args.file {
        Some(path) => replay(path, options, inbox),
        None => watch(&args, options, inbox),
    }
}

fn watch(args: &Args, options: Options, inbox: Inbox) -> Result<()> {
    let mut live = args.timing.apply(args.measure.live(&args.rows)?);
    live.request.histogram = true;
    let kinds = BTreeSet::from([RowKind::Process, RowKind::Thread, RowKind::Cgroup, args.rows.by]);
    live.kinds = kinds.into_iter().collect();
    let sink = Sink::open(args.output.as_deref(), io::stdout())?;
    if options.records && sink.file().is_terminal() {
        bail!(BadUsage("top draws on the terminal; give -o a file".into()));
    }
    let origin = args.measure.origin();
    let printer = Top {
        json: options.records.then(|| JsonLines { origin: origin.clone(), ..JsonLines::default() }),
        kinds: live.kinds.clone(),
        filter: live.filter.clone(),
        origin: Arc::new(origin),
        start: Arc::default(),
        feed: inbox.feed(),
    };

    let feed = inbox.feed();
    let writer =
        PrinterThread::spawn(Session::start(live)?, sink, None, printer, move || feed.end())?;
    let shown = show(options, inbox, None);
    writer.finish().and(shown)
}

/// Takes each interval to the view and, with `-o`, to the file. It never waits for the terminal.
struct Top {
    json: Option<JsonLines>,
    kinds: Vec<RowKind>,
    filter: Filter,
    origin: Arc<Origin>,
    start: Arc<Start>,
    feed: Feed,
}

impl Printer for Top {
    fn start(&mut self, sink: &mut Sink, start: &Start) -> Result<()> {
        self.start = Arc::new(start.clone());
        Ok(self.json.iter().try_for_each(|json| json.write_start(sink, start))?)
    }

    fn interval(&mut self, sink: &mut Sink, interval: Interval) -> Result<()> {
        if let Some(json) = &self.json {
            // The view keeps the processes that the filter hides: they can be culprits.
            let mut listed = interval.clone();
            listed.narrow(&self.kinds, &self.filter);
            Ranking::default().apply_to_interval(&mut listed);
            json.write_interval(sink, &listed)?;
        }
        self.feed.offer(Moment {
            origin: self.origin.clone(),
            start: self.start.clone(),
            interval,
        });
        Ok(())
    }
}

fn replay(path: &Path, options: Options, inbox: Inbox) -> Result<()> {
    if path == Path::new("-") || path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        let path = path.display();
        bail!("{path} is not a file; top reads a recording more than once, so save it to one");
    }
    let skipped = Rc::new(RefCell::new(Skipped::default()));
    let (owned, shared) = (path.to_owned(), Rc::clone(&skipped));
    let open = move || moments(&owned, Rc::clone(&shared));
    if open()?.next().transpose()?.is_none() {
        let path = path.display();
        bail!(
            "{path} has no intervals; `procfreq report` reads totals, and `run -i` records intervals too"
        );
    }
    let outcome = show(options, inbox, Some(Recording::new(open)?));
    if !skipped.borrow().is_empty() {
        say(&skipped.borrow().to_string());
    }
    outcome
}

/// Reads from the start. `most_skipped` keeps the bad lines of the reading that went furthest.
fn moments(path: &Path, most_skipped: Rc<RefCell<Skipped>>) -> Result<Moments> {
    let mut intervals = Intervals::open(path)?;
    let mut told = 0;
    Ok(Box::new(std::iter::from_fn(move || {
        let next = intervals.next();
        let skipped = intervals.skipped();
        if skipped.count > most_skipped.borrow().count {
            most_skipped.replace(skipped.clone());
        }
        Some(next?.map(|(origin, mut interval)| {
            if std::mem::replace(&mut told, skipped.count) < skipped.count {
                interval.notices.push(Notice::new("skipped_lines", skipped.to_string()));
            }
            let start = intervals.start().cloned().unwrap_or_default();
            Moment { origin: Arc::new(origin), start: Arc::new(start), interval }
        }))
    })))
}
