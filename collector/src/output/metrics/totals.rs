//! The sum of all intervals so far, and its page in Prometheus's text format.

use std::collections::BTreeMap;

use prometheus::TextEncoder;

use super::catalog::{BUILD, COUNT, CPU, HOST, PACKAGE, START};
use super::groups::Groups;
use super::series::{Subject, families};
use crate::record::{Interval, RowKind, Start};
use crate::units::CpuId;

#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub intervals: u64,
    start: Option<Start>,
    host: Subject,
    cpus: BTreeMap<CpuId, Subject>,
    packages: BTreeMap<u32, Subject>,
    cgroups: Groups,
    comms: Groups,
}

impl Totals {
    pub fn add(&mut self, start: &Start, interval: &Interval) {
        self.intervals += 1;
        if self.start.as_ref() != Some(start) {
            self.start = Some(start.clone());
        }
        self.host.clear_gauges(HOST);
        self.host.add(HOST, interval);

        self.cpus.values_mut().for_each(|cpu| cpu.clear_gauges(CPU));
        for cpu in &interval.cpus {
            let labels = [("cpu", Some(cpu.cpu.to_string())), ("core_type", cpu.core_type.clone())];
            self.cpus.entry(cpu.cpu).or_default().label(labels).add(CPU, cpu);
        }
        self.packages.values_mut().for_each(|package| package.clear_gauges(PACKAGE));
        for package in &interval.packages {
            let labels = [("package", Some(package.package_id.to_string()))];
            self.packages
                .entry(package.package_id)
                .or_default()
                .label(labels)
                .add(PACKAGE, package);
        }
        self.cgroups.add(RowKind::Cgroup, interval);
        self.comms.add(RowKind::Comm, interval);
    }

    pub fn encode(&self) -> String {
        let [mut count, mut build, mut facts] = <[Subject; 3]>::default();
        count.add(COUNT, &self.intervals);
        if let Some(start) = &self.start {
            let source = start.mhz_source.map(|source| source.to_string());
            let labels = [("version", Some(&start.version)), ("mhz_source", source.as_ref())];
            build.label(labels).add(BUILD, start);
            facts.add(START, start);
        }
        let all = families("", COUNT, [&count].into_iter())
            .chain(families("build_", BUILD, [&build].into_iter()))
            .chain(families("", START, [&facts].into_iter()))
            .chain(families("", HOST, [&self.host].into_iter()))
            .chain(families("cpu_", CPU, self.cpus.values()))
            .chain(families("package_", PACKAGE, self.packages.values()))
            .chain(self.cgroups.families("cgroup_"))
            .chain(self.comms.families("comm_"));
        let mut page = String::new();
        for family in all {
            TextEncoder
                .encode_utf8(&[family], &mut page)
                .expect("every family has a name and a sample");
        }
        page
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Cpu, Frequency, Package, Row, Usage};
    use crate::units::{Cycles, Nanos};

    fn page(intervals: &[Interval]) -> String {
        let mut totals = Totals::default();
        intervals.iter().for_each(|interval| totals.add(&Start::default(), interval));
        totals.encode()
    }

    #[test]
    fn counters_add_up_and_what_is_not_measured_has_no_series() {
        let frequency = Frequency::new(None, Cycles(1_500_000_000), Cycles(0), Nanos(500_000_000));
        let cpus = vec![Cpu { cpu: CpuId(3), frequency, ..Cpu::default() }];
        let interval = Interval { cpus, ..Interval::default() };
        let page = page(&[interval.clone(), interval]);
        let lines: Vec<_> = page.lines().filter(|line| line.starts_with("procfreq_cpu")).collect();
        let expected = [
            r#"procfreq_cpu_cycles_total{cpu="3"} 3000000000"#,
            r#"procfreq_cpu_measured_seconds_total{cpu="3"} 1"#,
        ];
        assert_eq!(lines, expected);
    }

    #[test]
    fn a_gauge_lasts_one_interval() {
        let packages = vec![Package { temp_c: Some(71), ..Package::default() }];
        let hot = Interval { packages, ..Interval::default() };
        assert!(page(&[hot.clone(), hot.clone()]).contains("celsius{package=\"0\"} 71\n"));
        assert!(!page(&[hot, Interval::default()]).contains("celsius"));
    }

    #[test]
    fn a_cgroup_has_its_sleeps_its_waits_and_its_quota() {
        let row = serde_json::json!({
            "cgroup": "/a", "pod": "p", "quota_pct": 50, "quota_periods": 10, "cmdline": "secret",
            "sleep_ns": {"disk": 500_000_000}, "runq_ns": 250_000_000, "runq_hist": {"32": 3, "64": 1, "1048576": 1},
        });
        let rows = [(RowKind::Cgroup, vec![serde_json::from_value(row).unwrap()])].into();
        let interval = Interval { rows, ..Interval::default() };
        let page =
            page(&[interval.clone(), interval]).replace(r#"cgroup="/a",pod="p",pod_name="p""#, "_");
        for line in [
            r#"sleep_seconds_total{_,reason="disk"} 1"#,
            "quota_periods_total{_} 20",
            "quota_cpus{_} 0.5",
            r#"runq_wait_seconds_bucket{_,le="0.000016"} 0"#,
            r#"runq_wait_seconds_bucket{_,le="0.000064"} 8"#,
            r#"runq_wait_seconds_bucket{_,le="+Inf"} 10"#,
            "runq_wait_seconds_sum{_} 0.5",
        ] {
            assert!(page.contains(&format!("\nprocfreq_cgroup_{line}\n")), "{line} in {page}");
        }
        assert!(!page.contains("secret"));
    }

    #[test]
    fn a_name_cannot_leave_its_label() {
        let usage = Usage { run_ns: Some(Nanos(0)), ..Usage::default() };
        let row = Row { comm: Some("\x1b[2J\"} 1\n\\".into()), usage, ..Row::default() };
        let rows = [(RowKind::Comm, vec![row])].into();
        let page = page(&[Interval { rows, ..Interval::default() }]);
        assert!(page.contains(r#"total{comm="\\u{1b}[2J\"} 1\\n\\"} 0"#), "{page}");
    }
}
