//! Builds a kernel whose verifier is as strict as those before Linux 6.3, 6.1.100 and 5.15.163.
//!
//! Those releases began to let a privileged program read stack that it never wrote. Compilers emit
//! such reads, so an object can load on every kernel that Debian ships today and on no older one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::debian;
use super::guests::Arch;
use crate::shell::{Run, apt_install};

const SOURCE: &str = "linux-source-6.1";
const TOOLS: [&str; 7] = ["bc", "bison", "flex", "libelf-dev", "make", "pahole", "xz-utils"];
const CONFIG: &str = include_str!("old_verifier.config");

/// The tests in `verifier.c` that allow such reads, and how often each occurs. All become `false`.
/// The file's other uses of the flag are older, and stay.
const ALLOWANCES: [(&str, usize); 2] = [
    ("type == STACK_INVALID && env->allow_uninit_stack", 3),
    (
        "env->allow_uninit_stack &&\n\t\t    old->stack[spi].slot_type[i % BPF_REG_SIZE] == STACK_MISC",
        1,
    ),
];

/// The kernel's image, built once for each configuration.
pub fn image(arch: &Arch) -> Result<PathBuf> {
    super::cached("old-verifier", (SOURCE, CONFIG, ALLOWANCES), |scratch| {
        apt_install(&TOOLS)?;
        build(&debian::file(arch, SOURCE, &format!("./usr/src/{SOURCE}.tar.xz"))?, scratch)
    })
}

fn build(archive: &Path, tree: &Path) -> Result<PathBuf> {
    let mut tar = Command::new("tar");
    tar.args(["--strip-components=1", "-xf"]).arg(archive).current_dir(tree).run()?;
    undo_allowances(&tree.join("kernel/bpf/verifier.c"))?;

    let make = || {
        let mut make = Command::new("make");
        make.arg("--silent").current_dir(tree);
        make
    };
    fs::write(tree.join("wanted.config"), CONFIG)?;
    make().args(["KCONFIG_ALLCONFIG=wanted.config", "allnoconfig"]).run()?;
    // Kconfig silently drops an option whose dependencies are off.
    let chosen = fs::read_to_string(tree.join(".config"))?;
    for option in CONFIG.lines().filter(|line| line.starts_with("CONFIG_")) {
        ensure!(chosen.lines().any(|line| line == option), "the kernel did not take {option}");
    }
    let jobs = format!("--jobs={}", std::thread::available_parallelism()?);
    // BTF needs the debug information's types, and not where its variables live.
    make().args([&jobs, "KCFLAGS=-fno-var-tracking", "bzImage"]).run()?;
    Ok(tree.join("arch/x86/boot/bzImage"))
}

fn undo_allowances(verifier: &Path) -> Result<()> {
    let mut source = fs::read_to_string(verifier)?;
    for (test, expected) in ALLOWANCES {
        let found = source.matches(test).count();
        ensure!(found == expected, "verifier.c has `{test}` {found} times, and not {expected}");
        source = source.replace(test, &test.replace("env->allow_uninit_stack", "false"));
    }
    Ok(fs::write(verifier, source)?)
}
