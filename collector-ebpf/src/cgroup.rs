//! Finds a task's cgroups, and sends the name of each, and of its ancestors, to the loader once.
//!
//! The names come from the kernel's own tree. So they are right whatever is mounted where the loader
//! runs, and known even if the cgroup is removed a moment later.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use procfreq_common::{CGROUP_V1, CgroupName, Identity, Layout, MAX_CGROUP_DEPTH, Thread, message};

use crate::growing;
use crate::maps::{NAMED, config, load};
use crate::messages::{can_name, read_name, send};
use crate::task::{Address, Fields, Object, Task, peek};

#[inline(always)]
fn has_cgroups() -> bool {
    can_name() && config!(layout.cgroup.task_cgroups) != Layout::ABSENT
}

/// A task's cgroup in the v2 hierarchy.
#[inline(always)]
fn unified<F: Fields + Default>(task: F) -> F {
    let set: F = task.get(config!(layout.cgroup.task_cgroups));
    set.get(config!(layout.cgroup.css_set_dfl_cgrp))
}

/// Its cgroup in the CPU controller's v1 hierarchy.
#[inline(always)]
fn of_cpu<F: Fields + Default>(task: F) -> F {
    let set: F = task.get(config!(layout.cgroup.task_cgroups));
    set.get::<F>(config!(layout.cgroup.css_set_cpu)).get(config!(layout.cgroup.css_cgroup))
}

#[inline(always)]
fn node_of(cgroup: u64) -> u64 {
    peek(cgroup, config!(layout.cgroup.cgroup_kn))
}

/// Sets an identity's cgroups. Those that it had already have been named.
#[inline(always)]
pub fn describe(who: &mut Identity, task: Task) {
    let update = #[inline(always)]
    |known: &mut u64, cgroup: Object, hierarchy: u64| {
        let node: Object = cgroup.get(config!(layout.cgroup.cgroup_kn));
        let id = node.get::<u64>(config!(layout.cgroup.kernfs_id)) | hierarchy;
        if core::mem::replace(known, id) != id {
            name_path(node_of(cgroup.0 as u64), hierarchy, 0);
        }
    };
    if has_cgroups() {
        update(&mut who.cgroup, unified(task.0), 0);
        if config!(cpu_cgroup_v1) != 0 {
            update(&mut who.cpu_cgroup, of_cpu(task.0), CGROUP_V1);
        }
    }
}

/// For a thread whose cgroups the loader cannot name, because the ring was full.
#[inline(always)]
pub fn name_again(slot: u32) -> u32 {
    if let Some(thread) = growing::at::<Thread>(slot).filter(|_| has_cgroups()) {
        let task = Address(load(&thread.key));
        name_path(node_of(unified(task).0), 0, 1);
        if config!(cpu_cgroup_v1) != 0 {
            name_path(node_of(of_cpu(task).0), CGROUP_V1, 1);
        }
    }
    0
}

/// Only v1 cgroups can be renamed. The IDs of the other v1 hierarchies repeat those of ours.
#[btf_tracepoint(function = "cgroup_rename")]
fn cgroup_rename(ctx: BtfTracePointContext) {
    let cgroup = Object(ctx.arg(0)).0 as u64;
    if has_cgroups() && peek::<u64>(cgroup, config!(layout.cgroup.cgroup_cpu)) != 0 {
        name_node(node_of(cgroup), CGROUP_V1, 1);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn name_path(mut node: u64, hierarchy: u64, again: u64) -> u64 {
    for _ in 0..=MAX_CGROUP_DEPTH {
        if node == 0 {
            break;
        }
        name_node(node, hierarchy, again);
        node = parent_of(node);
    }
    0
}

#[inline(always)]
fn parent_of(node: u64) -> u64 {
    if has_cgroups() { peek(node, config!(layout.cgroup.kernfs_parent)) } else { 0 }
}

/// Sends one cgroup's name, unless that has been done and `again` is 0.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn name_node(node: u64, hierarchy: u64, again: u64) -> u64 {
    if !has_cgroups() {
        return 0;
    }
    let id_of = #[inline(always)]
    |node| peek::<u64>(node, config!(layout.cgroup.kernfs_id)) | hierarchy;
    let id = id_of(node);
    if again == 0 && NAMED.get_ptr(id).is_some() {
        return 0;
    }
    let parent = match parent_of(node) {
        0 => 0,
        parent => id_of(parent),
    };
    let is_sent = send(|message: &mut CgroupName| {
        (message.kind, message.id, message.parent) = (message::CGROUP, id, parent);
        read_name(&mut message.name, peek(node, config!(layout.cgroup.kernfs_name)));
    });
    if is_sent {
        let _ = NAMED.insert(id, 1, 0);
    }
    0
}
