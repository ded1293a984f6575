//! Finds spills: files that a program writes, reads back and discards, without ever syncing them.
//!
//! A file's time is held back until its fate is known. The lack of a sync tells a spill from the files
//! of a log-structured engine, which are also written, read and deleted.

use std::collections::HashMap;

use super::usage::additive;
use super::{Counter, FileId, Name, ProcessId, SECOND_NS, What, Window};

/// A file is forgotten after this long without use. Old data files are deleted long after their last use.
const MEMORY_NS: u64 = 120 * SECOND_NS;
const MOST_FILES: usize = 16_384;

additive! {
    /// What a process spilled to one folder.
    Spilled {
        /// The bytes that were still cached when they were discarded.
        bytes: u64,
        files: u64,
        /// The CPU time of the system calls that read and wrote the files, and their waits for storage.
        cpu_ns: u64,
        wait_ns: u64,
    }
}

/// What one process did to one file in a window.
#[derive(Clone, Debug, Default)]
pub struct FileUse {
    pub file: FileId,
    pub process: ProcessId,
    pub path: Option<Name>,
    /// It has no name left, though it is still open.
    pub is_unlinked: bool,
    pub read_ns: u64,
    pub write_ns: u64,
    /// Bytes that had been read, and were then deleted or truncated.
    pub discarded_bytes: u64,
    /// At that time it had data that was not yet on the disk.
    pub was_dirty: bool,
}

#[derive(Default)]
struct Tracked {
    folder: Option<Name>,
    is_read: bool,
    is_written: bool,
    is_synced: bool,
    /// Its process synced some file while it used this one. Not every sync is seen with its file.
    may_be_synced: bool,
    is_spill: bool,
    /// What has not been reported yet.
    held: Spilled,
    used_at: u64,
}

#[derive(Default)]
pub struct Spills {
    files: HashMap<FileId, Tracked>,
    /// Where each program last spilled on each device, for the files whose path was not seen.
    folders: HashMap<(Name, u32), Name>,
}

impl Spills {
    /// Adds the spills to the processes of `window`, which must have their waits. Each file that was seen
    /// to be discarded stands for `scale` of them. `mount` gives a process's mount point of a device.
    pub fn fill(
        &mut self,
        window: &mut Window,
        uses: Vec<FileUse>,
        scale: u64,
        mut mount: impl FnMut(u32, u32) -> Option<Name>,
    ) {
        let now = window.start.steady_ns;
        for used in &uses {
            if let Some(file) = self.track(used.file, now) {
                file.folder = used.path.as_ref().map(Name::parent).or(file.folder.take());
                file.is_read |= used.read_ns > 0;
                file.is_written |= used.write_ns > 0;
                let user = window.processes.get(&used.process);
                file.may_be_synced |= user.is_some_and(|it| it.usage[Counter::Syncs] > 0);
                file.held.cpu_ns += used.read_ns + used.write_ns;
            }
        }
        self.add_waits(window, now);
        for used in uses {
            let (Some(file), Some(process)) = (
                self.files.get_mut(&used.file),
                window.processes.get_mut(&used.process),
            ) else {
                continue;
            };
            let is_discarded = used.discarded_bytes > 0
                && (used.was_dirty || file.is_written && !file.may_be_synced);
            let is_nameless = used.is_unlinked && file.is_read && file.is_written;
            if file.is_synced || !(file.is_spill || is_discarded || is_nameless) {
                continue;
            }
            let place = (process.name.clone(), used.file.device);
            let folder = file
                .folder
                .clone()
                .or_else(|| self.folders.get(&place).cloned());
            let Some(folder) = folder.or_else(|| mount(process.pid, used.file.device)) else {
                continue;
            };
            if file.folder.is_some() {
                self.folders.insert(place, folder.clone());
            }
            let is_first = !std::mem::replace(&mut file.is_spill, true);
            let (held, weight) = (
                std::mem::take(&mut file.held),
                if is_first && !is_nameless { scale } else { 1 },
            );
            *process.spills.entry(folder).or_default() += &Spilled {
                bytes: used.discarded_bytes * scale,
                files: u64::from(is_first) * weight,
                cpu_ns: held.cpu_ns * weight,
                wait_ns: held.wait_ns * weight,
            };
        }
        self.forget(now);
    }

    fn track(&mut self, id: FileId, now: u64) -> Option<&mut Tracked> {
        let has_room = self.files.len() < 2 * MOST_FILES || self.files.contains_key(&id);
        let file = has_room.then(|| self.files.entry(id).or_default())?;
        file.used_at = now;
        Some(file)
    }

    fn add_waits(&mut self, window: &Window, now: u64) {
        for (awaited, waited) in window.processes.values().flat_map(|it| &it.waited) {
            if matches!(awaited.what, What::Sync | What::Read | What::Write)
                && let Some(file) = awaited.file().and_then(|it| self.track(it, now))
            {
                file.is_synced |= awaited.what == What::Sync;
                file.held.wait_ns += waited.ns;
            }
        }
    }

    fn forget(&mut self, now: u64) {
        self.files.retain(|_, it| it.used_at + MEMORY_NS > now);
        if self.files.len() > MOST_FILES {
            self.files
                .retain(|_, it| !it.is_spill && it.used_at + MEMORY_NS / 16 > now);
        }
        if self.folders.len() > MOST_FILES {
            self.folders.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Awaited, Waited};

    /// The spills of a file that is written in one window, and then has `later` in the next.
    fn spilled(write_ns: u64, is_synced: bool, later: FileUse) -> Vec<(String, u64, u64)> {
        let (mut spills, mut window) = (Spills::default(), Window::default());
        let file = FileId {
            inode: 3,
            ..FileId::default()
        };
        let process = window.processes.entry(ProcessId::default()).or_default();
        if is_synced {
            let sync = Awaited {
                what: What::Sync,
                object: Some(file),
                ..Awaited::default()
            };
            process.waited.insert(sync, Waited { ns: 1, count: 1 });
        }
        let first = FileUse {
            file,
            path: Some(Name::new("/tmp/sort/run-1")),
            write_ns,
            ..FileUse::default()
        };
        for used in [first, FileUse { file, ..later }] {
            spills.fill(&mut window, vec![used], 1, |_, _| None);
        }
        let all = window.processes.values().flat_map(|it| &it.spills);
        Vec::from_iter(all.map(|(folder, it)| (folder.to_string(), it.bytes, it.cpu_ns)))
    }

    #[test]
    fn a_spill_is_written_read_and_discarded_and_never_synced() {
        let read = FileUse {
            read_ns: 2,
            ..FileUse::default()
        };
        let discarded = FileUse {
            discarded_bytes: 100,
            ..read.clone()
        };
        let folder = "/tmp/sort".to_owned();
        assert_eq!(
            spilled(5, false, discarded.clone()),
            [(folder.clone(), 100, 7)]
        );
        assert_eq!(
            spilled(
                0,
                false,
                FileUse {
                    was_dirty: true,
                    ..discarded.clone()
                }
            ),
            [(folder.clone(), 100, 2)]
        );
        assert_eq!(
            spilled(
                5,
                false,
                FileUse {
                    is_unlinked: true,
                    ..read.clone()
                }
            ),
            [(folder, 0, 7)]
        );
        assert_eq!(
            spilled(5, true, discarded.clone()),
            [],
            "a compaction's input"
        );
        assert_eq!(spilled(0, false, discarded), [], "an old file");
        assert_eq!(spilled(5, false, read), [], "a file that stays");
        assert_eq!(
            spilled(
                5,
                false,
                FileUse {
                    is_unlinked: true,
                    write_ns: 1,
                    ..FileUse::default()
                }
            ),
            [],
            "a rotated log"
        );
    }
}
