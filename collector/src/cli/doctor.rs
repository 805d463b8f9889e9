//! `procfreq doctor`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::BadUsage;
use super::options::Format;
use crate::doctor::Diagnosis;
use crate::hardware::Root;
use crate::system::sink::Sink;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Also measure a known workload with every source, and compare. Takes a few seconds
    #[arg(long)]
    verify: bool,
    /// Read the `sys` and `proc` in this folder: the host's, or a copy of another machine's
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    /// Text for people, or one JSON object
    #[arg(long, value_enum, default_value = "table")]
    format: Format,
    /// Append to this file. A new one gets mode 0600
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let root = Root::new(args.root);
    ensure!(
        !args.verify || root.is_live(),
        BadUsage(
            "--verify measures the running host, and its sys is not mounted under --root".into()
        )
    );
    let mut out = Sink::open(args.output.as_deref(), io::stdout())?;
    let mut diagnosis = Diagnosis::of(&root)?;
    // If nothing can be measured, the diagnosis is still wanted: it says why.
    let verified = if args.verify { diagnosis.verify(&root) } else { Ok(()) };
    let (width, _) = out.size();
    match args.format {
        Format::Table => diagnosis.write_text(&mut out, width)?,
        Format::Json => writeln!(out, "{}", serde_json::to_string(&diagnosis)?)?,
    }
    out.flush()?;
    verified?;
    let failures = diagnosis.failures().join(", ");
    ensure!(
        failures.is_empty(),
        "these checks failed: {failures}; try again on a quiet host, and if one still fails, do not \
         rely on that figure here (--source chooses another frequency source)"
    );
    Ok(())
}
