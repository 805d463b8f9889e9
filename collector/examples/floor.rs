//! The least that watching can cost. It prints one line once it is attached, and runs until killed.
//!
//! | Argument | Program |
//! |---|---|
//! | `nothing` | An empty one, on `sched_switch` |
//! | `clock` | One that reads the clock there |
//! | `counters` | One that reads the clock and two `msr/tsc` counters there |
//! | `softirq` | An empty one, on `softirq_entry` |
//! | `softirqs` | An empty one, on `softirq_entry` and `softirq_exit` |

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Error, Result, bail};
use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_map_type, bpf_prog_type};
use procfreq::hardware::Root;
use procfreq::perf::Event;
use procfreq::units::CpuId;

// An instruction's opcode is its first byte, and its immediate value the last four.
const CALL_KTIME_GET_NS: [u8; 8] = [0x85, 0, 0, 0, 5, 0, 0, 0];
const CALL_PERF_EVENT_READ: [u8; 8] = [0x85, 0, 0, 0, 22, 0, 0, 0];
const CURRENT_CPU_TO_R2: [u8; 8] = [0xb4, 2, 0, 0, 0xff, 0xff, 0xff, 0xff];
const CLEAR_R0: [u8; 8] = [0xb7, 0, 0, 0, 0, 0, 0, 0];
const EXIT: [u8; 8] = [0x95, 0, 0, 0, 0, 0, 0, 0];

/// Returns the new descriptor.
///
/// # Safety
///
/// Every address that `fill` puts in must be valid for `command`.
unsafe fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<u32> {
    // SAFETY: the union is plain data and as large as stated. The caller vouches for its addresses.
    let status = unsafe {
        let mut attr: bpf_attr = std::mem::zeroed();
        fill(&mut attr);
        libc::syscall(libc::SYS_bpf, command, &raw mut attr, size_of::<bpf_attr>())
    };
    u32::try_from(status).map_err(|_| io::Error::last_os_error())
}

/// Opens a counter on each CPU, for good, and returns the instructions that read it.
fn read_counter() -> Result<Vec<[u8; 8]>> {
    let tsc = Event::parse(&Root::host(), "msr/tsc/").map_err(Error::msg)?;
    let cpus = aya::util::online_cpus().map_err(|(_, error)| error)?;
    // SAFETY: there is no address.
    let map = unsafe {
        bpf(bpf_cmd::BPF_MAP_CREATE, |attr| {
            attr.__bindgen_anon_1.map_type = bpf_map_type::BPF_MAP_TYPE_PERF_EVENT_ARRAY as u32;
            attr.__bindgen_anon_1.key_size = 4;
            attr.__bindgen_anon_1.value_size = 4;
            attr.__bindgen_anon_1.max_entries = cpus.last().map_or(0, |last| last + 1);
        })?
    };
    for cpu in cpus {
        let counter = Box::leak(Box::new(tsc.open(CpuId(cpu))?));
        let descriptor = counter.as_fd().as_raw_fd();
        // SAFETY: the key and the value are locals of four bytes.
        unsafe {
            bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, |attr| {
                attr.__bindgen_anon_2.map_fd = map;
                attr.__bindgen_anon_2.key = &raw const cpu as u64;
                attr.__bindgen_anon_2.__bindgen_anon_1.value = &raw const descriptor as u64;
            })?;
        }
    }
    let [a, b, c, d] = map.to_le_bytes();
    let map_to_r1 = [[0x18, 0x11, 0, 0, a, b, c, d], [0; 8]];
    Ok([map_to_r1, [CURRENT_CPU_TO_R2, CALL_PERF_EVENT_READ]].concat())
}

fn attach(tracepoint: &CStr, work: &[[u8; 8]]) -> io::Result<u32> {
    let code = [work, &[CLEAR_R0, EXIT]].concat();
    // SAFETY: the code and the strings outlive the calls.
    unsafe {
        let program = bpf(bpf_cmd::BPF_PROG_LOAD, |attr| {
            attr.__bindgen_anon_3.prog_type = bpf_prog_type::BPF_PROG_TYPE_RAW_TRACEPOINT as u32;
            attr.__bindgen_anon_3.insns = code.as_ptr() as u64;
            attr.__bindgen_anon_3.insn_cnt = code.len() as u32;
            attr.__bindgen_anon_3.license = c"GPL".as_ptr() as u64;
        })?;
        bpf(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attr| {
            attr.raw_tracepoint.name = tracepoint.as_ptr() as u64;
            attr.raw_tracepoint.prog_fd = program;
        })
    }
}

fn main() -> Result<()> {
    let on_switch = |work: &[_]| attach(c"sched_switch", work);
    match std::env::args().nth(1).as_deref() {
        Some("nothing") => on_switch(&[])?,
        Some("clock") => on_switch(&[CALL_KTIME_GET_NS])?,
        Some("counters") => {
            on_switch(&[vec![CALL_KTIME_GET_NS], read_counter()?, read_counter()?].concat())?
        }
        Some("softirq") => attach(c"softirq_entry", &[])?,
        Some("softirqs") => attach(c"softirq_entry", &[]).and(attach(c"softirq_exit", &[]))?,
        _ => bail!("the argument is one of nothing, clock, counters, softirq and softirqs"),
    };
    println!("attached");
    loop {
        std::thread::park();
    }
}
