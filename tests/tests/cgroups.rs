//! Real cgroups, against the kernel's own `cpu.stat`. They run on v2, hybrid and v1 hosts.

mod reporting;

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use procfreq_tests::cgroup::{Cgroup, is_v2, release};
use procfreq_tests::*;
use reporting::report;
use rustix::process::Signal;

const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const UID: &str = "2c48913c-b29f-11e7-9350-020968147796";

#[test]
fn cgroup_rows_agree_with_process_rows_and_with_the_kernel() {
    timed(|| {
        let group = Cgroup::new("books");
        let spinners = [(); 2].map(|()| group.hold(&format!("spin 60000 cpu={}", last_cpu())));
        let [by_cgroup, by_process] = ["cgroup", "process"].map(|by| Watch::start(&["--by", by]));
        let before = group.usage_ns();
        release(&spinners.each_ref(), 2000);
        let (by_cgroup, by_process) = (by_cgroup.stop(), by_process.stop());
        by_cgroup.assert_complete();

        let run = group.sum(&by_cgroup, "cgroup", "run_ns");
        assert_time_near(
            "against the processes",
            run,
            group.sum(&by_process, "process", "run_ns"),
            0.002,
        );
        let own = run - group.sum(&by_cgroup, "cgroup", "steal_ns");
        assert_time_near("against the kernel", own, group.usage_ns() - before, 0.02);
        assert_eq!(group.sum(&report(&by_cgroup, &[]), "cgroup", "run_ns"), run);
        let merged = report(&by_process, &["--by", "cgroup", "--cgroup", &group.path]);
        assert_eq!(merged.one("cgroup").int("run_ns"), group.sum(&by_process, "process", "run_ns"));
        assert_eq!(merged.one("cgroup")["processes"], 2);
    });
}

#[test]
fn a_wait_for_a_quota_that_began_before_procfreq_blames_no_neighbour() {
    let (group, cpu) = (Cgroup::new("throttled"), last_cpu());
    let limited = group.hold(&format!("spin 120000 cpu={cpu} name=limited"));
    let _neighbour = Workload::start(&format!("spin 120000 cpu={cpu} nice=19"));
    group.limit(5);
    signal(limited.pid(), rustix::process::Signal::CONT);
    // Each start falls on another point of the quota's period.
    for _ in 0..3 {
        timed(|| {
            let recording = Watch::record(&["-i", "400ms", "-n", "1"]);
            let own = recording.of_type("wait").filter(|wait| wait["pid"] == limited.pid());
            let (for_quota, behind): (Vec<_>, Vec<_>) =
                own.partition(|wait| wait["reason"] == "quota");
            assert!(!for_quota.is_empty(), "{behind:?}");
            let is_long =
                |wait: &&Record| wait["on_pid"].is_u64() && wait.int("wait_max_ns") > 20 * MS;
            assert_timing!(!behind.iter().any(is_long), "{behind:?}");
        });
    }
}

#[test]
fn an_ancestors_quota_is_throttling_and_not_contention() {
    timed(|| {
        let parent = Cgroup::new("quota");
        let group = parent.child("leaf");
        let cpu = last_cpu();
        let limited = group.hold(&format!("spin 60000 cpu={cpu} name=limited"));
        let _neighbour = Workload::start(&format!("cycle 60000 2 10 1 0 cpu={cpu} name=neighbour"));
        let watch = Watch::start(&[]);
        parent.limit(20);
        release(&[&limited], 3000);
        let recording = watch.stop();

        let totals = report(&recording, &["--comm", "limited"]);
        let total = totals.one("process_total");
        assert_eq!(total["quota_pct"], 20);
        assert_time_near("throttled time", total.int("throttled_ns"), parent.throttled_ns(), 0.05);
        assert!(total.int("throttled_periods").abs_diff(parent.stat("nr_throttled")) <= 1);
        assert!(total.int("quota_periods").abs_diff(parent.stat("nr_periods")) <= 2);
        let waits = recording.of_type("wait").filter(|wait| wait["pid"] == limited.pid());
        let for_quota = waits.filter(|wait| wait["reason"] == "quota").map(|it| it.int("wait_ns"));
        assert_time_near("waits for the quota", for_quota.sum(), parent.throttled_ns(), 0.05);
        let findings: Vec<_> = totals.of_type("finding").collect();
        assert_eq!(findings[0]["kind"], "quota_throttling", "{findings:?}");
        assert_eq!(
            (&findings[0]["pid"], &findings[0]["cgroup"]),
            (&total["pid"], &group.path.as_str().into())
        );
        // Under emulation the neighbour takes enough of the CPU to be a real, lesser cause.
        let contention = findings.iter().filter(|finding| finding["kind"] == "cpu_contention");
        let allowed = if guest().is_some() { findings[0].int("cost_ns") / 4 } else { 0 };
        assert_timing!(
            contention.map(|finding| finding.int("cost_ns")).sum::<u64>() <= allowed,
            "{findings:?}"
        );
    });
}

#[test]
fn a_recording_by_name_blames_the_quota_and_not_a_free_spinner() {
    let group = Cgroup::new("by-name");
    let limited = group.hold("spin 60000 name=limited");
    let free = Workload::start("spin 60000 name=free");
    group.limit(20);
    // The second has no findings, so `report` judges its waits.
    let watches = ["+finding", "start,comm,wait,summary"]
        .map(|records| Watch::start(&["--by", "comm", "--records", records]));
    signal(limited.pid(), Signal::CONT);
    for swap in 0..8 {
        for (workload, cpu) in [(&limited, swap % 2), (&free, 1 - swap % 2)] {
            pin(workload, last_cpu() - cpu);
        }
        sleep_ms(300);
    }
    for recording in watches.map(Watch::stop) {
        let totals = report(&recording, &["--comm", "limited"]);
        let findings =
            Vec::from_iter(totals.of_type("finding").filter(|it| it["comm"] == "limited"));
        assert!(findings.iter().any(|it| it["kind"] == "quota_throttling"), "{findings:?}");
        assert!(findings.iter().all(|it| it["culprit_pid"] != free.pid()), "{findings:?}");
    }
}

#[test]
fn a_task_that_is_moved_while_it_is_throttled_has_waited_for_its_quota() {
    timed(|| {
        let group = Cgroup::new("moved");
        let limited = group.hold("spin 60000");
        group.limit(10);
        let watch = Watch::start(&["-i", "1h"]);
        signal(limited.pid(), Signal::CONT);
        for step in 0..12 {
            sleep_ms(130);
            pin(&limited, last_cpu() - step % 2);
        }
        let recording = watch.stop();
        let waits = recording.of_type("wait").filter(|wait| wait["pid"] == limited.pid());
        let for_quota = waits.filter(|wait| wait["reason"] == "quota").map(|it| it.int("wait_ns"));
        let waited = recording.total(limited.pid(), "runq_ns");
        assert_time_near("waits for the quota", for_quota.sum(), waited, 0.1);
    });
}

fn pin(workload: &Workload, cpu: usize) {
    let mut cpus = rustix::thread::CpuSet::new();
    cpus.set(cpu);
    let pid = rustix::process::Pid::from_raw(workload.pid() as i32);
    rustix::thread::sched_setaffinity(pid, &cpus).unwrap();
}

#[test]
fn a_pod_that_is_gone_by_the_end_of_the_interval_keeps_its_names() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir_all(root.path().join(format!("var/log/pods/shop_web-0_{UID}"))).unwrap();
    for folder in ["sys", "proc"] {
        std::os::unix::fs::symlink(format!("/{folder}"), root.path().join(folder)).unwrap();
    }
    let root = root.path().to_str().unwrap();
    let watch =
        Watch::start(&["-i", "1h", "--by", "cgroup", "--pod", "shop/web-0", "--root", root]);
    let path = {
        let pods = Cgroup::new("kubepods");
        let pod = pods.child(&format!("pod{UID}"));
        let container = pod.child(ID);
        release(&[&container.hold("spin 60000")], 200);
        container.path.clone()
    };
    let recording = watch.stop();
    let row = recording.one("cgroup");
    let names = ["cgroup", "container_id", "pod_uid", "pod_namespace", "pod"].map(|key| &row[key]);
    assert_eq!(names, [&path, ID, UID, "shop", "web-0"]);
}

#[test]
fn time_stays_with_the_cgroup_of_the_thread_that_spent_it() {
    timed(|| {
        let parent = Cgroup::new("threads");
        let [a, b] = ["a", "b"].map(|name| parent.child(name));
        for group in [&a, &b].into_iter().filter(|_| is_v2()) {
            fs::write(group.folders[0].join("cgroup.type"), "threaded").unwrap();
        }
        a.limit(50);
        let process = b.hold("spinner-and-sleeper 60000");
        let threads = fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap();
        let mut ids =
            threads.map(|entry| entry.unwrap().file_name().to_str().unwrap().parse().unwrap());
        let spinner = ids.find(|&tid| tid != process.pid()).unwrap();
        a.admit(if is_v2() { "cgroup.threads" } else { "tasks" }, spinner);

        let watches = [&[][..], &["--cgroup", &a.path]].map(Watch::start);
        release(&[&process], 1500);
        let [all, filtered] = watches.map(Watch::stop);
        all.assert_complete();
        let own = |group: &Cgroup, recording, kind| {
            group.sum(recording, kind, "run_ns") - group.sum(recording, kind, "steal_ns")
        };
        let by_cgroup = report(&all, &["--by", "cgroup"]);
        for (recording, kind) in [(&all, "process"), (&filtered, "process"), (&by_cgroup, "cgroup")]
        {
            assert_time_near("the spinner's cgroup", own(&a, recording, kind), a.usage_ns(), 0.03);
        }
        assert!((1..own(&a, &all, "process") / 2).contains(&own(&b, &all, "process")));
        let totals = report(&all, &["--pid", &process.pid().to_string()]);
        assert_eq!(totals.one("process_total")["cgroup"], a.path.as_str());
        let mut findings = totals.of_type("finding");
        assert!(
            findings.any(|it| it["kind"] == "quota_throttling" && it["cgroup"] == a.path.as_str())
        );
    });
}

/// They take more messages than the ring holds. `PROCFREQ_CGROUPS` sets another number.
#[test]
fn hundreds_of_cgroups_whose_tasks_never_run_are_all_named() {
    let count = std::env::var("PROCFREQ_CGROUPS")
        .map_or(if guest().is_some() { 30 } else { 1000 }, |it| it.parse().unwrap());
    let top = Cgroup::new("many");
    let nest = |number: u32| {
        let first = top.child(&number.to_string());
        let second = first.child("b");
        let third = second.child("c");
        let leaf = third.child("d");
        let task = Workload::start("blocked 120000");
        leaf.admit("cgroup.procs", task.pid());
        // In the order in which they must be dropped.
        (task, leaf, third, second, first)
    };
    let nests: Vec<_> = (0..count).map(nest).collect();
    sleep_ms(100);
    let recording = Watch::record(&["-i", "100ms", "-n", "1"]);
    recording.assert_complete();
    let paths: HashMap<u64, _> =
        recording.of_type("process").map(|row| (row.int("pid"), &row["cgroup"])).collect();
    for (task, leaf, ..) in &nests {
        assert_eq!(paths[&task.pid().into()], leaf.path.as_str());
    }
}

#[test]
fn a_renamed_cgroup_has_its_new_path_and_keeps_its_quota() {
    let mut group = Cgroup::new("before");
    let moved = group.folders.clone().map(|it| it.with_extension("after"));
    let rename = |from: &Path, to: &Path| {
        fs::rename(from, to).or_else(|error| if to.exists() { Ok(()) } else { Err(error) })
    };
    if is_v2() {
        // That is why procfreq follows renames only in version 1.
        assert!(rename(&group.folders[0], &moved[0]).is_err());
        return;
    }
    group.limit(20);
    let spinner = group.hold("spin 60000");
    let watch = Watch::start(&["-i", "300ms"]);
    signal(spinner.pid(), Signal::CONT);
    sleep_ms(900);
    group.folders.iter().zip(&moved).for_each(|(from, to)| rename(from, to).unwrap());
    (group.folders, group.path) = (moved, group.path.clone() + ".after");
    sleep_ms(900);
    let recording = watch.stop();
    let rows = recording.rows_of(spinner.pid());
    let last = rows[rows.len() - 2];
    assert_eq!((&last["cgroup"], last.int("quota_pct")), (&group.path.as_str().into(), 20));
    let periods: u64 = rows.iter().filter_map(|row| row["throttled_periods"].as_u64()).sum();
    assert!(periods <= group.stat("nr_throttled"), "{rows:?}");
    drop(spinner);
}
