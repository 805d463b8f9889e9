//! Follows waits from task to task, to say where a target's time went.
//!
//! `graph` adds up intervals, `tasks` indexes the sums, `target` picks the tasks to explain,
//! `split` divides their time and follows the large parts, and `words` puts that into words.

mod edges;
mod graph;
mod split;
mod target;
mod tasks;
#[cfg(test)]
mod tests;
mod words;

pub use self::edges::Edges;
pub use self::graph::Graph;
pub use self::target::Target;
pub use self::words::{Answer, describe};
