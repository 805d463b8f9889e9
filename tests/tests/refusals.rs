//! Each refusal by the kernel is put down to its real cause.
//!
//! A seccomp filter gives the answers that SELinux and Debian's kernels would give.

use procfreq_tests::{procfreq, seccomp};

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
