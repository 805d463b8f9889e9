//! Makes one system call fail for a command, as a sandbox or a security module would.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog};

/// Offsets in `struct seccomp_data`, on a little-endian machine.
const NUMBER: u32 = 0;
const FIRST_ARGUMENT: u32 = 16;

/// `call` fails with `errno`: always, or only with that `first_argument`.
pub fn refuse(command: &mut Command, call: libc::c_long, first_argument: Option<u32>, errno: i32) {
    let step =
        |code: u32, k, skip_if_not| sock_filter { code: code as u16, jt: 0, jf: skip_if_not, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, NUMBER, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, call as u32, 3),
        step(BPF_LD | BPF_W | BPF_ABS, FIRST_ARGUMENT, 0),
        step(
            BPF_JMP | BPF_JEQ | BPF_K,
            first_argument.unwrap_or(0),
            first_argument.is_some().into(),
        ),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let install = move || {
        let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        // SAFETY: the program points to as many instructions as it says.
        match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    };
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(install) };
}
