//! Real cgroups, against the kernel's own `cpu.stat`. They run on v2, hybrid and v1 hosts.

mod reporting;

use std::fs;
use std::path::{Path, PathBuf};

use procfreq_tests::*;
use reporting::report;
use rustix::process::Signal;

const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const UID: &str = "2c48913c-b29f-11e7-9350-020968147796";

/// A cgroup of the test's own. It must be dropped after its tasks and children.
struct Cgroup {
    path: String,
    /// In the CPU controller's hierarchy and, on v1, in the one that counts CPU time.
    folders: [PathBuf; 2],
}

fn is_v2() -> bool {
    Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

impl Cgroup {
    fn new(name: &str) -> Self {
        Self::at(format!("/procfreq-test-{}-{name}", std::process::id()))
    }

    fn child(&self, name: &str) -> Self {
        Self::at(format!("{}/{name}", self.path))
    }

    fn at(path: String) -> Self {
        let mounts = if is_v2() { ["", ""] } else { ["/cpu", "/cpuacct"] };
        let folders = mounts.map(|mount| PathBuf::from(format!("/sys/fs/cgroup{mount}{path}")));
        folders.iter().for_each(|folder| fs::create_dir_all(folder).expect("cgroups need root"));
        Self { path, folders }
    }

    fn limit(&self, percent: u64) {
        let folder = &self.folders[0];
        if is_v2() && !folder.join("cpu.max").exists() {
            fs::write(folder.with_file_name("cgroup.subtree_control"), "+cpu").unwrap();
        }
        let file = if is_v2() { "cpu.max" } else { "cpu.cfs_quota_us" };
        fs::write(folder.join(file), (percent * 1000).to_string()).unwrap();
    }

    /// Starts a workload, stops it, and moves it in.
    fn hold(&self, line: &str) -> Workload {
        let workload = Workload::start(line);
        signal(workload.pid(), Signal::STOP);
        sleep_ms(50);
        for folder in &self.folders {
            fs::write(folder.join("cgroup.procs"), workload.pid().to_string()).unwrap();
        }
        workload
    }

    fn stat(&self, key: &str) -> u64 {
        let stat = fs::read_to_string(self.folders[0].join("cpu.stat")).unwrap();
        stat.lines().find_map(|line| line.strip_prefix(key)?.trim().parse().ok()).unwrap()
    }

    fn usage_ns(&self) -> u64 {
        let v1 = || fs::read_to_string(self.folders[1].join("cpuacct.usage")).unwrap();
        if is_v2() { self.stat("usage_usec") * 1000 } else { v1().trim().parse().unwrap() }
    }

    fn throttled_ns(&self) -> u64 {
        if is_v2() { self.stat("throttled_usec") * 1000 } else { self.stat("throttled_time") }
    }

    fn sum(&self, recording: &Recording, kind: &str, key: &str) -> u64 {
        let rows = recording.of_type(kind).filter(|row| row["cgroup"] == self.path.as_str());
        rows.map(|row| row[key].as_u64().unwrap_or(0)).sum()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        self.folders.iter().for_each(|folder| drop(fs::remove_dir(folder)));
    }
}

/// Lets stopped workloads run for a while, so that all they do lies inside a recording.
fn release(workloads: &[&Workload], ms: u64) {
    workloads.iter().for_each(|workload| signal(workload.pid(), Signal::CONT));
    sleep_ms(ms);
    workloads.iter().for_each(|workload| signal(workload.pid(), Signal::STOP));
    sleep_ms(300);
}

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
            let mut cpus = rustix::thread::CpuSet::new();
            cpus.set(last_cpu() - cpu);
            let pid = rustix::process::Pid::from_raw(workload.pid() as i32);
            rustix::thread::sched_setaffinity(pid, &cpus).unwrap();
        }
        sleep_ms(300);
    }
    for recording in watches.map(Watch::stop) {
        let totals = report(&recording, &["--comm", "limited"]);
        let first = totals.of_type("finding").find(|finding| finding["comm"] == "limited");
        assert_eq!(first.unwrap()["kind"], "quota_throttling", "{totals:?}");
    }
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
