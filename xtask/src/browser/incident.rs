//! A made-up recording of 400 s, with hostile names.
//!
//! A client waits for `checkout`, that for a database, and that for its disk. Halfway through, a
//! real-time process called `<script>` moves onto the CPU of `checkout`. For the last quarter, heat
//! slows the CPU of the database.

use serde_json::{Value, json};

pub const HOSTNAME: &str = "web-3</title><b>";
pub const CLIENT: &str = "\"><img src=x onerror=alert(1)>";
/// It would end a chart, if it were not escaped.
pub const DATABASE: &str = "</text></svg><a href=x>";
pub const SYSCALL: &str = "<use href=x>";
pub const CPUS: u64 = 8;
/// The others ran nothing, and so have no frequency.
pub const CPUS_USED: u64 = 5;
/// The percentages of the recording for which `checkout` ran, waited for a CPU, and for a socket.
pub const VICTIM_BAR: [u64; 3] = [35, 40, 25];

const SECONDS: u64 = 400;
const MS: u64 = 1_000_000;

/// One process in one second. Times are in ms.
struct Task {
    pid: u64,
    name: &'static str,
    cpu: u64,
    run: u64,
    wait: u64,
    /// What it sleeps in for the rest of the second: the reason and the system call.
    sleep: (&'static str, &'static str),
    waker: Option<u64>,
}

impl Task {
    fn slept(&self) -> u64 {
        1000 - self.run - self.wait
    }

    fn keys(&self, mut keys: Value) -> Value {
        (keys["pid"], keys["comm"], keys["program"]) =
            (self.pid.into(), self.name.into(), self.name.into());
        keys["cgroup"] = format!("/</title><iframe>{}", self.pid).into();
        keys
    }

    fn row(&self) -> Value {
        let blocked = if self.sleep.0 == "disk" { self.slept() } else { 0 };
        self.keys(json!({
            "top_cpu": self.cpu, "runq_cpu": self.cpu, "run_ns": self.run * MS,
            "runq_ns": self.wait * MS, "runq_wake_ns": 0, "blocked_ns": blocked * MS,
            "idle_ns": self.slept() * MS, "sleep_ns": {self.sleep.0: self.slept() * MS},
        }))
    }

    /// A `wait` record of `ms` in all, in waits of 4 ms.
    fn waited(&self, ms: u64, other: Option<&Task>, mut keys: Value) -> Option<Value> {
        (keys["wait_ns"], keys["waits"], keys["wait_max_ns"]) =
            ((ms * MS).into(), (ms / 4).into(), (4 * MS).into());
        keys["on"] = if other.is_some() { "task" } else { "device" }.into();
        for (key, value) in other.map(|other| other.keys(json!({}))).iter().flat_map(pairs) {
            keys[format!("on_{key}")] = value.clone();
        }
        (ms > 0).then(|| self.keys(keys))
    }
}

fn pairs(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn tasks(second: u64) -> Vec<Task> {
    let task =
        |pid, name, cpu, run, sleep, waker| Task { pid, name, cpu, run, wait: 0, sleep, waker };
    let mut tasks = vec![
        task(900, "<script>", 5, 1000, ("timer", "nanosleep"), None),
        task(100, "checkout", 0, 500, ("socket", "recvfrom"), Some(200)),
        task(200, DATABASE, 2, 700, ("disk", "fsync"), None),
        task(300, CLIENT, 3, 100 + second * 13 % 200, ("socket", SYSCALL), Some(100)),
        task(400, "backup\u{202e}\n", 7, 20, ("pipe", "read"), Some(400)),
    ];
    if second > SECONDS / 2 {
        (tasks[0].cpu, tasks[0].run, tasks[1].run, tasks[1].wait) = (0, 800, 200, 800);
    }
    tasks
}

pub fn recording() -> String {
    let mut text = String::new();
    let mut write = |second: u64, kind: &str, mut keys: Value| {
        keys["type"] = kind.into();
        keys["ts"] = format!("2027-03-01T14:{:02}:{:02}Z", second / 60, second % 60).into();
        (keys["schema"], keys["hostname"], keys["run_id"]) =
            (1.into(), HOSTNAME.into(), "1".into());
        if second > 0 {
            (keys["seq"], keys["interval_ns"]) = (second.into(), (1000 * MS).into());
        }
        text += &format!("{keys}\n");
    };
    let unavailable = json!({"energy": "this host has no <powercap> folder"});
    write(
        0,
        "start",
        json!({"cpus": CPUS, "kernel": "6.12.0", "nominal_mhz": 3000, "unavailable": unavailable}),
    );
    for second in 1..=SECONDS {
        let (tasks, is_hot) = (tasks(second), second > SECONDS * 3 / 4);
        let mhz = |cpu: u64| {
            if is_hot && cpu == 2 { 1400 } else { 3300 + (second / 7 * 37 + cpu * 53) % 250 }
        };
        let (mut busy, mut cycles) = (0, 0);
        for task in &tasks {
            write(second, "process", at(mhz(task.cpu), task.run, task.row()));
            (busy, cycles) = (busy + task.run, cycles + task.run * mhz(task.cpu));
            let queue = json!({"reason": "cpu", "cpu": task.cpu, "on_policy": "fifo"});
            let sleep = json!({"reason": task.sleep.0, "syscall": task.sleep.1});
            let waker = tasks.iter().find(|other| Some(other.pid) == task.waker);
            let sleep = task.waited(task.slept(), waker, sleep).filter(|_| task.sleep.0 != "timer");
            for wait in task.waited(task.wait, tasks.first(), queue).into_iter().chain(sleep) {
                write(second, "wait", wait);
            }
        }
        if second == 1 {
            let keys =
                json!({"pid": 500, "comm": "grep", "run_ns": 2 * MS, "runq_ns": 0, "exited": true});
            write(second, "process", keys);
        }
        for cpu in 0..CPUS {
            let run: u64 = tasks.iter().filter(|task| task.cpu == cpu).map(|task| task.run).sum();
            let limits = if is_hot && cpu == 2 { json!({"thermal": true}) } else { json!({}) };
            let keys = json!({"cpu": cpu, "busy_ns": run * MS, "limited_by": limits});
            write(second, "cpu", at(mhz(cpu), run, keys));
        }
        let capacity = CPUS * 1000 * MS;
        let keys = json!({"capacity_ns": capacity, "listed_ns": busy * MS, "idle_ns": capacity - busy * MS});
        write(second, "summary", at(cycles / busy, busy, keys));
    }
    text
}

/// Adds the frequency keys of `run` ms at `mhz`.
fn at(mhz: u64, run: u64, mut keys: Value) -> Value {
    if run > 0 {
        (keys["mhz"], keys["mhz_error"], keys["mhz_source"]) =
            (mhz.into(), 5.into(), "aperf".into());
        (keys["cycles"], keys["measured_ns"]) = ((mhz * run * 1000).into(), (run * MS).into());
    }
    keys
}
