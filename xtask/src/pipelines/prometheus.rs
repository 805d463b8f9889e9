//! Prometheus scrapes procfreq, and answers the queries of the docs, the rules and the dashboard.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::incident::{CAPPED_POD, QUOTA_CPUS, STALL, STALLED_POD};
use super::stage::{Background, HOSTILE, HOSTILE_PLAIN, curl, free_address, mhz, wait_for};
use super::tools::Tools;
use crate::shell::Run;

const RULES: &str = "packaging/prometheus/rules.yml";
const PROMTOOL: &str = "usr/bin/promtool";

pub fn check_rules(tools: &Tools) -> Result<()> {
    let promtool = || Command::new(tools.path(PROMTOOL));
    promtool().args(["check", "rules", "--lint-fatal", RULES]).text()?;
    promtool().args(["test", "rules", "packaging/prometheus/rules_test.yml"]).text()?;
    eprintln!("promtool: the rules are valid, and each alert fires on its fault alone");
    Ok(())
}

pub fn check_page(tools: &Tools, address: &str) -> Result<()> {
    let page = curl().arg(format!("http://{address}/metrics")).text()?;
    ensure!(!page.contains(|c: char| c.is_control() && c != '\n'), "a control character in {page}");
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, &page)?;
    Command::new(tools.path(PROMTOOL))
        .args(["check", "metrics"])
        .stdin(File::open(&file)?)
        .run()?;
    let series = page.lines().filter(|line| !line.starts_with('#')).count();
    eprintln!("promtool: {series} series pass");
    super::sizes::print_series(&page);
    Ok(())
}

pub struct Prometheus {
    address: String,
    _server: Background,
}

/// The spinner's frequency by the documented query, and the intervals that lie in its window.
pub struct Scraped {
    mhz: f64,
    seqs: std::ops::RangeInclusive<u64>,
}

impl Prometheus {
    pub fn start(tools: &Tools, folder: &Path, target: &str) -> Result<Self> {
        // The shipped alerts, without the quarter of an hour for which they hold back.
        let rules = fs::read_to_string(RULES)?.replace("for: 15m", "for: 1s");
        fs::write(folder.join("rules.yml"), rules)?;
        // The usual Kubernetes job labels all that it scrapes with the collector's own pod.
        let target = json!({"targets": [target], "labels": {"namespace": "monitoring", "pod": "procfreq-x7k2p"}});
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yml"],
            "scrape_configs": [{"job_name": "procfreq", "static_configs": [target]}],
        });
        fs::write(folder.join("prometheus.yml"), config.to_string())?;
        let address = free_address()?;
        let mut command = Command::new(tools.path("usr/bin/prometheus"));
        command.current_dir(folder).args(["--config.file=prometheus.yml", "--log.level=error"]);
        command.args(["--storage.tsdb.path=tsdb", "--web.listen-address", &address]);
        let prometheus = Self { _server: Background::start(&mut command)?, address };
        let recorded = "instance:procfreq_frequency_hertz:rate5m";
        wait_for("a recording rule's first value", || {
            Ok(prometheus.query(recorded, now())?.pop())
        })?;
        Ok(prometheus)
    }

    fn query(&self, query: &str, time: u64) -> Result<Vec<Value>> {
        let answer: Value = curl()
            .args(["--data-urlencode", &format!("query={query}"), "-d", &format!("time={time}")])
            .arg(format!("http://{}/api/v1/query", self.address))
            .text()?
            .parse()?;
        answer["data"]["result"].as_array().cloned().with_context(|| format!("{query}: {answer}"))
    }

    /// The first value of a query, once it has one.
    fn figure(&self, query: &str) -> Result<f64> {
        wait_for(query, || Ok(self.query(query, now())?.first().and_then(number)))
    }

    /// The rules find each pod of the incident, with its true figure and its own alert.
    pub fn check_incident(&self) -> Result<()> {
        let [stalled, capped] = [STALLED_POD, CAPPED_POD]
            .map(|pod| format!(r#"pod_namespace="shop",pod_name="{pod}""#));
        let buckets =
            self.query(&format!("procfreq_cgroup_runq_wait_seconds_bucket{{{stalled}}}"), now())?;
        let bounds = buckets
            .iter()
            .filter_map(|bucket| bucket["metric"]["le"].as_str()?.parse::<f64>().ok());
        let lower = bounds.clone().filter(|bound| bound < STALL.start()).fold(0.0, f64::max);
        let upper = bounds.filter(|bound| bound >= STALL.end()).fold(f64::INFINITY, f64::min);
        let p99 = self.figure(&format!("cgroup:procfreq_runq_wait_seconds:p99_5m{{{stalled}}}"))?;
        eprintln!(
            "prometheus: p99 is {p99:.3} s for stalls of {STALL:?} s, in the bucket {lower} to {upper}"
        );
        ensure!(upper <= 4.0 * lower && lower < p99 && p99 <= upper, "p99 is in another bucket");

        let quota = self.figure(&format!("procfreq_cgroup_quota_cpus{{{capped}}}"))?;
        let share =
            self.figure(&format!("cgroup:procfreq_throttled_periods:ratio_rate5m{{{capped}}}"))?;
        // A spinner uses a tenth of a CPU in most periods, even beside the hog.
        ensure!(
            quota == QUOTA_CPUS && share > 0.5 && share <= 1.05,
            "quota {quota}, throttled share {share}"
        );
        for (alert, pod) in [("ProcfreqRunQueueStall", &stalled), ("ProcfreqQuotaPeriods", &capped)]
        {
            self.figure(&format!(r#"ALERTS{{alertname="{alert}",alertstate="firing",{pod}}}"#))?;
        }
        eprintln!("prometheus: the alerts for the stall and the quota fire, and name their pods");
        Ok(())
    }

    /// Every panel has data, unless its description says when it is empty.
    pub fn check_dashboard(&self) -> Result<()> {
        let dashboard: Value = fs::read_to_string("packaging/grafana/procfreq.json")?.parse()?;
        let panels = dashboard["panels"].as_array().context("the dashboard has no panels")?;
        let mut filled = 0;
        for panel in panels {
            let query = panel["targets"][0]["expr"].as_str().context("a panel has no query")?;
            let query = query.replace("$instance", ".*").replace("$window", "5m");
            let has_data = !self.query(&query, now())?.is_empty();
            let may_be_empty = panel["description"].to_string().contains("Empty where");
            ensure!(has_data || may_be_empty, "no data for the panel {}", panel["title"]);
            filled += usize::from(has_data);
        }
        eprintln!("dashboard: {} queries ran, and {filled} have data on this host", panels.len());
        Ok(())
    }

    pub fn spinner_frequency(&self) -> Result<Scraped> {
        let docs = fs::read_to_string("docs/deployment.md")?;
        let query = docs.split("```promql\n").nth(1).and_then(|rest| rest.split("```").next());
        // A scrape that is under way would be seen by one query and not by the other.
        let time = now() - 2;
        let answers = self.query(query.context("the docs have no query")?, time)?;
        let spinner = answers.iter().find(|answer| answer["metric"]["comm"] == HOSTILE_PLAIN);
        let spinner = spinner.with_context(|| format!("the spinner is not in {answers:?}"))?;

        let seq = |function: &str| {
            let answers = self.query(&format!("{function}(procfreq_intervals_total[5m])"), time)?;
            answers.first().and_then(number).map(|seq| seq as u64).context("no count of intervals")
        };
        Ok(Scraped {
            mhz: number(spinner).context("the query gave no number")?,
            seqs: seq("min_over_time")? + 1..=seq("max_over_time")?,
        })
    }
}

impl Scraped {
    pub fn compare(&self, records: &[Value]) -> Result<()> {
        let Self { mhz: scraped, seqs } = self;
        let logged = mhz(records.iter().filter(|record| {
            (record["type"] == "comm" && record["comm"] == HOSTILE)
                && record["seq"].as_u64().is_some_and(|seq| seqs.contains(&seq))
        }));
        let percent = 100.0 * (scraped / logged - 1.0).abs();
        eprintln!(
            "prometheus: {scraped:.1} MHz; JSON lines {logged:.1} MHz; {percent:.4} % apart over intervals {seqs:?}"
        );
        ensure!(percent <= 1.0, "they differ by more than 1 %");
        Ok(())
    }
}

fn number(answer: &Value) -> Option<f64> {
    answer["value"][1].as_str()?.parse().ok()
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
