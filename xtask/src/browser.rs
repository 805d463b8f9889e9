//! `cargo xtask browser`: opens the HTML report of a made-up incident in Chromium.

mod incident;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::shell::{self, Run};

/// Lays the page out at two widths, and writes what the browser made of it into its own body.
const INSPECTOR: &str = include_str!("browser/inspector.html");

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The browser to use. Without it, Debian's is installed
    #[arg(long, value_name = "PROGRAM")]
    chromium: Option<PathBuf>,
    /// The procfreq to try [default: a release build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub fn run(args: Args, called_from: &Path) -> Result<()> {
    if args.chromium.is_none() {
        shell::apt_install(&["chromium", "fonts-dejavu-core"])?;
    }
    let chromium = args.chromium.unwrap_or("chromium".into());
    let folder = shell::workspace().join("target/browser");
    fs::create_dir_all(&folder)?;
    let [recording, page, inspector, picture] =
        ["incident.jsonl", "report.html", "inspector.html", "report.png"]
            .map(|name| folder.join(name));
    fs::write(&recording, incident::recording())?;
    fs::write(&inspector, INSPECTOR)?;
    let binary = args.binary.map(|binary| called_from.join(binary));
    let mut report = Command::new(binary.map_or_else(|| shell::release_binary("procfreq"), Ok)?);
    report.arg("report").arg(&recording).arg("--html").arg(&page).text()?;

    open(&chromium, &format!("--screenshot={}", picture.display()), &page)?;
    let dom = open(&chromium, "--dump-dom", &inspector)?;
    let seen = dom.split_once("<output>").and_then(|(_, rest)| rest.split_once("</output>"));
    let seen = seen.context("the inspector wrote nothing")?.0;
    let views: Vec<Value> = serde_json::from_str(seen).context("the inspector did not finish")?;
    ensure!(views.len() == 2, "the inspector saw {} views", views.len());
    views.iter().try_for_each(check)?;
    eprintln!("The page is right at both widths. Its picture is {}", picture.display());
    Ok(())
}

fn open(chromium: &Path, action: &str, page: &Path) -> Result<String> {
    let profile = tempfile::tempdir()?;
    let mut command = Command::new("timeout");
    command.arg("60").arg(chromium).args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--allow-file-access-from-files",
        "--window-size=1100,2300",
    ]);
    // Chromium refuses to start its sandbox as root.
    command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    command.arg(format!("--user-data-dir={}", profile.path().display())).arg(action).arg(page);
    let output = command.stdin(Stdio::null()).output()?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "Chromium failed: {}\n{complaints}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}

fn check(view: &Value) -> Result<()> {
    let is = |key: &str, expected: Value| {
        let width = &view["width"];
        ensure!(view[key] == expected, "at {width} px, {key} is {} and not {expected}", view[key]);
        Ok(())
    };
    // No name became an element, and nothing is fetched.
    is("active_elements", 0.into())?;
    is("overflows", false.into())?;
    is("title", format!("procfreq report: {}", incident::HOSTNAME).into())?;
    is("misplaced_texts", json!([]))?;
    is("first_kind", "cpu_contention".into())?;
    is("culprit_is_named", true.into())?;
    // These are in tenths of the time axis.
    is("marks", json!([[5, 10], [8, 10]]))?;
    is("victim_waits", json!([5, 10]))?;
    is("victim_sleeps", json!([0, 5]))?;
    let [database, client] = [incident::DATABASE, incident::CLIENT];
    let backup = r"backup\u{202e}\n";
    is(
        "lanes",
        json!([
            "checkout (pid 100)",
            "<script> (pid 900)",
            format!("{database} (pid 200)"),
            format!("{client} (pid 300)"),
            format!("{backup} (pid 400)"),
        ]),
    )?;
    is(
        "boxes",
        json!([
            "checkout|pid 100",
            "<script>|pid 900, fifo",
            format!("{database}|pid 200"),
            "a device",
            "~mg src=x onerror=alert(1)>|pid 300",
            "checkout|pid 100",
            format!("{backup}|pid 400"),
            format!("{backup}|its own threads"),
        ]),
    )?;
    let hostile_call = format!("socket ({})", incident::SYSCALL);
    is(
        "arrows",
        json!([
            "waiting for CPU 0",
            "socket (recvfrom)",
            "disk (fsync)",
            hostile_call,
            "pipe (read)"
        ]),
    )?;
    is("findings_in_graph", json!(["<script>", "a device"]))?;
    is("first_row", "<script> (pid 900)".into())?;
    // A process that ran for all of its 2 ms has no bar to speak of.
    is("bars", json!([incident::VICTIM_BAR, [0]]))?;
    is("lines_drawn", 5.into())?;
    is("drop_shows", true.into())?;
    is("heat_rows", [incident::CPUS, incident::CPUS_USED].into())
}
