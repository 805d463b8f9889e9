//! Healthy work, which must get no finding.

use anyhow::Result;

use super::Drill;
use super::incidents::SPIN;
use super::limits::Limit;
use super::servers::{DATABASE, REDIS_LOAD};
use super::stage::Stage;

pub const DRILLS: &[Drill] = &[
    ("healthy-redis", redis_and_one_client),
    ("healthy-background", jobs_that_yield),
    ("healthy-direct-io", direct_io),
    ("healthy-make", a_parallel_build),
    ("healthy-pipeline", a_pipeline),
    ("healthy-postgres", postgres_at_a_steady_rate),
    ("healthy-nginx", nginx_within_its_quota),
    ("healthy-jvm", a_resting_pool),
    ("healthy-script", a_script_of_short_commands),
];

fn redis_and_one_client(stage: &mut Stage) -> Result<()> {
    stage.redis("")?;
    stage.start(&format!("{REDIS_LOAD} -c 1"))?;
    stage.watch(&["redis-server", "redis-benchmark"])?.none()
}

fn jobs_that_yield(stage: &mut Stage) -> Result<()> {
    stage.python("taskset -c $B", "service.py", SPIN)?;
    stage.start("taskset -c $B nice -n 19 xz -T1 < /dev/urandom")?;
    stage.start("taskset -c $B chrt --idle 0 gzip < /dev/urandom")?;
    stage.watch(&["python3", "xz", "gzip"])?.none()
}

fn direct_io(stage: &mut Stage) -> Result<()> {
    stage.start(
        "while :; do dd if=/dev/zero of=out bs=4k count=25000 oflag=direct conv=notrunc; done",
    )?;
    stage.watch(&["dd"])?.at_most("blocked", &["disk"])
}

fn a_parallel_build(stage: &mut Stage) -> Result<()> {
    let function =
        |n| format!("int f{n}(int x) {{ while (x % {n} > 1) x = x * 3 + {n}; return x; }}\n");
    stage.write("unit.c", &String::from_iter((3..200).map(function)))?;
    stage.write(
        "Makefile",
        ".PHONY: all\nall: $(addsuffix .o,$(shell seq 24))\n%.o:\n\tgcc -O2 -c -o $@ unit.c\n",
    )?;
    let build = "taskset -c $A,$B $PROCFREQ run -o build.jsonl -- make -s -j8; cat build.jsonl";
    let findings = stage.findings(build, &["make", "gcc", "cc1", "as", "sh"])?;
    findings.at_most("cpu_contention", &["cc1", "more runnable threads than CPUs"])
}

fn a_pipeline(stage: &mut Stage) -> Result<()> {
    stage.start("base64 /dev/urandom | gzip | sha256sum")?;
    stage.watch(&["base64", "gzip", "sha256sum"])?.none()
}

fn postgres_at_a_steady_rate(stage: &mut Stage) -> Result<()> {
    stage.postgres("", ".")?;
    stage.start(&format!("pgbench -n -S -c 8 -R 3000 -T 60 {DATABASE}"))?;
    stage.watch(&["postgres", "pgbench"])?.none()
}

fn nginx_within_its_quota(stage: &mut Stage) -> Result<()> {
    let enter = stage.cgroup(Limit::CpuPercent(150))?;
    stage.nginx(&format!("{enter};"), 1)?;
    stage.start("wrk -t 1 -c 4 -d 60 http://127.0.0.1:$PORT/")?;
    stage.watch(&["nginx", "wrk"])?.none()
}

fn a_resting_pool(stage: &mut Stage) -> Result<()> {
    stage.java("", "rest", 64)?;
    stage.watch(&["java"])?.none()
}

fn a_script_of_short_commands(stage: &mut Stage) -> Result<()> {
    stage.start("while :; do ls /usr/bin | sort | head -n 1; date; done")?;
    stage.watch(&["sh", "ls", "sort", "head", "date"])?.none()
}
