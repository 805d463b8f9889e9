//! `cargo xtask vm`: runs the end-to-end tests, or a shell line, on Debian's kernels under QEMU.

mod debian;
mod guests;
mod image;
mod old_verifier;
mod programs;
mod qemu;

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use tempfile::TempDir;

use crate::shell::{self, Artifact};
use guests::{GUESTS, Guest, Kernel, LEFT_OUT};

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The guests to boot [default: all]
    #[arg(long = "guest", value_name = "NAME")]
    #[arg(value_parser = PossibleValuesParser::new(GUESTS.iter().map(|guest| guest.name)))]
    guests: Vec<String>,
    /// Run this shell line instead of the tests
    #[arg(long, value_name = "LINE", conflicts_with = "filter")]
    sh: Option<String>,
    /// Skip the slow release build, and use a procfreq that is less optimised
    #[arg(long)]
    quick: bool,
    /// Use this procfreq instead of building one
    #[arg(long, value_name = "FILE", conflicts_with = "quick", requires = "guests")]
    binary: Option<PathBuf>,
    /// Give each guest this many CPUs
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..))]
    cpus: Option<u8>,
    /// Stop a guest after this many seconds
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let is_chosen = |name: &str| args.guests.is_empty() || args.guests.iter().any(|g| g == name);
    let mut failed = Vec::new();
    for guest in GUESTS.iter().filter(|guest| is_chosen(guest.name)) {
        if let Err(error) = run_guest(guest, &args) {
            eprintln!("guest {}: {error:#}", guest.name);
            failed.push(guest.name);
        }
    }
    ensure!(failed.is_empty(), "these guests failed: {}", failed.join(", "));
    Ok(())
}

/// Downloads and built kernels, which runs at the same time can share.
fn cache() -> Result<PathBuf> {
    let folder = shell::workspace().join("target/vm");
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

/// A folder of one run's own, from which files can be renamed into the cache.
fn scratch() -> Result<TempDir> {
    Ok(tempfile::tempdir_in(cache()?)?)
}

/// The name and the image of a guest's kernel.
fn kernel(guest: &Guest) -> Result<(String, PathBuf)> {
    match guest.kernel {
        Kernel::OldVerifier => {
            Ok(("6.1 with an old verifier".into(), old_verifier::image(guest.arch)?))
        }
        Kernel::Debian(meta) => {
            let release = debian::kernel_release(guest.arch, meta)?;
            let (package, member) =
                (format!("linux-image-{release}"), format!("./boot/vmlinuz-{release}"));
            Ok((release, debian::file(guest.arch, &package, &member)?))
        }
    }
}

fn run_guest(guest: &Guest, args: &Args) -> Result<()> {
    shell::apt_install(&[guest.arch.tools, &["cpio"]].concat())?;
    qemu::install(guest.arch)?;
    let (release, kernel) = kernel(guest)?;
    let programs = programs::build(guest.arch, args)?;
    let job = match &args.sh {
        Some(line) => line.clone(),
        None => test_job(guest, &programs, args.filter.as_deref().unwrap_or(""))?,
    };
    let scratch = scratch()?;
    let initramfs = image::pack(guest, &programs, &job, scratch.path())?;

    let cpus = args.cpus.unwrap_or(guest.cpus);
    eprintln!("guest {}: booting Linux {release} on {cpus} CPUs", guest.name);
    let started = Instant::now();
    let outcome = qemu::boot(guest, cpus, &kernel, &initramfs, args.timeout)?;
    ensure!(outcome.status == 0, "exit status {}", outcome.status);
    let result = match args.sh {
        Some(_) => "exit status 0".to_owned(),
        None => {
            ensure!(outcome.tests_passed > 0, "no test ran");
            format!("{} tests passed", outcome.tests_passed)
        }
    };
    eprintln!("guest {}: {result}, in {:.0?}", guest.name, started.elapsed());
    Ok(())
}

/// The script that runs a guest's tests. It goes on past a file that fails.
fn test_job(guest: &Guest, programs: &[Artifact], filter: &str) -> Result<String> {
    let mut files: Vec<_> = programs.iter().filter(|p| p.is_test).map(|p| &p.name).collect();
    files.sort();
    let mut job = format!("filter='{}'\n{}", filter.replace('\'', r"'\''"), RUN_FILE);
    let skips: String = LEFT_OUT.iter().map(|name| format!(" --skip {name}")).collect();
    for tests in guest.tests {
        let mut chosen = files.iter().filter(|file| tests.is_in(file)).peekable();
        chosen.peek().with_context(|| format!("the tests package has no {tests:?}"))?;
        job.extend(chosen.map(|file| format!("run_file {file} {}{skips}\n", tests.arguments())));
    }
    Ok(job + "exit $status\n")
}

/// The test harness takes a test that matches any filter, and here it must match both the guest's
/// and the user's. So the tests are listed first, and then run by name. A file that hangs is ended,
/// so that the rest still run.
const RUN_FILE: &str = r#"status=0
run_file() {
    file=/tests/$1
    shift
    case $1 in --include-ignored) ignored=$1 ;; *) ignored= ;; esac
    listed=$("$file" --list --format terse "$@") || status=1
    names=$(echo "$listed" | sed -n 's/: test$//p' | awk -v f="$filter" 'f == "" || index($0, f)')
    [ -n "$names" ] || return
    echo "$file"
    timeout 240 "$file" --test-threads=1 --color=never $ignored --exact $names || status=1
}
"#;
