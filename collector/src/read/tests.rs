//! The reader against the writer, through everything that a pipeline does to a file.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::output::json::JsonLines;
use crate::record::{Core, Cpu, Package, Record, Summary};

/// A record in which every key of its type has a value of its own.
fn full<T: schemars::JsonSchema + serde::de::DeserializeOwned>(seed: u64) -> T {
    let mut object = serde_json::Map::new();
    let schema = schemars::schema_for!(T);
    let keys = schema.get("properties").and_then(Value::as_object).unwrap().keys().cloned();
    for (key, n) in keys.zip(seed..) {
        let text = format!("é\"\n{n}");
        let candidates = [
            json!(n),
            json!("probe"),
            json!("task"),
            json!("fifo"),
            json!("2027-01-01T00:00:00.001Z"),
            json!(true),
            json!([n]),
            json!({"100": n}),
            json!({"a": true}),
            json!({"a": "b"}),
        ];
        let fits = |value: &Value| serde_json::from_value::<T>(json!({ &key: value })).is_ok();
        let value = [json!(text)].into_iter().chain(candidates).find(fits).expect(&key);
        object.insert(key, value);
    }
    serde_json::from_value(object.into()).unwrap()
}

fn interval(seq: u64) -> Interval {
    Interval {
        seq,
        ts: format!("2027-01-01T00:00:{:02}Z", seq % 60).parse().unwrap(),
        interval_ns: crate::units::Nanos(1_000_000_000),
        rows: [(RowKind::Process, vec![full(seq), full(seq + 100)])].into(),
        waits: vec![full(seq)],
        cpus: vec![full::<Cpu>(seq)],
        cores: vec![full::<Core>(seq)],
        packages: vec![full::<Package>(seq)],
        findings: Vec::new(),
        notices: vec![Notice::new("code", "message")],
        summary: full::<Summary>(seq),
    }
}

fn origin(host: &str) -> Origin {
    let labels = [("dc".into(), "a".into())].into();
    Origin { schema: 1, hostname: host.into(), run_id: "r".into(), labels }
}

/// A `start` and `count` intervals of eight lines.
fn recording(host: &str, count: u64) -> String {
    let json = JsonLines { origin: origin(host), ..JsonLines::default() };
    let mut out = Vec::new();
    json.write(&mut out, "2027-01-01T00:00:00Z".parse().unwrap(), Record::Start(&full(1))).unwrap();
    (1..=count).for_each(|seq| json.write_interval(&mut out, &interval(seq)).unwrap());
    String::from_utf8(out).unwrap()
}

fn expected(host: &str, count: u64) -> Vec<(Origin, Interval)> {
    (1..=count).map(|seq| (origin(host), interval(seq))).collect()
}

fn read(bytes: impl AsRef<[u8]>) -> Result<(Vec<(Origin, Interval)>, Intervals)> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(bytes.as_ref())?;
    let mut intervals = Intervals::open(file.path())?;
    Ok((intervals.by_ref().collect::<Result<_>>()?, intervals))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn each_line(text: &str, change: impl Fn(&str) -> String) -> Vec<u8> {
    text.lines().map(|line| change(line) + "\n").collect::<String>().into()
}

/// The line with its numbers in quotes, as databases export them.
fn quoted(line: &str) -> String {
    fn quote(value: &mut Value) {
        match value {
            Value::Number(number) => *value = number.to_string().into(),
            Value::Object(object) => object.values_mut().for_each(quote),
            Value::Array(items) => items.iter_mut().for_each(quote),
            _ => {}
        }
    }
    let mut record = line.parse().unwrap();
    quote(&mut record);
    record.to_string()
}

#[test]
fn fractions_and_the_numbers_in_evidence_can_be_quoted_too() {
    let (row, wait) = (full::<Row>(1), full::<Wait>(1));
    let evidence = json!({"interval_ns": 5, "processes": [row], "waits": [wait]});
    let finding = json!({"type": "finding", "kind": "stall", "cost_ns": 1, "message": "m", "evidence": evidence});
    let text = format!("{finding}\n{}\n", json!({"type": "command", "cpus_used": 1.5}));
    let [clean, changed] = [text.clone().into(), each_line(&text, quoted)].map(|bytes: Vec<u8>| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        let items = Items::open(&[file.path().into()]).unwrap();
        Vec::from_iter(items.map(|item| format!("{:?}", item.unwrap())))
    });
    assert!(clean.len() == 2 && changed == clean, "{changed:?}");
}

#[test]
fn every_key_comes_back_across_many_blocks() {
    let (intervals, reader) = read(recording("h", 400)).unwrap();
    assert!(intervals == expected("h", 400));
    assert_eq!((reader.start(), reader.skipped().count), (Some(&full(1)), 0));
}

#[test]
fn harmless_changes_change_nothing() {
    let clean = recording("h", 3);
    let (head, tail) =
        clean.split_at(clean.len() / 2 + clean[clean.len() / 2..].find('\n').unwrap());
    let through_a_shipper = |line: &str| {
        let object: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
        let float = |value: Value| value.as_f64().map_or(value, Value::from);
        let added = [("host".into(), json!({"name": [1]})), ("pod".into(), Value::Null)];
        let kept = object.into_iter().rev().map(|(key, value)| (key, float(value)));
        Value::from_iter(added.into_iter().chain(kept)).to_string()
    };
    let array = Value::from_iter(clean.lines().map(|line| line.parse::<Value>().unwrap()));
    let variants = [
        each_line(&clean, quoted),
        each_line(&clean, |line| format!("{:#}", line.parse::<Value>().unwrap())),
        each_line(&clean, |line| format!("{:#}\n\0\0", line.parse::<Value>().unwrap())),
        format!("{array:#}").into(),
        gzip(&array.to_string()),
        format!("{head}\n{}{}", "\0".repeat(2 << 20), &tail[1..]).into(),
        format!("{}{clean}", "\0".repeat(4096)).into(),
        each_line(&clean, |line| format!("[12:00] {line}")),
        gzip(&clean),
        [gzip(head), gzip(tail)].concat(),
        format!("\u{feff}{clean}").into(),
        format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        clean.replace('\n', "\r\n \r\n").into(),
        clean.replace('\n', "\r").into(),
        clean.trim_end().into(),
        clean.replace('\n', ",\n").into(),
        each_line(&clean, |line| format!("2027-01-01T00:00:00Z stdout F {line}")),
        each_line(&clean, through_a_shipper),
    ];
    for (index, variant) in variants.into_iter().enumerate() {
        let (intervals, reader) = read(variant).unwrap();
        assert!(intervals == expected("h", 3) && reader.skipped().is_empty(), "variant {index}");
    }
}

#[test]
fn zones_and_comparisons_are_passed_over() {
    let mut text = recording("h", 1).into_bytes();
    let json = JsonLines { origin: origin("h"), ..JsonLines::default() };
    json.write(&mut text, "2027-01-01T00:00:02Z".parse().unwrap(), Record::Zone(&full(1))).unwrap();
    text.extend(br#"{"type":"comparison","change_ns":-5,"schema":1}"#);
    let (intervals, reader) = read(text).unwrap();
    assert!(intervals == expected("h", 1) && reader.skipped().is_empty());
}

#[test]
fn interleaved_hosts_are_kept_apart() {
    let [a, b] = ["a", "b"].map(|host| recording(host, 2));
    let mixed: String = a.lines().zip(b.lines()).map(|(a, b)| format!("{a}\n{b}\n")).collect();
    let (mut intervals, _) = read(mixed).unwrap();
    intervals.sort_by_key(|(origin, _)| origin.hostname.clone());
    assert!(intervals == [expected("a", 2), expected("b", 2)].concat());
}

#[test]
fn what_is_delivered_twice_counts_once() {
    for count in [2, 400] {
        let (intervals, reader) = read(recording("h", count).repeat(2)).unwrap();
        assert!(intervals == expected("h", count));
        assert_eq!(reader.skipped().count, 1 + 8 * count);
    }
}

#[test]
fn equal_rows_without_an_id_are_not_repeats() {
    let mut workers = interval(1);
    workers.rows = [(RowKind::Process, vec![full::<Row>(1); 50])].into();
    let fields = "comm,blocked_ns".parse().unwrap();
    let mut text = Vec::new();
    JsonLines { origin: origin("h"), fields, records: None }
        .write_interval(&mut text, &workers)
        .unwrap();
    for copies in [1, 2] {
        let (intervals, _) = read(text.repeat(copies)).unwrap();
        assert_eq!(intervals[0].1.rows(RowKind::Process).len(), 50);
    }
}

#[test]
fn a_record_that_follows_half_a_line_is_kept() {
    let clean = recording("h", 1);
    let (intervals, reader) =
        read(clean.replacen('\n', &format!("\n{}", &clean[..40]), 1)).unwrap();
    assert!(intervals == expected("h", 1) && reader.skipped().count == 1);
}

#[test]
fn skipped_lines_are_counted_and_placed() {
    let clean = recording("h", 1);
    let bad = "{\"type\":\"cpu\",\"cpu\":-1}\r\n{\"type\":\"cpu\",\"schema\":2}\n";
    let (intervals, reader) = read(format!("sudo: hello\n\n{bad}{clean}{}", &clean[..40])).unwrap();
    assert!(intervals == expected("h", 1));
    let said = reader.skipped().to_string();
    for part in [
        "skipped 4 lines",
        "line 1 (not a JSON object)",
        "line 3 (cpu cannot be -1)",
        "line 4 (schema 2 needs a newer procfreq)",
        "line 14 (cut short)",
    ] {
        assert!(said.contains(part), "{said}");
    }
}

#[test]
fn a_gzip_file_that_is_cut_short_keeps_its_beginning() {
    let packed = gzip(&recording("h", 50));
    let (intervals, reader) = read(&packed[..packed.len() / 2]).unwrap();
    assert!(intervals[..10] == expected("h", 10));
    assert!(reader.skipped().to_string().contains("the file is cut short"));
}

#[test]
fn a_gzip_file_with_nuls_after_it_keeps_its_records() {
    let (intervals, reader) = read([gzip(&recording("h", 3)), vec![0; 4096]].concat()).unwrap();
    assert!(intervals == expected("h", 3));
    assert!(reader.skipped().to_string().contains("the rest is damaged"));
}

#[test]
fn a_useless_file_is_an_error_that_says_why() {
    let endless = format!("{}{}", recording("h", 1), "x".repeat(3 << 20));
    for (text, cause) in [
        ("", "has no records (it is empty)"),
        ("{\n  \"type\": start\n}\n", "expected value"),
        ("{\"level\":\"info\"}\n", "line 1: not a procfreq record"),
        (&endless, "line 10 is longer than the limit of 1 MiB"),
    ] {
        let error = read(text).map(drop).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::testing::seeded() })]

    #[test]
    fn a_cut_anywhere_loses_one_line_at_most(cut in 1_000..12_000usize) {
        let clean = recording("h", 4);
        let kept = &clean.as_bytes()[..cut];
        let (intervals, reader) = read(kept).unwrap();
        let whole = (kept.iter().filter(|&&byte| byte == b'\n').count() - 1) / 8;
        prop_assert!(intervals[..whole] == expected("h", whole as u64));
        prop_assert!(reader.skipped().count <= 1);
    }
}

#[test]
fn runs_that_lost_their_ids_are_not_taken_for_repeats() {
    let first = recording("h", 2);
    let (intervals, reader) = read(first.clone() + &first.replace("T00:", "T01:")).unwrap();
    assert_eq!((intervals.len(), reader.skipped().count), (4, 0));
}
