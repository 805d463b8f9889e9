//! What the user chose to see.

use super::pages::Page;
use super::timeline::{Moment, Timeline};
use crate::output::columns::{Column, Span};
use crate::output::select::Ranking;
use crate::record::{Filter, Finding, Row, RowKind};
use crate::text::plain;

/// What the command line chose.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub kind: RowKind,
    pub filter: Filter,
    /// `None` sorts by `run_ns`.
    pub sort: Option<&'static Column>,
    /// Intervals are also being written to a file.
    pub records: bool,
}

#[derive(Debug, Default)]
pub struct View {
    pub options: Options,
    pub timeline: Timeline,
    pub is_live: bool,
    pub is_paused: bool,
    pub is_inverted: bool,
    pub hides_detail: bool,
    /// The text that rows must hold.
    pub search: String,
    /// Keys go to `search`.
    pub is_typing: bool,
    /// The row that the selection follows. Without one, it stays on the first line.
    pub followed: Option<Row>,
    /// A page that covers the screen.
    pub page: Option<Page>,
    pub page_scroll: usize,
    /// What was last drawn, which keys move within.
    pub layout: Drawn,
    /// The findings, and the position in the timeline that they are for.
    pub findings: Option<(usize, Vec<Finding>)>,
    /// The rows to list, as indices into the current interval's.
    listed: Vec<usize>,
}

#[derive(Debug, Default)]
pub struct Drawn {
    pub columns: Vec<&'static Column>,
    pub first_row: usize,
    /// How far Page Down moves.
    pub lines: usize,
}

impl View {
    pub fn new(options: Options, is_live: bool) -> Self {
        Self { options, is_live, is_paused: !is_live, ..Self::default() }
    }

    /// Takes a live interval. A paused view stays where it is, for as long as that is kept.
    pub fn receive(&mut self, moment: Moment) {
        self.timeline.push(moment);
        if !self.is_paused {
            self.timeline.cursor = usize::MAX;
        }
        self.timeline.cursor = self.timeline.position();
    }

    /// Pauses, and moves by some intervals.
    pub fn step(&mut self, by: isize) {
        self.is_paused = true;
        let timeline = &mut self.timeline;
        timeline.cursor = timeline.position().saturating_add_signed(by);
        if self.is_live {
            timeline.cursor = timeline.position();
        }
    }

    pub fn toggle_pause(&mut self) {
        if self.is_live && self.is_paused {
            self.step(isize::MAX);
        }
        self.is_paused = !self.is_paused;
    }

    /// The kinds of row that the current interval has.
    pub fn kinds(&self) -> Vec<RowKind> {
        let present = self.timeline.current().into_iter().flat_map(|m| m.interval.rows.keys());
        present.copied().collect()
    }

    pub fn switch_to(&mut self, kind: RowKind) {
        if self.kinds().contains(&kind) && kind != self.options.kind {
            self.options.kind = kind;
            self.followed = None;
            // A column such as `pid` means nothing for cgroups.
            let sort = self.options.sort;
            let rows = self.timeline.current().map_or(&[][..], |m| m.interval.rows(kind));
            self.options.sort =
                sort.filter(|sort| rows.iter().any(|row| sort.cell(row, Span::Total).is_some()));
        }
    }

    pub fn sort(&self) -> &'static Column {
        (self.options.sort.or(Column::find("run_ns"))).expect("run_ns is a column")
    }

    /// Brings the list of rows and the findings up to date.
    pub fn refresh(&mut self) {
        if let kinds @ [first, ..] = &self.kinds()[..]
            && !kinds.contains(&self.options.kind)
        {
            self.switch_to(*first);
        }
        let position = self.timeline.position();
        if self.timeline.current().is_some()
            && self.findings.as_ref().map(|f| f.0) != Some(position)
        {
            self.findings = Some((position, self.timeline.findings(&self.options.filter)));
        }

        let (sort, search) = (self.sort(), self.search.to_lowercase());
        let Options { kind, filter, .. } = &self.options;
        self.listed.clear();
        let current = self.timeline.current_mut();
        let Some(rows) = current.and_then(|moment| moment.interval.rows.get_mut(kind)) else {
            return;
        };
        // Only the order changes here: hidden rows are still needed for history and findings.
        Ranking { sort: Some(sort), ..Ranking::default() }.apply(rows);
        // A live session has filtered the tasks before it summed them into groups.
        let is_filtered = self.is_live && *kind != RowKind::Process;
        let is_listed = |row: &Row| (is_filtered || filter.admits_row(row)) && holds(row, &search);
        self.listed.extend((0..rows.len()).filter(|&index| is_listed(&rows[index])));
        if self.is_inverted {
            let has_value = |&index: &usize| sort.cell(&rows[index], Span::Total).is_some();
            let valued = self.listed.partition_point(has_value);
            self.listed[..valued].reverse();
        }
    }

    pub fn findings(&self) -> &[Finding] {
        self.findings.as_ref().map_or(&[], |(_, findings)| findings)
    }

    /// The rows to list, in order, as of the last [`Self::refresh`].
    pub fn rows(&self) -> Vec<&Row> {
        let all = self.timeline.current().map_or(&[][..], |m| m.interval.rows(self.options.kind));
        self.listed.iter().filter_map(|&index| all.get(index)).collect()
    }

    /// The place of the selected row in [`Self::rows`]. A followed task that sleeps has none.
    pub fn selected(&self) -> Option<usize> {
        let kind = self.options.kind;
        let is_selected =
            |row: &Row| self.followed.as_ref().is_none_or(|followed| is_same(kind, followed, row));
        self.rows().into_iter().position(is_selected)
    }

    /// The row that the detail pane and `why` are about.
    pub fn subject(&self) -> Option<&Row> {
        self.followed.as_ref().or_else(|| Some(*self.rows().first()?))
    }

    pub fn move_selection(&mut self, by: isize) {
        let rows = self.rows();
        let place = self.selected().unwrap_or(self.layout.first_row).saturating_add_signed(by);
        self.followed = rows.get(place).or(rows.last()).map(|&row| row.clone());
    }
}

/// Whether two rows are one line of the table. A process has a line for each of its cgroups.
pub fn is_same(kind: RowKind, a: &Row, b: &Row) -> bool {
    let is_extra = |row: &Row| row.other_cgroup == Some(true);
    is_extra(a) == is_extra(b)
        && (!is_extra(a) || a.cgroup.cgroup == b.cgroup.cgroup)
        && a.id(kind) == b.id(kind)
}

/// Whether a name or an ID of `row` holds `search`, which is in lower case.
fn holds(row: &Row, search: &str) -> bool {
    let keys = &row.cgroup;
    let mut names = [&row.comm, &row.program, &keys.cgroup, &keys.pod, &keys.pod_namespace]
        .into_iter()
        .flatten();
    search.is_empty()
        || names.any(|name| plain(name).to_lowercase().contains(search))
        || [row.pid, row.tid].into_iter().flatten().any(|id| id.to_string() == search)
}
