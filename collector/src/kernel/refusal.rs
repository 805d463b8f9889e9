//! Why the kernel refused a map or a program, and what to do about it.

use std::io;

use anyhow::anyhow;

use super::host::KERNEL_REMEDY;

/// One line with the cause and the remedy. The verifier's log is only shown under `-v`.
pub fn explain(what: &str, error: anyhow::Error) -> anyhow::Error {
    log::debug!("{error:#}");
    let cause = error.root_cause();
    let remedy = match cause.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error) {
        Some(libc::EPERM) => {
            "a seccomp filter or a security module forbids it; in a container, allow the bpf system call"
        }
        Some(libc::ENOMEM | libc::E2BIG) => {
            "raise the memory limit, or lower --max-threads and --max-rows"
        }
        Some(libc::EMFILE) => "raise the limit on open files to 128 or more",
        Some(libc::ENOSYS) => {
            "the kernel must be built with CONFIG_BPF_SYSCALL and CONFIG_BPF_EVENTS"
        }
        _ => &format!("{KERNEL_REMEDY}; -v shows the verifier's log"),
    };
    anyhow!("the kernel refused {what}: {cause}; {remedy}")
}
