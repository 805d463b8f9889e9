//! `cargo xtask pipelines`: feeds real output to Prometheus, rsyslog, logrotate, ClickHouse and
//! OpenSearch, with the files that `packaging/` ships.

mod clickhouse;
mod incident;
mod logs;
mod opensearch;
mod prometheus;
mod recordings;
mod sizes;
pub mod stage;
mod tools;

use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::incident::Incident;
use self::opensearch::OpenSearch;
use self::prometheus::Prometheus;
use self::recordings::{HOSTS, Recordings};
use self::stage::{collect, free_address, records, spinner};
use self::tools::Tools;
use crate::shell::{self, Run, as_root};

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Check this binary instead of a fresh release build
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub fn prepare() -> Result<()> {
    Tools::install().map(drop)
}

pub fn run(args: Args) -> Result<()> {
    let tools = Tools::install()?;

    let binary =
        args.binary.map_or_else(|| shell::release_binary("procfreq"), Ok)?.canonicalize()?;
    let workload = shell::binary("workload", &[])?;
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path();
    prometheus::check_rules(&tools)?;
    tools
        .python("kubernetes-validate")
        .args(["--strict", "packaging/container/daemonset.yaml"])
        .run()?;

    let spinner = spinner()?;
    logs::check(&tools, &binary, folder)?;
    let mut files = watch_an_incident(&tools, &binary, &workload, folder)?;
    drop(spinner);
    files.push(recordings::of_a_run(&binary, folder)?);
    files.push(recordings::other_types(&binary, &workload, folder)?);
    let recordings = Recordings::read(&binary, files)?;
    sizes::print_lines(&recordings);
    std::thread::scope(|scope| {
        let opensearch = scope.spawn(|| OpenSearch::start(&tools.opensearch)?.check(&recordings));
        let clickhouse = clickhouse::check(&tools, &recordings);
        clickhouse.and(opensearch.join().ok().context("the check of OpenSearch panicked")?)
    })
}

/// Checks Prometheus, and returns the recordings of two collectors, which stand for two hosts.
fn watch_an_incident(
    tools: &Tools,
    binary: &Path,
    workload: &Path,
    folder: &Path,
) -> Result<Vec<PathBuf>> {
    let incident = Incident::stage(workload, folder)?;
    let logs = HOSTS.map(|host| folder.join(format!("{host}.jsonl")));
    let (address, root) = (free_address()?, format!("--root={}", incident.root.display()));
    let watch = |host: usize, options: &[&str]| {
        let options = [&["-i", "2s", "--hostname", HOSTS[host], &root], options].concat();
        collect(&mut as_root(binary), &logs[host], &options)
    };
    let collectors = [watch(0, &["--by=comm", "--listen", &address])?, watch(1, &["--by=cgroup"])?];
    let prometheus = Prometheus::start(tools, folder, &address)?;
    sleep(Duration::from_secs(10));
    prometheus::check_page(tools, &address)?;
    prometheus.check_incident()?;
    prometheus.check_dashboard()?;
    let scraped = prometheus.spinner_frequency()?;
    for collector in collectors {
        ensure!(collector.stop()?.success(), "procfreq failed");
    }
    scraped.compare(&records(&logs[0])?)?;
    Ok(logs.into())
}
