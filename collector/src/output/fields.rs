//! `--fields`: which keys or columns to write.

use std::str::FromStr;

use schemars::JsonSchema;

use super::columns::COLUMNS;
use crate::record::{
    Command, Comparison, Core, Cpu, Finding, Notice, Package, Start, Summary, Wait, Zone,
};
use crate::spelling::unknown;

/// The keys that say what a line is and where it came from. `--fields` never removes them.
pub const ENVELOPE: [&str; 8] =
    ["type", "ts", "seq", "interval_ns", "schema", "hostname", "run_id", "labels"];

/// The keys that the user named.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields {
    keys: Vec<String>,
    /// The keys replace the default ones. Otherwise they are added to them.
    replaces: bool,
}

impl Fields {
    pub fn names(&self, key: &str) -> bool {
        self.keys.iter().any(|named| named == key)
    }

    /// Whether some default keys are left out.
    pub fn narrows(&self) -> bool {
        self.replaces
    }

    /// The keys to show, in order, given the ones that are shown by default.
    pub fn apply<'a>(&'a self, defaults: &[&'a str]) -> Vec<&'a str> {
        let defaults = if self.replaces { &[] } else { defaults };
        let named = self.keys.iter().map(String::as_str).filter(|key| !defaults.contains(key));
        defaults.iter().copied().chain(named).collect()
    }
}

/// Parses `a,b`, or `+a,b` for the default keys and these.
impl FromStr for Fields {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut known: Vec<String> =
            COLUMNS.iter().map(|column| column.key).chain(ENVELOPE).map(String::from).collect();
        for keys in [
            keys_of::<Wait>,
            keys_of::<Cpu>,
            keys_of::<Core>,
            keys_of::<Package>,
            keys_of::<Command>,
            keys_of::<Zone>,
            keys_of::<Comparison>,
            keys_of::<Summary>,
            keys_of::<Start>,
            keys_of::<Finding>,
            keys_of::<Notice>,
        ] {
            known.extend(keys());
        }
        let mut keys = Vec::new();
        for key in list.split(',').map(|key| key.trim().trim_start_matches('+')) {
            if !known.iter().any(|known| known == key) {
                return Err(unknown("field", key, known.iter().map(String::as_str)));
            }
            keys.push(key.to_owned());
        }
        Ok(Self { keys, replaces: !list.starts_with('+') })
    }
}

/// The JSON keys of a record type.
pub fn keys_of<T: JsonSchema>() -> Vec<String> {
    let schema = schemars::schema_for!(T);
    let properties = schema.get("properties").and_then(|properties| properties.as_object());
    properties.into_iter().flat_map(|properties| properties.keys().cloned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_replaces_the_defaults_and_a_plus_adds_to_them() {
        let parse = |list: &str| list.parse::<Fields>().unwrap();
        assert_eq!(parse("mhz, pid").apply(&["pid", "comm"]), ["mhz", "pid"]);
        assert_eq!(parse("+mhz_hist,pid").apply(&["pid", "comm"]), ["pid", "comm", "mhz_hist"]);
    }

    #[test]
    fn a_misspelt_field_gets_a_suggestion() {
        let error = "pid,runq".parse::<Fields>().unwrap_err();
        assert_eq!(error, r#"no field is called "runq"; the nearest is "runq_ns""#);
    }
}
