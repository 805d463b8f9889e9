//! One self-contained page to attach to an incident. It has no script and loads nothing.
//!
//! `maud` escapes every value. Only the style sheet is written as it is.

mod bars;
mod charts;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::HostReport;
use super::text::{COMPARISON_HEADINGS, comparison_cells, comparison_sentences};
use crate::analysis::kind_name;
use crate::output::text::plain;
use crate::record::Comparison;

/// How every page begins.
pub const SIGNATURE: &str = DOCTYPE.0;
/// More rows than this make a page that nobody reads.
const MAX_ROWS: usize = 40;

/// The rows of each host must be in the order in which they are to be shown.
pub fn page(hosts: &[HostReport], comparisons: &[Comparison], notes: &[String]) -> String {
    let title = match hosts {
        [host] => format!("procfreq report: {}", plain(&host.origin.hostname)),
        _ => format!("procfreq report: {} hosts", hosts.len()),
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                @if !comparisons.is_empty() { (comparison(comparisons)) }
                @for host in hosts { (host_article(host)) }
                @if !notes.is_empty() {
                    section.notes {
                        h2 { "About the input" }
                        ul { @for note in notes { li { (plain(note)) } } }
                    }
                }
                footer { "Made by procfreq " (env!("CARGO_PKG_VERSION")) ". Times are UTC." }
            }
        }
    };
    page.into_string()
}

fn host_article(host: &HostReport) -> Markup {
    let columns = host.timeline.columns();
    let hardware = host.start.iter().flat_map(|start| {
        let cpus = (start.cpus > 0).then(|| format!("{} CPUs", start.cpus));
        let kernel = (!start.kernel.is_empty()).then(|| format!("Linux {}", start.kernel));
        [start.cpu_model.clone(), cpus, kernel].into_iter().flatten()
    });
    let labels = host.origin.labels.iter().map(|(key, value)| format!("{key}={value}"));
    let unavailable =
        host.start.as_ref().map(|start| &start.unavailable).filter(|all| !all.is_empty());
    html! {
        article {
            h1 { (plain(&host.origin.hostname)) }
            p.facts { (plain(&host.facts().join(" · "))) }
            p.facts { (plain(&hardware.chain(labels).collect::<Vec<_>>().join(" · "))) }
            section.findings {
                h2 { "Findings, costliest first" }
                @if host.findings.is_empty() { p { "No findings." } }
                ol {
                    @for finding in &host.findings {
                        li {
                            b { (finding.cost_ns) }
                            code { (kind_name(finding.kind)) }
                            span { (plain(&finding.message)) }
                        }
                    }
                }
            }
            @if !columns.is_empty() { (charts::frequency(host, &columns)) }
            @for (&kind, rows) in &host.rows { (bars::section(kind, rows)) }
            (charts::heat_maps(&columns))
            @if let Some(unavailable) = unavailable {
                section.notes {
                    h2 { "Not measured on this host" }
                    ul { @for (what, why) in unavailable { li { code { (plain(what)) } " " (plain(why)) } } }
                }
            }
        }
    }
}

fn comparison(comparisons: &[Comparison]) -> Markup {
    html! {
        section.comparison {
            h1 { "Against the baseline" }
            @for sentence in comparison_sentences(comparisons) { p { (plain(sentence)) } }
            div.scroll { table {
                tr { @for heading in COMPARISON_HEADINGS { th { (heading) } } }
                @for comparison in comparisons.iter().take(MAX_ROWS) {
                    tr title=(plain(&comparison.message)) {
                        @for cell in comparison_cells(comparison) { td { (plain(&cell)) } }
                    }
                }
            } }
        }
    }
}
