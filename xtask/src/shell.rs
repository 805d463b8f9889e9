//! Runs cargo, apt and other programs for the tasks.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub fn workspace() -> PathBuf {
    let manifest =
        std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&manifest).ancestors().nth(1).unwrap_or(Path::new(".")).to_owned()
}

pub trait Run {
    /// Runs the command, and fails unless it succeeds.
    fn run(&mut self) -> Result<()>;
    /// The same, and returns what it wrote to stdout.
    fn text(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit()).text().map(drop)
    }

    fn text(&mut self) -> Result<String> {
        let output = self
            .stderr(Stdio::inherit())
            .output()
            .with_context(|| format!("cannot start {:?}", self.get_program()))?;
        ensure!(output.status.success(), "{self:?} failed: {}", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

pub fn cargo() -> Command {
    Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// A command that runs as root. Only this program is raised, never cargo.
pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if rustix::process::geteuid().is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg("--").arg(program);
    sudo
}

/// An executable that cargo built.
pub struct Artifact {
    /// The name of the binary or of the test file.
    pub name: String,
    pub path: PathBuf,
    pub is_test: bool,
}

/// Runs a cargo command that builds, and lists the executables it made.
pub fn build(command: &mut Command) -> Result<Vec<Artifact>> {
    let messages = command.args(["--locked", "--message-format=json-render-diagnostics"]).text()?;
    let artifact = |line: &str| {
        let message: Value = line.parse().ok()?;
        let (name, path) = (message["target"]["name"].as_str()?, message["executable"].as_str()?);
        Some(Artifact {
            name: name.into(),
            path: path.into(),
            is_test: message["profile"]["test"] == true,
        })
    };
    Ok(messages.lines().filter_map(artifact).collect())
}

/// Builds one binary of the workspace in release mode, and returns its path.
pub fn release_binary(name: &str) -> Result<PathBuf> {
    binary(name, &["--release"])
}

/// The same in any profile, for which `profile` is cargo's options.
pub fn binary(name: &str, profile: &[&str]) -> Result<PathBuf> {
    let built = build(cargo().args(["build", "--workspace", "--bin", name]).args(profile))?;
    built
        .into_iter()
        .map(|artifact| artifact.path)
        .next()
        .with_context(|| format!("cargo built no {name}"))
}

/// Installs those of some Debian packages that are missing.
pub fn apt_install(packages: &[&str]) -> Result<()> {
    let is_missing = |package: &&&str| {
        let status =
            Command::new("dpkg-query").args(["-W", "-f=${db:Status-Status}", package]).output();
        !status.is_ok_and(|status| status.stdout == b"installed")
    };
    let missing: Vec<_> = packages.iter().filter(is_missing).collect();
    if missing.is_empty() {
        return Ok(());
    }
    apt_get().arg("update").run()?;
    apt_get().arg("install").args(missing).run()
}

/// The host's `apt-get`, as root and without questions.
pub fn apt_get() -> Command {
    let mut apt = as_root("env");
    apt.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-y"]);
    apt.args(["-oDPkg::Lock::Timeout=600", "-oAPT::Install-Recommends=false"]);
    apt
}

/// Unpacks Debian packages into `folder`, without what they depend on.
pub fn unpack_debian(folder: &Path, packages: &[&str]) -> Result<()> {
    once(folder, || {
        apt_get().arg("update").run()?;
        let script =
            r#"apt-get -qq download "$@" && for deb in *.deb; do dpkg-deb -x "$deb" .; done"#;
        Command::new("sh").args(["-ec", script, "sh"]).args(packages).current_dir(folder).run()
    })
}

/// Fills `folder`, unless an earlier run finished doing so.
pub fn once(folder: &Path, fill: impl FnOnce() -> Result<()>) -> Result<()> {
    let stamp = folder.join("complete");
    if !stamp.exists() {
        std::fs::create_dir_all(folder)?;
        fill()?;
        std::fs::write(stamp, "")?;
    }
    Ok(())
}
