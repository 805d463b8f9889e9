//! Reads recordings as they come back from a log pipeline, in bounded memory.
//!
//! `source` cuts a file into blocks of lines, `line` parses them on worker threads, and
//! `assemble` gathers the records into intervals.

mod assemble;
mod envelope;
mod line;
mod skipped;
mod source;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use self::assemble::Assembler;
pub use self::skipped::Skipped;
use self::source::Source;
use crate::record::{
    Command, Finding, Interval, Notice, Origin, Row, RowKind, Start, Timestamp, Wait,
};

/// What a recording holds.
#[derive(Debug)]
pub enum Item {
    Interval(Box<Interval>),
    /// A record that belongs to no interval, and its `ts`.
    Standalone(Timestamp, Standalone),
}

#[derive(Debug)]
pub enum Standalone {
    Start(Box<Start>),
    /// From `run` or `report`.
    Total(RowKind, Box<Row>),
    Wait(Box<Wait>),
    Command(Box<Command>),
    Finding(Box<Finding>),
    Notice(Notice),
}

/// The items of several files, as if they were one. It ends after its first error.
#[derive(Debug)]
pub struct Items {
    waiting: VecDeque<PathBuf>,
    source: Option<Source>,
    assembler: Assembler,
    skipped: Skipped,
}

impl Items {
    /// `-` is the standard input.
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let mut waiting: VecDeque<_> = paths.iter().cloned().collect();
        let source = waiting.pop_front().map(|path| Source::open(&path)).transpose()?;
        Ok(Self { waiting, source, assembler: Assembler::default(), skipped: Skipped::default() })
    }

    /// The lines that were left out so far.
    pub fn skipped(&self) -> &Skipped {
        &self.skipped
    }

    fn advance(&mut self) -> Result<Option<(Arc<Origin>, Item)>> {
        loop {
            let item = self.assembler.pop(self.source.is_none());
            let Some(mut source) = self.source.take_if(|_| item.is_none()) else { return Ok(item) };
            let has_more =
                source.read_block(&mut self.skipped, |line| self.assembler.push(line))?;
            self.source = match has_more {
                true => Some(source),
                false => self.waiting.pop_front().map(|path| Source::open(&path)).transpose()?,
            };
        }
    }
}

impl Iterator for Items {
    type Item = Result<(Arc<Origin>, Item)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().inspect_err(|_| self.assembler = Assembler::default()).transpose()
    }
}

/// The intervals of one file.
#[derive(Debug)]
pub struct Intervals {
    items: Items,
    starts: Vec<(Arc<Origin>, Start)>,
    /// Whose interval came last.
    current: Option<Arc<Origin>>,
}

impl Intervals {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { items: Items::open(&[path.to_owned()])?, starts: Vec::new(), current: None })
    }

    /// The `start` of the run that the latest interval belongs to, if the file has it.
    pub fn start(&self) -> Option<&Start> {
        let is_current = |origin| self.current.as_ref().is_none_or(|current| current == origin);
        self.starts.iter().rev().find(|(origin, _)| is_current(origin)).map(|(_, start)| start)
    }

    pub fn skipped(&self) -> &Skipped {
        self.items.skipped()
    }
}

impl Iterator for Intervals {
    type Item = Result<(Origin, Interval)>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.items.next()? {
                Ok((origin, Item::Interval(interval))) => {
                    return Some(Ok((Origin::clone(self.current.insert(origin)), *interval)));
                }
                Ok((origin, Item::Standalone(_, Standalone::Start(start)))) => {
                    self.starts.push((origin, *start))
                }
                Ok(_) => {}
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
