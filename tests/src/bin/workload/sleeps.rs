//! One thread that sleeps for one reason. Where another task must wake it, that is a child called
//! `waker`. It prints for how long it slept by its own clock, and its major faults.

use std::fs::File;
use std::io::{Read, Write, pipe};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Advice, FlockOperation, fadvise, flock};
use rustix::pipe::{SpliceFlags, splice};
use rustix::process::{Signal, getpid, getppid, kill_process, set_parent_process_death_signal};
use rustix::time::{ClockId, clock_gettime};

use crate::{ready, rename, usage};

const ROUNDS: u32 = 10;
/// On a disk, where `/tmp` may not be.
const FOLDER: &str = "/var/tmp";

pub fn run(way: &str, time: Duration) {
    let step = time / ROUNDS;
    let repeat = |action: &mut dyn FnMut()| (0..ROUNDS).for_each(|_| action());
    let pulse = |out: &mut dyn Write| {
        repeat(&mut || {
            sleep(step);
            out.write_all(&[0]).unwrap();
        })
    };
    ready();
    let (began, active, faults) = (Instant::now(), active_time(), usage().ru_majflt);
    match way {
        "timer" => repeat(&mut || sleep(step)),
        #[cfg(target_arch = "x86_64")]
        "timer-32" => repeat(&mut || sleep_by_the_32_bit_table(step)),
        "pipe" | "poll" => {
            let (mut input, mut output) = pipe().unwrap();
            start_waker(|| pulse(&mut output));
            repeat(&mut || {
                if way == "poll" {
                    poll(&mut [PollFd::new(&input, PollFlags::IN)], None).unwrap();
                }
                input.read_exact(&mut [0]).unwrap();
            });
        }
        "once" => {
            let (mut input, mut output) = pipe().unwrap();
            start_waker(|| {
                sleep(time);
                output.write_all(&[0]).unwrap();
            });
            input.read_exact(&mut [0]).unwrap();
        }
        "splice" => {
            let ((mut input, output), file) = (pipe().unwrap(), tempfile::tempfile().unwrap());
            let size = rustix::pipe::fcntl_setpipe_size(&output, 4096).unwrap();
            file.write_all_at(&vec![1; size], 0).unwrap();
            start_waker(|| {
                repeat(&mut || {
                    sleep(step);
                    input.read_exact(&mut vec![0; size]).unwrap();
                })
            });
            for _ in 0..=ROUNDS {
                splice(&file, Some(&mut 0), &output, None, size, SpliceFlags::empty()).unwrap();
            }
        }
        "fork" => fork_beside_faults(began + time),
        "socket" => {
            let (mut input, mut output) = UnixStream::pair().unwrap();
            start_waker(|| pulse(&mut output));
            repeat(&mut || input.read_exact(&mut [0]).unwrap());
        }
        "futex" => futex(time),
        "lock" => {
            let file = tempfile::NamedTempFile::new().unwrap();
            let held = file.reopen().unwrap();
            flock(&held, FlockOperation::LockExclusive).unwrap();
            start_waker(|| {
                sleep(time);
                flock(&held, FlockOperation::Unlock).unwrap();
            });
            flock(file.as_file(), FlockOperation::LockExclusive).unwrap();
        }
        "child" => {
            start_waker(|| sleep(time));
            rustix::process::wait(rustix::process::WaitOptions::empty()).unwrap();
        }
        "stopped" => {
            start_waker(|| {
                sleep(time);
                kill_process(getppid().unwrap(), Signal::CONT).unwrap();
            });
            kill_process(getpid(), Signal::STOP).unwrap();
        }
        "disk" => {
            let file = tempfile::tempfile_in(FOLDER).unwrap();
            while began.elapsed() < time {
                file.write_all_at(&[1; 4096], 0).and_then(|()| file.sync_all()).unwrap();
            }
        }
        "memory" => fault_from_disk(began + time),
        _ => panic!("no way to sleep in {way}"),
    }
    let asleep = began.elapsed().saturating_sub(active_time() - active);
    println!("{} {}", asleep.as_nanos(), usage().ru_majflt - faults);
}

/// Its time on a CPU and waiting for one, as the kernel counts them.
fn active_time() -> Duration {
    let stat = std::fs::read_to_string("/proc/self/schedstat").unwrap_or("0 0".into());
    let waited = Duration::from_nanos(stat.split(' ').nth(1).unwrap().parse().unwrap());
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap() + waited
}

fn start_waker(work: impl FnOnce()) {
    // SAFETY: this process has one thread, so the child may do anything. It never returns.
    if unsafe { libc::fork() } == 0 {
        set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        rename(b"waker");
        work();
        std::process::exit(0);
    }
}

fn map_page(access: i32, kind: i32, file: Option<&File>) -> *mut libc::c_void {
    let descriptor = file.map_or(-1, File::as_raw_fd);
    // SAFETY: a new mapping, at an address of the kernel's choice.
    let page = unsafe { libc::mmap(null_mut(), 4096, access, kind, descriptor, 0) };
    assert_ne!(page, libc::MAP_FAILED);
    page
}

fn futex(time: Duration) {
    use rustix::thread::futex::{Flags, wait, wake};
    let kind = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
    // SAFETY: the page is zeroed, and is never unmapped.
    let word = unsafe { AtomicU32::from_ptr(map_page(libc::PROT_WRITE, kind, None).cast()) };
    start_waker(|| {
        sleep(time);
        word.store(1, Ordering::SeqCst);
        wake(word, Flags::empty(), 1).unwrap();
    });
    while word.load(Ordering::SeqCst) == 0 {
        let _ = wait(word, Flags::empty(), 0, None);
    }
}

/// A thread that fills a mapping holds the lock on the address space, which a fork needs.
fn fork_beside_faults(end: Instant) {
    const SIZE: usize = 16 << 20;
    let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE;
    std::thread::spawn(move || {
        loop {
            // SAFETY: a new mapping, which nothing uses.
            unsafe {
                libc::munmap(libc::mmap(null_mut(), SIZE, libc::PROT_WRITE, kind, -1, 0), SIZE)
            };
        }
    });
    while Instant::now() < end {
        // SAFETY: the child only exits.
        unsafe {
            if libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) == 0 {
                libc::_exit(0);
            }
        }
        rustix::process::wait(rustix::process::WaitOptions::empty()).unwrap();
    }
}

fn fault_from_disk(end: Instant) {
    let file = File::open(std::env::var_os("PROCFREQ_PAGE").expect("a file of one page")).unwrap();
    let page = map_page(libc::PROT_READ, libc::MAP_SHARED, Some(&file));
    while Instant::now() < end {
        // SAFETY: the page is a mapping of ours, and is only read.
        unsafe {
            libc::madvise(page, 4096, libc::MADV_DONTNEED);
            fadvise(&file, 0, None, Advice::DontNeed).unwrap();
            page.cast::<u8>().read_volatile();
        }
    }
}

/// `nanosleep` is 162 there, which in the 64-bit table is `sync`.
#[cfg(target_arch = "x86_64")]
fn sleep_by_the_32_bit_table(time: Duration) {
    let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT;
    let request = map_page(libc::PROT_WRITE, kind, None).cast::<[u32; 2]>();
    // SAFETY: the page is ours, and `rbx` is put back. Older kernels clear `r8` to `r11`.
    unsafe {
        request.write([time.as_secs() as u32, time.subsec_nanos()]);
        std::arch::asm!(
            "xchg rbx, rsi", "int 0x80", "xchg rbx, rsi",
            inout("eax") 162 => _, inout("rsi") request => _, in("ecx") 0,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
}
