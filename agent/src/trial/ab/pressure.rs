//! The memory cgroup that trials run in. It is placed so that every limit on the caller also
//! applies to the trials.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use pagestall_model::{Name, units};

use super::leftovers::{self, FolderLock};
use crate::observe::host::Root;
use crate::observe::host::cgroup::Hierarchy;

/// Files whose first word, unless "max", is a limit that a sibling cgroup would escape.
const V2_LIMITS: [&str; 6] = [
    "memory.max",
    "memory.high",
    "cpu.max",
    "cpuset.cpus",
    "io.max",
    "pids.max",
];

/// The suffix of the cgroup that `ab` moves itself into. See [`TemporaryLeaf`].
const LEAF: &str = "-main";

/// A cgroup with a memory limit. It is removed when dropped, so its processes must have ended.
pub struct MemoryCgroup {
    directory: PathBuf,
    limit_file: &'static str,
    _lock: FolderLock,
    /// This must be dropped after `directory` has been removed.
    _leaf: Option<TemporaryLeaf>,
}

impl MemoryCgroup {
    pub fn new(limit: u64) -> Result<Self> {
        let root = Root::default();
        let hierarchy = Hierarchy::of(&root, "memory").context("no memory cgroups are mounted")?;
        let own = hierarchy.own_directory(&root);
        let own = own.context("this process's memory cgroup is not visible here")?;
        if let Some((own_limit, _)) = hierarchy.memory_limit(&own) {
            ensure!(
                limit < own_limit,
                "a limit of {} does not fit in the caller's own, {}; lower --threads or --memory-limit",
                units::bytes(limit),
                units::bytes(own_limit),
            );
        }
        Self::create(&hierarchy, &own, limit).map_err(|error| {
            let remedy = if hierarchy.v2 {
                "run it as root, or under `systemd-run --user --scope -p Delegate=yes`"
            } else {
                "run it as root"
            };
            anyhow::anyhow!("{error:#}; {remedy}, with the cgroup file system writable")
        })
    }

    fn create(hierarchy: &Hierarchy, own: &Path, limit: u64) -> Result<Self> {
        let (parent, leaf) = if !hierarchy.v2 || limits_children(own) {
            (own, None)
        } else if let Some(leaf) = TemporaryLeaf::new(own) {
            (own, Some(leaf))
        } else {
            (usable_ancestor(hierarchy, own)?, None)
        };
        let directory = make(parent, "")?;
        let (limit_file, swap_file) = if hierarchy.v2 {
            ("memory.max", "memory.swap.max")
        } else {
            ("memory.limit_in_bytes", "memory.swappiness")
        };
        let pressure = Self {
            _lock: FolderLock::on(&directory),
            directory,
            limit_file,
            _leaf: leaf,
        };
        pressure.set_limit(limit)?;
        // Swapping would trade buffers for cache. The file is missing where there is no swap.
        _ = write(&pressure.directory, swap_file, "0");
        Ok(pressure)
    }

    /// Changes the limit. It must not exceed the first one, which was checked against the caller's.
    pub fn set_limit(&self, limit: u64) -> Result<()> {
        write(&self.directory, self.limit_file, &limit.to_string())
    }

    pub fn directory(&self) -> Name {
        Name::from_os(&self.directory)
    }

    /// Whether its processes have ever reached the limit.
    pub fn has_reached_limit(&self) -> bool {
        let (v1, v2) = (
            read(&self.directory, "memory.failcnt"),
            read(&self.directory, "memory.events"),
        );
        let count = v2
            .lines()
            .find_map(|line| line.strip_prefix("max "))
            .unwrap_or(&v1);
        count.trim() != "0"
    }

    pub fn admit(&self, pid: u32) -> Result<()> {
        write(&self.directory, "cgroup.procs", &pid.to_string())
    }
}

impl Drop for MemoryCgroup {
    fn drop(&mut self) {
        remove(&self.directory);
    }
}

/// Removes the cgroups of killed runs, wherever this run could make its own. Returns them.
pub fn remove_leftovers() -> Vec<PathBuf> {
    let root = Root::default();
    let Some(hierarchy) = Hierarchy::of(&root, "memory") else {
        return Vec::new();
    };
    let own = hierarchy.own_directory(&root).unwrap_or_default();
    let places = own
        .ancestors()
        .take_while(|it| it.starts_with(&hierarchy.directory));
    let places = places.take(if hierarchy.v2 { usize::MAX } else { 1 });
    let fits = |name: &str| name.trim_end_matches(LEAF).parse::<u32>().is_ok();
    let mut cgroups = Vec::from_iter(places.flat_map(|place| leftovers::abandoned(place, fits)));
    // The leaf of a running `ab` has no lock, but cannot be removed while that process is in it.
    cgroups.retain(|cgroup| fs::remove_dir(cgroup).is_ok());
    cgroups
}

/// Under cgroup v2, a cgroup that has processes cannot limit its children's memory. If this process
/// is the only one in its cgroup, it moves into a leaf until this value is dropped.
struct TemporaryLeaf {
    own: PathBuf,
    leaf: PathBuf,
}

impl TemporaryLeaf {
    fn new(own: &Path) -> Option<Self> {
        let pid = std::process::id().to_string();
        if read(own, "cgroup.procs").trim() != pid {
            return None;
        }
        let this = Self {
            own: own.into(),
            leaf: make(own, LEAF).ok()?,
        };
        write(&this.leaf, "cgroup.procs", &pid).ok()?;
        write(own, "cgroup.subtree_control", "+memory").ok()?;
        Some(this)
    }
}

impl Drop for TemporaryLeaf {
    fn drop(&mut self) {
        _ = write(&self.own, "cgroup.subtree_control", "-memory");
        _ = write(&self.own, "cgroup.procs", &std::process::id().to_string());
        remove(&self.leaf);
    }
}

/// The nearest ancestor that can limit a new child's memory. It fails if a child there would escape
/// a limit that applies to this process.
fn usable_ancestor<'a>(hierarchy: &Hierarchy, own: &'a Path) -> Result<&'a Path> {
    let visible = |it: &&Path| it.starts_with(&hierarchy.directory);
    for cgroup in own.ancestors().take_while(visible) {
        if limits_children(cgroup) {
            return Ok(cgroup);
        }
        for file in V2_LIMITS {
            let setting = read(cgroup, file);
            ensure!(
                matches!(setting.split_whitespace().next(), None | Some("max")),
                "other processes share the cgroup {}, and one beside it would escape its {file} \
                 (start it in a cgroup of its own: `systemd-run --scope -p Delegate=yes`)",
                hierarchy.path_of(cgroup),
            );
        }
    }
    bail!("no cgroup above this process has the memory controller enabled for its children")
}

fn limits_children(cgroup: &Path) -> bool {
    let enabled = read(cgroup, "cgroup.subtree_control");
    enabled.split_whitespace().any(|name| name == "memory")
}

fn make(parent: &Path, suffix: &str) -> Result<PathBuf> {
    let directory = parent.join(format!(
        "{}{}{suffix}",
        leftovers::PREFIX,
        std::process::id()
    ));
    // A killed run with the same pid may have left this cgroup behind.
    _ = fs::remove_dir(&directory);
    fs::create_dir(&directory)
        .with_context(|| format!("cannot make a cgroup in {}", Name::from_os(parent)))?;
    Ok(directory)
}

/// Retries, because threads leave their cgroup a moment after their process is reaped.
fn remove(directory: &Path) {
    for _ in 0..200 {
        match fs::remove_dir(directory) {
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) => {
                std::thread::sleep(Duration::from_millis(25));
            }
            _ => return,
        }
    }
}

fn read(cgroup: &Path, file: &str) -> String {
    fs::read_to_string(cgroup.join(file)).unwrap_or_default()
}

fn write(cgroup: &Path, file: &str, value: &str) -> Result<()> {
    let path = cgroup.join(file);
    fs::write(&path, value).with_context(|| format!("cannot write {}", Name::from_os(&path)))
}
