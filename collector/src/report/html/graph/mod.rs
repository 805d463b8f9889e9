//! The wait-for graph as a picture.

mod trees;

use maud::{Markup, html};

use self::trees::{Node, lay_out};
use super::axis::{WIDTH, round};
use super::cast::Cast;
use super::edges::End;
use crate::output::split::Part;
use crate::record::{EndedBy, Reason, RowKind};
use crate::report::HostReport;
use crate::text::{plain, tail};
use crate::units::Nanos;

const LINE_HEIGHT: f64 = 52.0;
const BOX_HEIGHT: f64 = 38.0;
const MAX_BOX_WIDTH: f64 = 230.0;
/// Edges are short where the longest chain needs the room.
const EDGE_WIDTHS: [f64; 2] = [150.0, 210.0];
/// Names have a font of fixed width, so that it is known how many characters fit in a box.
const CHARACTER_WIDTH: f64 = 6.7;
const MAX_STROKE: f64 = 8.0;

struct Picture<'a> {
    cast: &'a Cast<'a>,
    box_width: f64,
    edge_width: f64,
    /// The time at which an edge has its full width.
    most: Nanos,
}

pub fn section<'a>(host: &'a HostReport, cast: &Cast<'a>) -> Markup {
    // Waits name processes, whatever the rows are.
    let own = (cast.kind != RowKind::Process).then(|| Cast::new(host, RowKind::Process));
    let cast = own.as_ref().unwrap_or(cast);
    let victims: Vec<_> = host.findings.iter().filter_map(|finding| cast.victim(finding)).collect();
    let nodes = lay_out(&cast.edges, &victims);
    let Some(last) = nodes.last() else { return html! {} };
    let depth = nodes.iter().map(|node| node.depth).max().unwrap_or(1) as f64;
    let edge_width = EDGE_WIDTHS[usize::from(depth < 3.0)];
    let box_width = ((WIDTH - 2.0 - depth * edge_width) / (depth + 1.0)).min(MAX_BOX_WIDTH).floor();
    let drawn = nodes.iter().filter_map(|node| Some(node.via?.0));
    let delays = drawn.filter(|edge| Part::Waiting(edge.reason).is_delay());
    let most = delays.map(|edge| edge.time).fold(cast.span, Nanos::max);
    let picture = Picture { cast, box_width, edge_width, most };
    let height = (last.line + 1) as f64 * LINE_HEIGHT;
    html! {
        section.graph {
            h2 { "Who waited for whom" }
            p.legend {
                "Arrows point to who held the CPU or ended the sleep. "
                "Times are summed over threads. Orange box: a finding. Dashed: a repeat."
            }
            div.scroll { svg role="img" aria-label="The wait-for graph" viewBox=(format!("0 0 {WIDTH} {height}")) {
                @for node in &nodes { (picture.arrow(node)) }
                @for node in &nodes { (picture.node(node)) }
            } }
        }
    }
}

fn middle(line: usize) -> f64 {
    (line as f64 + 0.5) * LINE_HEIGHT
}

impl Picture<'_> {
    fn left(&self, node: &Node) -> f64 {
        1.0 + node.depth as f64 * (self.box_width + self.edge_width)
    }

    fn node(&self, node: &Node) -> Markup {
        let edge = node.via.map(|(edge, _)| edge);
        let (name, which, cgroup) = match node.who {
            End::Subject(subject) => {
                let (name, which) = self.cast.label(subject);
                let which = match edge {
                    Some(edge) if edge.from != subject => which,
                    Some(_) if self.cast.is_one_process(subject) => Some("its own threads".into()),
                    Some(_) => Some("each other".into()),
                    None => which,
                };
                let holder = edge.filter(|edge| edge.reason == Reason::Cpu);
                let policy = holder
                    .and_then(|edge| edge.chief.on_policy)
                    .filter(|policy| policy.is_real_time())
                    .map(|policy| policy.to_string());
                (name, Vec::from_iter(which.into_iter().chain(policy)).join(", "), subject.cgroup)
            }
            End::Unnamed(on) => {
                (unnamed(edge.map(|edge| edge.reason), on).into(), String::new(), None)
            }
        };
        let (left, y) = (self.left(node), middle(node.line));
        let centre = left + self.box_width / 2.0;
        let room = ((self.box_width - 10.0) / CHARACTER_WIDTH) as usize;
        let is_task = matches!(node.who, End::Subject(_));
        html! {
            g.node.finding[edge.is_some_and(|edge| edge.is_finding)].repeat[node.is_repeat].unnamed[!is_task] {
                title { (name) @if let Some(cgroup) = cgroup { " in " (plain(cgroup)) } }
                rect x=(left) y=(y - BOX_HEIGHT / 2.0) width=(self.box_width) height=(BOX_HEIGHT) rx=(if is_task { 4 } else { 19 }) {}
                text.name x=(centre) y=(if which.is_empty() { y + 4.0 } else { y - 3.0 }) { (tail(&name, room)) }
                @if !which.is_empty() { text x=(centre) y=(y + 12.0) { (which) } }
            }
        }
    }

    fn arrow(&self, node: &Node) -> Markup {
        let Some((edge, from_line)) = node.via else { return html! {} };
        let (tip, y, from_y) = (self.left(node), middle(node.line), middle(from_line));
        let start = tip - self.edge_width;
        let stroke = round(
            (MAX_STROKE * edge.time.share_of(self.most).unwrap_or(0.0)).clamp(1.5, MAX_STROKE),
        );
        let (part, chief) = (Part::Waiting(edge.reason), edge.chief);
        let what = match (&chief.syscall, edge.cpu) {
            (_, Some(cpu)) if edge.reason == Reason::Cpu => format!("waiting for CPU {cpu}"),
            (Some(call), _) if *call != part.key() => format!("{} ({})", part.key(), plain(call)),
            _ => part.to_string(),
        };
        let (centre, room) =
            (start + self.edge_width / 2.0 + 3.0, (self.edge_width / 7.2) as usize);
        let label = if what.len() > room { part.to_string() } else { what.clone() };
        html! {
            g class=(format!("edge {}{}", part.key(), if edge.is_finding { " finding" } else { "" })) {
                title { (what) ": " (edge.time) " in " (edge.count) " waits, the longest " (edge.longest) }
                path.trunk d=(format!("M{start} {from_y}h7V{y}")) {}
                path.shaft stroke-width=(stroke) d=(format!("M{} {y}H{}", start + 7.0, tip - 12.0)) {}
                path.head d=(format!("M{tip} {y}l-12 -8v16z")) {}
                text.what x=(centre) y=(y - 9.0) { (label) }
                text x=(centre) y=(y + 18.0) {
                    tspan.what { (edge.time) }
                    @if edge.count > 1 { ", up to " (edge.longest) }
                }
            }
        }
    }
}

/// What the end of an edge is called if it is no known task.
fn unnamed(reason: Option<Reason>, on: Option<EndedBy>) -> &'static str {
    match (reason, on) {
        (Some(Reason::Quota), _) => "its CPU quota",
        (_, Some(EndedBy::Timer)) => "a timer",
        (_, Some(EndedBy::Device)) => "a device",
        (_, Some(EndedBy::Task)) => "other tasks",
        (Some(Reason::Cpu), None) => "holder not known",
        (_, None) => "not yet woken",
    }
}
