//! What a report says about one host.

use std::collections::BTreeMap;

use super::timeline::Timeline;
use crate::record::{Command, Finding, Frequency, Origin, Row, RowKind, Start, Timestamp, Wait};
use crate::units::Nanos;

#[derive(Debug, Default)]
pub struct HostReport {
    /// Of its last run.
    pub origin: Origin,
    pub start: Option<Start>,
    pub period: Option<Period>,
    pub runs: usize,
    pub intervals: u64,
    /// The intervals' lengths, and their summaries, added up.
    pub length: Nanos,
    pub capacity: Nanos,
    pub idle: Nanos,
    pub frequency: Frequency,
    /// In no order.
    pub rows: BTreeMap<RowKind, Vec<Row>>,
    /// If there are no findings: who ran longest, whichever rows are shown.
    pub busiest: Option<Row>,
    /// Summed by edge, longest first.
    pub waits: Vec<Wait>,
    pub commands: Vec<Command>,
    pub findings: Vec<Finding>,
    pub timeline: Timeline,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period {
    pub from: Timestamp,
    pub to: Timestamp,
}

impl HostReport {
    /// They can hold secrets.
    pub fn remove_command_lines(&mut self) {
        let evidence = self.findings.iter_mut().flat_map(|finding| &mut finding.evidence);
        let rows = self.rows.values_mut().chain(evidence.map(|evidence| &mut evidence.processes));
        rows.flatten().for_each(|row| row.cmdline = None);
        self.commands.iter_mut().for_each(|command| command.wall.alone_cmdline = None);
    }
}

impl Period {
    pub fn ending(to: Timestamp, length: Nanos) -> Self {
        Self { from: to.before(length), to }
    }

    pub fn join(self, other: Option<Self>) -> Self {
        let other = other.unwrap_or(self);
        Self { from: self.from.min(other.from), to: self.to.max(other.to) }
    }
}
