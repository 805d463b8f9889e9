//! Text that covers the screen: help, findings, `why` and the table of CPUs.

use ratatui::style::Stylize;
use ratatui::text::Line;

use super::keys::HELP;
use super::timeline::FINDINGS_SPAN;
use super::view::View;
use crate::analysis::when;
use crate::text::plain;
use crate::why::{Graph, Target};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Page {
    Help,
    Findings,
    Why,
    Cpus,
}

const COLUMN_HELP: &[(&str, &str)] = &[
    ("MHZ +-", "Effective frequency while on a CPU, and its error"),
    ("RUN% WAIT%", "On a CPU; kept from one by tasks or a quota. 100: a thread"),
    ("BLOCK%, SLEEP", "In uninterruptible sleep; what it slept in most"),
    ("IDLE%", "Wall time in which no thread ran or was runnable"),
    ("P99, MAXWAIT", "Waits for a CPU: a bound on 99 in 100; the longest"),
    ("THROT%, -", "Time held back by a quota; not measured"),
];

impl Page {
    pub fn lines(self, view: &View, width: usize) -> Vec<Line<'static>> {
        let mut lines = Vec::new();
        let mut section = |title: &str, items: Vec<String>| {
            lines.push(Line::from(title.to_owned()).bold());
            if items.is_empty() {
                lines.push("  None".into());
            }
            let wrapped = items.iter().flat_map(|item| wrap(item, width.saturating_sub(2)));
            lines.extend(wrapped.map(|line| Line::from(format!("  {line}"))));
            lines.push(Line::default());
        };
        match (self, view.timeline.current()) {
            (Self::Help, _) => {
                let pair = |(name, meaning): &(&str, &str)| format!("{name:19}{meaning}");
                section("Keys", HELP.iter().map(pair).collect());
                section("Columns", COLUMN_HELP.iter().map(pair).collect());
            }
            (Self::Findings, Some(moment)) => {
                let span = view.timeline.history(FINDINGS_SPAN).len();
                let messages = view.findings().iter().map(|finding| match when(finding) {
                    Some(when) => format!("{when}: {}", finding.message),
                    None => finding.message.clone(),
                });
                section(&format!("Findings of the last {span} intervals"), messages.collect());
                let history = view.timeline.history(usize::MAX);
                let notices = history.iter().rev().flat_map(|interval| {
                    let (time, troubles) = (interval.ts.time_of_day(), interval.troubles());
                    troubles.into_iter().map(move |notice| format!("{time}Z {}", notice.message))
                });
                section("Notices, latest first", notices.collect());
                let reasons = moment.start.unavailable.iter();
                section(
                    "Not measured",
                    reasons.map(|(what, why)| format!("{what}: {why}")).collect(),
                );
            }
            (Self::Why, Some(_)) => return why(view, width),
            (Self::Cpus, Some(moment)) => return super::cpus::table(&moment.interval),
            (_, None) => {}
        }
        lines.pop();
        lines
    }
}

/// What `procfreq why` says about the selected row, in the intervals that findings are drawn from.
fn why(view: &View, width: usize) -> Vec<Line<'static>> {
    let Some(row) = view.subject() else { return Vec::new() };
    let mut graph = Graph::default();
    view.timeline.history(FINDINGS_SPAN).into_iter().for_each(|interval| graph.add(interval));
    let lines = match graph.explain(&Target::of_row(view.options.kind, row)) {
        Ok(answer) => answer.lines(width),
        Err(cause) => wrap(&format!("In the last {}, {cause}.", graph.span), width),
    };
    // The closing sentence comes as one line.
    lines.iter().flat_map(|line| wrap(line, width)).map(Line::from).collect()
}

/// The first line of `text` in `width` cells. A cut falls between words, and is marked.
pub fn first_line(text: &str, width: usize) -> Option<String> {
    let mut lines = wrap(text, width.saturating_sub(2)).into_iter();
    let first = lines.next()?;
    Some(if lines.next().is_some() { first + " …" } else { first })
}

/// `text`, made safe for a terminal, in lines of `width` cells. Later lines are indented.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let text = plain(text);
    let options = textwrap::Options::new(width.max(8)).subsequent_indent("  ");
    textwrap::wrap(&text, options).into_iter().map(String::from).collect()
}
