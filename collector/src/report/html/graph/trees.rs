//! Lays the graph out as trees that grow to the right, so that no two edges cross.
//!
//! Every edge ends on a line of its own. A subject's edges are drawn where it first appears, so a
//! cycle ends at a second box of that subject.

use std::collections::{BTreeMap, BTreeSet};

use super::edges::{Edge, End};
use crate::report::timeline::Subject;

/// A chain that is longer goes on in a tree of its own.
const MAX_DEPTH: usize = 3;
const MAX_BRANCHES: usize = 3;
const MAX_TREES: usize = 6;
/// No tree or branch begins below this many lines.
const MAX_LINES: usize = 14;
/// An edge is drawn if it has this share of the interest of its subject's first, and a tree if its
/// first edge has this share of the most interesting of all.
const NOTABLE: f64 = 0.05;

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
    edges: &'a BTreeMap<Subject<'a>, Vec<Edge<'a>>>,
    seen: BTreeSet<Subject<'a>>,
    nodes: Vec<Node<'a>>,
    line: usize,
}

/// The trees of the subjects in `first` come first, however little they waited.
pub fn lay_out<'a>(
    edges: &'a BTreeMap<Subject<'a>, Vec<Edge<'a>>>,
    first: &[Subject<'a>],
) -> Vec<Node<'a>> {
    let mut others: Vec<_> = edges.iter().map(|(&who, edges)| (who, edges[0].interest())).collect();
    others.sort_by(|a, b| b.1.total_cmp(&a.1));
    let least = others.first().map_or(0.0, |most| most.1 * NOTABLE);
    let others = others.into_iter().filter(|other| other.1 >= least).map(|other| other.0);

    let mut layout = Layout { edges, seen: BTreeSet::new(), nodes: Vec::new(), line: 0 };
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
        let is_notable = |edge: &&Edge| {
            // Within a chain, where the time went counts too, even if it went to a timer.
            edge.interest() >= edges[0].interest() * NOTABLE || (depth > 0 && edge.time == longest)
        };
        for (place, edge) in edges.iter().filter(is_notable).take(MAX_BRANCHES).enumerate() {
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

    use super::super::edges::edges;
    use super::*;
    use crate::record::{Reason, RowKind, Wait};
    use crate::units::Nanos;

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
                ..Wait::default()
            };
            let waits: Vec<_> = pairs.iter().map(wait).collect();
            let edges = edges(RowKind::Process, &waits);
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
