//! The `bpf` calls that aya does not offer: reading many entries at once, and a few more.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::{Context, bail};
use aya::Ebpf;
use aya::maps::{Map, MapData};
use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_prog_info};
use bytemuck::Pod;

/// Entries that one call reads from a hash map.
const CHUNK: usize = 512;

/// # Safety
///
/// Every address that `fill` puts in must be valid for what the kernel does with it for `command`.
unsafe fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> (io::Result<()>, bpf_attr) {
    // SAFETY: the union is plain data, and the kernel wants unused fields to be zero.
    let mut attr: bpf_attr = unsafe { std::mem::zeroed() };
    fill(&mut attr);
    // SAFETY: `attr` is as large as stated, and the caller vouches for the addresses in it.
    let status =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut attr, size_of::<bpf_attr>()) };
    (if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }, attr)
}

/// A map whose key and value sizes have been checked against `K` and `V`.
#[derive(Debug)]
pub struct Table<K, V> {
    map: MapData,
    /// How many values the kernel keeps for a key: one, or one for each possible CPU.
    copies: usize,
    types: PhantomData<(K, V)>,
}

impl<K: Pod, V: Pod> Table<K, V> {
    pub fn take(ebpf: &mut Ebpf, name: &str) -> anyhow::Result<Self> {
        let (map, copies) = match ebpf
            .take_map(name)
            .with_context(|| format!("the eBPF object has no map {name}"))?
        {
            Map::Array(map)
            | Map::HashMap(map)
            | Map::LruHashMap(map)
            | Map::PerfEventArray(map)
            | Map::Stack(map) => (map, 1),
            Map::PerCpuArray(map) if size_of::<V>().is_multiple_of(8) => {
                (map, aya::util::nr_cpus().map_err(|(_, error)| error)?)
            }
            _ => bail!("the map {name} is of an unexpected type"),
        };
        let info = map.info()?;
        if (info.key_size() as usize, info.value_size() as usize)
            != (size_of::<K>(), size_of::<V>())
        {
            bail!("the map {name} does not match the loader; run `cargo xtask ebpf`");
        }
        Ok(Self { map, copies, types: PhantomData })
    }

    fn fd(&self) -> u32 {
        self.map.fd().as_fd().as_raw_fd() as u32
    }

    /// Runs a command on one key. `values` has room for all of that key's copies.
    fn on_key(&self, command: bpf_cmd, key: K, values: &mut [V]) -> io::Result<()> {
        assert!(values.len() == self.copies || command == bpf_cmd::BPF_MAP_DELETE_ELEM);
        let fill = |attr: &mut bpf_attr| {
            attr.__bindgen_anon_2.map_fd = self.fd();
            // A stack has no key, and the kernel insists on a null pointer for it.
            attr.__bindgen_anon_2.key = if size_of::<K>() == 0 { 0 } else { &raw const key as u64 };
            attr.__bindgen_anon_2.__bindgen_anon_1.value =
                if values.is_empty() { 0 } else { values.as_mut_ptr() as u64 };
        };
        // SAFETY: the key and the values have the map's sizes, and outlive the call.
        unsafe { bpf(command, fill) }.0
    }

    /// The value for `key` or, in a per-CPU map, each possible CPU's.
    pub fn get(&self, key: K) -> io::Result<Vec<V>> {
        let mut values = vec![V::zeroed(); self.copies];
        self.on_key(bpf_cmd::BPF_MAP_LOOKUP_ELEM, key, &mut values).map(|()| values)
    }

    /// The same for a map that is not per CPU.
    pub fn read(&self, key: K, value: &mut V) -> io::Result<()> {
        self.on_key(bpf_cmd::BPF_MAP_LOOKUP_ELEM, key, std::slice::from_mut(value))
    }

    pub fn set(&self, key: K, value: V) -> io::Result<()> {
        self.on_key(bpf_cmd::BPF_MAP_UPDATE_ELEM, key, &mut [value])
    }

    pub fn remove(&self, key: K) -> io::Result<()> {
        self.on_key(bpf_cmd::BPF_MAP_DELETE_ELEM, key, &mut [])
    }

    /// Reads the entries that follow `cursor`, and moves it. Returns how many, and if that was all.
    fn read_batch(
        &self,
        cursor: &mut Option<u32>,
        keys: &mut [K],
        values: &mut [V],
    ) -> io::Result<(usize, bool)> {
        assert!(self.copies == 1 && keys.len() == values.len());
        // Both kinds of map use a cursor of four bytes: an index, or a bucket's number.
        let (from, mut to) = (cursor.unwrap_or(0), 0u32);
        let fill = |attr: &mut bpf_attr| {
            attr.batch.map_fd = self.fd();
            attr.batch.in_batch = if cursor.is_some() { &raw const from as u64 } else { 0 };
            attr.batch.out_batch = &raw mut to as u64;
            attr.batch.keys = keys.as_mut_ptr() as u64;
            attr.batch.values = values.as_mut_ptr() as u64;
            attr.batch.count = keys.len() as u32;
        };
        // SAFETY: both slices hold `count` entries of the map's sizes, and outlive the call.
        let (outcome, attr) = unsafe { bpf(bpf_cmd::BPF_MAP_LOOKUP_BATCH, fill) };
        // SAFETY: this is the member that the command uses.
        let count = unsafe { attr.batch.count } as usize;
        *cursor = Some(to);
        match outcome {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok((count, outcome.is_err())),
        }
    }

    /// Visits every entry of a hash map.
    pub fn for_each(&self, mut visit: impl FnMut(K, &V)) -> io::Result<()> {
        let (mut keys, mut values) = (vec![K::zeroed(); CHUNK], vec![V::zeroed(); CHUNK]);
        let mut cursor = None;
        loop {
            let (count, is_done) = self.read_batch(&mut cursor, &mut keys, &mut values)?;
            keys.iter().zip(&values).take(count).for_each(|(&key, value)| visit(key, value));
            if is_done {
                return Ok(());
            }
        }
    }
}

impl<V: Pod> Table<u32, V> {
    /// Fills `values` from an array, from index `first`.
    pub fn read_range(&self, first: u32, values: &mut [V]) -> io::Result<()> {
        let count = values.len();
        let (read, _) = self.read_batch(&mut first.checked_sub(1), &mut vec![0; count], values)?;
        if read == count { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }
}

/// How often the kernel has skipped a program because it was already running on that CPU.
pub fn recursion_misses(program: BorrowedFd) -> io::Result<u64> {
    // SAFETY: the struct is plain data, and zeros ask for none of its optional parts.
    let mut info: bpf_prog_info = unsafe { std::mem::zeroed() };
    let fill = |attr: &mut bpf_attr| {
        attr.info.bpf_fd = program.as_raw_fd() as u32;
        attr.info.info_len = size_of::<bpf_prog_info>() as u32;
        attr.info.info = &raw mut info as u64;
    };
    // SAFETY: `info` is as large as stated, and outlives the call.
    unsafe { bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, fill) }.0?;
    Ok(info.recursion_misses)
}
