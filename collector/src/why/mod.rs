//! Follows waits from task to task, to say where a target's time went.

mod edges;

pub use self::edges::Edges;
