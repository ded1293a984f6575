//! Cgroups under v1, v2 and the hybrid of both.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use pagestall_model::{CpuGroup, MemoryGroup, Name};

use super::mounts::{self, Mount};
use super::{Root, field, lines, number, words};

/// v1 writes "no limit" as a number near `i64::MAX`.
const NO_LIMIT: u64 = 1 << 62;

const REFAULTS: &str = "workingset_refault_file";

/// One mounted tree of cgroups.
#[derive(Clone, Debug)]
pub struct Hierarchy {
    pub v2: bool,
    /// Where it is mounted.
    pub directory: PathBuf,
    /// Under v1, its mount options, which name its controllers.
    pub controllers: Vec<String>,
    /// The path of the cgroup at `directory`.
    top: PathBuf,
}

impl Hierarchy {
    pub fn all(root: &Root) -> Vec<Self> {
        let is_cgroup = |mount: &Mount| matches!(mount.kind.as_str(), "cgroup" | "cgroup2");
        let hierarchy = |mount: Mount| Self {
            v2: mount.kind == "cgroup2",
            directory: root.join(mount.point),
            controllers: mount.options,
            // The host's tree, mounted into a cgroup namespace, shows as "/../..".
            top: mount
                .root
                .components()
                .filter(|part| *part != Component::ParentDir)
                .collect(),
        };
        let mut all: Vec<_> = mounts::of(root, "self")
            .into_iter()
            .filter(is_cgroup)
            .map(hierarchy)
            .collect();
        // If two mounts share a mount point, only the later is visible.
        all.reverse();
        all
    }

    /// The hierarchy that has `controller`, such as "memory".
    pub fn of(root: &Root, controller: &str) -> Option<Self> {
        let has = |it: &Self| it.v2 || it.controllers.iter().any(|name| name == controller);
        Self::all(root)
            .into_iter()
            .filter(has)
            .min_by_key(|it| it.v2)
    }

    /// The directory of the cgroup at `path`, as `/proc/PID/cgroup` spells it.
    fn directory_of(&self, path: &Path) -> Option<PathBuf> {
        Some(
            self.directory
                .join(Path::new("/").join(path).strip_prefix(&self.top).ok()?),
        )
    }

    pub fn path_of(&self, directory: &Path) -> Name {
        let below = directory.strip_prefix(&self.directory).unwrap_or(directory);
        Name::from_os(
            self.top
                .components()
                .chain(below.components())
                .collect::<PathBuf>(),
        )
    }

    /// The path in the line of `/proc/PID/cgroup` that is this hierarchy's, with that line's number.
    fn membership<'a>(&self, text: &'a [u8]) -> Option<(u64, &'a Path)> {
        lines(text).find_map(|line| {
            let mut fields = line.trim_ascii().splitn(3, |byte| *byte == b':');
            let (id, names) = (
                number(fields.next()?)?,
                String::from_utf8_lossy(fields.next()?),
            );
            let ours = if self.v2 {
                names.is_empty()
            } else {
                names
                    .split(',')
                    .any(|name| self.controllers.iter().any(|own| own == name))
            };
            Some((
                id,
                Path::new(OsStr::from_bytes(fields.next().filter(|_| ours)?)),
            ))
        })
    }

    /// The kernel's id for this hierarchy.
    pub fn id(&self, root: &Root) -> Option<u64> {
        Some(self.membership(&root.read("proc/self/cgroup")?)?.0)
    }

    /// The directory of this process's own cgroup.
    pub fn own_directory(&self, root: &Root) -> Option<PathBuf> {
        let pid = std::process::id();
        let has_us = |directory: &PathBuf| {
            let members = read(directory, "cgroup.procs").unwrap_or_default();
            words(&members).any(|member| number(member) == Some(pid))
        };
        let named = self.directory_of(self.membership(&root.read("proc/self/cgroup")?)?.1);
        // In a cgroup namespace, that path is relative to the namespace's root, which may not be
        // the mount's root.
        (named.filter(has_us)).or_else(|| self.directories().into_values().find(has_us))
    }

    /// The directory of a cgroup that `/proc/PID/cgroup` shows outside this process's cgroup
    /// namespace, with a `path` that begins with `/..`.
    fn directory_outside_namespace(&self, root: &Root, path: &Path) -> Option<PathBuf> {
        let path = path
            .strip_prefix("/")
            .ok()
            .filter(|it| it.starts_with(".."))?;
        let depth = self
            .membership(&root.read("proc/self/cgroup")?)?
            .1
            .iter()
            .count()
            .checked_sub(1)?;
        Some(self.own_directory(root)?.ancestors().nth(depth)?.join(path))
    }

    pub fn counts_refaults(&self) -> bool {
        read(&self.directory, "memory.stat").is_some_and(|stat| field(&stat, REFAULTS).is_some())
    }

    /// Every cgroup's directory by its id, which is its inode number.
    pub fn directories(&self) -> HashMap<u64, PathBuf> {
        let top = fs::metadata(&self.directory).map(|top| (top.ino(), self.directory.clone()));
        let mut unvisited: Vec<_> = top.into_iter().collect();
        let mut found = HashMap::new();
        while let Some((id, directory)) = unvisited.pop() {
            let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
            let children =
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            unvisited.extend(children.map(|child| (child.ino(), child.path())));
            found.insert(id, directory);
        }
        found
    }

    pub(super) fn lineage<'a>(&'a self, directory: &'a Path) -> impl Iterator<Item = &'a Path> {
        directory
            .ancestors()
            .take_while(|ancestor| ancestor.starts_with(&self.directory))
    }

    /// The memory limits on `directory` and its ancestors, nearest first, each with its cgroup.
    fn memory_limits<'a>(&'a self, directory: &'a Path) -> impl Iterator<Item = (u64, &'a Path)> {
        let files: &[&str] = if self.v2 {
            &["memory.max", "memory.high"]
        } else {
            &["memory.limit_in_bytes"]
        };
        self.lineage(directory).filter_map(move |cgroup| {
            let limits = files.iter().filter_map(|file| number(&read(cgroup, file)?));
            Some((limits.min().filter(|limit| *limit < NO_LIMIT)?, cgroup))
        })
    }

    /// The tightest memory limit on `directory` or an ancestor, with its cgroup.
    pub fn memory_limit<'a>(&'a self, directory: &'a Path) -> Option<(u64, &'a Path)> {
        (self.memory_limits(directory)).min_by_key(|(limit, _)| *limit)
    }

    /// The memory limits on `directory` and its ancestors, with how often each has been reached.
    pub fn reached_limits(&self, directory: &Path) -> Vec<MemoryLimit> {
        let limit = |(bytes, cgroup): (u64, &Path)| {
            let counts = if self.v2 {
                let events = read(cgroup, "memory.events.local").unwrap_or_default();
                ["high", "max"].map(|key| field(&events, key))
            } else {
                ["memory.failcnt", "memory.memsw.failcnt"].map(|it| number(&read(cgroup, it)?))
            };
            MemoryLimit {
                cgroup: self.path_of(cgroup),
                bytes,
                reached: counts.into_iter().flatten().fold(0, u64::saturating_add),
            }
        };
        self.memory_limits(directory).map(limit).collect()
    }

    /// Its memory now, with `refault_bytes` counted from its creation. `None` once it is removed.
    pub fn memory(&self, directory: &Path, host: super::proc::Meminfo) -> Option<MemoryGroup> {
        let stat = read(directory, "memory.stat")?;
        let page = rustix::param::page_size() as u64;
        let mut group = MemoryGroup {
            private_bytes: host.private,
            shared_bytes: Some(host.shared),
            cache_room_bytes: host.cache_room,
            refault_bytes: field(&stat, REFAULTS).map(|pages| pages.saturating_mul(page)),
            counts_descendants: self.v2,
            ..MemoryGroup::default()
        };
        if let Some((limit, limited)) = self
            .memory_limit(directory)
            .filter(|(limit, _)| *limit < host.total)
        {
            let stat = if limited == directory {
                stat
            } else {
                read(limited, "memory.stat")?
            };
            let sum = |keys: &[&str]| {
                keys.iter()
                    .filter_map(|key| field(&stat, key))
                    .fold(0, u64::saturating_add)
            };
            let (private, kernel) = if self.v2 {
                (
                    sum(&["anon", "shmem"]),
                    sum(&["kernel_stack", "pagetables", "slab_unreclaimable", "sock"]),
                )
            } else {
                let kernel =
                    read(limited, "memory.kmem.usage_in_bytes").and_then(|text| number(&text));
                (sum(&["total_rss", "total_shmem"]), kernel.unwrap_or(0))
            };
            let cache = sum(&["active_file", "inactive_file"])
                .max(sum(&["total_active_file", "total_inactive_file"]));
            group.limit_bytes = Some(limit);
            group.limited_by = Some(self.path_of(limited));
            group.limit_is_high =
                read(limited, "memory.high").and_then(|it| number(&it)) == Some(limit);
            group.private_bytes = private;
            group.shared_bytes = Some(sum(&[if self.v2 { "shmem" } else { "total_shmem" }]));
            group.cache_room_bytes = limit
                .saturating_sub(private.saturating_add(kernel))
                .max(cache)
                .min(host.cache_room);
        }
        Some(group)
    }

    /// The tightest CPU quota on `directory` or an ancestor, with its throttling since its creation.
    pub fn cpu_limit(&self, directory: &Path) -> Option<(Name, CpuGroup)> {
        let quota = |cgroup: &Path| {
            let text = if self.v2 {
                read(cgroup, "cpu.max")?
            } else {
                [
                    read(cgroup, "cpu.cfs_quota_us")?,
                    read(cgroup, "cpu.cfs_period_us")?,
                ]
                .concat()
            };
            let mut numbers = words(&text).map(number::<u64>);
            Some(numbers.next()?? as f64 / numbers.next()??.max(1) as f64)
        };
        let quotas = self
            .lineage(directory)
            .filter_map(|cgroup| Some((quota(cgroup)?, cgroup)));
        let (quota_cpus, limited) = quotas.min_by(|a, b| a.0.total_cmp(&b.0))?;
        let stat = read(limited, "cpu.stat")?;
        let micros = field(&stat, "throttled_usec").map(|micros| micros.saturating_mul(1000));
        let group = CpuGroup {
            quota_cpus,
            throttled_ns: micros.or(field(&stat, "throttled_time"))?,
            throttled_periods: field(&stat, "nr_throttled")?,
        };
        Some((self.path_of(limited), group))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemoryLimit {
    pub cgroup: Name,
    pub bytes: u64,
    pub reached: u64,
}

/// A cgroup that a user named.
#[derive(Clone, Debug)]
pub struct Cgroup {
    pub hierarchy: Hierarchy,
    pub directory: PathBuf,
    pub id: u64,
}

impl Cgroup {
    /// Takes a directory in any cgroup file system, or lines or a path from `/proc/PID/cgroup`, which
    /// are looked for under the memory controller first.
    pub fn find(root: &Root, path: &Path) -> Option<Self> {
        let all = Hierarchy::all(root);
        let at = |hierarchy: &Hierarchy, directory: PathBuf| {
            let directory = directory
                .canonicalize()
                .ok()
                .filter(|it| it.starts_with(&hierarchy.directory))?;
            Some(Self {
                hierarchy: hierarchy.clone(),
                id: directory
                    .metadata()
                    .ok()
                    .filter(fs::Metadata::is_dir)?
                    .ino(),
                directory,
            })
        };
        all.iter()
            .find_map(|hierarchy| at(hierarchy, path.to_owned()))
            .or_else(|| {
                let memory = Hierarchy::of(root, "memory");
                let mut candidates = memory
                    .iter()
                    .chain(all.iter().filter(|it| it.v2))
                    .chain(&all);
                candidates.find_map(|hierarchy| {
                    let line = hierarchy.membership(path.as_os_str().as_bytes());
                    let path = line.map_or(path, |it| it.1);
                    let outside = hierarchy.directory_outside_namespace(root, path);
                    at(hierarchy, outside.or_else(|| hierarchy.directory_of(path))?)
                })
            })
    }
}

pub(super) fn read(directory: &Path, file: &str) -> Option<Vec<u8>> {
    fs::read(directory.join(file)).ok()
}
