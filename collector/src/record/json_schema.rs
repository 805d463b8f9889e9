//! The JSON Schema of a line, made from the record types.

use std::sync::LazyLock;

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Map, Value, json};

use super::{Line, SCHEMA};

/// The keys that every line has, whatever `--fields` says.
const ALWAYS: [&str; 5] = ["type", "schema", "ts", "hostname", "run_id"];

pub static JSON_SCHEMA: LazyLock<Value> =
    LazyLock::new(|| schema().expect("the record types have the shape that a test checks"));

/// The schema of every key of any record. A key has one type in all of them.
pub static KEYS: LazyLock<Map<String, Value>> =
    LazyLock::new(|| properties().map(|(key, schema)| (key.clone(), schema.clone())).collect());

fn properties() -> impl Iterator<Item = (&'static String, &'static Value)> {
    let entries = |object: &'static Value| object.as_object().into_iter().flatten();
    entries(&JSON_SCHEMA["$defs"]).flat_map(move |(_, record)| entries(&record["properties"]))
}

/// One closed definition for each `type`, chosen by `if`, so that a validator names the key that
/// is wrong instead of listing every type that did not match.
fn schema() -> Option<Value> {
    let settings = SchemaSettings::draft2020_12()
        .for_serialize()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(RecursiveTransform(tighten));
    let line = settings.into_generator().into_root_schema_for::<Line>();
    let envelope = line.get("properties")?.as_object()?;

    let mut definitions = Map::new();
    for variant in line.get("oneOf")?.as_array()? {
        let mut properties = envelope.clone();
        properties.extend(variant["properties"].as_object()?.clone());
        let kind = properties.get("type")?["const"].as_str()?.to_owned();
        let mut definition = json!({"properties": properties, "additionalProperties": false});
        if let Some(description) = variant.get("description") {
            definition["description"] = description.clone();
        }
        definitions.insert(kind, definition);
    }
    let case = |kind: &String| {
        json!({
            "if": {"properties": {"type": {"const": kind}}},
            "then": {"$ref": format!("#/$defs/{kind}")},
        })
    };
    Some(json!({
        "$schema": line.get("$schema")?,
        "title": "procfreq record",
        "description": format!(
            "One line of output from procfreq {}. What was not measured is left out. \
             A later version can add keys and types without raising `schema`.",
            env!("CARGO_PKG_VERSION")
        ),
        "type": "object",
        "required": ALWAYS,
        "properties": {
            "type": {"enum": definitions.keys().collect::<Vec<_>>()},
            "schema": {"const": SCHEMA},
            "ts": {"format": "date-time", "pattern": "Z$"},
            "seq": {"minimum": 1},
            "started_at": {"format": "date-time", "pattern": "Z$"},
            "began_at": {"format": "date-time", "pattern": "Z$"},
            "ended_at": {"format": "date-time", "pattern": "Z$"},
        },
        "allOf": definitions.keys().map(case).collect::<Vec<_>>(),
        "$defs": definitions,
    }))
}

/// A key that is left out is neither null nor a default. Rust's integer widths are no formats.
fn tighten(schema: &mut Schema) {
    schema.remove("default");
    schema.remove("format");
    let is_null = |choice: &Value| choice.is_null() || choice == "null" || choice["type"] == "null";
    for keyword in ["type", "enum", "anyOf"] {
        if let Some(Value::Array(choices)) = schema.get_mut(keyword) {
            choices.retain(|choice| !is_null(choice));
        }
    }
    if let Some([only]) = schema.get("type").and_then(Value::as_array).map(Vec::as_slice) {
        schema.insert("type".into(), only.clone());
    }
    if let Some([Value::Object(only)]) =
        schema.get("anyOf").and_then(Value::as_array).map(Vec::as_slice)
    {
        let only = only.clone();
        schema.remove("anyOf");
        schema.ensure_object().extend(only);
    }
    // An enum whose values have descriptions comes without a type.
    if schema.pointer("/oneOf/0/const").is_some_and(Value::is_string) {
        schema.insert("type".into(), "string".into());
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;
    use crate::record::RecordType;

    #[test]
    fn every_type_is_defined_and_nothing_is_null() {
        let schema = schema().unwrap();
        assert_eq!(schema["$defs"].as_object().unwrap().len(), RecordType::VARIANTS.len());
        assert!(!schema.to_string().contains("null"));
    }

    /// Elasticsearch and ClickHouse keep one column for a key, whatever the record's type.
    #[test]
    fn a_key_has_one_type_everywhere() {
        for (key, schema) in properties() {
            assert_eq!(schema["type"], KEYS[key]["type"], "{key}");
        }
    }
}
