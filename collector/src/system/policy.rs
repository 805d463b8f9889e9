//! Names the security policy that refused a system call.

use std::fs;

use rustix::thread::{CapabilitySet, capabilities};

/// The highest `perf_event_paranoid` of mainline kernels. Debian's and Ubuntu's have higher ones.
const MAINLINE_PARANOIA: i32 = 2;

/// What restricts this process.
#[derive(Clone, Debug)]
pub struct Policy {
    held: CapabilitySet,
    has_seccomp_filter: bool,
    /// Our SELinux context or AppArmor profile.
    label: String,
    perf_event_paranoid: i32,
}

impl Policy {
    pub fn current() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        Self {
            held: capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective),
            has_seccomp_filter: read("/proc/self/status").contains("\nSeccomp:\t2"),
            label: read("/proc/self/attr/current").trim_end_matches(['\0', '\n']).to_owned(),
            perf_event_paranoid: (read("/proc/sys/kernel/perf_event_paranoid").trim().parse())
                .unwrap_or(MAINLINE_PARANOIA),
        }
    }

    /// The cause and the remedy if `call` failed with `errno` though we hold the capabilities for it.
    /// Security modules answer EACCES, or EPERM where they deny a capability. Filters answer EPERM
    /// or ENOSYS.
    pub fn explain(&self, call: &str, errno: i32) -> Option<String> {
        let filter = format!(
            "a seccomp filter forbids it; allow the {call} system call in the container's profile or the unit's SystemCallFilter"
        );
        match errno {
            libc::EPERM | libc::ENOSYS if self.has_seccomp_filter => Some(match self.module() {
                Some(module) if errno == libc::EPERM => format!("either {filter}; or {module}"),
                _ => filter,
            }),
            libc::EPERM | libc::EACCES => Some(self.module().unwrap_or_else(|| {
                format!("a security module forbids {call}; the audit log or `dmesg` names the rule")
            })),
            _ => None,
        }
    }

    /// The same for `perf_event_open`, which has rules of its own.
    pub fn explain_perf(&self, errno: i32) -> Option<String> {
        let level = self.perf_event_paranoid;
        if errno == libc::EACCES && !self.held.contains(CapabilitySet::SYS_ADMIN) {
            if level > MAINLINE_PARANOIA {
                return Some(format!(
                    "permission denied; with kernel.perf_event_paranoid at {level}, run as root or with CAP_SYS_ADMIN"
                ));
            }
            if !self.held.contains(CapabilitySet::PERFMON) {
                return Some("permission denied; run as root or with CAP_PERFMON".into());
            }
        }
        self.explain("perf_event_open", errno)
    }

    fn module(&self) -> Option<String> {
        if let Some(profile) = self.label.strip_suffix(" (enforce)") {
            return Some(format!(
                "the AppArmor profile {profile} forbids it; run unconfined, or give the profile the capabilities bpf and perfmon"
            ));
        }
        let domain = self.label.split(':').nth(2).filter(|domain| domain.ends_with("_t"))?;
        Some(format!(
            "SELinux forbids it to the domain {domain}; run a container with the type spc_t, or allow what `ausearch -m avc` shows"
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(held: CapabilitySet, label: &str, perf_event_paranoid: i32) -> Policy {
        Policy { held, has_seccomp_filter: false, label: label.into(), perf_event_paranoid }
    }

    #[test]
    fn a_security_module_is_named_by_its_label() {
        for (label, words) in [
            (
                "system_u:system_r:container_t:s0:c1,c2",
                "SELinux forbids it to the domain container_t",
            ),
            ("docker-default (enforce)", "AppArmor profile docker-default"),
            ("docker-default (complain)", "a security module"),
            ("unconfined", "a security module"),
        ] {
            let policy = policy(CapabilitySet::all(), label, 3);
            for advice in [policy.explain("bpf", libc::EACCES), policy.explain_perf(libc::EACCES)] {
                assert!(advice.as_ref().is_some_and(|text| text.contains(words)), "{advice:?}");
            }
            assert_eq!(policy.explain("bpf", libc::ENOSYS), None);
        }
    }

    #[test]
    fn the_capability_that_is_advised_is_one_that_helps() {
        let (none, two) = (CapabilitySet::empty(), CapabilitySet::BPF | CapabilitySet::PERFMON);
        for (held, level, words) in [
            (none, 2, "CAP_PERFMON"),
            (none, 3, "CAP_SYS_ADMIN"),
            (two, 4, "CAP_SYS_ADMIN"),
            (two, 2, "a security module"),
        ] {
            let advice = policy(held, "", level).explain_perf(libc::EACCES).unwrap();
            assert!(advice.contains(words), "{advice}");
        }
    }
}
