//! Puts names to files: from the paths that the kernel side sends, and from `/proc/PID/maps`.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::ledger::records::PathRecord;
use crate::model::{File, FileId, Name, ProcessId, Window};
use crate::observe::host::Root;
use crate::observe::host::mounts::{self, Mount};

/// Reading a process's maps takes its `mmap_lock`, so few are read, and ever more rarely.
const MAPS_PER_ROUND: usize = 64;

/// `/proc` knows no generation, so a mapped file goes by device and inode.
type Inode = ((u32, u32), u64);

#[derive(Default)]
struct Mapped {
    path: Name,
    code: bool,
    by: Vec<ProcessId>,
}

pub struct Files {
    root: Root,
    own_proc: bool,
    /// Ours, then those found in other mount namespaces for devices that we do not see.
    mounts: Vec<Mount>,
    /// The last process whose mounts were searched in vain, by device.
    searched: HashMap<(u32, u32), u32>,
    named: HashMap<FileId, File>,
    newly_named: Vec<FileId>,
    mapped: HashMap<Inode, Mapped>,
    /// For how many rounds each target has been known, and whether its maps are due.
    ages: HashMap<ProcessId, (u32, bool)>,
}

impl Files {
    pub fn new(root: &Root) -> Self {
        Self {
            root: root.clone(),
            own_proc: root.has_own_proc(),
            mounts: mounts::of(root, "self"),
            searched: HashMap::new(),
            named: HashMap::new(),
            newly_named: Vec::new(),
            mapped: HashMap::new(),
            ages: HashMap::new(),
        }
    }

    pub fn name(&mut self, record: &PathRecord) {
        let names = record
            .names
            .get(..record.length as usize)
            .unwrap_or_default();
        let names = names
            .split(|byte| *byte == 0)
            .filter(|name| !name.is_empty());
        let within: PathBuf = [&b"/"[..]]
            .into_iter()
            .chain(names.clone().rev())
            .map(OsStr::from_bytes)
            .collect();
        let device = record.file.major_minor();
        let mut path = mounts::locate(&self.mounts, device, &within);
        if path.is_none()
            && self.own_proc
            && self.searched.insert(device, record.pid) != Some(record.pid)
        {
            let theirs = mounts::of(&self.root, record.pid);
            path = mounts::locate(&theirs, device, &within);
            if path.is_some() {
                self.mounts
                    .extend(theirs.into_iter().filter(|mount| mount.device == device));
            }
        }
        let leaf = names.into_iter().next().unwrap_or_default();
        let block_device = record.mode & libc::S_IFMT == libc::S_IFBLK;
        let file = File {
            path: path.filter(|_| record.whole != 0).map(Name::from_os),
            deleted: record.links == 0 && !block_device,
            code: looks_like_code(leaf, record.mode),
            block_device,
        };
        self.named.insert(record.file, file);
        self.newly_named.push(record.file);
    }

    /// Reads the maps of the targets that are due, and notes their mapped size.
    pub fn read_maps(&mut self, window: &mut Window) {
        self.ages.retain(|id, _| window.processes.contains_key(id));
        let living = window
            .detailed()
            .into_iter()
            .filter(|(_, process)| !process.exited && process.job.is_none());
        let mut due = Vec::new();
        for (id, process) in living.filter(|_| self.own_proc) {
            let (age, is_due) = self.ages.entry(id).or_default();
            *age += 1;
            *is_due |= *age <= 4 || age.is_power_of_two();
            if due.len() < MAPS_PER_ROUND && std::mem::take(is_due) {
                due.push((id, process.pid));
            }
        }
        for (id, pid) in due {
            let Some(maps) = self.root.maps(pid) else {
                continue;
            };
            let mut bytes = 0;
            for mapping in maps.into_iter().filter(|mapping| mapping.inode != 0) {
                bytes += mapping.addresses.end - mapping.addresses.start;
                let mapped = self
                    .mapped
                    .entry((mapping.device, mapping.inode))
                    .or_default();
                mapped.path = mapping.path;
                mapped.code |= mapping.executable;
                if !mapped.by.contains(&id) {
                    mapped.by.retain(|user| self.ages.contains_key(user));
                    mapped.by.push(id);
                }
            }
            window
                .processes
                .entry(id)
                .and_modify(|process| process.mapped_bytes = Some(bytes));
        }
    }

    /// The targets known to have `file` mapped.
    pub fn mapped_by(&self, file: FileId) -> &[ProcessId] {
        self.mapped
            .get(&(file.major_minor(), file.inode))
            .map_or(&[], |mapped| &mapped.by)
    }

    /// What is known of the files in `window`, and of those named since the last call.
    pub fn describe(&mut self, window: &Window) -> BTreeMap<FileId, File> {
        let used = window
            .processes
            .values()
            .flat_map(|process| process.files.keys().copied());
        let newly_named = std::mem::take(&mut self.newly_named);
        let describe = |id: FileId| {
            let mut file = self.named.get(&id).cloned().unwrap_or_default();
            if let Some(mapped) = self.mapped.get(&(id.major_minor(), id.inode)) {
                let gone = mapped.path.bytes().strip_suffix(b" (deleted)");
                file.code |= mapped.code;
                file.deleted |= gone.is_some();
                file.path
                    .get_or_insert_with(|| gone.map_or(mapped.path.clone(), Name::new));
            }
            (id, file)
        };
        used.chain(newly_named).map(describe).collect()
    }
}

/// For a file that was unmapped again before its process's maps were read. Some file systems mark
/// every file executable, so a program must also lack an extension, bar a version: `python3.11`.
fn looks_like_code(name: &[u8], mode: u32) -> bool {
    let mut extensions = name.split(|byte| *byte == b'.').skip(1);
    let is_version = |part: &[u8]| part.iter().all(u8::is_ascii_digit);
    extensions.clone().any(|part| part == b"so") || mode & 0o111 != 0 && extensions.all(is_version)
}
