//! Each refusal by the kernel is put down to its real cause.
//!
//! A seccomp filter gives the answers that SELinux and Debian's kernels would give.

use std::process::Command;

use procfreq_tests::{Watch, procfreq, procfreq_path, seccomp};

/// Commands of the `bpf` system call.
const MAP_CREATE: u32 = 0;
const PROG_LOAD: u32 = 5;
const RAW_TRACEPOINT_OPEN: u32 = 17;

#[test]
fn a_security_policy_is_not_taken_for_an_old_kernel() {
    for (errno, cause) in [
        (libc::EACCES, &["security module", "SELinux", "AppArmor"][..]),
        (libc::EPERM, &["seccomp filter"]),
        (libc::ENOSYS, &["seccomp filter"]),
    ] {
        for step in [MAP_CREATE, PROG_LOAD, RAW_TRACEPOINT_OPEN] {
            let mut command = procfreq(&["-i", "10ms", "-n", "1"]);
            seccomp::refuse(&mut command, libc::SYS_bpf, Some(step), errno);
            let output = command.output().unwrap();
            let message = String::from_utf8(output.stderr).unwrap();
            assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
            assert!(cause.iter().any(|words| message.contains(words)), "{step}: {message}");
            assert!(!message.contains("needs Linux"), "{step}: {message}");
        }
    }
}

/// Debian's kernels have a level 3, at which CAP_PERFMON does not count.
#[test]
fn at_debians_level_of_paranoia_the_advice_is_cap_sys_admin() {
    let level = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&level, "3\n").unwrap();
    // Only this command sees the file. The host's setting stays as it is.
    let script = "mount --bind $1 /proc/sys/kernel/perf_event_paranoid && \
                  exec setpriv --bounding-set=-all,+bpf,+perfmon $0 -i 10ms -n 1 -e page-faults";
    let mut command = Command::new("unshare");
    command.args(["-m", "sh", "-c", script]).arg(procfreq_path()).arg(level.path());
    seccomp::refuse(&mut command, libc::SYS_perf_event_open, None, libc::EACCES);
    let recording = Watch::spawn(&mut command).wait();
    let advice = recording.one("start")["unavailable"]["event_page_faults"].as_str().unwrap();
    assert!(advice.contains("CAP_SYS_ADMIN") && !advice.contains("CAP_PERFMON"), "{advice}");
}
