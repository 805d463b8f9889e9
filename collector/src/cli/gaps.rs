//! Notes on what is not measured, for the reader of a table.

use std::io::{self, Write};

use crate::output::prose::write_note;
use crate::output::table::Table;
use crate::record::{RowKind, Start};

/// Keys of rows that are shown only on request, and the features of `unavailable` that they need.
const NEEDS: [(&str, &str); 11] = [
    ("steal_ns", "steal"),
    ("cgroup", "cgroup"),
    ("unit", "cgroup"),
    ("container_id", "cgroup"),
    ("pod", "cgroup"),
    ("quota_pct", "quota"),
    ("throttled_ns", "quota"),
    ("throttled_periods", "quota"),
    ("energy_uj_est", "energy"),
    ("limited_by", "power_limits"),
    ("limited_by", "thermal_limits"),
];
/// A reason with one of these has a remedy on this host: a module, a privilege or a mount.
const REMEDIES: [&str; 4] = ["modprobe", "CAP_", "only root", "--root"];

/// Gives the reason for each gap in `table`, and counts the other gaps that the user can mend.
/// Without a table it is about the hardware, and all gaps count.
pub fn write_gaps(
    out: &mut dyn Write,
    start: &Start,
    table: Option<&Table>,
    width: usize,
) -> io::Result<()> {
    let mut others = 0;
    for (feature, reason) in &start.unavailable {
        let is_always_shown =
            feature.starts_with("event_") || matches!(&**feature, "probe" | "idle_ns");
        if is_always_shown || table.is_some_and(|table| needs(table, feature)) {
            write_note(out, &format!("no {feature}: {reason}"), width)?;
        } else if table.is_none() || REMEDIES.iter().any(|remedy| reason.contains(remedy)) {
            others += 1;
        }
    }
    let count = match others {
        0 => return Ok(()),
        1 => "1 source is".to_owned(),
        _ => format!("{others} sources are"),
    };
    let advice = if table.is_some() { "how to get more" } else { "which, and why" };
    write_note(out, &format!("{count} missing here; `procfreq doctor` says {advice}"), width)
}

fn needs(table: &Table, feature: &str) -> bool {
    let is_asked_for = |key| {
        table.fields.names(key)
            || table.sort.is_some_and(|sort| sort.key == key)
            || (table.kind == RowKind::Cgroup && matches!(key, "cgroup" | "throttled_ns"))
    };
    NEEDS.iter().any(|&(key, needed)| needed == feature && is_asked_for(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn notes(unavailable: &[(&str, &str)], fields: &str) -> String {
        let unavailable = unavailable.iter().map(|&(key, why)| (key.into(), why.into())).collect();
        let fields = fields.parse().unwrap();
        let table = Table { kind: RowKind::Process, fields, sort: None, width: 80 };
        let mut out = Vec::new();
        write_gaps(&mut out, &Start { unavailable, ..Start::default() }, Some(&table), 80).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_gap_is_mentioned_only_if_it_was_asked_for_or_can_be_mended() {
        let guest = [("energy", "a guest"), ("smi", "a guest")];
        assert_eq!(notes(&guest, "+pid"), "");
        assert_eq!(notes(&guest, "+energy_uj_est"), "note: no energy: a guest\n");
        let no_module = [("energy", "a guest"), ("smi", "run `modprobe msr`")];
        assert!(notes(&no_module, "+pid").starts_with("note: 1 source is missing"));
    }
}
