//! Real records of every type, and the check that a store gives them back whole.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::incident::{HOG, VICTIM};
use super::stage::records;
use crate::shell::{Run, as_root};

/// The names that the two long-running collectors give their host.
pub const HOSTS: [&str; 2] = ["web-1", "web-2"];

/// The host of a recording of `run`, whose last records all have one time.
const OF_A_RUN: &str = "builder";

/// What the stores are fed.
pub struct Recordings {
    binary: PathBuf,
    /// One for each of [`HOSTS`], and then those of [`of_a_run`] and [`other_types`].
    pub files: Vec<PathBuf>,
    pub records: Vec<Value>,
}

impl Recordings {
    pub fn read(binary: &Path, files: Vec<PathBuf>) -> Result<Self> {
        let records = files.iter().map(|file| records(file)).collect::<Result<Vec<_>>>()?.concat();
        let schema: Value = Command::new(binary).arg("schema").text()?.parse()?;
        let written: BTreeSet<_> = records.iter().filter_map(|r| r["type"].as_str()).collect();
        for kind in schema["$defs"].as_object().context("the schema defines no records")?.keys() {
            ensure!(written.contains(kind.as_str()), "no `{kind}` record is among {written:?}");
        }
        Ok(Self { binary: binary.into(), files, records })
    }

    pub fn of_type<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> + Clone {
        self.records.iter().filter(move |record| record["type"] == kind)
    }

    /// The records in which the victim waited for the hog to leave its CPU.
    pub fn stalls(&self) -> impl Iterator<Item = &Value> + Clone {
        self.of_type("wait").filter(|wait| {
            wait["reason"] == "cpu" && wait["program"] == VICTIM && wait["on_program"] == HOG
        })
    }

    /// `report` and `why` must say of each host's export what they say of its own file.
    pub fn check_exports(
        &self,
        store: &str,
        export: impl Fn(&str) -> Result<String>,
    ) -> Result<()> {
        let targets = [(HOSTS[0], VICTIM), (HOSTS[1], VICTIM), (OF_A_RUN, "sleep")];
        for ((host, target), file) in targets.into_iter().zip(&self.files) {
            let exported = file.with_extension(store);
            fs::write(&exported, export(host)?)?;
            for command in [&["report"][..], &["why", target]] {
                let (ours, theirs) =
                    (self.answer(command, file)?, self.answer(command, &exported)?);
                let difference = ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs);
                ensure!(
                    !ours.is_empty() && ours == theirs,
                    "{command:?} gives {} lines for {host}, and {} for its export from {store}: {difference:?}",
                    ours.len(),
                    theirs.len()
                );
            }
        }
        eprintln!("{store}: `report` and `why` say the same of an export as of the original");
        Ok(())
    }

    /// The lines of a command's answer, sorted.
    fn answer(&self, command: &[&str], file: &Path) -> Result<Vec<String>> {
        let output =
            Command::new(&self.binary).args(command).arg(file).arg("--format=json").output()?;
        let remarks = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success() && !remarks.contains("skipped"), "{file:?}: {remarks}");
        let mut lines: Vec<_> =
            String::from_utf8(output.stdout)?.lines().map(String::from).collect();
        lines.sort();
        Ok(lines)
    }
}

pub fn of_a_run(binary: &Path, folder: &Path) -> Result<PathBuf> {
    let mut run = as_root(binary);
    run.args(["run", "--hostname", OF_A_RUN, "--repeat", "2", "-o", "-", "--", "sleep", "0.1"]);
    let file = folder.join("builder.jsonl");
    fs::write(&file, run.text()?)?;
    Ok(file)
}

/// Runs in a folder, with procfreq and the workload as its arguments.
const OTHER_TYPES: &str = r#"
"$0" watch -i 1s -n 1 --hostname lab --root warm -e page-faults --fields +mhz_hist,+cmdline \
    --records start,process,thread,comm,program,cgroup,cpu,core,package,summary
"$0" run --hostname lab --repeat 2 --zones -- "$1" zones 1 5 2> run.jsonl > /dev/null
"$0" report --baseline run.jsonl run.jsonl --records comparison
"$0" run --hostname lab -- sh -c 'echo spoilt >> $PROCFREQ_ZONES' 2>&1
cat run.jsonl
"#;

/// Records the types that a collector does not write by default, or not on this host.
pub fn other_types(binary: &Path, workload: &Path, folder: &Path) -> Result<PathBuf> {
    // A `core` or `package` record needs a sensor, and a guest has none.
    let (root, sensors) = (folder.join("warm"), folder.join("warm/sys/class/hwmon/hwmon0"));
    fs::create_dir_all(&sensors)?;
    let core = fs::read_to_string("/sys/devices/system/cpu/cpu0/topology/core_id")?;
    for (file, text) in [
        ("name", "coretemp"),
        ("temp1_label", "Package id 0"),
        ("temp1_input", "55000"),
        ("temp2_label", &format!("Core {core}")),
        ("temp2_input", "54000"),
    ] {
        fs::write(sensors.join(file), text)?;
    }
    for path in ["proc", "sys/bus", "sys/devices", "sys/fs", "sys/kernel"] {
        symlink(Path::new("/").join(path), root.join(path))?;
    }
    let mut script = as_root("sh");
    script.args(["-ec", OTHER_TYPES]).args([binary, workload]).current_dir(folder);
    let file = folder.join("lab.jsonl");
    fs::write(&file, script.text()?)?;
    Ok(file)
}
