//! Option groups that several commands share, and the parsers of their values.

use std::ffi::OsStr;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use jiff::{Span, SpanRelativeTo};
use regex_lite::Regex;
use strum::VariantArray;

use crate::output::columns::{COLUMNS, Column};
use crate::output::fields::Fields;
use crate::output::select::Ranking;
use crate::record::{Filter, RecordType, Row, RowKind};
use crate::spelling::unknown;
use crate::system::sink::Sink;

/// Which rows to list.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Rows")]
pub struct RowOptions {
    /// What a row is
    #[arg(long, value_parser = one_of::<RowKind>(), default_value_t, value_name = "KIND")]
    pub by: RowKind,
    /// List only these processes, and list them even while they sleep
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..=1 << 22))]
    pub pid: Vec<u32>,
    /// List only tasks whose name or program matches
    #[arg(long, value_name = "REGEX")]
    pub comm: Option<Regex>,
    /// List only tasks in this cgroup or below it
    #[arg(long, value_name = "PATH", value_parser = parse_cgroup)]
    pub cgroup: Option<String>,
    /// List only tasks of this pod: NAME, NAMESPACE/NAME or its UID
    #[arg(long, value_name = "NAME")]
    pub pod: Option<String>,
    /// List only the first N rows
    #[arg(long, value_name = "N")]
    pub top: Option<usize>,
    /// Sort by this key or heading [default: run_ns]
    #[arg(long, value_name = "KEY", value_parser = parse_sort)]
    pub sort: Option<&'static Column>,
    /// List only rows that ran at least this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub min_run: Option<Duration>,
}

impl RowOptions {
    pub fn filter(&self) -> Filter {
        Filter {
            pids: self.pid.clone(),
            comm: self.comm.clone(),
            cgroup: self.cgroup.clone(),
            pod: self.pod.clone(),
        }
    }

    pub fn ranking(&self) -> Ranking {
        Ranking {
            sort: self.sort,
            top: self.top,
            min_run: self.min_run.unwrap_or_default().into(),
            pinned: self.pid.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

impl Format {
    /// A table on a terminal, and JSON lines anywhere else.
    pub fn usual_for(sink: &Sink) -> Self {
        if sink.file().is_terminal() { Self::Table } else { Self::Json }
    }
}

/// What to write, and where.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// [default: a table on a terminal, JSON lines otherwise]
    #[arg(long, value_enum)]
    pub format: Option<Format>,
    /// Append to this file. A new one gets mode 0600
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Write only these types of record. Start with + to add them to the default ones
    #[arg(long, value_name = "TYPE,...", value_delimiter = ',', value_parser = RecordParser)]
    pub records: Option<Vec<RecordChoice>>,
    /// Write only these keys or columns. Start with + to add them to the default ones
    #[arg(long, value_name = "KEY,...")]
    pub fields: Option<Fields>,
}

/// One entry of `--records`.
#[derive(Clone, Copy, Debug)]
pub struct RecordChoice {
    pub kind: RecordType,
    adds: bool,
}

#[derive(Clone)]
struct RecordParser;

impl TypedValueParser for RecordParser {
    type Value = RecordChoice;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<RecordChoice, clap::Error> {
        let added = value.to_str().and_then(|name| name.strip_prefix('+'));
        let kind = one_of().parse_ref(command, arg, added.map_or(value, OsStr::new))?;
        Ok(RecordChoice { kind, adds: added.is_some() })
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(
            RecordType::VARIANTS.iter().map(|kind| PossibleValue::new(<&str>::from(kind))),
        ))
    }
}

impl OutputOptions {
    pub fn names(&self, kind: RecordType) -> bool {
        self.records.iter().flatten().any(|choice| choice.kind == kind)
    }

    /// The types to write, unless that is all that the command makes.
    pub fn only_records(&self) -> Option<Vec<RecordType>> {
        let choices = self.records.as_ref().filter(|choices| !choices.iter().any(|c| c.adds))?;
        Some(choices.iter().map(|choice| choice.kind).collect())
    }

    /// Naming record types asks for records, even on a terminal.
    pub fn format_for(&self, sink: &Sink) -> Format {
        self.format
            .or(self.records.as_ref().map(|_| Format::Json))
            .unwrap_or(Format::usual_for(sink))
    }

    /// The types that `--records` names, where the rows about processes are totals.
    pub fn named_totals(&self) -> impl Iterator<Item = RecordType> {
        let total =
            |kind| if kind == RecordType::Process { RecordType::ProcessTotal } else { kind };
        self.records.iter().flatten().map(move |choice| total(choice.kind))
    }

    /// [`Self::only_records`] for such totals.
    pub fn records_of_totals(&self) -> Option<Vec<RecordType>> {
        self.only_records().map(|_| self.named_totals().collect())
    }

    /// The kinds of row to write: those that `--records` names, and `by` unless they replace it.
    pub fn row_kinds(&self, by: RowKind) -> Vec<RowKind> {
        let row = Row::default();
        let is_named = |kind: &RowKind| {
            self.names(kind.record(&row).into()) || self.names(kind.total(&row).into())
        };
        let mut kinds = Vec::from_iter(RowKind::VARIANTS.iter().copied().filter(is_named));
        if kinds.is_empty() || self.only_records().is_none() {
            kinds.retain(|&kind| kind != by);
            kinds.insert(0, by);
        }
        kinds
    }
}

/// Takes the name of any variant of `T`.
fn one_of<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantArray + Copy + Send + Sync + Into<&'static str>,
{
    PossibleValuesParser::new(T::VARIANTS.iter().map(|&variant| variant.into())).map(|name| {
        *T::VARIANTS.iter().find(|&&variant| variant.into() == name).expect("clap checked the name")
    })
}

/// Parses a time such as `250ms` or `1.5s`. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match text.trim().parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string()),
        Err(_) => (text.trim().parse::<Span>())
            .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours())?.try_into())
            .map_err(|_| "write a time like 250ms, 2s or 5m".into()),
    }
}

fn parse_sort(key: &str) -> Result<&'static Column, String> {
    let sortable = || COLUMNS.iter().filter(|column| column.is_sortable());
    Column::named(key)
        .filter(|column| column.is_sortable())
        .ok_or_else(|| unknown("sort key", key, sortable().map(|column| column.key)))
}

/// Takes a path as records show it, or as it appears under `/sys/fs/cgroup`.
pub fn parse_cgroup(path: &str) -> Result<String, String> {
    let mut parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
    if let ["sys", "fs", "cgroup", rest @ ..] = &parts[..] {
        let is_mount = matches!(rest, ["unified" | "cpu" | "cpu,cpuacct", ..]);
        parts.drain(..3 + usize::from(is_mount));
    }
    Ok(parts.iter().flat_map(|part| ["/", part]).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_read_as_people_type_them() {
        for text in ["1.5", "1.5s", "1500ms", "1s 500ms"] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(1500)), "{text}");
        }
        for text in ["", "-1", "nan", "1e99", "fast"] {
            assert!(parse_duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_plus_adds_records_to_the_default_ones() {
        let parse = |list| {
            let command = OutputOptions::augment_args(clap::Command::new("watch"));
            let matches = command.get_matches_from(["watch", "--records", list]);
            let output =
                <OutputOptions as clap::FromArgMatches>::from_arg_matches(&matches).unwrap();
            (output.row_kinds(RowKind::Process), output.only_records())
        };
        assert_eq!(parse("cgroup"), (vec![RowKind::Cgroup], Some(vec![RecordType::Cgroup])));
        assert_eq!(parse("+cgroup,finding"), (vec![RowKind::Process, RowKind::Cgroup], None));
    }

    #[test]
    fn a_cgroup_can_be_named_by_its_folder() {
        for path in ["/a/b", "a/b/", "/sys/fs/cgroup/a/b", "/sys/fs/cgroup/cpu/a/b"] {
            assert_eq!(parse_cgroup(path).unwrap(), "/a/b");
        }
        assert_eq!(parse_cgroup("/").unwrap(), "");
    }
}
