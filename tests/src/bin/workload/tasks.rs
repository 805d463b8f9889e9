//! Loads that make and end tasks.

use std::ffi::c_void;
use std::os::unix::process::CommandExt;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use crate::{pin, ready, rename, small_thread, spin_until};

/// Children that may be alive at once.
const IN_FLIGHT: u64 = 64;

/// Forks as fast as it can. Child `n` names itself `short-n` and exits.
pub fn forks(count: u64) {
    ready();
    for n in 0..count + IN_FLIGHT {
        // SAFETY: this process has one thread, so the child may do anything. It only exits.
        unsafe {
            if n < count && libc::fork() == 0 {
                rename(format!("short-{n}").as_bytes());
                libc::_exit(0);
            }
            if n >= IN_FLIGHT {
                libc::wait(null_mut());
            }
        }
    }
}

/// Starts children that exit at once, one at a time. Prints the nanoseconds that each took.
pub fn vforks(count: u64) {
    extern "C" fn leave(_: *mut c_void) -> i32 {
        0
    }
    let mut stack = vec![0u128; 1024];
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the child has a stack of its own, touches nothing, and is gone before the next starts.
    time_each(count, || unsafe {
        assert!(libc::clone(leave, stack.as_mut_ptr_range().end.cast(), flags, null_mut()) > 0);
        libc::wait(null_mut());
    });
}

/// The same with threads.
pub fn threads(count: u64) {
    time_each(count, || small_thread(|| {}).join().unwrap());
}

pub fn time_each(count: u64, mut action: impl FnMut()) {
    ready();
    let began = Instant::now();
    (0..count).for_each(|_| action());
    println!("{}", began.elapsed().as_nanos() / u128::from(count));
}

/// Threads that keep moving between CPUs 0 and 1.
pub fn hop(time: Duration, threads: u64) {
    // A barrier would let them go one by one.
    let start = Instant::now() + Duration::from_micros(200 * threads);
    let hopper = move || {
        std::thread::sleep(start.saturating_duration_since(Instant::now()));
        for cpu in [0, 1].into_iter().cycle().take_while(|_| Instant::now() < start + time) {
            pin(cpu);
        }
    };
    let all: Vec<_> = (0..threads).map(|_| small_thread(hopper)).collect();
    ready();
    all.into_iter().for_each(|thread| thread.join().unwrap());
}

/// The first thread wakes every 7 ms, and a second one spins.
pub fn spinner_and_sleeper(time: Duration) {
    let end = Instant::now() + time;
    small_thread(move || spin_until(end));
    ready();
    while Instant::now() < end {
        std::thread::sleep(Duration::from_millis(7));
    }
}

/// Many threads, each of which wakes once a second.
pub fn crowd(time: Duration, threads: u64) {
    extern "C" fn doze(_: *mut c_void) -> *mut c_void {
        loop {
            std::thread::sleep(Duration::from_secs(1));
        }
    }
    // The standard library's threads take four mappings each, and the kernel allows 65,530.
    // SAFETY: the attributes are initialised before use, and the threads share nothing.
    unsafe {
        let mut attributes = std::mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, libc::PTHREAD_STACK_MIN.max(64 << 10));
        for _ in 1..threads {
            assert_eq!(libc::pthread_create(&mut 0, &attributes, doze, null_mut()), 0);
        }
    }
    ready();
    std::thread::sleep(time);
}

/// Stays in uninterruptible sleep, as a parent does until its vfork child has gone.
pub fn blocked(time: Duration) {
    ready();
    // SAFETY: without CLONE_VM this is a fork, and this process has one thread.
    unsafe {
        if libc::syscall(libc::SYS_clone, libc::CLONE_VFORK | libc::SIGCHLD, 0, 0, 0, 0) == 0 {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            std::thread::sleep(time);
            libc::_exit(0);
        }
    }
}

/// A second thread spins, then replaces the process with one called `replaced` that spins as long.
pub fn exec_from_thread(ms: u64) {
    let thread = small_thread(move || {
        spin_until(Instant::now() + Duration::from_millis(ms));
        let error = std::process::Command::new("/proc/self/exe")
            .args(["spin", &ms.to_string(), "name=replaced"])
            .exec();
        panic!("{error}");
    });
    thread.join().unwrap();
}

/// The first thread exits, and a second one spins on.
pub fn outlive_leader(time: Duration) {
    ready();
    small_thread(move || {
        spin_until(Instant::now() + time);
        std::process::exit(0);
    });
    // SAFETY: the other thread uses nothing on this one's stack.
    unsafe { libc::syscall(libc::SYS_exit, 0) };
}
