//! Reads a line in one pass: the keys that all records have here, and the rest into its record.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, Visitor};

use super::Standalone;
use super::line::{Body, NO_RECORD};
use crate::record::{RecordType, RowKind, Text};
use crate::units::Nanos;

/// The keys that say what a line is, and where it came from.
#[derive(Default)]
pub struct Envelope<'a> {
    pub schema: Option<u32>,
    pub ts: Option<Text<'a>>,
    pub hostname: Option<Text<'a>>,
    pub run_id: Option<Text<'a>>,
    pub seq: Option<u64>,
    pub interval_ns: Option<Nanos>,
}

/// Reads an object whose first key is `type`, as procfreq writes it.
/// A type that readers have no use for, or that a later release added, has no body.
impl<'de> Visitor<'de> for &mut Envelope<'de> {
    type Value = Option<Body>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        if map.next_key::<Text>()?.is_none_or(|Text(key)| key != "type") {
            return Err(Error::custom(NO_RECORD));
        }
        let Text(name) = map.next_value()?;
        let kind = RecordType::deserialize(StrDeserializer::<M::Error>::new(&name)).ok();
        let rest = Rest { envelope: self, map };
        use RecordType as Type;
        Ok(Some(match kind {
            Some(Type::Process) => Body::Row(RowKind::Process, rest.read()?),
            Some(Type::Thread) => Body::Row(RowKind::Thread, rest.read()?),
            Some(Type::Comm) => Body::Row(RowKind::Comm, rest.read()?),
            Some(Type::Program) => Body::Row(RowKind::Program, rest.read()?),
            Some(Type::Wait) => Body::Standalone(Standalone::Wait(rest.read()?)),
            Some(Type::Cgroup) => Body::Row(RowKind::Cgroup, rest.read()?),
            Some(Type::Cpu) => Body::Cpu(rest.read()?),
            Some(Type::Core) => Body::Core(rest.read()?),
            Some(Type::Package) => Body::Package(rest.read()?),
            Some(Type::Summary) => Body::Summary(rest.read()?),
            Some(Type::ProcessTotal) => {
                Body::Standalone(Standalone::Total(RowKind::Process, rest.read()?))
            }
            Some(Type::Start) => Body::Standalone(Standalone::Start(rest.read()?)),
            Some(Type::Command) => Body::Standalone(Standalone::Command(rest.read()?)),
            Some(Type::Finding) => Body::Standalone(Standalone::Finding(rest.read()?)),
            Some(Type::Notice) => Body::Standalone(Standalone::Notice(rest.read()?)),
            Some(Type::Zone | Type::Comparison) | None => {
                return rest.read().map(|IgnoredAny| None);
            }
        }))
    }
}

/// An object without the keys of its envelope, which are read as they go by.
struct Rest<'a, 'de, M> {
    envelope: &'a mut Envelope<'de>,
    map: M,
}

impl<'de, M: MapAccess<'de>> Rest<'_, 'de, M> {
    fn read<T: Deserialize<'de>>(self) -> Result<T, M::Error> {
        T::deserialize(MapAccessDeserializer::new(self))
    }
}

impl<'de, M: MapAccess<'de>> MapAccess<'de> for Rest<'_, 'de, M> {
    type Error = M::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, M::Error> {
        let Self { envelope, map } = self;
        while let Some(Text(key)) = map.next_key()? {
            match &*key {
                "schema" => envelope.schema = map.next_value()?,
                "ts" => envelope.ts = map.next_value()?,
                "hostname" => envelope.hostname = map.next_value()?,
                "run_id" => envelope.run_id = map.next_value()?,
                "seq" => envelope.seq = map.next_value()?,
                "interval_ns" => envelope.interval_ns = map.next_value()?,
                _ => {
                    return match key {
                        Cow::Borrowed(key) => seed.deserialize(BorrowedStrDeserializer::new(key)),
                        Cow::Owned(key) => seed.deserialize(StrDeserializer::new(&key)),
                    }
                    .map(Some);
                }
            }
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, M::Error> {
        self.map.next_value_seed(seed)
    }
}
