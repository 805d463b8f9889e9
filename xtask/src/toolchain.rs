//! Installs the tools that come from neither apt nor stable Rust.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, cargo};

/// bpf-linker uses rustc's own LLVM, so the two versions go together.
pub const RUST_VERSION: &str = "1.95.0";
const BPF_LINKER_VERSION: &str = "0.10.4";

pub fn sysroot() -> Result<PathBuf> {
    Ok(Command::new("rustc").args(["--print", "sysroot"]).text()?.trim().into())
}

/// The version of the rustc in use, such as `1.95.0`.
pub fn rust_version() -> Result<String> {
    let line = Command::new("rustc").arg("--version").text()?;
    Ok(line.split(' ').nth(1).context("rustc printed no version")?.to_owned())
}

/// Installs the standard library's source, from rustup or else from conda-forge.
pub fn ensure_rust_src() -> Result<()> {
    let rustlib = sysroot()?.join("lib/rustlib");
    if rustlib.join("src/rust/library").exists()
        || Command::new("rustup").args(["component", "add", "rust-src"]).run().is_ok()
    {
        return Ok(());
    }
    let prefix = std::path::absolute("target/rust-src")?;
    Command::new("micromamba")
        .args(["create", "-qy", "--no-deps", "-c", "conda-forge", "-p"])
        .arg(&prefix)
        .arg(format!("rust-src={}", rust_version()?))
        .run()
        .context("neither rustup nor micromamba could install rust-src")?;
    Command::new("cp").arg("-a").arg(prefix.join("lib/rustlib/src")).arg(rustlib).run()
}

/// Installs packages of conda-forge in a folder of their own under `target`, and returns it.
pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let prefix = std::path::absolute("target/conda")?.join(name);
    let stamp = prefix.with_extension("complete");
    if std::fs::read_to_string(&stamp).ok() != Some(packages.join(" ")) {
        let mut create = Command::new("micromamba");
        create.args(["create", "-qy", "-c", "conda-forge", "-p"]).arg(&prefix).args(packages);
        create.run().with_context(|| format!("{name} comes from conda-forge, by micromamba"))?;
        std::fs::write(stamp, packages.join(" "))?;
    }
    Ok(prefix)
}

/// Installs bpf-linker under `target`, and returns its path.
pub fn ensure_bpf_linker() -> Result<PathBuf> {
    let version = rust_version()?;
    ensure!(
        version == RUST_VERSION,
        "the eBPF object is built with Rust {RUST_VERSION}, and this is {version}; run `rustup run --install {RUST_VERSION} cargo xtask ebpf`"
    );
    let root =
        std::path::absolute(Path::new("target").join(format!("bpf-linker-{BPF_LINKER_VERSION}")))?;
    let linker = root.join("bin/bpf-linker");
    if !linker.exists() {
        cargo()
            .args(["install", "bpf-linker", "--locked", "--version", BPF_LINKER_VERSION, "--root"])
            .arg(&root)
            .run()?;
    }
    Ok(linker)
}
