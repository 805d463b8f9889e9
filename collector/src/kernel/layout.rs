//! Where the running kernel keeps the fields that the programs read.

use anyhow::{Context, Result};
use procfreq_common::{CgroupLayout, Flag, Layout, ProgramLayout, QueueLayout, SleepLayout};

use super::btf::Btf;

/// The types that [`read`] looks into.
pub const TYPES: [&str; 26] = [
    "bpf_htab",
    "spinlock",
    "bpf_ringbuf",
    "pt_regs",
    "task_struct",
    "cred",
    "signal_struct",
    "pid",
    "upid",
    "hrtimer",
    "rq",
    "cfs_rq",
    "task_group",
    "css_set",
    "cgroup_subsys_state",
    "cgroup",
    "kernfs_node",
    "cgroup_subsys_id",
    "files_struct",
    "fdtable",
    "file",
    "inode",
    "dentry",
    "mm_struct",
    "kthread",
    "worker",
];

/// A field that was moved or renamed has several paths, with `|` between them.
fn find(btf: &Btf, paths: &str) -> Option<u64> {
    paths.split('|').find_map(|path| btf.offset_of(path))
}

fn require(btf: &Btf, paths: &str) -> Result<u64> {
    find(btf, paths).with_context(|| format!("this kernel has no {}", paths.replace('|', " or ")))
}

/// An optional feature needs all of its fields.
fn all_or_none<const N: usize>(btf: &Btf, fields: [&str; N]) -> [u64; N] {
    let offsets = fields.map(|paths| find(btf, paths));
    match offsets.contains(&None) {
        true => [Layout::ABSENT; N],
        false => offsets.map(Option::unwrap_or_default),
    }
}

/// Bit `bit` of a member. Both architectures are little-endian.
fn flag(btf: &Btf, path: &str, bit: u64) -> Flag {
    let place = btf.bit_offset_of(path).map(|first| first + bit);
    place.map_or(Flag::default(), |place| Flag { offset: place / 8, mask: 1 << (place % 8) })
}

pub fn read(btf: &Btf) -> Result<Layout> {
    let need = |paths| require(btf, paths);
    Ok(Layout {
        task_state: need("task_struct.__state")?,
        task_flags: need("task_struct.flags")?,
        task_cpu: need("task_struct.thread_info.cpu|task_struct.cpu")?,
        task_pid: need("task_struct.pid")?,
        task_tgid: need("task_struct.tgid")?,
        task_comm: need("task_struct.comm")?,
        task_start_time: need("task_struct.start_time")?,
        task_start_boottime: need("task_struct.start_boottime")?,
        task_group_leader: need("task_struct.group_leader")?,
        task_real_parent: need("task_struct.real_parent")?,
        task_real_cred: need("task_struct.real_cred")?,
        task_signal: need("task_struct.signal")?,
        task_thread_pid: need("task_struct.thread_pid")?,
        task_exec_id: need("task_struct.self_exec_id")?,
        task_policy: need("task_struct.policy")?,
        task_static_prio: need("task_struct.static_prio")?,
        task_exit_code: need("task_struct.exit_code")?,
        task_cpu_time: need("task_struct.se.sum_exec_runtime")?,
        task_utime: need("task_struct.utime")?,
        task_stime: need("task_struct.stime")?,
        task_maj_flt: need("task_struct.maj_flt")?,
        cred_uid: need("cred.uid.val")?,
        signal_live: need("signal_struct.live.counter")?,
        signal_nr_threads: need("signal_struct.nr_threads")?,
        signal_flags: need("signal_struct.flags")?,
        signal_group_exit_code: need("signal_struct.group_exit_code")?,
        pid_level: need("pid.level")?,
        pid_numbers: need("pid.numbers")?,
        upid_size: btf.size_of("upid").context("this kernel has no struct upid")?,
        upid_nr: need("upid.nr")?,
        upid_ns: need("upid.ns")?,
        hrtimer_is_soft: need("hrtimer.is_soft")?,
        regs_arguments: match btf.offset_of("pt_regs.regs") {
            Some(array) => [array, array + 8, array + 16],
            None => [need("pt_regs.di")?, need("pt_regs.si")?, need("pt_regs.dx")?],
        },
        sleep: sleep(btf)?,
        program: program(btf)?,
        queue: queue(btf),
        cgroup: cgroup(btf),
    })
}

fn sleep(btf: &Btf) -> Result<SleepLayout> {
    let need = |paths| require(btf, paths);
    Ok(SleepLayout {
        task_stack: need("task_struct.stack")?,
        task_in_iowait: flag(btf, "task_struct.in_iowait", 0),
        task_in_memstall: flag(btf, "task_struct.in_memstall", 0),
        task_frozen: flag(btf, "task_struct.frozen", 0),
        // `TIF_32BIT` on arm64 and `TS_COMPAT` on x86, from each one's asm/thread_info.h.
        task_is_32_bit: match cfg!(target_arch = "aarch64") {
            true => flag(btf, "task_struct.thread_info.flags", 22),
            false => flag(btf, "task_struct.thread_info.status", 1),
        },
        regs_call: need("pt_regs.orig_ax|pt_regs.syscallno")?,
        regs_first: [need("pt_regs.di|pt_regs.orig_x0")?, need("pt_regs.bx|pt_regs.orig_x0")?],
        task_files: need("task_struct.files")?,
        files_fdt: need("files_struct.fdt")?,
        fdtable_fd: need("fdtable.fd")?,
        file_inode: need("file.f_inode")?,
        inode_mode: need("inode.i_mode")?,
    })
}

fn program(btf: &Btf) -> Result<ProgramLayout> {
    let need = |paths| require(btf, paths);
    let kthread = "task_struct.worker_private|task_struct.set_child_tid";
    let [task_kthread, kthread_data, worker_desc] =
        all_or_none(btf, [kthread, "kthread.data", "worker.desc"]);
    Ok(ProgramLayout {
        task_mm: need("task_struct.mm")?,
        mm_arg_start: need("mm_struct.arg_start")?,
        mm_arg_end: need("mm_struct.arg_end")?,
        mm_exe_file: need("mm_struct.exe_file")?,
        file_dentry: need("file.f_path.dentry")?,
        dentry_name: need("dentry.d_name.name")?,
        task_kthread,
        kthread_data,
        worker_desc,
    })
}

fn queue(btf: &Btf) -> QueueLayout {
    const QUEUE: &str = "task_struct.se.cfs_rq";
    // The first needs CONFIG_PARAVIRT_TIME_ACCOUNTING, which Debian's kernels lack.
    let steal = "rq.prev_steal_time_rq|rq.prev_steal_time";
    let [rq_steal, cfs_rq_rq, _] = all_or_none(btf, [steal, "cfs_rq.rq", QUEUE]);
    let throttled = "cfs_rq.throttled_clock_self_time|cfs_rq.throttled_clock_pelt_time|\
                     cfs_rq.throttled_clock_task_time";
    let [cfs_rq_throttled_time, cfs_rq_throttle_count, _] =
        all_or_none(btf, [throttled, "cfs_rq.throttle_count", QUEUE]);
    // From Linux 6.18 a task throttles itself, after it has run on its new queue.
    let [tg_cfs_rq, cfs_rq_tg, _] = match btf.offset_of("task_struct.throttled") {
        Some(_) => [Layout::ABSENT; _],
        None => all_or_none(btf, ["task_group.cfs_rq", "cfs_rq.tg", throttled]),
    };
    QueueLayout {
        task_cfs_rq: find(btf, QUEUE).unwrap_or(Layout::ABSENT),
        rq_steal,
        cfs_rq_rq,
        cfs_rq_throttled_time,
        cfs_rq_throttle_count,
        tg_cfs_rq,
        cfs_rq_tg,
    }
}

fn cgroup(btf: &Btf) -> CgroupLayout {
    let fields = [
        "task_struct.cgroups",
        "css_set.dfl_cgrp",
        "cgroup_subsys_state.cgroup",
        "cgroup.kn",
        "kernfs_node.id",
        "kernfs_node.name",
        "kernfs_node.__parent|kernfs_node.parent",
    ];
    let [
        task_cgroups,
        css_set_dfl_cgrp,
        css_cgroup,
        cgroup_kn,
        kernfs_id,
        kernfs_name,
        kernfs_parent,
    ] = all_or_none(btf, fields);
    let cpu_entry = |array| {
        let place = btf.offset_of(array).zip(btf.enum_value("cgroup_subsys_id", "cpu_cgrp_id"));
        place.map_or(Layout::ABSENT, |(array, index)| array + 8 * u64::from(index))
    };
    CgroupLayout {
        task_cgroups,
        css_set_dfl_cgrp,
        css_set_cpu: cpu_entry("css_set.subsys"),
        cgroup_cpu: cpu_entry("cgroup.subsys"),
        css_cgroup,
        cgroup_kn,
        kernfs_id,
        kernfs_name,
        kernfs_parent,
    }
}
