//! Where the running kernel keeps the fields that the programs read.

use bytemuck::{Pod, Zeroable};

/// Byte offsets in the running kernel's structures, from its BTF. Each is named for the structure
/// and the member. An optional one is [`Layout::ABSENT`] if the kernel lacks it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub task_state: u64,
    pub task_flags: u64,
    pub task_cpu: u64,
    pub task_pid: u64,
    pub task_tgid: u64,
    pub task_comm: u64,
    pub task_start_time: u64,
    pub task_start_boottime: u64,
    pub task_group_leader: u64,
    pub task_real_parent: u64,
    pub task_real_cred: u64,
    pub task_signal: u64,
    pub task_thread_pid: u64,
    pub task_exec_id: u64,
    pub task_policy: u64,
    pub task_static_prio: u64,
    pub task_exit_code: u64,
    pub task_cpu_time: u64,
    pub task_utime: u64,
    pub task_stime: u64,
    pub task_maj_flt: u64,
    pub cred_uid: u64,
    pub signal_live: u64,
    pub signal_nr_threads: u64,
    pub signal_flags: u64,
    pub signal_group_exit_code: u64,
    pub pid_level: u64,
    pub pid_numbers: u64,
    pub upid_size: u64,
    pub upid_nr: u64,
    pub upid_ns: u64,
    pub hrtimer_is_soft: u64,
    /// The registers of a system call's first three arguments, as it begins.
    pub regs_arguments: [u64; 3],
    pub sleep: SleepLayout,
    pub program: ProgramLayout,
    pub queue: QueueLayout,
    pub cgroup: CgroupLayout,
}

impl Layout {
    pub const ABSENT: u64 = u64::MAX;
}

/// One bit of a structure. A kernel that lacks it has the mask 0.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Flag {
    /// The offset of the byte that holds it.
    pub offset: u64,
    pub mask: u64,
}

/// What tells why a task sleeps.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SleepLayout {
    pub task_stack: u64,
    pub task_in_iowait: Flag,
    pub task_in_memstall: Flag,
    pub task_frozen: Flag,
    /// Set while it is in a system call of the 32-bit table.
    pub task_is_32_bit: Flag,
    /// The call's number. It is negative if the task entered the kernel in another way.
    pub regs_call: u64,
    /// The call's first argument, for a 64-bit call and for a 32-bit one.
    pub regs_first: [u64; 2],
    pub task_files: u64,
    pub files_fdt: u64,
    pub fdtable_fd: u64,
    pub file_inode: u64,
    pub inode_mode: u64,
}

/// What tells which program a task runs.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ProgramLayout {
    pub task_mm: u64,
    pub mm_arg_start: u64,
    pub mm_arg_end: u64,
    pub mm_exe_file: u64,
    pub file_dentry: u64,
    pub dentry_name: u64,
    /// Optional, with the next two.
    pub task_kthread: u64,
    pub kthread_data: u64,
    pub worker_desc: u64,
}

/// A task's run queue. All of it is optional.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct QueueLayout {
    pub task_cfs_rq: u64,
    /// With `cfs_rq_rq`.
    pub rq_steal: u64,
    pub cfs_rq_rq: u64,
    /// With `cfs_rq_throttle_count`.
    pub cfs_rq_throttled_time: u64,
    pub cfs_rq_throttle_count: u64,
    /// With `cfs_rq_tg`. Only where a task can be woken onto a throttled queue.
    pub tg_cfs_rq: u64,
    pub cfs_rq_tg: u64,
}

/// Optional as a whole.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CgroupLayout {
    pub task_cgroups: u64,
    pub css_set_dfl_cgrp: u64,
    /// The CPU controller's entry in `css_set.subsys`. Optional by itself too, with the next.
    pub css_set_cpu: u64,
    pub cgroup_cpu: u64,
    pub css_cgroup: u64,
    pub cgroup_kn: u64,
    pub kernfs_id: u64,
    pub kernfs_name: u64,
    pub kernfs_parent: u64,
}
