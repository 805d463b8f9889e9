//! `cargo xtask test`: the unit tests as the user, then the end-to-end tests as root.

use anyhow::{Result, ensure};

use crate::shell::{Run, as_root, build, cargo, release_binary};

const END_TO_END: &str = "procfreq-tests";

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Run only this file of end-to-end tests, such as `times`
    #[arg(long, value_name = "NAME")]
    file: Option<String>,
    /// Arguments for the test harness, such as a name to filter by
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    args: Vec<String>,
}

pub fn run(mut args: Args) -> Result<()> {
    // After a filter clap keeps the `--`, and the harness would take the options for more filters.
    args.args.retain(|arg| arg != "--");
    if args.file.is_none() {
        cargo()
            .args(["test", "--locked", "--workspace", "--exclude", END_TO_END, "--"])
            .args(&args.args)
            .run()?;
        cargo()
            .args(["test", "--locked", "--package", END_TO_END, "--lib", "--"])
            .args(&args.args)
            .run()?;
        cargo()
            .args([
                "test",
                "--locked",
                "-p",
                "procfreq-zones",
                "--features",
                "off",
                "--test",
                "zones",
                "--",
            ])
            .args(&args.args)
            .run()?;
    }
    let programs = [
        ("PROCFREQ", release_binary("procfreq")?),
        ("PROCFREQ_WORKLOAD", release_binary("workload")?),
    ];
    let mut files =
        build(cargo().args(["test", "--no-run", "--package", END_TO_END, "--test", "*"]))?;
    // The tests in these two would harm a real host: `cargo xtask vm` runs them.
    files.retain(|file| {
        file.is_test
            && !["guest", "deployed"].contains(&file.name.as_str())
            && args.file.as_ref().is_none_or(|name| *name == file.name)
    });
    ensure!(!files.is_empty(), "no such file in tests/tests");
    files.sort_by(|a, b| a.name.cmp(&b.name));

    let mut failed = Vec::new();
    for file in files {
        eprintln!("     Running tests/tests/{}.rs", file.name);
        let mut command = as_root("env");
        // A shell's background job ignores SIGINT, and the command of `run` would inherit that.
        command.args(["--default-signal", "-u", "SUDO_UID", "-u", "SUDO_GID"]);
        command
            .args(programs.iter().map(|(variable, path)| format!("{variable}={}", path.display())));
        // One at a time, because each test owns the CPUs that it measures.
        command.arg(file.path).arg("--test-threads=1").args(&args.args).current_dir("tests");
        if let Err(error) = command.run() {
            failed.push(format!("{}: {error:#}", file.name));
        }
    }
    ensure!(
        failed.is_empty(),
        "end-to-end tests failed, or could not run as root:\n{}",
        failed.join("\n")
    );
    Ok(())
}
