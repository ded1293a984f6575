//! Finds targets by process name, systemd unit, container id or pod.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, bail, ensure};
use pagestall_model::{Name, container};
use rustix::io::Errno;

use crate::observe::host::Root;
use crate::observe::host::cgroup::{Cgroup, Hierarchy};
use crate::observe::host::pods;

/// The kernel keeps this many bytes of a process's name.
const NAME_BYTES: usize = 15;
const MAX_HINTS: usize = 5;
const UNIT_KINDS: [&str; 3] = [".service", ".scope", ".slice"];

pub fn named(root: &Root, wanted: &Name) -> Result<Vec<u32>> {
    ensure!(
        root.has_own_proc(),
        "--name needs this PID namespace's own /proc: mount it, or use --pid"
    );
    // A whole path, as `ps` shows it, stands for its file.
    let text = wanted.bytes().trim_ascii();
    let text = match text {
        [b'/', ..] => text.rsplit(|byte| *byte == b'/').next().unwrap_or(text),
        _ => text,
    };
    let mut all = named_processes(root).context("cannot list the processes in /proc")?;
    all.retain(|(pid, ..)| *pid != std::process::id());
    let fitting = all.iter().filter(|(_, name, program)| {
        name.bytes() == &text[..text.len().min(NAME_BYTES)]
            || program.as_ref().is_some_and(|it| it.bytes() == text)
    });
    let pids = Vec::from_iter(fitting.map(|it| it.0));
    if pids.is_empty() {
        let hint = hint(&Name::new(text).text(), all.iter().map(|it| it.1.clone()));
        bail!("no process is named {wanted}{hint}; `ps -eo pid,comm` lists the names");
    }
    Ok(pids)
}

/// Every process, with its name and that of its program's file.
fn named_processes(root: &Root) -> io::Result<Vec<(u32, Name, Option<Name>)>> {
    let (mut all, mut denied) = (Vec::new(), 0);
    for entry in fs::read_dir(root.join("proc"))? {
        let path = entry?.path();
        let Some(pid) = path.file_name().and_then(|it| it.to_str()?.parse().ok()) else {
            continue;
        };
        let name = match read_unless_gone(&path.join("comm")) {
            Ok(Some(name)) => Name::new(name.strip_suffix(b"\n").unwrap_or(&name)),
            Ok(None) => continue,
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                denied += 1;
                continue;
            }
            Err(error) => return Err(error),
        };
        let program = fs::read_link(path.join("exe")).ok();
        let program = program.as_deref().and_then(Path::file_name).map(|file| {
            // The file is marked as deleted once an upgrade has replaced it.
            let file = file.as_encoded_bytes();
            Name::new(file.strip_suffix(b" (deleted)").unwrap_or(file))
        });
        all.push((pid, name, program));
    }
    if denied > 0 {
        log::warn!("/proc hides the names of {denied} processes; use sudo to search those too");
    }
    Ok(all)
}

/// Reads a file of a process or a cgroup. `None` means that its owner no longer exists.
fn read_unless_gone(path: &Path) -> io::Result<Option<Vec<u8>>> {
    fs::read(path)
        .map(Some)
        .or_else(|error| match Errno::from_io_error(&error) {
            Some(Errno::NOENT | Errno::SRCH | Errno::NODEV) => Ok(None),
            _ => Err(error),
        })
}

/// Suggests the names in `known` that contain `wanted` or are contained in it, ignoring case. The
/// result is like " (similar names: a, b)", or empty.
fn hint(wanted: &str, known: impl Iterator<Item = Name>) -> String {
    let wanted = wanted.to_lowercase();
    let is_near = |it: &Name| {
        let name = it.text().to_lowercase();
        name.contains(&wanted) || name.len() > 3 && wanted.contains(&name)
    };
    let near = BTreeSet::from_iter(known.filter(is_near));
    match Vec::from_iter(near.iter().take(MAX_HINTS).map(Name::to_string)).join(", ") {
        near if near.is_empty() => near,
        near => format!(" (similar names: {near})"),
    }
}

/// The outermost cgroups whose own name `fits`, from the first hierarchy that has any.
fn cgroups(root: &Root, mut fits: impl FnMut(&str) -> bool) -> Vec<Cgroup> {
    let (memory, mut others) = (Hierarchy::of(root, "memory"), Hierarchy::all(root));
    others.retain(|it| it.v2 || it.controllers.iter().any(|name| name == "name=systemd"));
    others.sort_by_key(|it| !it.v2);
    for hierarchy in memory.into_iter().chain(others) {
        let mut found = Vec::from_iter(hierarchy.directories());
        found.retain(|(_, directory)| {
            directory
                .file_name()
                .and_then(|it| it.to_str())
                .is_some_and(&mut fits)
        });
        found.sort_by(|a, b| a.1.cmp(&b.1));
        found.dedup_by(|inner, outer| inner.1.starts_with(&outer.1));
        if !found.is_empty() {
            let cgroup = |(id, directory)| Cgroup {
                hierarchy: hierarchy.clone(),
                directory,
                id,
            };
            return found.into_iter().map(cgroup).collect();
        }
    }
    Vec::new()
}

fn only(mut found: Vec<Cgroup>, what: &str) -> Result<Option<Cgroup>> {
    let paths = found
        .iter()
        .take(MAX_HINTS)
        .map(|it| it.hierarchy.path_of(&it.directory).to_string());
    let paths = Vec::from_iter(paths).join(", ");
    ensure!(
        found.len() < 2,
        "{what} could be any of {paths}: give one of them to --cgroup"
    );
    Ok(found.pop())
}

pub fn unit(root: &Root, unit: &str) -> Result<Cgroup> {
    let (unit, mut known) = (unit.trim(), Vec::new());
    let has_kind = |name: &str| UNIT_KINDS.iter().any(|kind| name.ends_with(kind));
    let whole = format!("{unit}{}", if has_kind(unit) { "" } else { UNIT_KINDS[0] });
    let mut found = cgroups(root, |name| {
        known.extend(has_kind(name).then(|| Name::new(name)));
        name == whole
    });
    let stem = whole.rsplit_once('.').map_or(unit, |it| it.0);
    if found.is_empty() {
        // Debian's postgresql.service only starts postgresql@15-main.service.
        found = cgroups(root, |name| {
            name.strip_prefix(stem)
                .is_some_and(|it| it.starts_with('@'))
        });
    }
    let whole = Name::new(&whole);
    match only(found, &format!("the unit {whole}"))? {
        Some(cgroup) => Ok(cgroup),
        None => bail!(
            "the unit {whole} is not running{}; `systemctl list-units --state=running` lists those that are",
            hint(stem, known.into_iter())
        ),
    }
}

pub fn container(root: &Root, id: &str) -> Result<Cgroup> {
    // Kubernetes prefixes the id with its runtime, as in `containerd://`.
    let digits = id
        .trim()
        .rsplit("://")
        .next()
        .unwrap_or(id)
        .to_ascii_lowercase();
    let id = Name::new(id);
    ensure!(
        digits.len() >= 3 && digits.bytes().all(|it| it.is_ascii_hexdigit()),
        "{id} is not a container's id: give at least its first three hex digits, as `docker ps`, `podman ps` or `crictl ps` shows them"
    );
    let found = cgroups(root, |name| {
        let own = name.rsplit(':').find_map(container::container_id);
        own.is_some_and(|it| it.starts_with(&digits))
    });
    match only(found, &format!("the container {id}"))? {
        Some(cgroup) => Ok(cgroup),
        None => bail!(
            "no running container has the id {id}; `docker ps` or `crictl ps` lists those on this host"
        ),
    }
}

pub fn pod(root: &Root, wanted: &Name) -> Result<Cgroup> {
    let links = pods::links(&root.join(pods::LINKS));
    ensure!(
        !links.is_empty(),
        "--pod finds no links in /{}: run it as root on the pod's node, or mount that folder",
        pods::LINKS
    );
    // The links of a pod that has been replaced may still be there, but its cgroup is not.
    let called = || links.iter().filter(|it| it.pod.is_called(wanted));
    let mut running = BTreeSet::new();
    let found = cgroups(root, |name| {
        let uid = name.split(':').find_map(container::pod_uid);
        let link = uid.and_then(|uid| called().find(|it| it.pod_uid == uid));
        running.extend(link.map(|it| it.pod.to_string()));
        link.is_some()
    });
    let running = Vec::from_iter(running);
    ensure!(
        running.len() < 2,
        "the pod {wanted} could be any of {}: give its namespace too",
        running.join(", ")
    );
    only(found, &format!("the pod {wanted}"))?.with_context(|| {
        let known = links.iter().map(|it| Name::new(it.pod.to_string()));
        format!(
            "no pod {wanted} runs on this node{}; `kubectl get pods -A -o wide` shows where each runs",
            hint(wanted.text().rsplit('/').next().unwrap_or_default(), known)
        )
    })
}

/// The processes in `cgroup` and its descendants.
pub fn members(cgroup: &Cgroup) -> Result<Vec<u32>> {
    let mut pids = BTreeSet::new();
    let all = cgroup.hierarchy.directories().into_values();
    for directory in all.filter(|it| it.starts_with(&cgroup.directory)) {
        let path = directory.join("cgroup.procs");
        let listed = read_unless_gone(&path)
            .with_context(|| format!("cannot read {}", Name::from_os(&path)))?
            .unwrap_or_default();
        let listed = String::from_utf8_lossy(&listed);
        pids.extend(listed.lines().filter_map(|it| it.parse::<u32>().ok()));
    }
    Ok(pids.into_iter().collect())
}
