//! One self-contained page to attach to an incident. It has no script and loads nothing.
//!
//! `maud` escapes every value. Only the style sheet is written as it is.

mod axis;
mod bars;
mod cast;
mod edges;
mod findings;
mod frequency;
mod graph;
mod heat;
mod lanes;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::axis::Axis;
use self::cast::Cast;
use super::HostReport;
use super::text::{COMPARISON_HEADINGS, comparison_cells, comparison_sentences};
use crate::output::split::Split;
use crate::record::Comparison;
use crate::text::plain;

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
    let axis = Axis::new(host.timeline.columns());
    let cast = Cast::new(host, host.rows.keys().next().copied().unwrap_or_default());
    let nominal = host.start.as_ref().and_then(|start| start.nominal_mhz);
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
            (findings::list(host))
            @if let Some(axis) = &axis { (lanes::section(&host.findings, &cast, axis)) }
            (graph::section(host, &cast))
            @if let Some(axis) = &axis { (frequency::section(&cast, axis, nominal)) (heat::maps(axis)) }
            @for (&kind, rows) in &host.rows { (bars::section(host, &cast, kind, rows)) }
            @if let Some(unavailable) = unavailable {
                details.notes {
                    summary { "Not measured on this host" }
                    ul { @for (what, why) in unavailable { li { code { (plain(what)) } " " (plain(why)) } } }
                }
            }
        }
    }
}

/// The colours of the parts that can be seen in a chart of `splits`.
fn legend<'a>(splits: impl Iterator<Item = &'a Split>) -> Markup {
    let mut seen = Split::default();
    for split in splits {
        let whole = split.time(|_| true);
        let notable = split.parts().filter(|(_, time)| time.share_of(whole) >= Some(0.002));
        notable.for_each(|(part, time)| seen.add(part, time));
    }
    html! { p.legend { @for (part, _) in seen.parts() { span { i class=(part.key()) {} (part) } } } }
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
