//! Parses lines into records.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Standalone;
use super::flat::{CgroupCache, Flat};
use super::quick::Quick;
use crate::record::{Core, Cpu, Origin, Package, Row, RowKind, SCHEMA, Summary};
use crate::units::Nanos;

pub const MAX_LINE_BYTES: usize = 1 << 20;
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
    pub ts: String,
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
    /// A finding or a notice is part of an interval if its stamp says so.
    Standalone(Standalone),
    /// A type that reports have no use for, or that a later release added.
    Other,
}

/// Takes LF, CRLF and CR as line ends, and passes over blank lines.
pub fn parse_block(bytes: &[u8]) -> Block {
    let mut parser = Parser::default();
    let mut block =
        Block { lines: Vec::with_capacity(bytes.len() / USUAL_LINE_BYTES), line_ends: 0 };
    let mut start = 0;
    for end in memchr::memchr2_iter(b'\n', b'\r', bytes).chain([bytes.len()]) {
        let line = &bytes[start..end];
        start = end + 1;
        if line.len() > MAX_LINE_BYTES {
            block.lines.push((block.line_ends, Outcome::TooLong));
        } else if !line.trim_ascii().is_empty() {
            let outcome = parser.parse(line).map_or_else(Outcome::Unreadable, Outcome::Record);
            block.lines.push((block.line_ends, outcome));
        }
        block.line_ends += u64::from(end < bytes.len() && !bytes[end..].starts_with(b"\r\n"));
    }
    block
}

/// Shares what the lines of one block have in common.
#[derive(Default)]
struct Parser {
    quick: Quick,
    stamp: Option<Arc<Stamp>>,
    origins: Vec<Arc<Origin>>,
    cgroups: CgroupCache,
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
            tidy(&mut value);
            self.parse_object(&value.to_string()).map_err(|error| explain(&value, &error))
        })
    }

    fn parse_object(&mut self, text: &str) -> serde_json::Result<Line> {
        fn whole<T: DeserializeOwned>(text: &str) -> serde_json::Result<Box<T>> {
            serde_json::from_str(text)
        }
        let refuse = |reason: String| Err(serde::de::Error::custom(reason));
        let mut flat: Flat =
            self.quick.parse(text).map_or_else(|| serde_json::from_str(text), Ok)?;
        if let Some(schema) = flat.schema.filter(|&schema| schema > SCHEMA) {
            return refuse(format!("schema {schema} needs a newer procfreq"));
        }
        let is_timed = flat.seq.is_some() || flat.interval_ns.is_some();
        let kind = flat.r#type.take();
        let mut row = |kind, is_total: bool| match flat.take_row(&mut self.cgroups) {
            row if is_total || !is_timed => {
                Body::Standalone(Standalone::Total(kind, Box::new(row)))
            }
            row => Body::Row(kind, row),
        };
        let body = match kind.as_deref() {
            Some("process") => row(RowKind::Process, false),
            Some("thread") => row(RowKind::Thread, false),
            Some("comm") => row(RowKind::Comm, false),
            Some("cgroup") => row(RowKind::Cgroup, false),
            Some("process_total") => row(RowKind::Process, true),
            Some("cpu") => Body::Cpu(flat.take_cpu()),
            Some("summary") => Body::Summary(flat.take_summary()),
            Some("core") => Body::Core(whole(text)?),
            Some("package") => Body::Package(whole(text)?),
            Some("start") => Body::Standalone(Standalone::Start(whole(text)?)),
            Some("command") => Body::Standalone(Standalone::Command(whole(text)?)),
            Some("finding") => Body::Standalone(Standalone::Finding(whole(text)?)),
            Some("notice") => Body::Standalone(Standalone::Notice(*whole(text)?)),
            Some(_) if flat.schema.is_some() => Body::Other,
            _ => return refuse("not a procfreq record".into()),
        };
        let fingerprint = FixedState::default().hash_one(text);
        Ok(Line { stamp: self.stamp(&flat, text), fingerprint, body })
    }

    fn stamp(&mut self, flat: &Flat, text: &str) -> Arc<Stamp> {
        let [hostname, run_id, ts] =
            [&flat.hostname, &flat.run_id, &flat.ts].map(|text| text.as_deref().unwrap_or(""));
        let is_origin = |origin: &Origin| origin.run_id == run_id && origin.hostname == hostname;
        let (seq, interval_ns) = (flat.seq, flat.interval_ns);
        if let Some(last) = &self.stamp
            && (last.seq, last.interval_ns, last.ts.as_str()) == (seq, interval_ns, ts)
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
        Arc::clone(self.stamp.insert(Arc::new(Stamp { origin, ts: ts.into(), seq, interval_ns })))
    }
}

/// Undoes what other programs do to JSON: `null` for a missing key, and `1e9` for an integer.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(object) => {
            object.retain(|_, value| !value.is_null());
            object.values_mut().for_each(tidy);
        }
        Value::Number(number) if number.is_f64() => {
            let is_whole = |float: &f64| float.fract() == 0.0 && (0.0..MAX_WHOLE).contains(float);
            if let Some(whole) = number.as_f64().filter(is_whole) {
                *value = (whole as u64).into();
            }
        }
        _ => {}
    }
}

/// Why valid JSON is no record, naming the key at fault if there is one.
fn explain(value: &Value, error: &serde_json::Error) -> String {
    let is_bad = |(key, value): &(&String, &Value)| {
        serde_json::from_str::<Flat>(&serde_json::json!({ *key: value }).to_string()).is_err()
    };
    let bad = value.as_object().and_then(|object| object.iter().find(is_bad));
    let message = match bad {
        Some((key, value)) => format!("{key} cannot be {value}"),
        None => error.to_string(),
    };
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
    message.chars().take(80).collect()
}
