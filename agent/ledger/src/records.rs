//! What the kernel side sends to the agent. Each record in the ring of events begins with its [`kind`].

use super::latency;
use super::tables::{FileId, Object};
use super::thread::Record;

pub mod kind {
    /// A thread as a snapshot found it.
    pub const LIVE: u32 = 0;
    /// A thread about to take a new program's name.
    pub const EXEC: u32 = 1;
    /// A thread that has begun to exit. Sent before its parent can know.
    pub const EXIT: u32 = 2;
    /// A thread that has left the CPU for the last time.
    pub const DEAD: u32 = 3;
    pub const PATH: u32 = 4;
}

/// The moment of a [`ThreadRecord`], and the kernel's own counters at it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp {
    pub kind: u32,
    /// The [`super::cause::Cause`] that the kernel shows. For a sleep that the ledger already knows
    /// of it is just `Other`.
    pub found: u32,
    pub now: u64,
    /// The scheduler's count of its CPU time.
    pub runtime: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub voluntary_switches: u64,
    pub involuntary_switches: u64,
    /// The process's resident anonymous pages; negative when it has no address space.
    pub anon_pages: i64,
    /// As in `/proc/PID/io`, where a buffered write counts when it dirties a page.
    pub read_bytes: u64,
    pub write_bytes: u64,
    /// Pages dirtied since `dirtied_since`, which the kernel moves when it starts that count anew.
    pub dirtied_pages: u64,
    pub dirtied_since: u64,
    /// What its open wait is for, and that wait's [site](super::sampling).
    pub object: Object,
    pub site: u64,
}

/// Calls of one kernel function.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Timed {
    pub ns: u64,
    pub buckets: [u32; latency::BUCKETS],
}

/// What function probes measured for a thread.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Probed {
    pub faults: Timed,
    pub file_faults: Timed,
    pub insert_ns: u64,
    pub inserts: u32,
    pub insert_races: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ThreadRecord {
    pub stamp: Stamp,
    pub record: Record,
    /// Snapshots leave this out when there are no function probes.
    pub probed: Probed,
}

pub const PATH_BYTES: usize = 4096;
pub const NAME_BYTES: usize = 256;

/// The kernel's addresses for a file and one of its names, by which the name can be read again.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Handle {
    pub inode: u64,
    pub dentry: u64,
    /// On overlayfs, not `inode`.
    pub dentry_inode: u64,
    /// Zero when the open file was not found, and the name is just one that the inode has.
    pub mount: u64,
}

/// A file that a process has open.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct OpenRecord {
    pub process: u64,
    pub file: FileId,
    /// All zeros for the end of a pipe that is read.
    pub handle: Handle,
}

/// The bits of [`PathRecord::flags`].
pub mod path {
    /// The names before `seen_length` reach the root of the process's mounts.
    pub const SEEN_WHOLE: u32 = 1 << 0;
    /// Those after it reach the root of the file system.
    pub const WITHIN_WHOLE: u32 = 1 << 1;
    /// The name is one of several, and may not be the one that was used.
    pub const ONE_OF_SEVERAL: u32 = 1 << 2;
    /// It answers the agent's question.
    pub const ASKED: u32 = 1 << 3;
    /// The process has it mapped with `MADV_RANDOM`.
    pub const RANDOM: u32 = 1 << 4;
}

/// A file's name, sent when a target first uses it. It ends after `length` bytes of `names`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct PathRecord {
    pub kind: u32,
    pub pid: u32,
    pub file: FileId,
    pub handle: Handle,
    /// Where the walk has got to.
    pub at_dentry: u64,
    pub at_mount: u64,
    pub size: u64,
    pub mode: u32,
    pub links: u32,
    /// That of the name's file system, and the mount namespace that it was reached in.
    pub device: u32,
    pub namespace: u32,
    pub flags: u32,
    pub seen_length: u32,
    pub length: u64,
    /// From the file upwards, each ended by a zero: first across the process's mounts, and then, if
    /// those are not the agent's, within the file system.
    pub names: [u8; PATH_BYTES + NAME_BYTES],
}

/// What happened to a watched page.
pub mod page {
    pub const EVICTED: u16 = 0;
    pub const READ: u16 = 1;
    /// Inserted by a write, which no amount of memory spares.
    pub const WRITTEN: u16 = 2;
}

/// A [watched](super::refault) page that has left or entered the cache.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct PageRecord {
    /// The memory cgroup that is charged for it.
    pub cgroup: u64,
    /// These two tell it from the others.
    pub fingerprint: u32,
    pub slot: u16,
    pub kind: u16,
}

/// Room for over a second of the worst thrash that has been reported, at 3 GB/s.
pub const PAGE_RING_BYTES: u32 = 1 << 20;

/// A cgroup that has just been made.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CgroupRecord {
    pub id: u64,
    pub parent: u64,
    /// As the first field of `/proc/PID/cgroup`.
    pub hierarchy: u64,
    pub name: [u8; NAME_BYTES],
}

pub const KERNEL_FRAMES: usize = 48;
pub const USER_FRAMES: usize = 96;

/// Stacks are copied in pieces of this size, which is no more than a page.
pub const STACK_PIECE: u64 = 4096;
pub const MOST_STACK_BYTES: u64 = 16 * STACK_PIECE;

/// What unwinding begins with.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
    /// On arm64.
    pub lr: u64,
}

/// The values of [`StackRecord::origin`].
pub mod origin {
    /// Its thread was leaving the CPU, or was sampled on it.
    pub const THREAD: u32 = 0;
    /// A snapshot found its thread waiting. That cannot read another task's user stack.
    pub const SNAPSHOT: u32 = 1;
    /// The same, in a wait that began before the probes did.
    pub const FIRST_SNAPSHOT: u32 = 2;
}

/// The stack of one wait or one sample of a target. It has a ring of its own.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct StackRecord {
    /// Under this the wait will be booked.
    pub id: u64,
    pub site: u64,
    pub process: u64,
    /// Changes with each exec, and with it the meaning of user addresses.
    pub image: u64,
    pub registers: Registers,
    /// Where the thread's frames end; zero if that is not known, or is far off.
    pub top: u64,
    /// In the agent's PID namespace.
    pub pid: u32,
    pub tid: u32,
    pub cause: u32,
    pub origin: u32,
    /// See [`super::sampling::Budget::take`]. Zero if it was taken because its site was new.
    pub stands_for: u32,
    /// The bytes of the user stack that follow, from the start of the piece that holds its pointer.
    pub length: u32,
    pub thread_name: [u8; 16],
    /// Innermost first, ended by a zero.
    pub kernel: [u64; KERNEL_FRAMES],
    /// Likewise, by frame pointers.
    pub user: [u64; USER_FRAMES],
}
