//! From a living process's addresses to offsets in files.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::ops::Range;
use std::time::{Duration, Instant};

use pagestall_ledger::records::StackRecord;
use pagestall_model::Runtime;

use super::binaries::Binaries;
use super::memory::Memory;
use super::perf_map::PerfMap;
use crate::observe::host::Root;
use crate::observe::host::proc::Mapping;

/// No architecture puts user code outside these addresses.
const USER_SPACE: Range<u64> = 0x1000..1 << 56;
/// Beyond this many mappings and addresses all are forgotten, and those still in use are read again.
const MAX_CACHED: usize = 1 << 16;
/// Processes with generated code, each of which takes a descriptor.
const MAX_PERF_MAPS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    File {
        binary: u32,
        offset: u64,
    },
    /// Code that a runtime generated, whose names are in the perf map of that number.
    Generated {
        map: u32,
        address: u64,
    },
    Kernel(u64),
    /// In a process whose mappings could not be read.
    Unknown,
}

pub struct Locator {
    /// `None` if `/proc` belongs to another PID namespace.
    pub root: Option<Root>,
    pub memory: Memory,
    pub binaries: Binaries,
    pub perf_maps: Vec<((u64, u64), PerfMap)>,
    /// By process and image.
    spaces: HashMap<(u64, u64), Space>,
    remembered: usize,
    started: Instant,
    reading: Duration,
}

#[derive(Default)]
struct Space {
    /// The thread through which it was read.
    task: u32,
    /// The executable mappings, in order, each with its binary once that is held.
    code: Vec<(Mapping, Option<u32>)>,
    /// Addresses that were in no executable mapping even after the maps were reread.
    unmapped: HashSet<u64>,
}

impl Locator {
    pub fn new(with_tables: bool, memory: Memory) -> Self {
        Self {
            root: Some(Root::default()).filter(Root::has_own_proc),
            memory,
            binaries: Binaries::new(with_tables),
            perf_maps: Vec::new(),
            spaces: HashMap::new(),
            remembered: 0,
            started: Instant::now(),
            reading: Duration::ZERO,
        }
    }

    /// The place of `address` in the process of `record`; `None` if it is not code. The mappings
    /// are always reread for a new address that `is_certain` to be code. Rereading them in vain for
    /// other addresses is limited to 0.5% of the elapsed time.
    pub fn locate(
        &mut self,
        record: &StackRecord,
        address: u64,
        is_certain: bool,
    ) -> Option<Place> {
        if self.remembered >= MAX_CACHED {
            (self.spaces, self.remembered) = Default::default();
        }
        let root = self
            .root
            .as_ref()
            .filter(|_| USER_SPACE.contains(&address))?;
        let space = self.spaces.entry((record.process, record.image));
        let space = space.or_default();
        if space.find(address).is_none() && !space.unmapped.contains(&address) {
            let allowance = Duration::from_millis(50) + self.started.elapsed() / 200;
            if (is_certain || self.reading < allowance) && self.memory.is_reachable(record) {
                let (began, before) = (Instant::now(), space.code.len());
                space.read(root, record.pid);
                if space.find(address).is_none() {
                    self.reading += began.elapsed();
                    space.unmapped.insert(address);
                }
                self.remembered += 1 + space.code.len().saturating_sub(before);
            }
        }
        self.known(record, address)
    }

    /// Like [`Self::locate`], but never rereads the mappings.
    pub fn known(&mut self, record: &StackRecord, address: u64) -> Option<Place> {
        let (root, key) = (self.root.as_ref()?, (record.process, record.image));
        let space = self.spaces.get_mut(&key)?;
        let at = space.find(address)?;
        let (mapping, binary) = &mut space.code[at];
        if !is_generated(mapping) {
            // Opening a mapped file takes the process's `mmap_lock` too.
            if binary.is_none() && !self.memory.is_reachable(record) {
                return Some(Place::Unknown);
            }
            return Some(Place::File {
                binary: *binary.get_or_insert_with(|| {
                    let read = |address, length| self.memory.read(record, address, length);
                    self.binaries.hold(root, space.task, mapping, read)
                }),
                offset: (mapping.offset).wrapping_add(address - mapping.addresses.start),
            });
        }
        let map = match self.perf_maps.iter().position(|it| it.0 == key) {
            Some(map) => map,
            None if self.perf_maps.len() == MAX_PERF_MAPS => return Some(Place::Unknown),
            None => {
                let mut paths = space.code.iter().map(|(mapping, _)| mapping.path.bytes());
                let runtime = paths.find_map(Runtime::of_library);
                self.perf_maps
                    .push((key, PerfMap::find(root, space.task, runtime)));
                self.perf_maps.len() - 1
            }
        } as u32;
        Some(Place::Generated { map, address })
    }
}

/// Whether a mapping is anonymous memory, under any of its names, and so holds generated code.
fn is_generated(mapping: &Mapping) -> bool {
    let path = mapping.path.bytes();
    let names = [
        "[anon",
        "[heap",
        "/dev/zero",
        "/anon_hugepage",
        "/memfd:doublemapper",
    ];
    path.is_empty() || names.iter().any(|it| path.starts_with(it.as_bytes()))
}

impl Space {
    fn find(&self, address: u64) -> Option<usize> {
        let at = self
            .code
            .partition_point(|it| it.0.addresses.end <= address);
        self.code
            .get(at)?
            .0
            .addresses
            .contains(&address)
            .then_some(at)
    }

    /// Rereads the mappings. The old ones are kept if the process has exited.
    fn read(&mut self, root: &Root, pid: u32) {
        let through = |task: u32| Some((task, root.maps(task)?));
        // A main thread that has exited shows no mappings, though its other threads do.
        let found = through(pid).or_else(|| {
            let tasks = fs::read_dir(root.join(format!("proc/{pid}/task"))).ok()?;
            let mut tasks = tasks.flatten().take(4);
            tasks.find_map(|task| through(task.file_name().to_str()?.parse().ok()?))
        });
        let Some((task, mut code)) = found else {
            return;
        };
        code.retain(|mapping| mapping.executable);
        // With no file in common, it has called exec since the stack was taken. In the middle of
        // an exec it has no files at all.
        let known = self.code.iter().map(|(old, _)| old);
        let mut known = known.filter(|old| old.inode != 0).peekable();
        let kept = |old: &Mapping| {
            let mut now = code.iter();
            now.any(|new| (new.inode, &new.addresses) == (old.inode, &old.addresses))
        };
        if known.peek().is_none() || known.any(kept) {
            self.task = task;
            self.code = code.iter().map(|it| (it.clone(), None)).collect();
        }
    }
}
