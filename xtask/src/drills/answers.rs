//! Asks procfreq, and checks what it says.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::stage::Stage;
use crate::pipelines::stage::parse_lines;

/// A shared host can really do these to any drill.
const WEATHER: [&str; 3] = ["steal", "low_frequency", "smi"];

/// The findings about a drill's own programs and the whole host, unless they blame another program.
pub struct Findings(Vec<Value>);

impl Stage {
    /// Watches with default options. `names` are the `comm` of the drill's programs.
    pub fn watch(&mut self, names: &[&str]) -> Result<Findings> {
        self.settle();
        self.findings("$PROCFREQ -d 3s", names)
    }

    pub fn findings(&mut self, command: &str, names: &[&str]) -> Result<Findings> {
        let records = parse_lines(&self.run(command)?)?;
        // A finding that lasts is written again, and its last record has all of it.
        let mut latest = BTreeMap::new();
        for record in records.into_iter().filter(|record| record["type"] == "finding") {
            let subject = match record["quota_cgroup"].is_string() {
                true => ["quota_cgroup"; 2],
                false => ["program", "cgroup"],
            };
            let key =
                ["began_at", "kind", subject[0], subject[1]].map(|key| record[key].to_string());
            latest.insert(key, record);
        }
        let mut findings = Vec::new();
        for finding in latest.into_values() {
            let is_staged = |key| finding[key].as_str().is_none_or(|comm| names.contains(&comm));
            let is_ours = is_staged("comm")
                && is_staged("culprit_comm")
                && !WEATHER.contains(&text(&finding, "kind"));
            let mark = if is_ours { "" } else { "(not staged) " };
            let (kind, message) = (text(&finding, "kind"), text(&finding, "message"));
            self.answers += &format!("{mark}{kind}: {}\n", message.replace(char::is_control, "?"));
            findings.extend(is_ours.then_some(finding));
        }
        Ok(Findings(findings))
    }

    /// Checks that `why` names all of `words`, and returns its answer.
    pub fn why(&mut self, target: &str, words: &[&str]) -> Result<String> {
        self.settle();
        let answer = self.run(&format!("$PROCFREQ why {target} --format table"))?;
        self.answers += &format!("{answer}\n");
        mentions(&answer, words)?;
        Ok(answer)
    }
}

impl Findings {
    /// The one finding, which must be of `kind` and have `words` in its sentence.
    pub fn only(&self, kind: &str, words: &[&str]) -> Result<&Value> {
        let [finding] = &self.0[..] else { bail!("{} findings, and not one", self.0.len()) };
        ensure!(finding["kind"] == kind, "the finding is not `{kind}`");
        ensure!(finding["began_at"].is_string(), "the finding does not say when");
        mentions(text(finding, "message"), words)?;
        Ok(finding)
    }

    pub fn none(&self) -> Result<()> {
        ensure!(self.0.is_empty(), "healthy work got a finding");
        Ok(())
    }

    /// Allows one finding of `kind`.
    pub fn at_most(&self, kind: &str, words: &[&str]) -> Result<()> {
        self.none().or_else(|_| self.only(kind, words).map(drop))
    }
}

pub fn text<'a>(record: &'a Value, key: &str) -> &'a str {
    record[key].as_str().unwrap_or_default()
}

pub fn mentions(answer: &str, words: &[&str]) -> Result<()> {
    let missing: Vec<_> = words.iter().filter(|word| !answer.contains(**word)).collect();
    ensure!(missing.is_empty(), "the answer lacks {missing:?}");
    Ok(())
}

/// Checks the first number that stands right before `unit` in an answer.
pub fn figure(answer: &str, unit: &str, range: std::ops::RangeInclusive<f64>) -> Result<()> {
    let number = answer.match_indices(unit).find_map(|(at, _)| {
        let before = answer[..at].trim_end();
        before.rsplit(|c: char| !c.is_ascii_digit() && c != '.').next()?.parse().ok()
    });
    ensure!(number.is_some_and(|n| range.contains(&n)), "{number:?} `{unit}`, not {range:?}");
    Ok(())
}

/// Checks who lost and who caused it, by `program`.
pub fn blames(finding: &Value, victim: &str, culprit: &str) -> Result<()> {
    let named = [text(finding, "program"), text(finding, "culprit_program")];
    ensure!(named == [victim, culprit], "victim and culprit are {named:?}");
    Ok(())
}
