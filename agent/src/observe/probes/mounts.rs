//! Finds where a file system is mounted: among the agent's mounts, or else among a process's.

use std::path::Path;

use pagestall_model::{FileId, Name};

use crate::observe::host::Root;
use crate::observe::host::mounts::{self, Mount};

/// Mount tables, cached for one round only, because device numbers are reused.
pub struct Mounts {
    root: Root,
    own_proc: bool,
    ours: Option<Vec<Mount>>,
    /// The mounts of the process that was last asked about.
    theirs: Option<(u32, Vec<Mount>)>,
}

impl Mounts {
    pub fn new(root: &Root) -> Self {
        Self {
            root: root.clone(),
            own_proc: root.has_own_proc(),
            ours: None,
            theirs: None,
        }
    }

    pub fn end_round(&mut self) {
        (self.ours, self.theirs) = (None, None);
    }

    fn ours(&mut self) -> &[Mount] {
        self.ours
            .get_or_insert_with(|| mounts::of(&self.root, "self"))
    }

    fn of(&mut self, pid: u32) -> &[Mount] {
        if !self.own_proc {
            return &[];
        }
        self.theirs.take_if(|(other, _)| *other != pid);
        &self
            .theirs
            .get_or_insert_with(|| (pid, mounts::of(&self.root, pid)))
            .1
    }

    /// The path at which the agent sees a file. `path` starts at the root of the file system on
    /// `device`.
    pub fn for_agent(&mut self, device: u32, path: &Path) -> Option<Name> {
        mounts::locate(self.ours(), major_minor(device), path).map(Name::from_os)
    }

    pub fn for_process(&mut self, pid: u32, device: u32, path: &Path) -> Option<Name> {
        mounts::locate(self.of(pid), major_minor(device), path).map(Name::from_os)
    }

    /// The mount point that shows the largest part of the file system on `device`.
    pub fn point(&mut self, pid: u32, device: u32) -> Option<Name> {
        let widest = |mounts: &[Mount]| {
            let all = mounts
                .iter()
                .filter(|mount| mount.device == major_minor(device));
            Some(Name::from_os(
                &all.min_by_key(|mount| mount.root.as_os_str().len())?.point,
            ))
        };
        widest(self.ours()).or_else(|| widest(self.of(pid)))
    }
}

fn major_minor(device: u32) -> (u32, u32) {
    FileId {
        device,
        ..FileId::default()
    }
    .major_minor()
}
