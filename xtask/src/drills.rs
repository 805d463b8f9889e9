//! `cargo xtask drills`: incidents and healthy work, staged with real programs.
//!
//! Each drill runs the one command that a user would, and asserts what that user must learn.

mod answers;
mod healthy;
mod incidents;
mod limits;
pub mod servers;
mod sleepers;
pub mod stage;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use anyhow::{Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};

use self::stage::Stage;
use crate::shell::{Run, apt_install, as_root, release_binary, unpack_debian};

/// Installing these would add users and start services.
const SERVERS: [&str; 2] = ["nginx", "postgresql-15"];
/// The other programs, and the libraries that the servers link.
const INSTALLED: &str = "default-jdk-headless e2fsprogs gcc libc6-dev libicu72 libpcre2-8-0 libxml2 \
    make mount perl postgresql-client-15 python3 redis-tools wrk xz-utils";

type Drill = (&'static str, fn(&mut Stage) -> Result<()>);

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Run only the drills whose names contain one of these
    filters: Vec<String>,
    /// Run each drill N times. Every run must pass
    #[arg(long, value_name = "N", default_value_t = 1)]
    repeat: u32,
    /// The procfreq to try [default: a release build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Show procfreq's answers for the drills that pass, too
    #[arg(short, long)]
    verbose: bool,
    /// The binary and the unpacked servers. The task calls itself with these, as root.
    #[arg(long, hide = true, num_args = 2)]
    prepared: Vec<PathBuf>,
}

/// Installs the programs that are missing, and returns the folder of the unpacked servers.
pub fn install() -> Result<PathBuf> {
    apt_install(&Vec::from_iter(INSTALLED.split_whitespace()))?;
    let servers = std::path::absolute("target/drills")?;
    unpack_debian(&servers, &SERVERS).map(|()| servers)
}

pub fn run(args: Args, called_from: &std::path::Path) -> Result<()> {
    let all = [incidents::DRILLS, sleepers::DRILLS, healthy::DRILLS].concat();
    let is_chosen = |(name, _): &&Drill| {
        args.filters.is_empty() || args.filters.iter().any(|filter| name.contains(filter))
    };
    let chosen: Vec<&Drill> = all.iter().filter(is_chosen).collect();
    let names: Vec<&str> = all.iter().map(|(name, _)| *name).collect();
    ensure!(!chosen.is_empty(), "no drill has such a name; choose from {}", names.join(", "));

    let [procfreq, servers] = &args.prepared[..] else {
        let servers = install()?;
        let procfreq = match &args.binary {
            Some(binary) => called_from.join(binary),
            None => release_binary("procfreq")?,
        };
        let mut again = as_root(std::env::current_exe()?);
        return again
            .args(std::env::args().skip(1))
            .arg("--prepared")
            .args([procfreq, servers])
            .run();
    };

    // An interrupted drill still removes its cgroups and mounts.
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&is_interrupted))?;
    }
    let shared = servers::prepare(servers)?;
    let mut failed = Vec::new();
    for (name, drill) in (0..args.repeat).flat_map(|_| &chosen) {
        let began = Instant::now();
        let mut stage = Stage::new(procfreq, shared.path())?;
        let outcome = drill(&mut stage);
        let transcript = stage.transcript(outcome.is_err());
        drop(stage);
        ensure!(!is_interrupted.load(Ordering::Relaxed), "interrupted");
        let verdict = if outcome.is_ok() { "ok" } else { "FAILED" };
        println!("{verdict:6} {name} ({:.1?})", began.elapsed());
        if args.verbose || outcome.is_err() {
            transcript.lines().for_each(|line| println!("         {line}"));
        }
        if let Err(error) = outcome {
            println!("       {error:#}");
            failed.push(*name);
        }
    }
    ensure!(failed.is_empty(), "{} drills failed: {}", failed.len(), failed.join(", "));
    Ok(())
}
