//! Incidents that a finding must name.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};

use super::Drill;
use super::answers::{blames, figure, text};
use super::limits::Limit;
use super::servers::{DATABASE, REDIS_LOAD};
use super::stage::Stage;

pub const DRILLS: &[Drill] = &[
    ("incident-quota", nginx_under_a_quota),
    ("incident-real-time", a_real_time_script),
    ("incident-neighbour", xz_beside_redis),
    ("incident-stalls", bursts_beside_redis),
    ("incident-slow-volume", postgres_on_a_slow_volume),
    ("incident-thrashing", a_mapping_that_does_not_fit),
    ("incident-softirq", a_connection_per_request),
    ("incident-out-of-memory", killed_for_memory),
    ("incident-minutes-ago", starved_under_the_service),
    ("incident-vfork", a_crowd_in_vfork),
    ("incident-jvm-quota", a_jvm_spends_its_quota),
    ("incident-favoured", gzip_outranks_postgres),
    ("incident-crashes", a_worker_crashes),
    ("incident-slow-reads", tar_on_a_slow_volume),
    ("incident-short-holders", short_bursts_in_a_row),
    ("incident-shared-quota", services_below_one_quota),
];

pub const SPIN: &str = "while True: pass";
const REDIS: [&str; 2] = ["redis-server", "redis-benchmark"];

fn nginx_under_a_quota(stage: &mut Stage) -> Result<()> {
    let enter = stage.cgroup(Limit::CpuPercent(30))?;
    stage.nginx(&format!("{enter}; taskset -c $A,$B"), 2)?;
    stage.start("taskset -c $A,$B wrk -t 1 -c 32 -d 60 http://127.0.0.1:$PORT/")?;
    let findings = stage.watch(&["nginx", "wrk"])?;
    let finding = findings.only("quota_throttling", &["quota of 30%", "nginx"])?;
    figure(text(finding, "message"), "% of its", 60.0..=100.0)
}

fn a_real_time_script(stage: &mut Stage) -> Result<()> {
    stage.python("taskset -c $B", "billing.py", SPIN)?;
    stage.settle();
    // It leaves a little, so that the kernel's own threads on that CPU are not starved.
    let greedy = "import time
while True:
    end = time.monotonic() + 0.09
    while time.monotonic() < end: pass
    time.sleep(0.01)";
    stage.python("taskset -c $B chrt -f 10", "poller.py", greedy)?;
    let findings = stage.watch(&["python3"])?;
    let finding = findings.only("cpu_contention", &["poller.py", "real-time"])?;
    blames(finding, "python3 billing.py", "python3 poller.py")
}

/// Redis on CPU `$B`, and its client on `$A`.
fn redis_under_load(stage: &mut Stage, clients: u32) -> Result<()> {
    stage.redis("taskset -c $B")?;
    stage.start(&format!("taskset -c $A {REDIS_LOAD} -c {clients}"))
}

fn xz_beside_redis(stage: &mut Stage) -> Result<()> {
    redis_under_load(stage, 50)?;
    stage.start("taskset -c $B xz -T1 < /dev/urandom")?;
    let findings = stage.watch(&[REDIS[0], REDIS[1], "xz"])?;
    blames(findings.only("cpu_contention", &["xz"])?, "redis-server", "xz")
}

fn bursts_beside_redis(stage: &mut Stage) -> Result<()> {
    redis_under_load(stage, 1)?;
    let bursts = "import time
while True:
    time.sleep(0.47)
    end = time.monotonic() + 0.03
    while time.monotonic() < end: pass";
    stage.python("taskset -c $B chrt -f 10", "bursts.py", bursts)?;
    let findings = stage.watch(&[REDIS[0], REDIS[1], "python3"])?;
    let finding = findings.only("stall", &["bursts.py"])?;
    figure(text(finding, "message"), "times", 4.0..=9.0)?;
    figure(text(finding, "message"), "ms", 28.0..=90.0)?;
    blames(finding, "redis-server", "python3 bursts.py")
}

fn short_bursts_in_a_row(stage: &mut Stage) -> Result<()> {
    redis_under_load(stage, 1)?;
    let workers = "import os, time
for _ in range(3): os.fork()
while True:
    time.sleep(0.5 - time.time() % 0.5)
    end = time.monotonic() + 0.004
    while time.monotonic() < end: pass";
    stage.python("taskset -c $B chrt -f 10", "workers.py", workers)?;
    let findings = stage.watch(&[REDIS[0], REDIS[1], "python3"])?;
    blames(findings.only("stall", &["8 processes"])?, "redis-server", "python3 workers.py")
}

fn services_below_one_quota(stage: &mut Stage) -> Result<()> {
    let enter = stage.cgroup(Limit::CpuPercent(40))?;
    for program in ["xz", "gzip", "sha256sum"] {
        let enter = stage.cgroup_below(&enter, program)?;
        stage.start(&format!("{enter}; {program} < /dev/urandom"))?;
    }
    let findings = stage.watch(&["xz", "gzip", "sha256sum"])?;
    let parent = format!("/procfreq-drill-{} for", std::process::id());
    findings.only("quota_throttling", &["quota of 40%", &parent]).map(drop)
}

fn postgres_on_a_slow_volume(stage: &mut Stage) -> Result<()> {
    let volume = stage.volume()?;
    let enter = stage.cgroup(Limit::Iops(&volume, "write", 100))?;
    stage.postgres(&format!("{enter};"), "volume")?;
    stage.start(&format!("pgbench -n -N -c 16 -T 60 {DATABASE}"))?;
    stage.watch(&["postgres", "pgbench"])?.only("blocked", &["postgres", "disk", "fdatasync"])?;
    Ok(())
}

fn a_mapping_that_does_not_fit(stage: &mut Stage) -> Result<()> {
    let enter = stage.cgroup(Limit::MemoryMb(64))?;
    // Written past the page cache, so that every page is charged to its reader.
    stage.run("dd if=/dev/zero of=index bs=4M count=75 oflag=direct")?;
    let search = "import mmap, random
file = open('index', 'rb')
index = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
index.madvise(mmap.MADV_RANDOM)
while True: index[random.randrange(len(index))]";
    stage.python(&format!("{enter};"), "search.py", search)?;
    let findings = stage.watch(&["python3"])?;
    let finding = findings.only("memory_pressure", &["search.py"])?;
    figure(text(finding, "message"), "major faults a second", 50.0..=1e6)
}

fn a_connection_per_request(stage: &mut Stage) -> Result<()> {
    stage.nginx("taskset -c $B", 4)?;
    stage.start(
        "taskset -c $A wrk -t 1 -c 64 -d 60 -H 'Connection: close' http://127.0.0.1:$PORT/",
    )?;
    stage.watch(&["nginx", "wrk"])?.only("interrupt_load", &["nginx"]).map(drop)
}

/// Runs a Python script three times, each to its bad end, while procfreq watches.
fn three_deaths(stage: &mut Stage, prefix: &str, code: &str, signal: &str) -> Result<()> {
    stage.write("worker.py", code)?;
    stage.start(&format!(
        "until [ -s live ]; do sleep 0.1; done; {prefix}
         for life in 1 2 3; do python3 worker.py || sleep 0.2; done; touch done"
    ))?;
    let watch = "$PROCFREQ > live & until [ -e done ]; do sleep 0.1; done; kill $!; wait; cat live";
    stage.findings(watch, &["python3"])?.only("killed", &["worker.py", "3 times", signal]).map(drop)
}

fn killed_for_memory(stage: &mut Stage) -> Result<()> {
    let enter = stage.cgroup(Limit::MemoryMb(64))?;
    let leak = "import time
kept = []
for _ in range(50):
    kept.append(b'x' * 4_000_000)
    time.sleep(0.02)";
    three_deaths(stage, &enter.to_string(), leak, "SIGKILL")
}

fn a_worker_crashes(stage: &mut Stage) -> Result<()> {
    three_deaths(stage, "ulimit -c 0", "import ctypes\nctypes.string_at(0)", "SIGSEGV")
}

fn starved_under_the_service(stage: &mut Stage) -> Result<()> {
    stage.redis("taskset -c $B")?;
    stage.start("taskset -c $A redis-cli -h 127.0.0.1 -p $PORT -r -1 -i 0.01 ping")?;
    let defaults = std::path::absolute("packaging/systemd/procfreq.default")?;
    stage.start(&format!(
        ". '{}'; $PROCFREQ watch $OPTIONS -o service.jsonl & echo $! > service.pid; wait; touch done",
        defaults.display()
    ))?;
    stage.until("test -s service.jsonl")?;
    stage.write(
        "reindex.py",
        "import time\nend = time.monotonic() + 2\nwhile time.monotonic() < end: pass",
    )?;
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).map(|since| since.as_secs_f64());
    std::thread::sleep(Duration::from_millis(2500));
    let began = now()?;
    stage.run("taskset -c $B chrt -f 10 python3 reindex.py")?;
    let ended = now()?;
    std::thread::sleep(Duration::from_millis(2500));
    stage.run("kill $(cat service.pid)")?;
    stage.until("test -e done")?;

    let findings =
        stage.findings("$PROCFREQ report service.jsonl", &[REDIS[0], REDIS[1], "python3"])?;
    let finding = findings.only("cpu_contention", &["redis-server", "reindex.py"])?;
    for (key, expected) in [("began_at", began), ("ended_at", ended)] {
        let time = stage.run(&format!("date -d '{}' +%s.%N", text(finding, key)))?;
        let error = time.parse::<f64>().context(key)? - expected;
        ensure!(error.abs() <= 1.5, "{key} is off by {error:.1} s");
    }
    blames(finding, "redis-server", "python3 reindex.py")
}

fn a_crowd_in_vfork(stage: &mut Stage) -> Result<()> {
    let spawner = "#include <unistd.h>\nint main(void) { if (!vfork()) { pause(); _exit(0); } }";
    stage.write("spawner.c", spawner)?;
    stage.run("gcc -o spawner spawner.c")?;
    stage.start("for each in $(seq 200); do ./spawner & done; touch ready; wait")?;
    stage.until("test -e ready")?;
    let findings = stage.watch(&["spawner"])?;
    let finding = findings.only("blocked", &["200 processes", "child", "vfork"])?;
    ensure!(finding["processes"] == 200, "`processes` is {}", finding["processes"]);
    Ok(())
}

fn a_jvm_spends_its_quota(stage: &mut Stage) -> Result<()> {
    let enter = stage.cgroup(Limit::CpuPercent(50))?;
    stage.java(&format!("{enter};"), "spin", 6)?;
    let findings = stage.watch(&["java"])?;
    let finding = findings.only("quota_throttling", &["quota of 50%", "java"])?;
    figure(text(finding, "message"), "threads", 5.0..=8.0)
}

fn gzip_outranks_postgres(stage: &mut Stage) -> Result<()> {
    stage.postgres("taskset -c $B", ".")?;
    stage.start(&format!("taskset -c $A pgbench -n -S -c 4 -T 60 {DATABASE}"))?;
    stage.start("taskset -c $B nice -n -15 gzip < /dev/urandom")?;
    let findings = stage.watch(&["postgres", "pgbench", "gzip"])?;
    blames(findings.only("cpu_contention", &["nice -15"])?, "postgres", "gzip")
}

fn tar_on_a_slow_volume(stage: &mut Stage) -> Result<()> {
    let volume = stage.volume()?;
    stage.run(
        "head -c 8M /dev/zero | split -b 8k -a 3 - volume/part; sync -f volume
         python3 -c 'import glob, os
for part in glob.glob(\"volume/part*\"):
    with open(part) as file: os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)'",
    )?;
    let enter = stage.cgroup(Limit::Iops(&volume, "read", 50))?;
    stage.start(&format!("{enter}; tar -c volume | wc -c"))?;
    stage.watch(&["tar", "wc"])?.only("blocked", &["tar", "disk", "read"]).map(drop)
}
