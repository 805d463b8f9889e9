//! Totals and findings from records.

mod builder;
pub mod compare;
mod coverage;
mod findings;
pub mod html;
mod running;
pub mod text;
mod timeline;
mod totals;

pub use self::builder::{HostReport, Query, Report};
pub use self::running::RunningTotals;
