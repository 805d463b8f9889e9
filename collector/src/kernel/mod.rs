//! Loads and attaches the eBPF programs, and takes out what they have added up.

mod btf;
mod calibrate;
mod counters;
mod cpus;
mod growing;
mod host;
mod layout;
mod object;
mod pool;
mod programs;
mod refusal;
mod scan;
mod sizes;
mod source;
mod start;
mod table;
mod tracer;

pub use self::host::Host;
pub use self::sizes::{Limits, Sizes};
pub use self::source::SourceChoice;
pub use self::start::{Abilities, HIDDEN_LOCKDOWN, Request, Zones};
pub use self::tracer::Tracer;
