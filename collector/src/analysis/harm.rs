//! What all kinds of harm have in common.

use super::clock::Slowness;
use super::contention::Contention;
use super::host::{HostSteal, InterruptLoad, Smis};
use super::millis;
use super::quota::Throttled;
use super::sleeps::{Blocked, Faults};
use super::stall::Stalls;
use super::symptoms::{Killed, Steal, Storm};
use crate::record::{FindingKind, Row, RowId, Wait};
use crate::units::Nanos;

/// What a subject lost in one second, or in all seconds of an episode.
pub trait Loss: Sized {
    const KIND: FindingKind;
    /// An episode is over after this long without it.
    const GAP: Nanos = millis(10_000);

    fn add(&mut self, later: Self);

    fn cost(&self) -> Nanos;

    /// Whether it is worth a finding. `during` is the length of the seconds that counted.
    fn is_enough(&self, floor: Nanos, _during: Nanos) -> bool {
        self.cost() >= floor
    }

    /// The sentence, about the subject `name`.
    fn describe(&self, name: &str, who: &Row, during: Nanos) -> String;

    fn culprit<'a>(&'a self, _who: &'a Row) -> Option<&'a Row> {
        None
    }
}

/// That one subject met one harm in one second.
pub struct Verdict<'a> {
    pub subject: RowId,
    pub harm: Harm,
    /// The processes that met it, each with its part. Empty for the whole host.
    pub members: Vec<(&'a Row, Nanos)>,
    /// The records that show it, besides the members' rows.
    pub waits: Vec<&'a Wait>,
    pub culprits: Vec<&'a Row>,
    /// The subject that waited behind this one, if that is the real victim.
    pub culprit_to: Option<RowId>,
}

impl<'a> Verdict<'a> {
    pub fn new(subject: RowId, harm: impl Into<Harm>, members: Vec<(&'a Row, Nanos)>) -> Self {
        let (waits, culprits, culprit_to) = Default::default();
        Self { subject, harm: harm.into(), members, waits, culprits, culprit_to }
    }

    pub fn key(&self) -> (FindingKind, RowId) {
        (self.harm.kind(), self.subject)
    }
}

macro_rules! harms {
    ($($name:ident),*) => {
        /// Any [`Loss`].
        #[derive(Clone, Debug)]
        pub enum Harm {
            $($name($name)),*
        }

        $(impl From<$name> for Harm {
            fn from(loss: $name) -> Self {
                Self::$name(loss)
            }
        })*

        impl Harm {
            pub fn kind(&self) -> FindingKind {
                match self { $(Self::$name(_) => $name::KIND),* }
            }

            pub fn gap(&self) -> Nanos {
                match self { $(Self::$name(_) => $name::GAP),* }
            }

            /// An episode's key holds the kind, so the two are alike.
            pub fn add(&mut self, later: Self) {
                match (self, later) {
                    $((Self::$name(own), Self::$name(later)) => own.add(later),)*
                    _ => {}
                }
            }

            pub fn cost(&self) -> Nanos {
                match self { $(Self::$name(loss) => loss.cost()),* }
            }

            pub fn is_enough(&self, floor: Nanos, during: Nanos) -> bool {
                match self { $(Self::$name(loss) => loss.is_enough(floor, during)),* }
            }

            pub fn describe(&self, name: &str, who: &Row, during: Nanos) -> String {
                match self { $(Self::$name(loss) => loss.describe(name, who, during)),* }
            }

            pub fn culprit<'a>(&'a self, who: &'a Row) -> Option<&'a Row> {
                match self { $(Self::$name(loss) => loss.culprit(who)),* }
            }
        }
    };
}

harms!(
    Contention,
    Stalls,
    Throttled,
    Blocked,
    Faults,
    Killed,
    Steal,
    Storm,
    Slowness,
    InterruptLoad,
    HostSteal,
    Smis
);
