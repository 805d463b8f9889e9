//! `procfreq top`: an interactive view of records, live or from a recording.
//!
//! `timeline` holds the intervals, `view` what the user chose, `screen` draws both, and
//! `terminal` feeds them with keys and intervals.

mod cpus;
mod detail;
mod headline;
mod keys;
mod pages;
mod rows;
mod screen;
mod terminal;
#[cfg(test)]
mod tests;
mod timeline;
mod view;
mod waits;

pub use self::terminal::{Feed, Inbox, show};
pub use self::timeline::{Moment, Moments, Recording};
pub use self::view::Options;
