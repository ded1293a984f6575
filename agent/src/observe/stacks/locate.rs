//! From a living process's addresses to offsets in files.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::binaries::Binaries;
use crate::ledger::records::StackRecord;
use crate::observe::host::Root;
use crate::observe::host::proc::Mapping;

/// No architecture puts user code outside these addresses.
const USER_SPACE: Range<u64> = 0x1000..1 << 56;
/// Beyond this many address spaces all are forgotten, and those still in use are read again.
const MAX_SPACES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    File {
        binary: usize,
        offset: u64,
    },
    /// Generated code, or a process that could not be looked at.
    Unknown,
}

pub struct Locator {
    /// `None` where `/proc` would show other processes under our pids.
    root: Option<Root>,
    binaries: Binaries,
    /// By process and image.
    spaces: HashMap<(u64, u64), Space>,
    started: Instant,
    reading: Duration,
}

#[derive(Default)]
struct Space {
    /// The thread through which it was read.
    task: u32,
    /// The executable mappings, in order.
    code: Vec<Mapping>,
    /// Addresses that a new reading did not explain.
    junk: HashSet<u64>,
}

impl Default for Locator {
    fn default() -> Self {
        Self {
            root: Some(Root::default()).filter(Root::has_own_proc),
            binaries: Binaries::default(),
            spaces: HashMap::new(),
            started: Instant::now(),
            reading: Duration::ZERO,
        }
    }
}

impl Locator {
    pub fn binaries(&self) -> &Binaries {
        &self.binaries
    }

    /// The places of `addresses`, up to the first that is not code: without frame pointers, the
    /// kernel's walk goes on through whatever it finds. `None` if not even the first is known.
    pub fn locate(&mut self, record: &StackRecord, addresses: &[u64]) -> Option<Vec<Place>> {
        let root = self.root.as_ref()?;
        if self.spaces.len() >= MAX_SPACES {
            self.spaces.clear();
        }
        let space = self.spaces.entry((record.process, record.image));
        let space = space.or_default();
        let mut places = Vec::new();
        let mut fresh = false;
        for &address in addresses.iter().take_while(|a| USER_SPACE.contains(a)) {
            if space.find(address).is_none() && !space.junk.contains(&address) {
                // The innermost frame is real. Others may be junk, which gets a tenth of our time.
                let allowance = Duration::from_millis(100) + self.started.elapsed() / 10;
                if !fresh && (places.is_empty() || self.reading < allowance) {
                    let began = Instant::now();
                    space.read(root, record.pid);
                    self.reading += began.elapsed();
                    fresh = true;
                }
                if fresh && space.find(address).is_none() {
                    space.junk.insert(address);
                }
            }
            let Some(mapping) = space.find(address) else {
                break;
            };
            places.push(if mapping.path.bytes().is_empty() {
                Place::Unknown
            } else {
                Place::File {
                    binary: self.binaries.hold(root, space.task, mapping),
                    offset: mapping
                        .offset
                        .wrapping_add(address - mapping.addresses.start),
                }
            });
        }
        (!places.is_empty()).then_some(places)
    }
}

impl Space {
    fn find(&self, address: u64) -> Option<&Mapping> {
        let at = self.code.partition_point(|m| m.addresses.end <= address);
        self.code.get(at).filter(|m| m.addresses.contains(&address))
    }

    /// Keeps what it knew if the process has gone.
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
        code.shrink_to_fit();
        // With no file in common, it has called exec since the stack was taken. In the middle of
        // an exec it has no files at all.
        let mut known = self.code.iter().filter(|old| old.inode != 0).peekable();
        let kept = |old: &Mapping| {
            let mut now = code.iter();
            now.any(|new| (new.inode, &new.addresses) == (old.inode, &old.addresses))
        };
        if known.peek().is_none() || known.any(kept) {
            (self.task, self.code) = (task, code);
        }
    }
}
