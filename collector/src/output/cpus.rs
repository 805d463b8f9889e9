//! The table of `procfreq cpus`, with turbostat's column names and formulas.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::sync::Arc;

use super::fields::Fields;
use super::grid::{Align, Grid};
use super::prose::{headline, write_notes};
use super::table::ABSENT;
use crate::record::{Core, Cpu, Interval, Package};
use crate::units::Nanos;

const WATTS: [(&str, &str); 5] = [
    ("package", "PkgWatt"),
    ("cores", "CorWatt"),
    ("graphics", "GFXWatt"),
    ("dram", "RAMWatt"),
    ("platform", "SysWatt"),
];
const THROTTLED: [(&str, &str); 2] = [("package", "PKG_%"), ("dram", "RAM_%")];

/// What one line stands for: the whole host, or one CPU and the core and package that it is the
/// first of. Every formula takes both, so the summary is never an average of averages.
#[derive(Default)]
struct Part<'a> {
    cpus: Vec<&'a Cpu>,
    cores: Vec<&'a Core>,
    packages: Vec<&'a Package>,
}

type Formula<'a> = dyn Fn(&Part) -> Option<String> + 'a;

struct Column<'a> {
    /// The key of the records by which `--fields` chooses it.
    key: &'static str,
    heading: String,
    cell: Box<Formula<'a>>,
}

/// Writes a headline, the notices, the summary line and one line for each CPU.
pub fn write_cpus(out: &mut dyn Write, interval: &Interval, fields: &Fields) -> io::Result<()> {
    writeln!(out, "{}", headline(interval))?;
    write_notes(out, &interval.troubles(), usize::MAX)?;
    let host = Part {
        cpus: interval.cpus.iter().collect(),
        cores: interval.cores.iter().collect(),
        packages: interval.packages.iter().collect(),
    };
    let mut columns = columns(interval);
    columns.retain(|column| !fields.narrows() || fields.names(column.key));
    let lines = lines(interval);
    columns.retain(|column| lines.iter().any(|line| (column.cell)(line).is_some()));

    let has_several_packages =
        host.cpus.windows(2).any(|pair| pair[0].package_id != pair[1].package_id);
    type Name = fn(&Cpu) -> Option<String>;
    let names: [(&str, Name, bool); 4] = [
        ("Package", |cpu| Some(cpu.package_id?.to_string()), has_several_packages),
        ("Core", |cpu| Some(cpu.core_id?.to_string()), true),
        ("CPU", |cpu| Some(cpu.cpu.to_string()), true),
        ("Type", |cpu| cpu.core_type.clone(), host.cpus.iter().any(|cpu| cpu.core_type.is_some())),
    ];
    let names: Vec<_> = names.into_iter().filter(|name| name.2).collect();
    let headings = names.iter().map(|name| name.0).chain(columns.iter().map(|c| &*c.heading));
    let mut grid = Grid::new(headings.map(|heading| (heading, Align::Right)));
    for (part, cpu) in [(&host, None)].into_iter().chain(lines.iter().map(|p| (p, Some(p.cpus[0]))))
    {
        let names = names.iter().map(|name| cpu.and_then(name.1));
        let cells = names.chain(columns.iter().map(|column| (column.cell)(part)));
        grid.push(cells.map(|cell| cell.unwrap_or_else(|| ABSENT.into())));
    }
    grid.write(out, usize::MAX)?;
    writeln!(out)
}

/// The CPUs in turbostat's order: by package, then by core.
fn lines(interval: &Interval) -> Vec<Part<'_>> {
    let mut cpus: Vec<_> = interval.cpus.iter().collect();
    cpus.sort_by_key(|cpu| (cpu.package_id, cpu.core_id, cpu.cpu));
    let cores: BTreeMap<_, _> =
        interval.cores.iter().filter_map(|core| Some((*core.cpu_ids.first()?, core))).collect();
    let mut packages: BTreeMap<_, _> =
        interval.packages.iter().map(|package| (Some(package.package_id), package)).collect();
    let mut lines = Vec::new();
    for cpu in cpus {
        lines.push(Part {
            cpus: vec![cpu],
            cores: cores.get(&cpu.cpu).copied().into_iter().collect(),
            packages: packages.remove(&cpu.package_id).into_iter().collect(),
        });
    }
    lines
}

/// Every column that the interval could have a value for.
fn columns(interval: &Interval) -> Vec<Column<'_>> {
    let length = interval.interval_ns.0 as f64;
    let percent = move |ns: Option<f64>| fixed(100.0 * ns? / length, 2);
    let mut all = Vec::new();
    macro_rules! column {
        ($key:literal, $heading:expr, |$part:ident| $cell:expr) => {
            let cell = Box::new(move |$part: &Part| $cell);
            all.push(Column { key: $key, heading: $heading.to_string(), cell });
        };
    }

    column!("avg_mhz", "Avg_MHz", |p| fixed(mean(&p.cpus, |cpu| cpu.avg_mhz)?, 0));
    column!("busy_ns", "Busy%", |p| percent(mean(&p.cpus, |cpu| ns(cpu.c0_ns.or(cpu.busy_ns)))));
    column!("mhz", "Bzy_MHz", |p| fixed(busy_mhz(&p.cpus)?, 0));
    column!("tsc_mhz", "TSC_MHz", |p| fixed(mean(&p.cpus, |cpu| cpu.tsc_mhz)?, 0));
    column!("ipc", "IPC", |p| fixed(instructions_per_cycle(&p.cpus)?, 2));
    column!("irq_ns", "IRQ%", |p| percent(mean(&p.cpus, |cpu| ns(cpu.irq_ns))));
    column!("softirq_ns", "SoftIRQ%", |p| percent(mean(&p.cpus, |cpu| ns(cpu.softirq_ns))));
    column!("steal_ns", "Steal%", |p| percent(mean(&p.cpus, |cpu| ns(cpu.steal_ns))));
    column!("smi", "SMI", |p| fixed(sum(&p.cpus, |cpu| cpu.smi)?, 0));
    for name in keys(&interval.cpus, |cpu| &cpu.events).into_iter().filter(|n| *n != "instructions")
    {
        column!("events", name, |p| fixed(sum(&p.cpus, |cpu| cpu.events.get(name).copied())?, 0));
    }
    for state in keys(&interval.cpus, |cpu| &cpu.cstate_ns) {
        // A CPU's record lists only the states that it asked for.
        let time = |cpu: &Cpu| Some(cpu.cstate_ns.get(state).map_or(0, |time| time.0));
        let heading = format!("{}%", state.replace(' ', "_"));
        column!("cstate_ns", heading, |p| percent(mean(&p.cpus, time)));
    }
    column!("c1_ns", "CPU%c1", |p| percent(mean(&p.cpus, |cpu| ns(cpu.c1_ns))));
    for state in keys(&interval.cores, |core| &core.cstate_ns).into_iter().filter(|s| *s != "C1") {
        let time = |core: &Core| ns(core.cstate_ns.get(state).copied());
        let heading = format!("CPU%{}", state.to_lowercase());
        column!("cstate_ns", heading, |p| percent(mean(&p.cores, time)));
    }
    column!("temp_c", "CoreTmp", |p| Some(p.cores.iter().map(|c| c.temp_c).max()??.to_string()));
    column!("temp_c", "PkgTmp", |p| Some(p.packages.iter().map(|p| p.temp_c).max()??.to_string()));
    for state in keys(&interval.packages, |package| &package.cstate_ns) {
        let time = |package: &Package| ns(package.cstate_ns.get(state).copied());
        // turbostat keeps to seven characters: `Pkg%pc9`, but `Pk%pc10`.
        let prefix = if state.len() > 2 { "Pk" } else { "Pkg" };
        let heading = format!("{prefix}%p{}", state.to_lowercase());
        column!("cstate_ns", heading, |p| percent(mean(&p.packages, time)));
    }
    for (domain, heading) in WATTS {
        let energy = |package: &Package| package.energy_uj.get(domain).copied();
        column!("energy_uj", heading, |p| {
            // Only the first package has the platform's counter.
            let packages = if domain == "platform" { p.packages.get(..1)? } else { &p.packages };
            fixed(sum(packages, energy)? * 1e3 / length, 2)
        });
    }
    for (domain, heading) in THROTTLED {
        let time = |package: &Package| ns(package.power_throttled_ns.get(domain).copied());
        column!("power_throttled_ns", heading, |p| percent(sum(&p.packages, time)));
    }
    column!("limited_by", "Limits", |p| {
        let limits = keys(p.cpus.iter().copied(), |cpu| &cpu.limited_by);
        (!limits.is_empty()).then(|| limits.join(","))
    });
    all
}

/// The keys that any of the records has in a map: `POLL`, then by the number in them.
fn keys<'a, R: 'a, V: 'a>(
    records: impl IntoIterator<Item = &'a R>,
    map: impl Fn(&'a R) -> &'a BTreeMap<Arc<str>, V>,
) -> Vec<&'a str> {
    let depth =
        |name: &str| name.split(|c: char| !c.is_ascii_digit()).find_map(|n| n.parse::<u32>().ok());
    let names = records.into_iter().flat_map(|record| map(record).keys());
    let sorted: BTreeSet<_> = names.map(|name| (depth(name), &**name)).collect();
    sorted.into_iter().map(|(_, name)| name).collect()
}

fn ns(time: Option<Nanos>) -> Option<u64> {
    Some(time?.0)
}

fn fixed(value: f64, decimals: usize) -> Option<String> {
    value.is_finite().then(|| format!("{value:.decimals$}"))
}

/// `None` unless every record has the figure: part of a total must not pass for all of it.
fn sum<R>(records: &[&R], figure: impl Fn(&R) -> Option<u64>) -> Option<f64> {
    let figures = records.iter().map(|record| Some(figure(record)? as f64));
    figures.reduce(|a, b| Some(a? + b?))?
}

/// Over the records that have the figure.
fn mean<R>(records: &[&R], figure: impl Fn(&R) -> Option<u64>) -> Option<f64> {
    ratio(records.iter().filter_map(|record| Some((figure(record)? as f64, 1.0))))
}

/// The sum of the numerators over the sum of the denominators.
fn ratio(parts: impl Iterator<Item = (f64, f64)>) -> Option<f64> {
    let (above, below) = parts.reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
    (below > 0.0).then(|| above / below)
}

/// Weighted by busy time. From APERF and MPERF, or else from what the tasks were measured to get.
fn busy_mhz(cpus: &[&Cpu]) -> Option<f64> {
    ratio(cpus.iter().filter_map(|cpu| {
        let (mhz, time) =
            cpu.c0_mhz.zip(cpu.c0_ns).or(cpu.frequency.mhz.zip(cpu.frequency.measured_ns))?;
        Some((mhz as f64 * time.0 as f64, time.0 as f64))
    }))
}

fn instructions_per_cycle(cpus: &[&Cpu]) -> Option<f64> {
    ratio(cpus.iter().filter_map(|cpu| {
        let cycles = cpu.frequency.cycles_in(cpu.busy_ns, cpu.steal_ns)?;
        Some((*cpu.events.get("instructions")? as f64, cycles))
    }))
}
