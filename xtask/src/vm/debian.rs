//! Fetches Debian's packages for any architecture, and leaves the host's apt sources as they are.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use super::guests::Arch;
use crate::shell::{Run, apt_get};

/// Debian removes a package once it is superseded, so an old index names files that are gone.
const INDEX_LIFE: Duration = Duration::from_secs(24 * 3600);

/// The release of the kernel that a meta package depends on today, such as `6.1.0-9-cloud-amd64`.
pub fn kernel_release(arch: &Arch, meta: &str) -> Result<String> {
    let apt = Apt::open(arch)?;
    let depends = apt.command("apt-cache").args(["depends", meta]).text().with_context(|| {
        format!("apt knows no {meta}; the guests need Debian 12's sources, with security updates")
    })?;
    let release =
        depends.lines().find_map(|line| line.trim().strip_prefix("Depends: linux-image-"));
    Ok(release.with_context(|| format!("{meta} depends on no kernel"))?.to_owned())
}

/// One file of a package, fetched once.
pub fn file(arch: &Arch, package: &str, member: &str) -> Result<PathBuf> {
    let apt = Apt::open(arch)?;
    let name = member.rsplit('/').next().unwrap_or(member);
    let file = apt.folder.join(format!("{package}_{name}"));
    if !file.exists() {
        let scratch = super::scratch()?;
        apt.command("apt-get").args(["-qq", "download", package]).current_dir(&scratch).run()?;
        let unpack = r#"dpkg-deb --fsys-tarfile ./*.deb | tar -x "$0""#;
        Command::new("sh").args(["-c", unpack, member]).current_dir(&scratch).run()?;
        fs::rename(scratch.path().join(member), &file)?;
    }
    Ok(file)
}

/// The URL of the Debian 12 mirror that the host uses.
pub fn mirror() -> Result<String> {
    apt_get().arg("update").run()?;
    let mut query = Command::new("apt-get");
    query.args(["indextargets", "--format", "$(REPO_URI)", "Codename: bookworm", "Origin: Debian"]);
    let mirrors = query.text()?;
    Ok(mirrors.lines().next().context("the guests need Debian 12's apt sources")?.to_owned())
}

/// Installs a package on the host from Debian 12's backports, through the host's own mirror.
pub fn install_backport(package: &str) -> Result<()> {
    const SUITE: &str = "bookworm-backports";
    const KEYS: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
    let mirror = mirror()?;
    let list = super::cache()?.join("backports.list");
    fs::write(&list, format!("deb [signed-by={KEYS}] {mirror} {SUITE} main\n"))?;
    let sources = format!("-oDir::Etc::SourceList={}", list.display());
    apt_get().args([&sources, "update", "--no-list-cleanup"]).run()?;
    apt_get().args([&sources, "install", "-t", SUITE, package]).run()
}

/// An apt with the host's sources and a state of its own.
struct Apt {
    folder: PathBuf,
    /// Other runs share the folder.
    _lock: File,
}

impl Apt {
    fn open(arch: &Arch) -> Result<Self> {
        let folder = super::cache()?.join(arch.debian);
        let lock = File::create(folder.with_extension("lock"))?;
        lock.lock()?;
        let apt = Self { folder, _lock: lock };
        let stamp = apt.folder.join("updated");
        let age = fs::metadata(&stamp).and_then(|stamp| stamp.modified()).map(|at| at.elapsed());
        if !matches!(age, Ok(Ok(age)) if age < INDEX_LIFE) {
            fs::create_dir_all(apt.folder.join("lists/partial"))?;
            let (folder, arch) = (apt.folder.display(), arch.debian);
            // The host's update hooks are cleared because they work on the host's own cache.
            let settings = format!(
                r#"#clear APT::Update;
                #clear APT::Architectures;
                APT::Architecture "{arch}";
                APT::Architectures {{ "{arch}"; }};
                Acquire::Languages "none";
                APT::Sandbox::User "root";
                Dir::Cache "{folder}";
                Dir::State "{folder}";
                Dir::State::status "/dev/null";
                "#
            );
            fs::write(apt.folder.join("apt.conf"), settings)?;
            apt.command("apt-get").args(["-qq", "update"]).run()?;
            fs::write(stamp, "updated")?;
        }
        Ok(apt)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.env("LC_ALL", "C").arg("-c").arg(self.folder.join("apt.conf"));
        command
    }
}
