//! System calls: their names, and what a sleep in each means.

use procfreq_common::{CALLS_PER_TABLE, Call, CallKinds, call_kind, reason};
#[cfg(target_arch = "aarch64")]
use syscalls::{aarch64 as native, arm as compat};
#[cfg(target_arch = "x86_64")]
use syscalls::{x86 as compat, x86_64 as native};

/// By name, so that one list serves every table. A sleep in any other call has the reason `other`,
/// unless the task's own state tells more.
const KINDS: &[(u8, &str)] = &[
    (reason::FUTEX, "futex futex_time64 futex_wait futex_waitv"),
    (reason::LOCK, "flock fcntl fcntl64 semop semtimedop semtimedop_time64"),
    // These sleep for the lock on the address space.
    (reason::LOCK, "mmap mmap2 munmap mremap mprotect brk"),
    (reason::SOCKET, "accept accept4 connect socketcall send sendto sendmsg sendmmsg"),
    (reason::SOCKET, "recv recvfrom recvmsg recvmmsg recvmmsg_time64"),
    (reason::PIPE, "tee vmsplice"),
    (reason::POLL, "epoll_wait epoll_pwait epoll_pwait2"),
    // A database's threads sit in these with no I/O in flight, too.
    (reason::POLL, "io_getevents io_pgetevents io_pgetevents_time64"),
    (reason::TIMER, "nanosleep clock_nanosleep clock_nanosleep_time64"),
    (reason::DISK, "fsync fdatasync sync syncfs sync_file_range msync fallocate"),
    (reason::CHILD, "wait4 waitid waitpid"),
    (call_kind::DESCRIPTOR, "read readv pread64 preadv preadv2 sendfile sendfile64"),
    (call_kind::DESCRIPTOR, "write writev pwrite64 pwritev pwritev2 copy_file_range"),
    (call_kind::SPLICE, "splice"),
    (call_kind::POLL_SET, "poll ppoll ppoll_time64 select _newselect pselect6 pselect6_time64"),
    (call_kind::FORK, "clone clone3 fork vfork"),
    (call_kind::RESTART, "restart_syscall"),
    (call_kind::CLOSE, "close close_range shutdown"),
    (call_kind::IO_URING, "io_uring_enter"),
];

pub fn name(call: Call) -> Option<&'static str> {
    let number = (usize::from(call) % CALLS_PER_TABLE).checked_sub(1)?;
    match usize::from(call) / CALLS_PER_TABLE {
        0 => native::Sysno::new(number).map(|call| call.name()),
        _ => compat::Sysno::new(number).map(|call| call.name()),
    }
}

pub fn kinds() -> CallKinds {
    let by_name: foldhash::HashMap<&str, u8> = KINDS
        .iter()
        .flat_map(|&(kind, names)| names.split(' ').map(move |name| (name, kind)))
        .collect();
    std::array::from_fn(|call| {
        name(call as Call).and_then(|name| by_name.get(name).copied()).unwrap_or(reason::OTHER)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_have_the_numbers_that_libc_uses() {
        for (number, expected, kind) in [
            (libc::SYS_read, "read", call_kind::DESCRIPTOR),
            (libc::SYS_futex, "futex", reason::FUTEX),
            (libc::SYS_fdatasync, "fdatasync", reason::DISK),
            (libc::SYS_getpid, "getpid", reason::OTHER),
        ] {
            let call = number as Call + 1;
            assert_eq!((name(call), kinds()[usize::from(call)]), (Some(expected), kind));
        }
        assert_eq!(name(0), None);
    }

    /// Both 32-bit tables have `read` at 3, where the 64-bit ones have other calls.
    #[test]
    fn a_32_bit_call_is_named_from_its_own_table() {
        assert_eq!(name(CALLS_PER_TABLE as Call + 4), Some("read"));
        assert_ne!(name(4), Some("read"));
    }
}
