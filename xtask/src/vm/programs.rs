//! Builds what runs in a guest.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::Args;
use super::guests::{Arch, Guest};
use crate::shell::{self, Artifact, Run};

/// Quick to build, and still quick enough under emulation.
const GUEST_PROFILE: [&str; 4] = [
    "--profile=guest",
    "--config=profile.guest.inherits='dev'",
    "--config=profile.guest.opt-level=1",
    "--config=profile.guest.incremental=false",
];

/// `procfreq`, the workload and, unless the job is a shell line, the test files.
pub fn build(guest: &Guest, args: &Args) -> Result<Vec<Artifact>> {
    let tests = args.sh.is_none().then_some("--test=*");
    let mut cargo = shell::cargo();
    cargo.args(["build", "--quiet"]);
    if guest.arch.name != std::env::consts::ARCH {
        ensure!(args.binary.is_none(), "--binary is for guests of the host's architecture");
        cross_compile(&mut cargo, guest.arch)?;
        cargo.args(["--package=procfreq", "--package=procfreq-tests", "--bins"]);
        return shell::build(cargo.args(tests).args(GUEST_PROFILE));
    }
    // The very files that `cargo xtask test` runs, so that nothing is built twice.
    let mut programs =
        shell::build(cargo.args(["--package=procfreq-tests", "--bins"]).args(tests))?;
    let profile = if args.quick { &GUEST_PROFILE[..] } else { &["--release"] };
    let path = match (&args.binary, &guest.debian) {
        (Some(binary), _) => binary.clone(),
        (None, Some(_)) => crate::dist::build_static(profile)?,
        (None, None) => shell::binary("procfreq", profile)?,
    };
    programs.push(Artifact { name: "procfreq".into(), path, is_test: false });
    Ok(programs)
}

fn cross_compile(cargo: &mut Command, arch: &Arch) -> Result<()> {
    let target = format!("{}-unknown-linux-gnu", arch.name);
    cargo.args(["--target", &target]);
    cargo.arg(format!("--config=target.{target}.linker='{}'", arch.gcc()));
    // A folder of its own, or RUSTC_BOOTSTRAP would make the host's build scripts run again.
    cargo.arg("--target-dir").arg(shell::workspace().join("target/cross"));
    let std = Command::new("rustc").args(["--print=target-libdir", "--target", &target]).text()?;
    if !Path::new(std.trim()).exists() {
        crate::toolchain::ensure_rust_src()?;
        cargo.env("RUSTC_BOOTSTRAP", "1").arg("-Zbuild-std");
    }
    Ok(())
}
