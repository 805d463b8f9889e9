//! The DaemonSet's CPU request is enough to start on a node that is in trouble.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use procfreq_tests::{Watch, Workload, assert_timing, procfreq_path, timed};

const DAEMONSET: &str = include_str!("../../packaging/container/daemonset.yaml");

/// A cgroup with the weight that the kubelet gives to a request. Drop it after its tasks.
struct Group(PathBuf);

impl Group {
    /// Holds the pods. It outweighs whatever else runs on this host.
    fn node() -> Self {
        let root = Path::new("/sys/fs/cgroup");
        let parent = if is_v2(root) { root.to_owned() } else { root.join("cpu") };
        Self::within(&parent, &format!("procfreq-test-{}-node", std::process::id()), 250_000)
    }

    fn within(parent: &Path, name: &str, millicores: u64) -> Self {
        let shares = millicores * 1024 / 1000;
        let (file, weight) = if is_v2(parent) {
            fs::write(parent.join("cgroup.subtree_control"), "+cpu").expect("cgroups need root");
            ("cpu.weight", 1 + (shares - 2) * 9999 / 262_142)
        } else {
            ("cpu.shares", shares)
        };
        let group = Self(parent.join(name));
        fs::create_dir(&group.0).expect("cgroups need root");
        fs::write(group.0.join(file), weight.to_string()).unwrap();
        group
    }
}

fn is_v2(folder: &Path) -> bool {
    folder.join("cgroup.controllers").exists()
}

impl Drop for Group {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

/// The scheduler books no more than a node's CPUs, so no neighbour can weigh more than this one.
#[test]
fn it_attaches_within_2_s_beside_a_pod_that_has_booked_and_saturates_every_cpu() {
    let request = DAEMONSET.lines().find_map(|line| line.trim().strip_prefix("cpu: ")).unwrap();
    let cpus = rustix::thread::sched_getaffinity(None).unwrap().count() as u64;
    let node = Group::node();
    let ours = Group::within(&node.0, "ours", request.trim_end_matches('m').parse().unwrap());
    let theirs = Group::within(&node.0, "theirs", 1000 * cpus);
    timed(|| {
        let loads = Vec::from_iter((0..2 * cpus).map(|_| Workload::start("spin 20000")));
        for load in &loads {
            fs::write(theirs.0.join("cgroup.procs"), load.pid().to_string()).unwrap();
        }
        let mut command = Command::new("sh");
        command.args(["-c", "echo 0 > $1/cgroup.procs && exec $0 -i 10ms -n 1"]);
        let began = Instant::now();
        let watch = Watch::spawn(command.arg(procfreq_path()).arg(&ours.0));
        let took = began.elapsed();
        drop(loads);
        watch.wait();
        println!("with a request of {request}, it attached in {took:?}");
        assert_timing!(took < Duration::from_secs(2), "with {request}, it took {took:?}");
    });
}
