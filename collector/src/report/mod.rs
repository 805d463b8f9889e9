//! Totals and findings from records.

pub mod compare;
mod coverage;
pub mod html;
mod recorded;
mod study;
pub mod text;
mod timeline;
mod totals;

pub use self::study::{HostReport, Query, Report};
