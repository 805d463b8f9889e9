//! Boots a guest, and reads its console.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::guests::{Arch, Guest};
use crate::shell::Run;

/// `run_job.sh` prints this before the job's status.
const STATUS_MARK: &str = "guest-exit-status=";
/// The status with which `timeout` says that the time ran out.
const TIMED_OUT: i32 = 124;

/// The kernel patches a tracepoint in through a breakpoint. Debian 12's QEMU 7.2 can go on running
/// its translation of that breakpoint after the kernel has removed it, which hangs or crashes a guest.
const LEAST_VERSION: u32 = 10;

/// Installs QEMU for `arch`, unless one that is new enough is there.
pub fn install(arch: &Arch) -> Result<()> {
    let banner = Command::new(program(arch)).arg("--version").text().unwrap_or_default();
    let version = banner.split([' ', '.']).find_map(|word| word.parse::<u32>().ok());
    if version >= Some(LEAST_VERSION) { Ok(()) } else { super::debian::install_backport(arch.qemu) }
}

fn program(arch: &Arch) -> String {
    format!("qemu-system-{}", arch.name)
}

/// What a guest boots from, besides its kernel.
pub enum Storage {
    Initramfs(PathBuf),
    /// The root, and the disk with the job.
    Disks([PathBuf; 2]),
}

impl Storage {
    fn kernel_arguments(&self) -> &'static str {
        match self {
            Self::Initramfs(_) => "",
            Self::Disks(_) => {
                "root=/dev/nvme0n1 rootwait rw systemd.unit=job.service systemd.show_status=false systemd.getty_auto=no"
            }
        }
    }

    fn qemu_arguments(&self) -> Vec<String> {
        match self {
            Self::Initramfs(image) => {
                vec!["-m".into(), "2G".into(), "-initrd".into(), image.display().to_string()]
            }
            // NVMe is the one kind of disk that Debian's kernel can use without modules.
            Self::Disks(disks) => {
                let mut arguments = ["-m", "4G", "-snapshot", "-device", "nvme,serial=disks"]
                    .map(String::from)
                    .to_vec();
                for (disk, id) in disks.iter().zip(["root", "payload"]) {
                    let file = disk.display().to_string().replace(',', ",,");
                    arguments.extend([
                        "-drive".into(),
                        format!("if=none,format=raw,id={id},file={file}"),
                    ]);
                    arguments.extend(["-device".into(), format!("nvme-ns,drive={id}")]);
                }
                arguments
            }
        }
    }
}

pub struct Outcome {
    pub status: u8,
    pub tests_passed: u32,
}

/// Runs a guest to its end, and copies its console to stdout.
pub fn boot(
    guest: &Guest,
    cpus: u8,
    kernel: &Path,
    storage: &Storage,
    seconds: u32,
) -> Result<Outcome> {
    let Guest { name, arch, command_line, .. } = guest;
    // An oops ends the guest, and so fails it. The kernel passes PROCFREQ_GUEST on to init.
    let command_line = format!(
        "console={} loglevel=3 panic=-1 oops=panic mitigations=off no_timer_check \
         cryptomgr.notests PROCFREQ_GUEST={name} {command_line} {}",
        arch.console,
        storage.kernel_arguments()
    );
    // Many emulated CPUs on few real ones spin, waiting for each other. Taking turns is quicker.
    let emulation = if cpus > 4 { "tcg,thread=single" } else { "tcg" };
    let mut qemu = Command::new("timeout")
        .args(["--foreground", "--kill-after=5", &seconds.to_string()])
        .arg(program(arch))
        .args(["-accel", emulation, "-machine", arch.machine, "-cpu", arch.cpu])
        .args(["-smp", &cpus.to_string(), "-append", &command_line])
        .args(["-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot"])
        .args([Path::new("-kernel"), kernel])
        .args(storage.qemu_arguments())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start QEMU")?;

    let (mut status, mut tests_passed) = (None, 0);
    let console = BufReader::new(qemu.stdout.take().context("QEMU has no stdout")?);
    for line in console.split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        // The mark follows the job's last line, which may have no newline.
        let (text, number) = line.split_once(STATUS_MARK).unzip();
        if status.is_none() && text != Some("") {
            // A closed stdout is no reason to leave the guest running unread.
            let _ = writeln!(std::io::stdout(), "{}", text.unwrap_or(&line));
        }
        status = status.or(number.and_then(|number| number.trim().parse().ok()));
        tests_passed += passed(&line).unwrap_or(0);
    }
    let exit = qemu.wait()?;
    ensure!(exit.code() != Some(TIMED_OUT), "still running after {seconds} s; see --timeout");
    ensure!(exit.success(), "QEMU failed: {exit}");
    Ok(Outcome { status: status.context("it stopped before its job ended")?, tests_passed })
}

/// The count in a test file's last line.
fn passed(line: &str) -> Option<u32> {
    line.strip_prefix("test result: ok. ")?.split(' ').next()?.parse().ok()
}
