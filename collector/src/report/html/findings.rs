//! The findings: as a list, and as marks on the time axis. Both number them alike.

use maud::{Markup, html};

use super::axis::{Axis, LEFT, WIDTH, round};
use crate::analysis::{all_clear, kind_name, when};
use crate::output::split::parties;
use crate::record::Finding;
use crate::report::HostReport;
use crate::text::{plain, tail};

/// The rest are folded away, so that the charts begin on the first screen.
const UNFOLDED: usize = 4;
const MAX_MARKS: usize = 8;
const MARK_HEIGHT: f64 = 22.0;
/// A moment in a long recording must still be seen.
const LEAST_WIDTH: f64 = 3.0;

pub fn list(host: &HostReport) -> Markup {
    let findings = &host.findings;
    let items = |skip, take| {
        html! { ol {
            @for (index, finding) in findings.iter().enumerate().skip(skip).take(take) {
                li {
                    em { (index + 1) }
                    div {
                        b { (finding.cost_ns) }
                        code { (kind_name(finding.kind)) }
                        @if let Some(when) = when(finding) { time { (when) } }
                    }
                    span { (plain(&finding.message)) }
                }
            }
        } }
    };
    html! {
        section.findings {
            h2 { "Findings, costliest first" }
            @if findings.is_empty() { p { (plain(&all_clear(&host.busiest))) } }
            (items(0, UNFOLDED))
            @if findings.len() > UNFOLDED {
                details { summary { (findings.len() - UNFOLDED) " more" } (items(UNFOLDED, usize::MAX)) }
            }
        }
    }
}

/// The left edge and the width of a finding on the axis, if it says when it happened.
fn extent(finding: &Finding, axis: &Axis) -> Option<(f64, f64)> {
    let left = axis.x(finding.began_at?).min(WIDTH - LEAST_WIDTH);
    Some((left, round(axis.x(finding.ended_at?) - left).max(LEAST_WIDTH)))
}

/// A line for each of the first findings, and the height of them all.
pub fn marks(findings: &[Finding], axis: &Axis) -> (Markup, f64) {
    let placed =
        findings.iter().enumerate().filter_map(|(n, f)| Some((n + 1, f, extent(f, axis)?)));
    let placed: Vec<_> = placed.take(MAX_MARKS).collect();
    let marks = html! {
        @for (line, &(number, finding, (left, width))) in placed.iter().enumerate() {
            @let top = line as f64 * MARK_HEIGHT;
            g.mark {
                title { (plain(&finding.message)) }
                circle cx=(LEFT - 18.0) cy=(top + 10.0) r="9" {}
                text.number x=(LEFT - 18.0) y=(top + 14.0) { (number) }
                rect x=(left) y=(top + 1.0) width=(width) height=(MARK_HEIGHT - 4.0) {}
                @if left < WIDTH / 2.0 {
                    text x=(left + 7.0) y=(top + 14.0) { (caption(finding)) }
                } @else {
                    text.left x=(left - 7.0) y=(top + 14.0) { (caption(finding)) }
                }
            }
        }
    };
    (marks, placed.len() as f64 * MARK_HEIGHT)
}

fn caption(finding: &Finding) -> String {
    let short = |name: &str| tail(&plain(name), 22).into_owned();
    let [who, culprit] = parties(finding);
    let who = who.map(|name| format!(": {}", short(name))).unwrap_or_default();
    let culprit = culprit.map(|name| format!(", because of {}", short(name))).unwrap_or_default();
    format!("{}{who}{culprit}", kind_name(finding.kind))
}
