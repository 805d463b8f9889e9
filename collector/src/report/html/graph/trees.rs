//! Lays the graph out as trees that grow to the right, so that no two edges cross.
//!
//! Every edge ends on a line of its own. A subject's edges are drawn where it first appears, so a
//! cycle ends at a second box of that subject.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::report::html::edges::{Edge, Edges, End};
use crate::report::timeline::Subject;
use crate::units::Nanos;

/// A chain that is longer goes on in a tree of its own.
const MAX_DEPTH: usize = 3;
const MAX_BRANCHES: usize = 3;
const MAX_TREES: usize = 6;
/// No tree or branch begins below this many lines.
const MAX_LINES: usize = 14;
/// An edge is drawn if it has this share of the interest of its subject's first, and a tree if its
/// first edge has this share of the most interesting of all.
const NOTABLE: f64 = 0.1;

#[derive(Debug)]
pub struct Node<'a> {
    pub who: End<'a>,
    pub depth: usize,
    pub line: usize,
    /// The edge that leads here, and the line that it comes from.
    pub via: Option<(&'a Edge<'a>, usize)>,
    /// The subject has its edges at another box.
    pub is_repeat: bool,
}

struct Layout<'a> {
    edges: &'a Edges<'a>,
    seen: BTreeSet<Subject<'a>>,
    nodes: Vec<Node<'a>>,
    line: usize,
    /// An edge of less interest is drawn only as a finding, or as a link of a chain.
    least: Nanos,
}

fn is_notable(interest: Nanos, most: Nanos) -> bool {
    interest.0 as f64 >= most.0 as f64 * NOTABLE
}

/// The trees of the subjects in `first` come first, however little they waited.
pub fn lay_out<'a>(edges: &'a Edges<'a>, first: &[Subject<'a>]) -> Vec<Node<'a>> {
    let mut others: Vec<_> = edges.iter().map(|(&who, edges)| (who, edges[0].interest)).collect();
    others.sort_by_key(|other| Reverse(other.1));
    let most = others.first().map(|other| other.1).unwrap_or_default();
    let others = others.into_iter().filter(|other| is_notable(other.1, most)).map(|other| other.0);

    let least = Nanos(most.0 / 30);
    let mut layout = Layout { edges, seen: BTreeSet::new(), nodes: Vec::new(), line: 0, least };
    let mut trees = 0;
    for root in first.iter().copied().filter(|root| edges.contains_key(root)).chain(others) {
        if trees < MAX_TREES && layout.line < MAX_LINES && !layout.seen.contains(&root) {
            layout.grow(End::Subject(root), 0, None);
            (trees, layout.line) = (trees + 1, layout.line + 1);
        }
    }
    layout.nodes
}

impl<'a> Layout<'a> {
    fn grow(&mut self, who: End<'a>, depth: usize, via: Option<(&'a Edge<'a>, usize)>) {
        let line = self.line;
        let is_repeat = matches!(who, End::Subject(subject) if self.seen.contains(&subject));
        self.nodes.push(Node { who, depth, line, via, is_repeat });
        let End::Subject(subject) = who else { return };
        // Whoever held a CPU was running. What it waits for at other times is no part of this chain.
        let is_end = via.is_some_and(|(edge, _)| !edge.reason.is_sleep());
        if is_end || depth == MAX_DEPTH || !self.seen.insert(subject) {
            return;
        }
        let edges = self.edges.get(&subject).map_or(&[][..], Vec::as_slice);
        let longest = edges.iter().map(|edge| edge.time).max().unwrap_or_default();
        let least = self.least;
        let is_drawn = |edge: &&Edge| {
            // Within a chain, where the time went counts too, even if it went to a timer.
            let is_where_time_went = depth > 0 && edge.time == longest;
            edge.is_finding
                || is_where_time_went
                || (is_notable(edge.interest, edges[0].interest) && edge.interest >= least)
        };
        for (place, edge) in edges.iter().filter(is_drawn).take(MAX_BRANCHES).enumerate() {
            if place > 0 && self.line + 1 >= MAX_LINES {
                break;
            }
            self.line += usize::from(place > 0);
            self.grow(edge.to, depth + 1, Some((edge, line)));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::record::{Reason, RowKind, Wait};
    use crate::report::html::edges::edges;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_graph_gets_a_bounded_layout_in_which_no_boxes_meet(
            pairs in prop::collection::vec((0..12u8, 0..12u8, 1..1000u64), 1..80),
        ) {
            let wait = |&(from, to, time): &(u8, u8, u64)| Wait {
                program: Some(from.to_string()),
                on_program: Some(to.to_string()),
                reason: Reason::Socket,
                wait_ns: Nanos(time),
                waits: 10,
                ..Wait::default()
            };
            let waits: Vec<_> = pairs.iter().map(wait).collect();
            let edges = edges(RowKind::Process, &waits, &[], Nanos(1000));
            let nodes = lay_out(&edges, &[]);
            let places: BTreeSet<_> = nodes.iter().map(|node| (node.depth, node.line)).collect();
            prop_assert_eq!(places.len(), nodes.len());
            prop_assert!(nodes.len() > 1);
            prop_assert!(places.iter().all(|&(depth, line)| depth <= MAX_DEPTH && line < MAX_LINES));
            for node in &nodes {
                let Some((edge, line)) = node.via else { continue };
                let parent = nodes.iter().find(|n| (n.depth + 1, n.line) == (node.depth, line));
                prop_assert_eq!(parent.map(|parent| parent.who), Some(End::Subject(edge.from)));
            }
        }
    }
}
