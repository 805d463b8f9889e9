//! A diagnosis for people.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, Write};

use super::Diagnosis;
use super::facts::{Cpufreq, PackageFacts};
use crate::cpu_list::format_cpu_list;
use crate::text::plain;

const LABEL_WIDTH: usize = 20;
const MAX_WIDTH: usize = 100;

type Entries = Vec<(String, String)>;

impl Diagnosis {
    pub fn write_text(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        let sources = self.coverage.sources.clone().into_iter().collect();
        // Features that are missing for one reason share one entry.
        let mut by_reason = BTreeMap::<&str, Vec<&str>>::new();
        for (feature, reason) in &self.coverage.unavailable {
            by_reason.entry(reason).or_default().push(feature);
        }
        let entry =
            |(reason, features): (&str, Vec<&str>)| (features.join(", "), reason.to_owned());
        let mut missing: Entries = by_reason.into_iter().map(entry).collect();
        missing.sort();

        let verdict = |passed| if passed { "ok    " } else { "FAILED" };
        let checks = (self.checks.iter()).map(|check| {
            (check.name.clone(), format!("{} {}", verdict(check.passed), check.detail))
        });

        let sections = [
            ("Host", self.host()),
            ("Available", sources),
            ("Unavailable", missing),
            ("Checks", checks.collect()),
        ];
        for (title, entries) in sections.iter().filter(|section| !section.1.is_empty()) {
            writeln!(out, "{}{title}", if *title == "Host" { "" } else { "\n" })?;
            for (label, text) in entries {
                write_entry(out, &plain(label), &plain(text), width.min(MAX_WIDTH))?;
            }
        }
        Ok(())
    }

    fn host(&self) -> Entries {
        let (facts, counts) = (&self.facts, &self.topology);
        let sizes = [
            (counts.packages, "package"),
            (counts.dies, "die"),
            (counts.cores, "core"),
            (counts.cpus, "CPU"),
        ];
        let size =
            |(count, noun)| Some(format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
        let processor = [
            facts.cpu_model.clone(),
            figure("family", facts.family, ""),
            figure("model", facts.model, ""),
            facts.is_guest.then(|| "virtual machine".to_owned()),
        ];
        let rated =
            [("nominal", facts.nominal_mhz), ("base", facts.base_mhz), ("TSC", facts.tsc_mhz)];
        let mut entries = vec![
            ("kernel".to_owned(), facts.kernel.clone().unwrap_or_default()),
            ("processor".to_owned(), list(processor)),
            ("topology".to_owned(), list(sizes.map(size))),
            ("rated at".to_owned(), list(rated.map(|(name, mhz)| figure(name, mhz, " MHz")))),
            ("idle states".to_owned(), self.idle_states.join(", ")),
        ];
        for (name, cpus) in &counts.core_types {
            let policy = facts.cpufreq.get(name).map(describe_policy);
            entries.push(match counts.core_types.len() {
                1 => ("cpufreq".to_owned(), list([policy])),
                _ => {
                    (name.clone(), list([Some(format!("CPUs {}", format_cpu_list(cpus))), policy]))
                }
            });
        }
        let package = |p: &PackageFacts| (format!("package {}", p.package_id), describe_package(p));
        entries.extend(facts.packages.iter().map(package));
        entries.retain(|(_, text)| !text.is_empty());
        entries
    }
}

/// A label, and text that wraps in a column beside it or, if the label is long, below it.
fn write_entry(out: &mut dyn Write, label: &str, text: &str, width: usize) -> io::Result<()> {
    let (beside, below) = (format!("  {label:LABEL_WIDTH$} "), " ".repeat(LABEL_WIDTH + 3));
    let wrap = |first, rest| {
        textwrap::Options::new(width)
            .initial_indent(first)
            .subsequent_indent(rest)
            .break_words(false)
    };
    let fits = beside.len() == below.len();
    if !fits {
        writeln!(out, "{}", textwrap::fill(label, wrap("  ", "  ")))?;
    }
    writeln!(out, "{}", textwrap::fill(text, wrap(if fits { &beside } else { &below }, &below)))
}

fn figure(name: &str, value: Option<impl Display>, unit: &str) -> Option<String> {
    Some(format!("{name} {}{unit}", value?))
}

fn list(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn describe_policy(policy: &Cpufreq) -> String {
    let cap = policy.allowed_mhz.filter(|&allowed| policy.max_mhz.is_none_or(|max| allowed < max));
    list([
        Some(policy.driver.clone()),
        figure("governor", policy.governor.as_ref(), ""),
        policy.min_mhz.zip(policy.max_mhz).map(|(min, max)| format!("{min}-{max} MHz")),
        figure("base", policy.base_mhz, " MHz"),
        figure("scaling_max_freq", cap, " MHz"),
    ])
}

fn describe_package(package: &PackageFacts) -> String {
    let watts =
        |name, milliwatts: Option<u64>| figure(name, milliwatts.map(|mw| mw as f64 / 1e3), " W");
    let logged = Vec::from_iter(package.logged_limits.iter().copied()).join(" ");
    list([
        figure("CPUs", Some(&package.cpus), ""),
        watts("TDP", package.tdp_mw),
        watts("PL1", package.pl1_mw),
        watts("PL2", package.pl2_mw),
        figure("now", package.temp_c, " C"),
        figure("hottest core", package.hottest_core_c, " C"),
        figure("throttles at", package.throttle_point_c, " C"),
        figure("throttled", package.package_throttles, " times since boot"),
        figure("its cores", package.core_throttles, " times"),
        figure("limits logged earlier:", Some(logged).filter(|names| !names.is_empty()), ""),
    ])
}
