//! Finds targets by process name, systemd unit or container id.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use pagestall_model::{Name, container};

use crate::observe::host::Root;
use crate::observe::host::cgroup::{Cgroup, Hierarchy};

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
    let mut all = root.named_processes();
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

/// The processes in `cgroup` and its descendants.
pub fn members(cgroup: &Cgroup) -> Vec<u32> {
    let read = |it: &Path| fs::read_to_string(it.join("cgroup.procs")).unwrap_or_default();
    let all = cgroup.hierarchy.directories().into_values();
    let listed = String::from_iter(
        all.filter(|it| it.starts_with(&cgroup.directory))
            .map(|it| read(&it)),
    );
    listed.lines().filter_map(|it| it.parse().ok()).collect()
}
