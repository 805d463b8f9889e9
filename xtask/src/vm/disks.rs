//! The two disks of a guest that boots Debian: its root, and what is to be tested there.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::guests::{Debian, Guest};
use super::{debian, image};
use crate::shell::{Artifact, Run, apt_install, as_root};
use crate::toolchain;

/// What every such guest has.
const PACKAGES: [&str; 7] =
    ["systemd-sysv", "dbus", "kmod", "mount", "busybox-static", "podman", "crun"];
/// Containers need them, and Debian's kernel does not have them built in.
const MODULES: [&str; 2] = ["fs/overlayfs/overlay.ko", "drivers/net/veth.ko"];
const UNIT: &str = include_str!("job.service");

/// Takes the packages, the mirror and the unit, and makes `disk` in the current folder.
const BOOTSTRAP: &str = r#"
trap 'rm -rf --one-file-system root' EXIT
mmdebstrap --quiet --variant=essential --include="$0" bookworm root "$1"
printf %s "$2" > root/etc/systemd/system/job.service
# The host's own names have no meaning in a guest without a network.
echo guest > root/etc/hostname
: > root/etc/resolv.conf
echo '127.0.0.1 localhost guest' > root/etc/hosts
mke2fs -q -t ext4 -d root disk 8G
"#;

/// A Debian 12 with systemd, made once for each set of packages. Guests do not change it.
pub fn root(system: &Debian) -> Result<PathBuf> {
    let packages = [&PACKAGES, system.packages].concat().join(",");
    super::cached("debian", (&packages, BOOTSTRAP, UNIT), |scratch| {
        apt_install(&["mmdebstrap", "e2fsprogs"])?;
        let disk = scratch.join("disk");
        // Made here, so that it is the user's and not root's.
        fs::write(&disk, "")?;
        let mut bootstrap = as_root("sh");
        bootstrap.args(["-ec", BOOTSTRAP, &packages, &debian::mirror()?, UNIT]);
        bootstrap.current_dir(scratch).run()?;
        Ok(disk)
    })
}

/// Makes the disk in `scratch` that the guest mounts on `/mnt`: the programs and the job, the
/// Debian package, and `packaging/`.
pub fn payload(
    guest: &Guest,
    system: &Debian,
    release: &str,
    programs: &[Artifact],
    job: &str,
    scratch: &Path,
) -> Result<PathBuf> {
    let root = scratch.join("root");
    image::place_job(&root, programs, job)?;
    let package = crate::dist::pack(&root.join("bin/procfreq"), scratch)?;
    fs::rename(package, root.join("procfreq.deb"))?;
    Command::new("cp").args(["-r", "packaging"]).arg(&root).run()?;

    fs::create_dir(root.join("modules"))?;
    for (number, module) in MODULES.iter().enumerate() {
        let member = format!("./lib/modules/{release}/kernel/{module}");
        let module = debian::file(guest.arch, &format!("linux-image-{release}"), &member)?;
        fs::copy(module, root.join(format!("modules/{number}.ko")))?;
    }
    if !system.from_conda.is_empty() {
        let prefix = toolchain::conda(guest.name, system.from_conda)?;
        for program in system.conda_programs {
            fs::copy(prefix.join("bin").join(program), root.join("bin").join(program))?;
        }
    }
    let disk = scratch.join("payload");
    let mut pack = Command::new("/sbin/mke2fs");
    pack.args(["-q", "-t", "ext4", "-d"]).args([&root, &disk]).arg("2G").text()?;
    Ok(disk)
}
