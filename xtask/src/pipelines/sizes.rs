//! Prints the sizes from which `docs/deployment.md` works out those of a fleet.

use std::collections::BTreeMap;

use super::incident::{CAPPED_POD, STALLED_POD, VICTIM};
use super::recordings::{HOSTS, Recordings};

/// The mean length of a line, as the collector that runs `--by cgroup` wrote them.
pub fn print_lines(recordings: &Recordings) {
    let mut lengths: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for record in recordings.records.iter().filter(|record| record["hostname"] == HOSTS[1]) {
        let kind = record["type"].as_str().unwrap_or_default();
        // Rows and waits outside the pods have short paths, and would flatter the mean.
        if record["cgroup"].as_str().is_none_or(|path| path.contains("kubepods")) {
            lengths.entry(kind).or_default().push(record.to_string().len() + 1);
        }
    }
    let mean = |(kind, lengths): (&&str, &Vec<usize>)| {
        (kind.to_string(), lengths.iter().sum::<usize>() / lengths.len())
    };
    eprintln!("bytes in a line: {:?}", BTreeMap::from_iter(lengths.iter().map(mean)));
}

pub fn print_series(page: &str) {
    let subjects =
        [("pod_name", STALLED_POD), ("pod_name", CAPPED_POD), ("comm", VICTIM), ("cpu", "0")];
    let counts = subjects.map(|(label, value)| {
        let label = format!("{label}=\"{value}\"");
        format!("{} for {label}", page.lines().filter(|line| line.contains(&label)).count())
    });
    eprintln!("series: {}", counts.join(", "));
}
