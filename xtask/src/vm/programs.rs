//! Builds what runs in a guest.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::Args;
use super::guests::Arch;
use crate::shell::{self, Artifact, Run};

/// Quick to build, and still quick enough under emulation.
const GUEST_PROFILE: [&str; 4] = [
    "--profile=guest",
    "--config=profile.guest.inherits='dev'",
    "--config=profile.guest.opt-level=1",
    "--config=profile.guest.incremental=false",
];

/// `procfreq`, the binaries of the tests package and, if asked for, its test files.
pub fn build(arch: &Arch, args: &Args) -> Result<Vec<Artifact>> {
    let is_native = arch.name == std::env::consts::ARCH;
    let mut cargo = shell::cargo();
    cargo.args(["build", "--quiet", "--package=procfreq-tests", "--bins"]);
    if args.sh.is_none() {
        cargo.arg("--test=*");
    }
    cargo.args(GUEST_PROFILE);
    if !is_native {
        cross_compile(&mut cargo, arch)?;
    }
    let mut programs = Vec::new();
    if args.binary.is_some() || is_native && !args.quick {
        let path = args.binary.clone().map_or_else(|| shell::release_binary("procfreq"), Ok)?;
        programs.push(Artifact { name: "procfreq".into(), path, is_test: false });
    } else {
        cargo.arg("--package=procfreq");
    }
    programs.extend(shell::build(&mut cargo)?);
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
