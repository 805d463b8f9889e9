//! `cargo xtask dist`: a static binary and a Debian package, in `target/dist`.

mod check;
mod deb;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

pub use self::deb::pack;
use crate::shell::{self, Run, cargo};

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Then install the package in a scratch folder, and run both binaries as root
    #[arg(long)]
    check: bool,
}

pub fn run(args: Args) -> Result<()> {
    let dist = std::path::absolute("target/dist")?;
    if dist.exists() {
        fs::remove_dir_all(&dist)?;
    }
    fs::create_dir_all(&dist)?;
    let binary = dist.join("procfreq");
    fs::copy(build_static(&["--release"])?, &binary)?;
    let package = pack(&binary, &dist)?;

    let names = [&binary, &package].map(|path| path.file_name().unwrap_or_default());
    let sums = Command::new("sha256sum").args(names).current_dir(&dist).text()?;
    fs::write(dist.join("SHA256SUMS"), sums)?;
    for path in [&binary, &package] {
        eprintln!("{}: {:.1} MB", path.display(), path.metadata()?.len() as f64 / 1e6);
    }
    if args.check {
        check::all(&binary, &package)?;
    }
    Ok(())
}

/// Builds the static binary. `profile` is cargo's options for one.
pub fn build_static(profile: &[&str]) -> Result<PathBuf> {
    // With an explicit target the flags spare the procedural macros, which cannot be static.
    let target = Command::new("rustc").args(["--print", "host-tuple"]).text()?;
    let mut flags = vec!["-Ctarget-feature=+crt-static".to_owned()];
    // Panic messages name source files, and should not name the builder's folders.
    let home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or(std::env::home_dir().map(|home| home.join(".cargo"))).unwrap_or_default();
    cargo().args(["fetch", "--locked", "--target", target.trim()]).run()?;
    for registry in fs::read_dir(home.join("registry/src")).into_iter().flatten() {
        flags.push(format!("--remap-path-prefix={}=crates", registry?.path().display()));
    }
    flags.push(format!("--remap-path-prefix={}=rust", crate::toolchain::sysroot()?.display()));
    let mut command = cargo();
    command.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    command.args(["build", "--bin", "procfreq", "--target", target.trim()]).args(profile);
    Ok(shell::build(&mut command)?.pop().context("cargo built no procfreq")?.path)
}
