//! JSON lines.

use std::io::{self, Write};
use std::sync::mpsc::sync_channel;
use std::thread;

use serde::Serializer;
use serde_json::value::RawValue;
use serde_with::de::DeserializeAsWrap;
use serde_with::{Map, Same};

use super::fields::{ENVELOPE, Fields};
use crate::record::{Interval, Line, Origin, Record, RecordType, Start, Timestamp};
use crate::text::is_unsafe;
use crate::units::Nanos;

const USUAL_LINE_BYTES: usize = 1024;
const BATCH_LINES: usize = 256;
const MAX_WRITERS: usize = 4;

/// Writes records as JSON lines.
#[derive(Clone, Debug, Default)]
pub struct JsonLines {
    pub origin: Origin,
    /// The types to write. `None` writes all that it is given.
    pub records: Option<Vec<RecordType>>,
    pub fields: Fields,
}

/// Whether a type explains the other records, or tells how far they can be trusted.
fn is_context(kind: RecordType) -> bool {
    matches!(
        kind,
        RecordType::Start
            | RecordType::Summary
            | RecordType::Notice
            | RecordType::Finding
            | RecordType::Wait
    )
}

impl JsonLines {
    /// Writes a record that belongs to no interval.
    pub fn write(&self, out: &mut impl Write, ts: Timestamp, record: Record) -> io::Result<()> {
        self.write_line(
            out,
            &Line { record, ts, seq: None, interval_ns: None, origin: &self.origin },
        )
    }

    /// Writes many such records, which several threads turn into text.
    pub fn write_all(
        &self,
        out: &mut impl Write,
        ts: Timestamp,
        records: &[Record],
    ) -> io::Result<()> {
        let threads = crate::system::threads_up_to(MAX_WRITERS);
        thread::scope(|scope| {
            let spawn = |turn| {
                let (outlet, texts) = sync_channel(1);
                let mut batches = records.chunks(BATCH_LINES).skip(turn).step_by(threads);
                let text_of = move |batch: &[Record]| {
                    let mut text = Vec::with_capacity(batch.len() * USUAL_LINE_BYTES);
                    batch
                        .iter()
                        .try_for_each(|&record| self.write(&mut text, ts, record))
                        .map(|()| text)
                };
                let work = move || batches.try_for_each(|batch| outlet.send(text_of(batch)));
                thread::Builder::new().spawn_scoped(scope, work).map(|_| texts)
            };
            let writers = (0..threads).map(spawn).collect::<io::Result<Vec<_>>>()?;
            // The first writer whose turn finds it finished marks the end.
            let mut texts = writers.iter().cycle().map_while(|texts| texts.recv().ok());
            texts.try_for_each(|text| out.write_all(&text?))
        })
    }

    /// Writes a sum over the `length` that ended at `ts`.
    pub fn write_total(
        &self,
        out: &mut impl Write,
        ts: Timestamp,
        length: Nanos,
        record: Record,
    ) -> io::Result<()> {
        self.write_line(
            out,
            &Line { record, ts, seq: None, interval_ns: Some(length), origin: &self.origin },
        )
    }

    pub fn write_start(&self, out: &mut impl Write, start: &Start) -> io::Result<()> {
        self.write(out, Timestamp::now(), Record::Start(start))
    }

    pub fn write_interval(&self, out: &mut impl Write, interval: &Interval) -> io::Result<()> {
        let (seq, interval_ns) = (Some(interval.seq), Some(interval.interval_ns));
        interval.records().try_for_each(|record| {
            self.write_line(
                out,
                &Line { record, ts: interval.ts, seq, interval_ns, origin: &self.origin },
            )
        })
    }

    fn write_line(&self, out: &mut impl Write, line: &Line) -> io::Result<()> {
        let kind = RecordType::from(line.record);
        if self.records.as_ref().is_some_and(|records| !records.contains(&kind)) {
            return Ok(());
        }
        let mut text = Vec::with_capacity(USUAL_LINE_BYTES);
        serde_json::to_writer(&mut text, line)?;
        if self.is_narrowed(kind) {
            text = self.narrow(&text)?;
        }
        write_escaped(out, &text)?;
        out.write_all(b"\n")
    }

    /// Values stay as they are written, which costs a fraction of a `serde_json::Value`.
    fn narrow(&self, object: &[u8]) -> serde_json::Result<Vec<u8>> {
        let entries: DeserializeAsWrap<Vec<(&str, &RawValue)>, Map<Same, Same>> =
            serde_json::from_slice(object)?;
        let is_kept = |(key, _): &(&str, _)| ENVELOPE.contains(key) || self.fields.names(key);
        let mut text = Vec::with_capacity(object.len());
        serde_json::Serializer::new(&mut text)
            .collect_map(entries.into_inner().into_iter().filter(is_kept))?;
        Ok(text)
    }

    /// `--fields` leaves context records whole, unless they are all that was asked for.
    fn is_narrowed(&self, kind: RecordType) -> bool {
        let only_context =
            || self.records.as_ref().is_some_and(|records| records.iter().copied().all(is_context));
        self.fields.narrows() && (!is_context(kind) || only_context())
    }
}

/// JSON must escape only the ASCII controls. A name can hold others that a terminal acts on.
fn write_escaped(out: &mut impl Write, json: &[u8]) -> io::Result<()> {
    if json.is_ascii() {
        return out.write_all(json);
    }
    String::from_utf8_lossy(json).chars().try_for_each(|c| match is_unsafe(c) {
        true => write!(out, "\\u{:04x}", u32::from(c)),
        false => out.write_all(c.encode_utf8(&mut [0; 4]).as_bytes()),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::record::{Row, RowKind};

    fn lines(records: Option<Vec<RecordType>>, fields: &str) -> Vec<Value> {
        let mut row = Row { pid: Some(7), comm: Some("a\"\\\n".into()), ..Row::default() };
        row.usage.events = [("pid".into(), 1), ("x,\n}".into(), 2)].into();
        let interval =
            Interval { rows: [(RowKind::Process, vec![row])].into(), ..Interval::default() };
        let json = JsonLines { records, fields: fields.parse().unwrap(), ..JsonLines::default() };
        let mut out = Vec::new();
        json.write_interval(&mut out, &interval).unwrap();
        String::from_utf8(out).unwrap().lines().map(|line| line.parse().unwrap()).collect()
    }

    #[test]
    fn fields_narrow_rows_and_leave_the_summary_whole() {
        let [row, summary] = &lines(None, "comm")[..] else { panic!("expected two lines") };
        assert_eq!(
            (row.get("pid"), &row["comm"], &row["type"]),
            (None, &"a\"\\\n".into(), &"process".into())
        );
        assert_eq!(summary["capacity_ns"], 0);
    }

    #[test]
    fn what_a_terminal_would_act_on_is_escaped() {
        let row = Row { comm: Some("é\u{9b}2J\u{202e}\u{2028}".into()), ..Row::default() };
        let mut out = Vec::new();
        JsonLines::default().write(&mut out, Timestamp::now(), Record::Process(&row)).unwrap();
        let text = String::from_utf8(out).unwrap();
        assert!(text.contains(r#""é\u009b2J\u202e\u2028""#), "{text}");
        assert_eq!(serde_json::from_str::<Row>(&text).unwrap(), row);
    }

    #[test]
    fn many_records_come_out_whole_and_in_order() {
        for count in [0, 1, BATCH_LINES, 9 * BATCH_LINES + 1] {
            let rows = Vec::from_iter(
                (0..count as u32).map(|pid| Row { pid: Some(pid), ..Row::default() }),
            );
            let (records, mut out) = (Vec::from_iter(rows.iter().map(Record::Process)), Vec::new());
            JsonLines::default().write_all(&mut out, Timestamp::now(), &records).unwrap();
            let read = serde_json::Deserializer::from_slice(&out).into_iter::<Row>();
            assert_eq!(Vec::from_iter(read.map(Result::unwrap)), rows);
        }
    }

    #[test]
    fn fields_keep_or_drop_a_map_as_a_whole() {
        assert_eq!(lines(None, "events")[0]["events"], json!({"pid": 1, "x,\n}": 2}));
        let row = &lines(None, "pid")[0];
        assert_eq!((row.get("events"), &row["pid"]), (None, &json!(7)));
    }

    #[test]
    fn fields_narrow_a_summary_that_stands_alone() {
        let [summary] = &lines(Some(vec![RecordType::Summary]), "lost_total")[..] else {
            panic!("expected one line")
        };
        assert_eq!((summary.get("capacity_ns"), &summary["lost_total"]), (None, &0.into()));
    }
}
