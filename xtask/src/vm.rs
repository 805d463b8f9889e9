//! `cargo xtask vm`: runs the end-to-end tests, or a shell line, on Debian's kernels under QEMU.

mod debian;
mod disks;
mod guests;
mod image;
mod old_verifier;
mod programs;
mod qemu;

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use tempfile::TempDir;

use crate::shell::{self, Artifact};
use guests::{GUESTS, Guest, Kernel, LEFT_OUT};
use qemu::Storage;

#[derive(clap::Args, Debug)]
pub struct Args {
    /// The guests to boot [default: all but kubernetes]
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
    /// Stop a guest after this many seconds [default: 900; for kubernetes, 1500]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let is_chosen = |guest: &&Guest| match &args.guests[..] {
        [] => !guest.is_on_request,
        names => names.iter().any(|name| name == guest.name),
    };
    let mut failed = Vec::new();
    for guest in GUESTS.iter().filter(is_chosen) {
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

/// The file that `make` makes in a scratch folder. It is made once for each `recipe`.
fn cached(
    name: &str,
    recipe: impl Hash,
    make: impl FnOnce(&Path) -> Result<PathBuf>,
) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    recipe.hash(&mut hasher);
    let file = cache()?.join(format!("{name}-{:016x}", hasher.finish()));
    let lock = File::create(file.with_extension("lock"))?;
    lock.lock()?;
    if !file.exists() {
        eprintln!("making {}, once", file.display());
        let (scratch, began) = (scratch()?, Instant::now());
        fs::rename(make(scratch.path())?, &file)?;
        eprintln!("made {name} in {:.0?}", began.elapsed());
    }
    Ok(file)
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

/// All that a guest boots from, apart from procfreq and the tests.
struct System {
    release: String,
    kernel: PathBuf,
    root: Option<PathBuf>,
}

fn system(guest: &Guest) -> Result<System> {
    shell::apt_install(&[guest.arch.tools, &["cpio"]].concat())?;
    qemu::install(guest.arch)?;
    let (release, kernel) = kernel(guest)?;
    Ok(System { release, kernel, root: guest.debian.as_ref().map(disks::root).transpose()? })
}

/// Fetches and builds the systems of the guests that boot by default.
pub fn prepare() -> Result<()> {
    GUESTS.iter().filter(|guest| !guest.is_on_request).try_for_each(|guest| system(guest).map(drop))
}

fn run_guest(guest: &Guest, args: &Args) -> Result<()> {
    let System { release, kernel, root } = system(guest)?;
    let programs = programs::build(guest, args)?;
    let job = match &args.sh {
        Some(line) => line.clone(),
        None => test_job(guest, &programs, args.filter.as_deref().unwrap_or(""))?,
    };
    let scratch = scratch()?;
    let storage = match guest.debian.as_ref().zip(root) {
        Some((system, root)) => Storage::Disks([
            root,
            disks::payload(guest, system, &release, &programs, &job, scratch.path())?,
        ]),
        None => Storage::Initramfs(image::pack(guest, &programs, &job, scratch.path())?),
    };

    let cpus = args.cpus.unwrap_or(guest.cpus);
    eprintln!("guest {}: booting Linux {release} on {cpus} CPUs", guest.name);
    let started = Instant::now();
    let outcome =
        qemu::boot(guest, cpus, &kernel, &storage, args.timeout.unwrap_or(guest.seconds))?;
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
    let mut job = format!(
        "limit={}\nfilter='{}'\n{}",
        guest.seconds * 2 / 3,
        filter.replace('\'', r"'\''"),
        RUN_FILE
    );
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
    file=tests/$1
    shift
    case $1 in --include-ignored) ignored=$1 ;; *) ignored= ;; esac
    listed=$("$file" --list --format terse "$@") || status=1
    names=$(echo "$listed" | sed -n 's/: test$//p' | awk -v f="$filter" 'f == "" || index($0, f)')
    [ -n "$names" ] || return
    echo "$file"
    timeout "$limit"  "$file" --test-threads=1 --color=never $ignored --exact $names || status=1
}
"#;
