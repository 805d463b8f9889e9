//! Why the kernel refused a map or a program, and what to do about it.

use std::io;

use anyhow::anyhow;
use aya::programs::{ProgramError, ProgramType};

use super::host::KERNEL_REMEDY;
use crate::system::policy::Policy;

/// One line with the cause and the remedy. The verifier's whole log is only shown under `-v`.
pub fn explain(what: &str, error: anyhow::Error) -> anyhow::Error {
    log::debug!("{error:#}");
    // If even an empty program is refused, that is the cause. The error itself can mislead: the
    // verifier answers EACCES as SELinux does, and aya takes a refusal for a missing feature.
    let (what, error) = match aya::sys::is_program_supported(ProgramType::RawTracePoint) {
        Ok(_) => (what, error),
        Err(refusal) => ("to load any eBPF program", refusal.into()),
    };
    let cause = error.root_cause();
    let errno = cause.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error).unwrap_or(0);
    let remedy = match errno {
        libc::ENOMEM => "raise the memory limit, or lower --max-threads and --max-rows".into(),
        libc::EMFILE | libc::ENFILE => "raise the limit on open files to 128 or more".into(),
        _ if let Some(objection) = verifiers_objection(&error) => format!(
            "its verifier says \"{objection}\"; {KERNEL_REMEDY}, and on such a kernel this is a bug in procfreq: report it with the output of -v"
        ),
        _ if let Some(policy) = Policy::current().explain("bpf", errno) => policy,
        libc::E2BIG => "lower --max-threads and --max-rows".into(),
        libc::ENOSYS => {
            "the kernel must be built with CONFIG_BPF_SYSCALL and CONFIG_BPF_EVENTS".into()
        }
        _ => format!("{KERNEL_REMEDY}; -v shows more"),
    };
    anyhow!("the kernel refused {what}: {cause}; {remedy}")
}

/// What the verifier did not like, if it was the verifier that refused.
fn verifiers_objection(error: &anyhow::Error) -> Option<String> {
    let ProgramError::LoadError { verifier_log, .. } = error.downcast_ref()? else { return None };
    last_objection(&verifier_log.to_string()).map(Into::into)
}

/// A log ends with the objection, and then statistics.
fn last_objection(log: &str) -> Option<&str> {
    let is_statistics = |line: &&str| {
        ["verification time", "stack depth", "processed "].iter().any(|word| line.starts_with(word))
    };
    log.lines().rev().find(|line| !is_statistics(line) && !line.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_objection_is_the_line_before_the_statistics() {
        let statistics = "verification time 90 usec\nstack depth 56+0\nprocessed 41 insns\n";
        let log = format!("7: (79) r1 = *(u64 *)(r10 -56)\ninvalid read from stack\n{statistics}");
        assert_eq!(last_objection(&log), Some("invalid read from stack"));
        assert_eq!(last_objection(statistics), None);
    }
}
