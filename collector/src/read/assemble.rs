//! Gathers lines into intervals, though runs are interleaved and lines repeated or a little late.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::line::{Body, Line, Stamp};
use super::{Item, Standalone};
use crate::record::{Interval, Origin, Timestamp};

/// An interval waits this many lines for stragglers, once its summary or its successor is there.
const GRACE_LINES: u64 = 1_000;
/// And this many if its run has gone quiet in the middle of it.
const PATIENCE_LINES: u64 = 30_000;

const REPEATED: &str = "repeats an earlier line";
const LATE: &str = "its interval was read already";

#[derive(Debug, Default)]
pub struct Assembler {
    /// Items in the order of their first lines.
    queue: VecDeque<Pending>,
    /// How many have left the queue. An item's ticket is this plus its place.
    served: usize,
    lines: u64,
    /// The most rows of one kind in the last interval that left. Rows are costly to move as a list grows.
    usual_rows: usize,
    runs: Vec<Run>,
    run_by_name: HashMap<(String, String), usize>,
    latest: Option<(Arc<Origin>, usize)>,
    /// Of the lines in the queue, and of all that belong to no interval.
    fingerprints: HashSet<u64>,
}

#[derive(Debug)]
struct Pending {
    run: usize,
    item: Item,
    fingerprints: Vec<u64>,
    last_line: u64,
    has_summary: bool,
}

#[derive(Debug)]
struct Run {
    origin: Arc<Origin>,
    /// Tickets by `seq`.
    open: BTreeMap<u64, usize>,
    /// The first and last `seq` of each unbroken series that has left the queue.
    closed: BTreeMap<u64, u64>,
    /// The `ts` and `seq` of its newest interval.
    newest: (Timestamp, u64),
    /// The time of its latest series of rows without an ID, and how often each line was in it.
    series: Option<(Timestamp, HashMap<u64, u64>)>,
}

impl Assembler {
    /// The error is the reason why the line is left out.
    pub fn push(&mut self, Line { stamp, fingerprint, body }: Line) -> Result<(), &'static str> {
        self.lines += 1;
        let run = self.run_of(&stamp.origin);
        let fingerprint = self.runs[run].tell_apart(fingerprint, &body, stamp.ts);
        let is_timed = stamp.seq.is_some() || stamp.interval_ns.is_some();
        let body = match body {
            Body::Other => return Ok(()),
            Body::Standalone(
                Standalone::Wait(_) | Standalone::Finding(_) | Standalone::Notice(_),
            ) if is_timed => body,
            Body::Standalone(item) => {
                self.fingerprints.insert(fingerprint).then_some(()).ok_or(REPEATED)?;
                self.enqueue(run, Item::Standalone(stamp.ts, item));
                return Ok(());
            }
            _ => body,
        };
        let place = self.ticket(run, &stamp)? - self.served;
        self.fingerprints.insert(fingerprint).then_some(()).ok_or(REPEATED)?;
        let pending = &mut self.queue[place];
        pending.fingerprints.push(fingerprint);
        pending.last_line = self.lines;
        pending.has_summary |= matches!(body, Body::Summary(_));
        if let Item::Interval(interval) = &mut pending.item {
            match body {
                Body::Row(kind, row) => {
                    let room = || Vec::with_capacity(take(&mut self.usual_rows));
                    interval.rows.entry(kind).or_insert_with(room).push(row);
                }
                Body::Standalone(Standalone::Wait(wait)) => interval.waits.push(*wait),
                Body::Cpu(cpu) => interval.cpus.push(cpu),
                Body::Core(core) => interval.cores.push(*core),
                Body::Package(package) => interval.packages.push(*package),
                Body::Summary(summary) => interval.summary = summary,
                Body::Standalone(Standalone::Finding(finding)) => interval.findings.push(*finding),
                Body::Standalone(Standalone::Notice(notice)) => interval.notices.push(notice),
                Body::Standalone(_) | Body::Other => {}
            }
        }
        Ok(())
    }

    /// The next item, if no more of its lines are expected.
    pub fn pop(&mut self, input_ended: bool) -> Option<(Arc<Origin>, Item)> {
        let first = self.queue.front()?;
        let run = &mut self.runs[first.run];
        if let Item::Interval(interval) = &first.item {
            let is_open = run.open.get(&interval.seq) == Some(&self.served);
            let looks_whole = first.has_summary || run.open.len() > 1 || !is_open;
            let wait = if looks_whole { GRACE_LINES } else { PATIENCE_LINES };
            if !input_ended && self.lines - first.last_line < wait {
                return None;
            }
            self.usual_rows = interval.rows.values().map(Vec::len).max().unwrap_or(0);
            if is_open {
                run.close(interval.seq);
            }
        }
        let first = self.queue.pop_front()?;
        self.served += 1;
        for fingerprint in &first.fingerprints {
            self.fingerprints.remove(fingerprint);
        }
        Some((Arc::clone(&run.origin), first.item))
    }

    fn run_of(&mut self, origin: &Arc<Origin>) -> usize {
        if let Some((_, run)) = self.latest.as_ref().filter(|(last, _)| Arc::ptr_eq(last, origin)) {
            return *run;
        }
        let name = (origin.hostname.clone(), origin.run_id.clone());
        let run = *self.run_by_name.entry(name).or_insert_with(|| {
            let (open, closed, newest, series) = Default::default();
            self.runs.push(Run { origin: Arc::clone(origin), open, closed, newest, series });
            self.runs.len() - 1
        });
        self.latest = Some((Arc::clone(origin), run));
        run
    }

    /// Finds or begins the interval that a line belongs to.
    fn ticket(&mut self, index: usize, stamp: &Stamp) -> Result<usize, &'static str> {
        let run = &mut self.runs[index];
        let is_newest = stamp.ts > run.newest.0;
        let seq = stamp.seq.unwrap_or(run.newest.1.saturating_add(is_newest.into()));
        let is_closed = || run.closed.range(..=seq).next_back().is_some_and(|(_, &to)| seq <= to);
        match run.open.get(&seq) {
            // A known number at a new time is another run, which lost its `run_id` on the way.
            known if is_newest && (known.is_some() || is_closed()) => {
                (run.open, run.closed) = Default::default();
            }
            Some(&ticket) => return Ok(ticket),
            None if is_closed() => return Err(LATE),
            None => {}
        }
        if is_newest {
            run.newest = (stamp.ts, seq);
        }
        let ticket = self.served + self.queue.len();
        run.open.insert(seq, ticket);
        let interval_ns = stamp.interval_ns.unwrap_or_default();
        let interval = Interval { seq, ts: stamp.ts, interval_ns, ..Interval::default() };
        self.enqueue(index, Item::Interval(Box::new(interval)));
        Ok(ticket)
    }

    fn enqueue(&mut self, run: usize, item: Item) {
        let (fingerprints, last_line) = (Vec::new(), self.lines);
        self.queue.push_back(Pending { run, item, fingerprints, last_line, has_summary: false });
    }
}

impl Run {
    /// After `--fields comm,run_ns`, two tasks can have the same line. Such lines are numbered
    /// within their series, so only a series that comes again is taken for a repeat.
    fn tell_apart(&mut self, fingerprint: u64, body: &Body, ts: Timestamp) -> u64 {
        let has_id = match body {
            Body::Row(kind, row) => row.is_identified(*kind),
            Body::Standalone(Standalone::Total(kind, row)) => row.is_identified(*kind),
            _ => true,
        };
        self.series.take_if(|(series_ts, _)| has_id || *series_ts != ts);
        if has_id {
            return fingerprint;
        }
        let (_, counts) = self.series.get_or_insert_with(|| (ts, HashMap::default()));
        let count = counts.entry(fingerprint).or_default();
        *count += 1;
        fingerprint.wrapping_add(*count)
    }

    fn close(&mut self, seq: u64) {
        self.open.remove(&seq);
        let last = seq.checked_add(1).and_then(|next| self.closed.remove(&next)).unwrap_or(seq);
        match self.closed.range_mut(..seq).next_back() {
            Some((_, before)) if *before + 1 == seq => *before = last,
            _ => drop(self.closed.insert(seq, last)),
        }
    }
}
