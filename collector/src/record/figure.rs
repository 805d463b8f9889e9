//! What a line in a table of figures means. The tables are in `row.rs` and `frequency.rs`.
//!
//! A table reads like a struct, and is one. After its type, each field has:
//!
//! ```text
//! /// Time on a CPU.      The help text, for the JSON Schema and the metric.
//! run_ns: Option<Nanos>,  The key and its type.
//!     sum,                The function in `combine.rs` that adds a later row's value.
//!     Share "RUN",        Its `Unit`, and its heading in tables.
//!     metric "run_seconds_total";  If it has one. `by "label"` follows for a map.
//! ```
//!
//! A field with `..T` in place of a unit brings in the keys of another table, and one with
//! neither is not a key.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_with::de::DeserializeAsWrap;
use serde_with::{DisplayFromStr, Same};

use super::{MhzSource, Policy, Reason, Timestamp};
use crate::units::{CpuId, Cycles, Nanos};

/// A struct that [`figures!`] declared.
pub trait Figures: Default + 'static {
    /// Every key, those of included tables too.
    fn figures() -> Vec<Figure<Self>>;

    /// Whether `key` is one of its own keys.
    fn has(key: &str) -> bool;

    /// Reads the next value of `map` if `key` is one of its keys, and says whether it was.
    fn read<'de, M: MapAccess<'de>>(&mut self, key: &str, map: &mut M) -> Result<bool, M::Error>;

    /// Combines each field with that of `later`, by the function that the table names.
    fn combine(&mut self, later: &Self);
}

/// One key of a `T`.
pub struct Figure<T> {
    pub key: &'static str,
    pub help: &'static str,
    pub unit: Unit,
    pub heading: &'static str,
    /// The end of its metric's name.
    pub metric: Option<&'static str>,
    /// The label that tells the entries of a map apart in that metric.
    pub label: Option<&'static str>,
    pub get: Getter<T>,
}

type Getter<T> = Box<dyn Fn(&T) -> Option<Value<'_>> + Send + Sync>;

/// How a figure is shown and sorted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Text,
    /// A number that names something, and sorts upwards.
    Id,
    Count,
    Time,
    /// A time that a live table shows in percent of the interval.
    Share,
    /// Several values in one cell, which do not sort.
    List,
}

/// A figure's value, whatever its type.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub enum Value<'a> {
    Text(Cow<'a, str>),
    Flag(bool),
    Number(i128),
    Ratio(f64),
    Time(Nanos),
    Map(Vec<(String, Value<'a>)>),
}

macro_rules! figures {
    ($(#[$meta:meta])* pub struct $name:ident {$(
        $(#[doc = $help:literal])* $(#[serde $serde:tt])*
        $key:ident: $type:ty, $combine:expr
        $(, ..$included:ty)?
        $(, $unit:ident $heading:literal $(, metric $metric:literal $(by $label:literal)?)?)?;
    )*}) => {
        #[serde_with::skip_serializing_none]
        #[derive(Debug, Default, PartialEq, serde::Serialize, schemars::JsonSchema)]
        #[serde(default)]
        $(#[$meta])*
        pub struct $name {
            $($(#[doc = $help])* $(#[serde $serde])* pub $key: $type,)*
        }

        impl $crate::record::Figures for $name {
            fn figures() -> Vec<$crate::record::Figure<Self>> {
                use $crate::record::figure::*;
                let mut all = Vec::new();
                $(
                    let _help = concat!($($help),*).trim_start();
                    $(all.extend(<$included>::figures().into_iter().map(|figure| {
                        figure.within(|outer: &Self| &outer.$key)
                    }));)?
                    $(all.push(Figure {
                        key: stringify!($key),
                        help: _help,
                        unit: Unit::$unit,
                        heading: $heading,
                        metric: None$(.or(Some($metric)))?,
                        label: None$($(.or(Some($label)))?)?,
                        get: Box::new(|own: &Self| own.$key.value()),
                    });)?
                )*
                all
            }

            #[inline]
            fn has(key: &str) -> bool {
                [$(stringify!($key)),*].contains(&key)
            }

            #[inline]
            fn read<'de, M>(&mut self, key: &str, map: &mut M) -> Result<bool, M::Error>
            where
                M: serde::de::MapAccess<'de>,
            {
                use $crate::record::figure::*;
                $(
                    $(if <_ as Included<$included>>::read(&mut self.$key, key, map)? {
                        return Ok(true);
                    })?
                    $(if key == stringify!($key) {
                        let _ = $heading;
                        self.$key = Field::read(map)?;
                        return Ok(true);
                    })?
                )*
                Ok(false)
            }

            fn combine(&mut self, later: &Self) {
                $($combine(&mut self.$key, &later.$key);)*
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                $crate::record::figure::read_object(input)
            }
        }
    };
}
pub(super) use figures;

impl<T: 'static> Figure<T> {
    /// The same figure, of a struct that holds a `T`.
    pub fn within<Outer: 'static>(self, inner: fn(&Outer) -> &T) -> Figure<Outer> {
        let Self { key, help, unit, heading, metric, label, get } = self;
        let get: Getter<Outer> = Box::new(move |outer| get(inner(outer)));
        Figure { key, help, unit, heading, metric, label, get }
    }
}

impl<T> fmt::Debug for Figure<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.key)
    }
}

/// A field that holds another table.
pub trait Included<T> {
    fn read<'de, M: MapAccess<'de>>(&mut self, key: &str, map: &mut M) -> Result<bool, M::Error>;
}

impl<T: Figures> Included<T> for T {
    fn read<'de, M: MapAccess<'de>>(&mut self, key: &str, map: &mut M) -> Result<bool, M::Error> {
        Figures::read(self, key, map)
    }
}

impl<T: Figures + Clone> Included<T> for Arc<T> {
    fn read<'de, M: MapAccess<'de>>(&mut self, key: &str, map: &mut M) -> Result<bool, M::Error> {
        // `make_mut` is an atomic operation, which is too slow for each key that goes by.
        Ok(T::has(key) && Figures::read(Arc::make_mut(self), key, map)?)
    }
}

/// A field that holds one figure.
pub trait Field: Sized {
    /// `None` if it was not measured.
    fn value(&self) -> Option<Value<'_>>;
    fn read<'de, M: MapAccess<'de>>(map: &mut M) -> Result<Self, M::Error>;
}

impl<T: Scalar> Field for Option<T> {
    fn value(&self) -> Option<Value<'_>> {
        self.as_ref().map(T::value)
    }

    fn read<'de, M: MapAccess<'de>>(map: &mut M) -> Result<Self, M::Error> {
        map.next_value()
    }
}

impl<K: MapKey, V: Scalar> Field for BTreeMap<K, V> {
    fn value(&self) -> Option<Value<'_>> {
        let entries = self.iter().map(|(key, value)| (key.to_string(), value.value()));
        (!self.is_empty()).then(|| Value::Map(entries.collect()))
    }

    fn read<'de, M: MapAccess<'de>>(map: &mut M) -> Result<Self, M::Error> {
        Ok(map.next_value::<DeserializeAsWrap<Self, BTreeMap<K::As, Same>>>()?.into_inner())
    }
}

/// The key of a map. JSON has it as a string, even if it is a number.
pub trait MapKey: Ord + fmt::Display + Sized {
    type As: for<'de> serde_with::DeserializeAs<'de, Self>;
}

impl MapKey for Arc<str> {
    type As = Same;
}

impl MapKey for Reason {
    type As = Same;
}

impl MapKey for u64 {
    type As = DisplayFromStr;
}

impl MapKey for u32 {
    type As = DisplayFromStr;
}

/// A type that a figure, or an entry of a map, can have.
pub trait Scalar: DeserializeOwned {
    fn value(&self) -> Value<'_>;
}

macro_rules! scalars {
    ($($type:ty: |$own:ident| $value:expr;)*) => {$(
        impl Scalar for $type {
            fn value(&self) -> Value<'_> {
                let $own = self;
                $value
            }
        }
    )*};
}

scalars! {
    bool: |flag| Value::Flag(*flag);
    i32: |number| Value::Number((*number).into());
    u32: |number| Value::Number((*number).into());
    u64: |number| Value::Number((*number).into());
    CpuId: |cpu| Value::Number(cpu.0.into());
    Cycles: |cycles| Value::Number(cycles.0.into());
    Nanos: |time| Value::Time(*time);
    String: |text| Value::Text(text.into());
    Timestamp: |time| Value::Text(time.to_string().into());
    Policy: |policy| Value::Text(policy.to_string().into());
    MhzSource: |source| Value::Text(source.to_string().into());
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text),
            Self::Flag(flag) => f.write_str(if *flag { "yes" } else { "no" }),
            Self::Number(number) => write!(f, "{number}"),
            Self::Ratio(ratio) => write!(f, "{ratio:.2}"),
            Self::Time(time) => write!(f, "{time}"),
            Self::Map(entries) => {
                let entry = |(key, value): &(String, Value)| match value {
                    Value::Flag(_) => key.clone(),
                    _ => format!("{key}={value}"),
                };
                f.write_str(&Vec::from_iter(entries.iter().map(entry)).join(","))
            }
        }
    }
}

/// A string that borrows from the input where it can. Serde's own `Cow` never does.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Reads the keys of `T` out of an object, and passes over all others. `#[serde(flatten)]` would
/// buffer every key of an included table, which is several times slower.
pub fn read_object<'de, T: Figures, D: Deserializer<'de>>(input: D) -> Result<T, D::Error> {
    struct Object<T>(PhantomData<T>);

    impl<'de, T: Figures> Visitor<'de> for Object<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<T, M::Error> {
            let mut figures = T::default();
            while let Some(Text(key)) = map.next_key()? {
                if !figures.read(&key, &mut map)? {
                    map.next_value::<IgnoredAny>()?;
                }
            }
            Ok(figures)
        }
    }
    input.deserialize_map(Object(PhantomData))
}
