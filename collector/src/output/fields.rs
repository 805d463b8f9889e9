//! `--fields`: which keys or columns to write.

use std::str::FromStr;

use super::columns::{COLUMNS, Column, is_made_from};
use crate::record::KEYS;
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
        self.keys.iter().any(|named| named == key || is_made_from(named, key))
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
        let known =
            || KEYS.keys().map(String::as_str).chain(COLUMNS.iter().map(|column| column.key));
        let mut keys = Vec::new();
        for key in list.split(',').map(str::trim) {
            let key = key.strip_prefix('+').filter(|&rest| rest != "-").unwrap_or(key);
            let key = (known().find(|&known| known == key))
                .or_else(|| Some(Column::named(key)?.key))
                .ok_or_else(|| unknown("field", key, known()))?;
            keys.push(key.to_owned());
        }
        Ok(Self { keys, replaces: !list.starts_with('+') })
    }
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
    fn a_heading_names_its_column() {
        let fields: Fields = "COMM,wait,WAIT%,maxwait,run,+-,cpu".parse().unwrap();
        let keys =
            ["comm", "cpu_wait_ns", "cpu_wait_ns", "runq_max_ns", "run_ns", "mhz_error", "cpu"];
        assert_eq!(fields.apply(&[]), keys);
        assert!(fields.names("runq_ns") && !fields.names("idle_ns"));
    }

    #[test]
    fn a_misspelt_field_gets_a_suggestion() {
        let error = "pid,runq_n".parse::<Fields>().unwrap_err();
        assert_eq!(error, r#"no field is called "runq_n"; the nearest is "runq_ns""#);
    }
}
