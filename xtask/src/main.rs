//! Builds, tests and benchmarks procfreq. Run it as `cargo xtask`.

mod bench;
mod browser;
mod dist;
mod drills;
mod ebpf;
mod lint;
mod machines;
mod pipelines;
mod prepare;
mod run;
pub mod shell;
mod test;
pub mod toolchain;
mod vm;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build procfreq and run it as root
    Run(run::Args),
    /// Run the unit tests, then the end-to-end tests as root
    Test(test::Args),
    /// Stage incidents and healthy work with real programs, and check the answers
    Drills(drills::Args),
    /// Measure the cost beside other tools
    Bench(bench::Args),
    /// Fetch and build what the other tasks need, side by side
    Prepare,
    /// Run rustfmt, cargo check, clippy and shellcheck
    Lint,
    /// Rebuild the eBPF object from its sources
    Ebpf(ebpf::Args),
    /// Run the end-to-end tests on other kernels, under QEMU
    Vm(vm::Args),
    /// Check `doctor --root` against dumps of real machines
    Machines(machines::Args),
    /// Check the HTML report in Chromium
    Browser(browser::Args),
    /// Check the metrics, log pipelines and packages against real servers
    Pipelines(pipelines::Args),
    /// Build the static binary and the Debian package
    Dist(dist::Args),
}

fn main() -> ExitCode {
    match dispatch(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(task: Task) -> anyhow::Result<()> {
    let called_from = std::env::current_dir()?;
    std::env::set_current_dir(shell::workspace())?;
    match task {
        Task::Run(args) => run::run(args, &called_from),
        Task::Test(args) => test::run(args),
        Task::Drills(args) => drills::run(args, &called_from),
        Task::Bench(args) => bench::run(args),
        Task::Prepare => prepare::run(),
        Task::Lint => lint::run(),
        Task::Ebpf(args) => ebpf::run(args),
        Task::Vm(args) => vm::run(args),
        Task::Machines(args) => machines::run(args),
        Task::Browser(args) => browser::run(args, &called_from),
        Task::Pipelines(args) => pipelines::run(args),
        Task::Dist(args) => dist::run(args),
    }
}
