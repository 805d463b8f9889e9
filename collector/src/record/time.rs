//! A moment, as records have it.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use jiff::civil::DateTime;
use jiff::tz::Offset;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::units::Nanos;

/// Written in RFC 3339 and UTC, to the millisecond. The default, 1970, stands for an unknown time.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    SerializeDisplay,
    DeserializeFromStr,
)]
pub struct Timestamp(pub jiff::Timestamp);

impl Timestamp {
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// `None` for a record that has lost its time on the way.
    pub fn known(self) -> Option<Self> {
        Some(self).filter(|&time| time != Self::default())
    }

    /// The time that lies `length` earlier.
    pub fn before(self, length: Nanos) -> Self {
        Self(self.0.checked_sub(Duration::from(length)).unwrap_or(jiff::Timestamp::MIN))
    }

    /// The time from `earlier` to this, or 0 if that is not earlier.
    pub fn since(self, earlier: Self) -> Nanos {
        Duration::try_from(self.0.duration_since(earlier.0)).unwrap_or_default().into()
    }

    /// The hour, minute and second, in UTC.
    pub fn time_of_day(self) -> String {
        format!("{:.0}", Offset::UTC.to_datetime(self.0).time())
    }
}

/// Cut to the millisecond, so that a live view and a replay work with the same times.
impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        let millis = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis();
        Self(jiff::Timestamp::from_millisecond(millis as i64).unwrap_or(jiff::Timestamp::MAX))
    }
}

/// Honours a precision: `{:.0}` leaves out the milliseconds.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.*}", f.precision().unwrap_or(3), self.0)
    }
}

/// A time without an offset, as databases export it, is in UTC.
impl FromStr for Timestamp {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().or_else(|_| Offset::UTC.to_timestamp(text.parse::<DateTime>()?)).map(Self)
    }
}

impl JsonSchema for Timestamp {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Timestamp".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}
