//! Programs and libraries, held open so that they outlast their processes and their names.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, getrlimit};

use crate::model::Name;
use crate::observe::host::Root;
use crate::observe::host::proc::Mapping;

const MAX_OPEN: u64 = 1024;

pub struct Binaries {
    all: Vec<Binary>,
    /// With the path, since btrfs subvolumes share a device and repeat inode numbers.
    index: HashMap<((u32, u32), u64, Name), usize>,
    descriptors_left: u64,
}

pub struct Binary {
    /// The last part of its path.
    pub name: Name,
    held: Option<(File, Metadata)>,
    tried_through: Option<u32>,
}

impl Default for Binaries {
    fn default() -> Self {
        // The probes need descriptors too.
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            all: Vec::new(),
            index: HashMap::new(),
            descriptors_left: MAX_OPEN.min(limit / 3),
        }
    }
}

impl Binaries {
    pub fn get(&self, binary: usize) -> &Binary {
        &self.all[binary]
    }

    /// The number of the file behind `task`'s `mapping`, which is opened if it can be.
    pub fn hold(&mut self, root: &Root, task: u32, mapping: &Mapping) -> usize {
        let path = mapping.path.bytes();
        let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
        let key = (mapping.device, mapping.inode, Name::new(path));
        let number = *self.index.entry(key).or_insert_with(|| {
            let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or(path);
            // The kernel's own mappings, such as [vdso], come with brackets.
            let bare = name.strip_prefix(b"[").and_then(|n| n.strip_suffix(b"]"));
            self.all.push(Binary {
                name: Name::new(bare.unwrap_or(name)),
                held: None,
                tried_through: None,
            });
            self.all.len() - 1
        });
        let binary = &mut self.all[number];
        let wanted = binary.held.is_none() && mapping.inode != 0 && self.descriptors_left > 0;
        if wanted && binary.tried_through.replace(task) != Some(task) {
            binary.held = open(root, task, mapping, Path::new(OsStr::from_bytes(path)));
            self.descriptors_left -= u64::from(binary.held.is_some());
        }
        number
    }
}

impl Binary {
    /// Where to read it, unless it has been overwritten since it was mapped.
    pub fn path(&self) -> Option<PathBuf> {
        let (file, then) = self.held.as_ref()?;
        let now = file.metadata().ok()?;
        let unchanged = now.len() == then.len() && now.modified().ok() == then.modified().ok();
        unchanged.then(|| format!("/proc/self/fd/{}", file.as_raw_fd()).into())
    }
}

fn open(root: &Root, task: u32, mapping: &Mapping, path: &Path) -> Option<(File, Metadata)> {
    let process = root.join(format!("proc/{task}"));
    let (start, end) = (mapping.addresses.start, mapping.addresses.end);
    let ways = [
        // Finds any file, but takes CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE.
        process.join(format!("map_files/{start:x}-{end:x}")),
        process.join("root").join(path.strip_prefix("/").ok()?),
        process.join("exe"),
        // For a process that has just exited.
        root.join(path),
    ];
    ways.iter().find_map(|way| {
        // The process chooses what lies at its paths. O_PATH wakes no device and waits on no FIFO.
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(way, flags, Mode::empty()).ok()?);
        let metadata = file.metadata().ok()?;
        // overlayfs and btrfs give stat another device, and overlayfs other high bits.
        let same = metadata.ino() as u32 == mapping.inode as u32;
        (metadata.is_file() && same).then_some((file, metadata))
    })
}
