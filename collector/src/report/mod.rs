//! Totals and findings from records.

mod builder;
pub mod compare;
mod coverage;
pub mod html;
mod recorded;
pub mod text;
mod timeline;
mod totals;

pub use self::builder::{HostReport, Query, Report};
