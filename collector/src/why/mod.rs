//! Follows waits from task to task, to say where a target's time went.
//!
//! `graph` adds up intervals, `tasks` indexes the sums, `target` picks the tasks to explain,
//! `split` divides their time and follows the large parts, and `answer` lays that out in
//! the words of `phrases`.

mod answer;
mod edges;
mod graph;
mod phrases;
mod split;
mod target;
mod tasks;
#[cfg(test)]
mod tests;

pub use self::answer::Answer;
pub use self::edges::Edges;
pub use self::graph::Graph;
pub use self::phrases::describe;
pub use self::target::Target;
