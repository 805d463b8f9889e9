//! Parses lines into records.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashSet;
use foldhash::quality::FixedState;
use serde::Deserializer;
use serde::de::Error;
use serde_json::Value;

use super::Standalone;
use super::envelope::Envelope;
use crate::record::{
    CgroupKeys, Core, Cpu, KEYS, Origin, Package, Row, RowKind, SCHEMA, Summary, Text, Timestamp,
};
use crate::units::Nanos;

pub const MAX_LINE_BYTES: usize = 1 << 20;
pub const NO_RECORD: &str = "not a procfreq record";
const USUAL_LINE_BYTES: usize = 512;
/// Up to here a floating-point number that looks whole stands for a `u64`.
const MAX_WHOLE: f64 = u64::MAX as f64;

/// The outcomes of a block's lines, each with the number of line ends before it.
#[derive(Debug)]
pub struct Block {
    pub lines: Vec<(u64, Outcome)>,
    pub line_ends: u64,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a box that another thread frees makes both wait")]
pub enum Outcome {
    Record(Line),
    Unreadable(String),
    TooLong,
}

#[derive(Debug)]
pub struct Line {
    pub stamp: Arc<Stamp>,
    /// Equal for a line that was delivered twice.
    pub fingerprint: u64,
    pub body: Body,
}

/// The keys that consecutive lines mostly share.
#[derive(Debug)]
pub struct Stamp {
    pub origin: Arc<Origin>,
    pub ts: Timestamp,
    pub seq: Option<u64>,
    pub interval_ns: Option<Nanos>,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a box that another thread frees makes both wait")]
pub enum Body {
    Row(RowKind, Row),
    Cpu(Cpu),
    Core(Box<Core>),
    Package(Box<Package>),
    Summary(Summary),
    /// A wait, a finding or a notice is part of an interval if its stamp says so.
    Standalone(Standalone),
    /// A type that reports have no use for, or that a later release added.
    Other,
}

/// Takes LF, CRLF and CR as line ends, and passes over blank lines, and over the NULs that a crash
/// or `copytruncate` leaves.
pub fn parse_block(bytes: &[u8]) -> Block {
    let mut parser = Parser::default();
    let mut block =
        Block { lines: Vec::with_capacity(bytes.len() / USUAL_LINE_BYTES), line_ends: 0 };
    let mut start = 0;
    for end in memchr::memchr3_iter(b'\n', b'\r', 0, bytes).chain([bytes.len()]) {
        let line = &bytes[start..end];
        start = end + 1;
        if line.len() > MAX_LINE_BYTES {
            block.lines.push((block.line_ends, Outcome::TooLong));
        } else if !line.trim_ascii().is_empty() {
            let outcome = parser.parse(line).map_or_else(Outcome::Unreadable, Outcome::Record);
            let is_unreadable = matches!(outcome, Outcome::Unreadable(_));
            block.lines.push((block.line_ends, outcome));
            // A writer that was cut off leaves half a line, which the next record joins.
            if is_unreadable
                && let Some(at) = memchr::memmem::rfind(line, br#"{"type":"#)
                && let Ok(record) = parser.parse(&line[at..])
            {
                block.lines.push((block.line_ends, Outcome::Record(record)));
            }
        }
        block.line_ends += u64::from(!matches!(bytes[end..], [] | [0, ..] | [b'\r', b'\n', ..]));
    }
    block
}

/// Shares what the lines of one block have in common.
#[derive(Default)]
struct Parser {
    /// With its `ts` as it was written.
    stamp: Option<(Arc<Stamp>, String)>,
    origins: Vec<Arc<Origin>>,
    cgroups: HashSet<Arc<CgroupKeys>>,
}

impl Parser {
    fn parse(&mut self, line: &[u8]) -> Result<Line, String> {
        // Log collectors put a time or a name before the object, and `cat` a byte-order mark.
        let object = &line[memchr::memchr(b'{', line).ok_or("not a JSON object")?..];
        let text = str::from_utf8(object).map_err(|_| "not UTF-8")?;
        let text = text.trim_ascii_end().trim_end_matches(',');
        self.parse_object(text).or_else(|_| {
            let mut value: Value = serde_json::from_str(text)
                .map_err(|error| if error.is_eof() { "cut short" } else { "not valid JSON" })?;
            let object = value.as_object_mut().ok_or("not a JSON object")?;
            object.retain(|key, value| tidy(value, KEYS.get(key).unwrap_or(&Value::Null)));
            let kind = object.shift_remove("type").ok_or(NO_RECORD)?;
            object.shift_insert(0, "type".into(), kind);
            self.parse_object(&value.to_string()).map_err(|error| explain(&value, &error))
        })
    }

    fn parse_object(&mut self, text: &str) -> serde_json::Result<Line> {
        let mut envelope = Envelope::default();
        let mut input = serde_json::Deserializer::from_str(text);
        let body = input.deserialize_map(&mut envelope)?;
        input.end()?;
        if let Some(schema) = envelope.schema.filter(|&schema| schema > SCHEMA) {
            return Err(Error::custom(format!("schema {schema} needs a newer procfreq")));
        }
        let is_timed = envelope.seq.is_some() || envelope.interval_ns.is_some();
        let mut body = match body {
            Some(Body::Row(kind, row)) if !is_timed => {
                Body::Standalone(Standalone::Total(kind, Box::new(row)))
            }
            Some(body) => body,
            None if envelope.schema.is_some() => Body::Other,
            None => return Err(Error::custom(NO_RECORD)),
        };
        if let Body::Row(_, Row { cgroup, .. }) = &mut body {
            match self.cgroups.get(cgroup) {
                Some(shared) => *cgroup = Arc::clone(shared),
                None => drop(self.cgroups.insert(Arc::clone(cgroup))),
            }
        }
        let fingerprint = FixedState::default().hash_one(text);
        Ok(Line { stamp: self.stamp(&envelope, text), fingerprint, body })
    }

    fn stamp(&mut self, envelope: &Envelope, text: &str) -> Arc<Stamp> {
        let Envelope { hostname, run_id, ts, seq, interval_ns, .. } = envelope;
        let [hostname, run_id, ts] =
            [hostname, run_id, ts].map(|text| text.as_ref().map_or("", |Text(text)| text));
        let is_origin = |origin: &Origin| origin.run_id == run_id && origin.hostname == hostname;
        let (seq, interval_ns) = (*seq, *interval_ns);
        if let Some((last, last_ts)) = &self.stamp
            && (last.seq, last.interval_ns, last_ts.as_str()) == (seq, interval_ns, ts)
            && is_origin(&last.origin)
        {
            return Arc::clone(last);
        }
        let origin =
            self.origins.iter().find(|origin| is_origin(origin)).cloned().unwrap_or_else(|| {
                // A pipeline may have put its own things in `labels`.
                let labels = serde_json::from_str::<Origin>(text).unwrap_or_default().labels;
                let (hostname, run_id) = (hostname.into(), run_id.into());
                let origin = Arc::new(Origin { schema: SCHEMA, hostname, run_id, labels });
                self.origins.push(Arc::clone(&origin));
                origin
            });
        let stamp =
            Arc::new(Stamp { origin, ts: ts.parse().unwrap_or_default(), seq, interval_ns });
        self.stamp = Some((Arc::clone(&stamp), ts.into()));
        stamp
    }
}

/// Undoes what other programs do to a value that should meet `schema`: `1e9` or `"7"` for an
/// integer, and `null` or `""` for a missing key. Returns false for such a key.
fn tidy(value: &mut Value, schema: &Value) -> bool {
    let is_whole = |float: &f64| float.fract() == 0.0 && float.abs() < MAX_WHOLE;
    match (&mut *value, schema["type"].as_str()) {
        (Value::Null, _) => return false,
        (Value::String(text), _) if text.is_empty() => return false,
        (Value::String(text), Some("integer" | "number" | "boolean")) => {
            if let Ok(inner @ (Value::Number(_) | Value::Bool(_))) = text.parse() {
                *value = inner;
                return tidy(value, schema);
            }
        }
        // ClickHouse keeps a nested object as its text.
        (Value::String(text), Some("object")) => {
            if let Ok(inner @ Value::Object(_)) = text.parse() {
                *value = inner;
                return tidy(value, schema);
            }
        }
        (Value::Number(number), _) if number.is_f64() => match number.as_f64().filter(is_whole) {
            Some(whole) if whole < 0.0 => *value = (whole as i64).into(),
            Some(whole) => *value = (whole as u64).into(),
            None => {}
        },
        (Value::Array(items), _) => items.retain_mut(|item| tidy(item, &schema["items"])),
        (Value::Object(map), _) => {
            // A struct has a schema for each key, and a map one for all, under some keyword.
            let named =
                ["properties", "patternProperties"].map(|keyword| schema[keyword].as_object());
            let entry = named.into_iter().flatten().flat_map(|schemas| schemas.values()).next();
            let entry = entry.unwrap_or(&schema["additionalProperties"]);
            map.retain(|key, value| tidy(value, schema["properties"].get(key).unwrap_or(entry)));
        }
        _ => {}
    }
    true
}

/// Why valid JSON is no record, naming the key at fault if there is one.
fn explain(value: &Value, error: &serde_json::Error) -> String {
    // The error has a position in the text, which lies in the entry at fault.
    let mut end = 0;
    let holds_error = |(key, value): &(&String, &Value)| {
        end += serde_json::json!({ *key: value }).to_string().len() - 1;
        end >= error.column()
    };
    let bad = value
        .as_object()
        .filter(|_| error.column() > 0)
        .and_then(|object| object.iter().find(holds_error));
    let message = match bad {
        Some((key, value)) => format!("{key} cannot be {value}"),
        None => error.to_string(),
    };
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
    message.chars().take(80).collect()
}
