//! The columns of a row: its figures, and a few that are worked out from them.

use std::cmp::Ordering;
use std::sync::LazyLock;

use super::grid::Align;
use crate::record::{Figure, Figures, Row, RowKind, Unit, Value};
use crate::units::Nanos;

/// Its key is also its name for `--sort` and `--fields`.
pub type Column = Figure<Row>;

type Derive = fn(&Row) -> Option<Value<'_>>;

/// The columns that are no keys. In JSON, `--fields` writes the keys that they are made from.
#[rustfmt::skip]
const DERIVED: &[(&str, Unit, &str, Derive, &[&str])] = &[
    ("command", Unit::Text, "COMM", |r| Some(Value::Text(r.name()?.into())), &["comm", "program"]),
    ("cpu_wait_ns", Unit::Share, "WAIT", |r| r.usage.cpu_wait().map(Value::Time), &["runq_ns", "runq_wake_ns"]),
    ("runq_p99_ns", Unit::Time, "P99", |r| r.usage.runq_p99().map(Value::Time), &["runq_hist"]),
    ("sleep", Unit::Text, "SLEEP", |r| Some(Value::Text(r.usage.main_sleep()?.to_string().into())), &["sleep_ns"]),
    ("ipc", Unit::Count, "IPC", instructions_per_cycle, &["events", "cycles"]),
];

pub static COLUMNS: LazyLock<Vec<Column>> = LazyLock::new(|| {
    let derived = DERIVED.iter().map(|&(key, unit, heading, get, _)| Column {
        key,
        help: "",
        unit,
        heading,
        metric: None,
        label: None,
        get: Box::new(get),
    });
    Row::figures().into_iter().chain(derived).collect()
});

/// Whether the column `column` is made from `key`.
pub fn is_made_from(column: &str, key: &str) -> bool {
    DERIVED.iter().any(|(own, .., sources)| *own == column && sources.contains(&key))
}

fn instructions_per_cycle(row: &Row) -> Option<Value<'_>> {
    let usage = &row.usage;
    let instructions = *usage.events.get("instructions")?;
    Some(Value::Ratio(
        instructions as f64 / usage.frequency.cycles_in(usage.run_ns, usage.steal_ns)?,
    ))
}

/// The columns that a table of `kind` has unless `--fields` says otherwise. A narrow one drops some.
pub fn default_keys(kind: RowKind) -> Vec<&'static str> {
    let (who, rest): (&[&str], &[&str]) = match kind {
        RowKind::Process => (&["pid", "command"], &["switches", "top_cpu"]),
        RowKind::Thread => (&["pid", "tid", "comm"], &["switches", "top_cpu"]),
        RowKind::Comm => (&["comm", "processes"], &["switches"]),
        RowKind::Program => (&["program", "processes"], &["switches"]),
        RowKind::Cgroup => (&["cgroup"], &["quota_pct", "throttled_ns"]),
    };
    let times =
        ["run_ns", "cpu_wait_ns", "blocked_ns", "idle_ns", "sleep", "runq_p99_ns", "runq_max_ns"];
    [who, &["mhz", "mhz_error"], &times, rest].concat()
}

/// The default columns that make room on a narrow terminal, in the order in which they go.
pub const SPARE: [&str; 7] = [
    "top_cpu",
    "switches",
    "mhz_error",
    "runq_p99_ns",
    "runq_wake_ns",
    "blocked_ns",
    "runq_max_ns",
];

/// What the times in a table cover.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Span {
    /// One interval of this length: shares are shown in percent of it.
    Interval(Nanos),
    /// A whole run or recording: shares are shown as times.
    Total,
}

impl Column {
    pub fn find(key: &str) -> Option<&'static Column> {
        COLUMNS.iter().find(|column| column.key == key)
    }

    /// By its key, with or without `_ns`, or by its heading, in any case.
    pub fn named(name: &str) -> Option<&'static Column> {
        let name = name.trim_end_matches('%').to_lowercase();
        let is_heading =
            |column: &&Column| column.heading.trim_end_matches('%').eq_ignore_ascii_case(&name);
        Self::find(&name)
            .or_else(|| COLUMNS.iter().find(is_heading))
            .or_else(|| Self::find(&format!("{name}_ns")))
    }

    pub fn heading(&self, span: Span) -> String {
        let is_percent = matches!((self.unit, span), (Unit::Share, Span::Interval(_)));
        format!("{}{}", self.heading, if is_percent { "%" } else { "" })
    }

    pub fn align(&self) -> Align {
        if matches!(self.unit, Unit::Text | Unit::List) { Align::Left } else { Align::Right }
    }

    /// The cell's text, not yet safe for a terminal. `None` if the row has no such value.
    pub fn cell(&self, row: &Row, span: Span) -> Option<String> {
        Some(match ((self.get)(row)?, self.unit, span) {
            (Value::Time(time), Unit::Share, Span::Interval(length)) => {
                format!("{:.1}", time.share_of(length)? * 100.0)
            }
            (value, ..) => value.to_string(),
        })
    }

    pub fn is_sortable(&self) -> bool {
        self.unit != Unit::List
    }

    /// Names and IDs sort smallest first, and amounts largest first.
    pub fn ascends(&self) -> bool {
        matches!(self.unit, Unit::Text | Unit::Id)
    }

    /// Missing values sort last.
    pub fn compare(&self, a: &Row, b: &Row) -> Ordering {
        let (a, b) = ((self.get)(a), (self.get)(b));
        let order = a.partial_cmp(&b).unwrap_or(Ordering::Equal);
        a.is_none().cmp(&b.is_none()).then(if self.ascends() { order } else { order.reverse() })
    }
}
