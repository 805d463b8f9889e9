//! Totals and findings from records.

mod builder;
pub mod compare;
mod coverage;
mod findings;
mod host;
pub mod html;
mod running;
pub mod text;
mod timeline;
mod totals;

pub use self::builder::{Query, Report};
pub use self::host::HostReport;
pub use self::running::RunningTotals;
