//! What the programs send through the `MESSAGES` ring: names, each once.
//!
//! A message begins with its kind, a `u32`.

use bytemuck::{Pod, Zeroable};

pub mod message {
    /// A pool is filling up, so the epoch should end early. It has no more to it.
    pub const FILLING: u32 = 0;
    pub const CGROUP: u32 = 1;
    pub const PROGRAM: u32 = 2;
    /// A [`super::ProgramHead`] with the name of a kernel worker's queue.
    pub const WORK: u32 = 3;
}

/// The deepest cgroup whose path is reported.
pub const MAX_CGROUP_DEPTH: u32 = 32;
/// Set in the ID of a cgroup of the CPU controller's v1 hierarchy, whose IDs repeat those of v2.
pub const CGROUP_V1: u64 = 1 << 63;
/// Set in the ID of a program, so that it is no cgroup's.
pub const PROGRAM_ID: u64 = 1 << 62;

/// A cgroup's own name. It is sent again if the cgroup is renamed.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CgroupName {
    pub kind: u32,
    pub unused: u32,
    pub id: u64,
    /// 0 for the root.
    pub parent: u64,
    pub name: [u8; 256],
}

/// The start of a message that the command line follows, with a NUL after each argument.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ProgramHead {
    pub kind: u32,
    /// The bytes of the whole command line, or 0 if it could not be read. Fewer may follow.
    pub length: u32,
    pub id: u64,
    /// The base name of the executable file.
    pub name: [u8; 256],
}

/// The most of a command line that is sent.
pub const MAX_COMMAND_LINE: usize = 4096;
/// The same for `java`, whose main class follows its class path.
pub const MAX_JAVA_COMMAND_LINE: usize = 32_768;
