//! One line with the thing that most needs saying.

use unicode_width::UnicodeWidthStr;

use super::pages::first_line;
use crate::analysis::kind_name;
use crate::output::split::parties;
use crate::record::{Finding, Notice};
use crate::text::{plain, tail};

/// A fault in the measurement, or else the costliest finding.
pub fn line(troubles: &[Notice], findings: &[Finding], width: usize) -> Option<String> {
    let mark = match troubles.len() + findings.len() {
        ..2 => "! ".into(),
        count => format!("! (1 of {count}) "),
    };
    match troubles.first() {
        Some(trouble) => first_line(&(mark + &trouble.message), width),
        None => finding(&mark, findings.first()?, width),
    }
}

/// A finding in one line. Its sentence often ends with the culprit, so one that does not fit gives
/// way to a shorter form, in which only the names can be cut.
pub fn finding(mark: &str, finding: &Finding, width: usize) -> Option<String> {
    let whole = format!("{mark}{}", plain(&finding.message));
    let [victim, Some(culprit)] = parties(finding) else {
        return first_line(&whole, width);
    };
    if whole.width() <= width {
        return Some(whole);
    }
    let (victim, culprit) = (plain(victim.unwrap_or("the host")), plain(culprit));
    let pid = finding.culprit_pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
    let short = |kind: &str, victim: &str, culprit: &str| {
        format!("{mark}{kind}{victim} lost {} to {culprit}{pid}", finding.cost_ns)
    };
    let with_kind = short(&format!("{}: ", kind_name(finding.kind)), &victim, &culprit);
    if with_kind.width() <= width {
        return Some(with_kind);
    }
    let room = width.saturating_sub(short("", "", "").width());
    let culprit = tail(&culprit, room - victim.width().min(room / 3));
    Some(short("", &tail(&victim, room.saturating_sub(culprit.width())), &culprit))
}
