//! What the end-to-end tests share. They run the real binary against the real kernel, as root.
//!
//! `cargo xtask test` names the programs in `PROCFREQ` and `PROCFREQ_WORKLOAD`.

pub mod cgroup;
mod recording;
pub mod schema;
pub mod seccomp;
mod terminal;
mod timing;
mod watch;
mod workload;

use std::path::PathBuf;
use std::process::{Command, Output};

pub use self::recording::{Interval, Record, Recording};
pub use self::terminal::give_terminal;
pub use self::timing::{assert_time_near, note_timing_miss, timed};
pub use self::watch::Watch;
pub use self::workload::{Workload, workload_path};

pub const MS: u64 = 1_000_000;
/// The most that it takes to get a woken task onto a queue. procfreq counts that as waiting, and the
/// kernel's `schedstat` as sleep.
pub const WAKEUP_DELIVERY: u64 = 10_000;

fn program(variable: &str) -> PathBuf {
    std::env::var_os(variable)
        .unwrap_or_else(|| panic!("{variable} is not set; run the tests with `cargo xtask test`"))
        .into()
}

pub fn procfreq_path() -> PathBuf {
    program("PROCFREQ")
}

/// procfreq with these arguments. The tests may run under sudo, which it must not notice.
pub fn procfreq(args: &[&str]) -> Command {
    let mut command = Command::new(procfreq_path());
    command.args(args).env_remove("SUDO_UID").env_remove("SUDO_GID");
    command
}

/// The name of the emulated guest that the tests run in, if they do.
pub fn guest() -> Option<String> {
    std::env::var("PROCFREQ_GUEST").ok()
}

/// Runs `procfreq run` on a command, and returns its records and the command's output.
pub fn run(options: &[&str], command: &[&str]) -> (Recording, Output) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("run.jsonl");
    let output =
        procfreq(&["run", "-o"]).arg(&file).args(options).arg("--").args(command).output().unwrap();
    let text = std::fs::read_to_string(file).unwrap_or_default();
    assert!(!text.is_empty(), "procfreq wrote no records (the tests need root): {output:?}");
    (Recording::parse(&text), output)
}

/// The last of the CPUs that this process may use. Tests put their load there.
pub fn last_cpu() -> usize {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    assert!(allowed.count() >= 2, "the tests need two CPUs");
    (0..rustix::thread::CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).unwrap()
}

pub fn signal(pid: u32, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid as i32).unwrap(), signal)
        .unwrap();
}

pub fn sleep_ms(ms: u64) {
    std::thread::sleep(std::time::Duration::from_millis(ms));
}

/// Panics unless `actual` is within `share` of `expected`. For a time, see [`assert_time_near`].
#[track_caller]
pub fn assert_near(what: &str, actual: u64, expected: u64, share: f64) {
    if let Err(miss) = compare(what, actual, expected, share) {
        panic!("{miss}");
    }
}

fn compare(what: &str, actual: u64, expected: u64, share: f64) -> Result<(), String> {
    let off = actual.abs_diff(expected) as f64 / expected as f64;
    let line = format!("{what}: {actual} against {expected}, {:.2} % apart", off * 100.0);
    println!("{line}");
    if off <= share { Ok(()) } else { Err(line) }
}
