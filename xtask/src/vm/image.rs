//! Packs a guest's initramfs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::debian;
use super::guests::Guest;
use crate::shell::{Artifact, Run};

/// All that a Rust program links dynamically, besides the loader.
const LIBRARIES: [&str; 3] = ["libc.so.6", "libm.so.6", "libgcc_s.so.1"];

/// Fills `root` with the programs, the shell script `job`, and the script that runs it.
pub fn place_job(root: &Path, programs: &[Artifact], job: &str) -> Result<()> {
    for program in programs {
        let folder = root.join(if program.is_test { "tests" } else { "bin" });
        fs::create_dir_all(&folder)?;
        fs::copy(&program.path, folder.join(&program.name))
            .with_context(|| format!("cannot copy {}", program.path.display()))?;
    }
    fs::write(root.join("job"), job)?;
    Ok(fs::write(root.join("run_job"), include_str!("run_job.sh"))?)
}

/// Makes an image in `scratch` that runs the shell script `job` and powers off.
pub fn pack(guest: &Guest, programs: &[Artifact], job: &str, scratch: &Path) -> Result<PathBuf> {
    let root = scratch.join("root");
    place_job(&root, programs, job)?;
    for folder in ["dev", "etc", "lib", "lib64", "proc", "run", "sys", "tmp"] {
        fs::create_dir_all(root.join(folder))?;
    }
    let copy = |from: &Path, to: &str| {
        fs::copy(from, root.join(to)).with_context(|| format!("cannot copy {}", from.display()))
    };
    copy(&debian::file(guest.arch, "busybox-static", "./bin/busybox")?, "bin/busybox")?;
    let libraries = LIBRARIES.map(|name| format!("lib/{name}"));
    for library in libraries.iter().map(String::as_str).chain([guest.arch.loader]) {
        let name = library.rsplit('/').next().unwrap_or(library);
        let found =
            Command::new(guest.arch.gcc()).arg(format!("-print-file-name={name}")).text()?;
        copy(Path::new(found.trim()), library)?;
    }
    fs::write(root.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(root.join("init"), Permissions::from_mode(0o755))?;

    // Tests drop to other users, who must be able to run all this whatever the host's umask is.
    let pack = "chmod -R a+rX . && find . | cpio --quiet -o -H newc -R 0:0 -F ../initramfs";
    let image = scratch.join("initramfs");
    Command::new("sh").args(["-c", pack]).current_dir(&root).run()?;
    Ok(image)
}
