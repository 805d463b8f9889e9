//! Tracepoints as events to count, such as `sched:sched_switch`. Only tracefs has their numbers.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use perf_event_open_sys::bindings::PERF_TYPE_TRACEPOINT;

use super::Code;
use crate::root::Root;
use crate::spelling::unknown;

const MOUNTS: [&str; 2] = ["sys/kernel/tracing", "sys/kernel/debug/tracing"];

pub fn find(root: &Root, group: &str, name: &str) -> Result<Code, String> {
    let events =
        events_folder(root).map_err(|why| format!("{group}:{name} is a tracepoint, {why}"))?;
    let id = fs::read_to_string(events.join(group).join(name).join("id"));
    match id.ok().and_then(|id| id.trim().parse().ok()) {
        Some(id) => Ok(Code { kind: PERF_TYPE_TRACEPOINT, config: [id, 0, 0], ..Code::default() }),
        None => {
            let of_group = |group: String| {
                names_in(&events.join(&group)).map(move |name| format!("{group}:{name}"))
            };
            let known: Vec<String> = names_in(&events).flat_map(of_group).collect();
            Err(unknown("tracepoint", &format!("{group}:{name}"), known.iter().map(String::as_str)))
        }
    }
}

fn events_folder(root: &Root) -> Result<PathBuf, &'static str> {
    let mut why = "which needs tracefs; run `mount -t tracefs nodev /sys/kernel/tracing`";
    for folder in MOUNTS.map(|mount| root.path(mount).join("events")) {
        match fs::read_dir(&folder) {
            Ok(_) => return Ok(folder),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                why = "and only root may read tracefs; run procfreq with sudo";
            }
            Err(_) => {}
        }
    }
    Err(why)
}

/// The folders in `folder`.
fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.filter_map(|entry| entry.file_name().into_string().ok())
}
