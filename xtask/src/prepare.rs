//! `cargo xtask prepare`: the slow downloads and builds of the other tasks, side by side.
//!
//! Each task does them itself if need be. But a download or a link-time optimisation alone leaves
//! a CPU idle, and none of them may run beside a test that measures time.

use anyhow::{Context, Result};

use crate::{dist, pipelines, shell, vm};

pub fn run() -> Result<()> {
    std::thread::scope(|scope| {
        // All on one thread, because apt does not wait for another apt.
        let installs = scope.spawn(|| pipelines::prepare().and_then(|()| vm::prepare()));
        build()?;
        installs.join().ok().context("the installs panicked")?
    })
}

fn build() -> Result<()> {
    shell::release_binary("procfreq")?;
    shell::release_binary("workload")?;
    dist::build_static(&["--release"]).map(drop)
}
