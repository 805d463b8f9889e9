//! Loads whose behaviour is known, for tests and benchmarks.
//!
//! `workload KIND NUMBER... [cpu=N] [fifo=PRIORITY] [nice=N] [name=TEXT]`.
//! Each prints `ready` once it is set
//! up, then its own measurements, and ends by itself.

mod chain;
mod clock;
mod sleeps;
mod switches;
mod tasks;
mod tcp;
mod zones;

use std::time::{Duration, Instant};

use rustix::thread::{CpuSet, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

fn main() {
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL)).unwrap();
    let words: Vec<String> = std::env::args().skip(1).collect();
    let numbers: Vec<u64> = words.iter().filter_map(|word| word.parse().ok()).collect();
    for (key, value) in words.iter().filter_map(|word| word.split_once('=')) {
        match key {
            "cpu" => pin(value.parse().unwrap()),
            "fifo" => take_priority(value.parse().unwrap()),
            "nice" => rustix::process::setpriority_process(None, value.parse().unwrap()).unwrap(),
            "name" => rename(value.as_bytes()),
            _ => panic!("no option {key}"),
        }
    }
    let ms = Duration::from_millis;
    match (words[0].as_str(), &numbers[..]) {
        ("spin", &[time]) => cycle(ms(time), ms(time), ms(time), 1, 0),
        ("sleep", &[time, threads]) => cycle(ms(time), Duration::ZERO, ms(time), 1, threads - 1),
        ("cycle", &[time, on, period, threads, parked]) => {
            cycle(ms(time), ms(on), ms(period), threads, parked)
        }
        ("nap", &[count, micros]) => nap(count, Duration::from_micros(micros)),
        ("clock", &[time, pause_micros]) => {
            clock::time_chains(ms(time), Duration::from_micros(pause_micros))
        }
        ("yield", &[count]) => switches::yields(count),
        ("pipe", &[count]) => switches::pipes(count),
        ("chain", &[time]) => chain::run(&words[1], ms(time)),
        ("sleep-in", &[time]) => sleeps::run(&words[1], ms(time)),
        ("hop", &[time, threads]) => tasks::hop(ms(time), threads),
        ("spinner-and-sleeper", &[time]) => tasks::spinner_and_sleeper(ms(time)),
        ("tcp", &[count]) => tcp::messages(count),
        ("vforks", &[count]) => tasks::vforks(count),
        ("threads", &[count]) => tasks::threads(count),
        ("forks", &[count]) => tasks::forks(count),
        ("crowd", &[time, threads]) => tasks::crowd(ms(time), threads),
        ("faults", &[count]) => faults(count),
        ("zones", &[rounds, length]) => zones::phases(rounds, ms(length)),
        ("blocked", &[time]) => tasks::blocked(ms(time)),
        ("exec-from-thread", &[time]) => tasks::exec_from_thread(time),
        ("outlive-leader", &[time]) => tasks::outlive_leader(ms(time)),
        ("cut-name", &[time]) => {
            // Thirteen letters, and two of the three bytes of a character.
            rename(b"abcdefghijklm\xe6\x97");
            cycle(ms(time), ms(time), ms(time), 1, 0);
        }
        _ => panic!("no workload {words:?}"),
    }
}

fn ready() {
    println!("ready");
}

fn pin(cpu: usize) {
    let mut set = CpuSet::new();
    set.set(cpu);
    sched_setaffinity(None, &set).unwrap();
}

fn take_priority(sched_priority: i32) {
    // SAFETY: the pointer is to a local of the right type.
    let status = unsafe {
        libc::sched_setscheduler(0, libc::SCHED_FIFO, &libc::sched_param { sched_priority })
    };
    assert_eq!(status, 0, "a real-time priority needs root");
}

fn rename(name: &[u8]) {
    rustix::thread::set_name(&std::ffi::CString::new(name).unwrap()).unwrap();
}

fn spin_until(end: Instant) {
    while Instant::now() < end {}
}

fn small_thread(body: impl FnOnce() + Send + 'static) -> std::thread::JoinHandle<()> {
    std::thread::Builder::new().stack_size(32 << 10).spawn(body).unwrap()
}

/// For `time`, some threads all work for the first `on` of each `period`, beside parked ones.
/// Prints the CPU time that the kernel counted.
fn cycle(time: Duration, on: Duration, period: Duration, threads: u64, parked: u64) {
    (0..parked).for_each(|_| drop(small_thread(|| std::thread::sleep(Duration::MAX))));
    ready();
    let began = Instant::now();
    let work = move || {
        let mut start = began;
        while start < began + time {
            spin_until(start + on);
            start += period;
            std::thread::sleep(start.saturating_duration_since(Instant::now()));
        }
    };
    let others: Vec<_> = (1..threads).map(|_| small_thread(work)).collect();
    work();
    others.into_iter().for_each(|thread| thread.join().unwrap());
    println!("{}", Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap().as_nanos());
}

/// Sleeps over and over. Prints how often the kernel says it gave up its CPU.
fn nap(count: u64, length: Duration) {
    ready();
    (0..count).for_each(|_| std::thread::sleep(length));
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    println!(
        "{}",
        status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:")).unwrap()
    );
}

fn usage() -> libc::rusage {
    // SAFETY: the struct is plain data, and the pointer is to it.
    unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &mut usage);
        usage
    }
}

/// Faults one page in and drops it, over and over. Prints the faults that the kernel counted.
fn faults(count: u64) {
    ready();
    // SAFETY: the mapping is ours alone, and only its first byte is written.
    unsafe {
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let page = libc::mmap(std::ptr::null_mut(), 1, access, kind, -1, 0);
        assert_ne!(page, libc::MAP_FAILED);
        for _ in 0..count {
            page.cast::<u8>().write_volatile(1);
            libc::madvise(page, 1, libc::MADV_DONTNEED);
        }
    }
    println!("{}", usage().ru_minflt + usage().ru_majflt);
}
