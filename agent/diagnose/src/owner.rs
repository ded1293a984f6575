//! What a cgroup is to the person who would change its limits: a container, a pod or a systemd unit.

use std::fmt;

use pagestall_model::{Name, Pod, Window, container};

pub enum Owner<'a> {
    Pod(Pod),
    Unit(Name),
    Cgroup(&'a Name),
}

#[derive(Clone, Copy)]
pub enum Setting {
    MemoryLimit,
    MemoryHigh,
    CpuQuota,
    CpuWeight,
}

impl Setting {
    /// Its names in a container's manifest, in a unit's file and in a cgroup's folder.
    fn names(self) -> [&'static str; 3] {
        match self {
            Self::MemoryLimit => ["resources.limits.memory", "MemoryMax", ""],
            Self::MemoryHigh => [
                "resources.limits.memory",
                "MemoryHigh",
                ", which is systemd's MemoryHigh",
            ],
            Self::CpuQuota => [
                "resources.limits.cpu",
                "CPUQuota",
                ": `cpu.max` or `cpu.cfs_quota_us`, systemd's CPUQuota, or the container's CPU limit",
            ],
            Self::CpuWeight => [
                "resources.requests.cpu",
                "CPUWeight",
                ": `cpu.weight` or `cpu.shares`, systemd's CPUWeight, or the container's CPU request",
            ],
        }
    }
}

impl<'a> Owner<'a> {
    pub fn of(window: &Window, cgroup: &'a Name) -> Self {
        let path = cgroup.text();
        let [id, uid] = container::ids(&path);
        let pod = (id.is_some() || uid.is_some()).then(|| {
            window.processes.values().find_map(|process| {
                let (mut pod, own) = (process.pod.clone()?, process.cgroup.as_ref()?);
                let [own_id, own_uid] = container::ids(&own.text());
                pod.container.take_if(|_| id.is_none());
                (own_uid == uid && (id.is_none() || own_id == id)).then_some(pod)
            })
        });
        let last = path.rsplit('/').next().unwrap_or_default();
        // The kubelet overwrites the settings of its own slices.
        let is_unit =
            last.ends_with(".service") || last.ends_with(".slice") && !last.contains("kubepods");
        match pod.flatten() {
            Some(pod) => Self::Pod(pod),
            None if is_unit => Self::Unit(Name::new(last)),
            None => Self::Cgroup(cgroup),
        }
    }

    /// Where to change `setting`, as the end of a sentence that begins like "Raise the limit".
    pub fn place_of(&self, setting: Setting) -> String {
        let [in_pod, in_unit, elsewhere] = setting.names();
        match self {
            Self::Pod(_) => format!("in `{in_pod}` of {self}"),
            Self::Unit(_) => format!("in `{in_unit}` of {self}"),
            Self::Cgroup(_) => format!("on {self}{elsewhere}"),
        }
    }
}

impl fmt::Display for Owner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod(pod) => f.write_str(&pod.describe()),
            Self::Unit(unit) => write!(f, "the unit {unit}"),
            Self::Cgroup(path) => write!(f, "cgroup {path}"),
        }
    }
}

/// A finding's subject for people. The path of a pod's cgroup means nothing to them.
pub fn subject_words(subject: &Name, pod: Option<&Pod>) -> String {
    let [id, uid] = container::ids(&subject.text());
    let last = subject
        .bytes()
        .rsplit(|it| *it == b'/')
        .next()
        .unwrap_or_default();
    let is_cgroup = container::ids(&Name::new(last).text()) != [None, None];
    match pod.filter(|_| uid.is_some() && is_cgroup) {
        Some(pod) if id.is_some() => pod.describe(),
        Some(pod) => format!("pod {pod}"),
        None => subject.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use pagestall_model::ProcessId;

    use super::*;

    #[test]
    fn a_limit_is_named_as_its_user_sets_it() {
        let pod = format!("/kubepods/pod{}", "ab".repeat(16));
        let container = format!("{pod}/{}", "1".repeat(64));
        let mut window = Window::default();
        let process = window.processes.entry(ProcessId(1)).or_default();
        process.cgroup = Some(Name::new(&container));
        process.pod = Some(Pod {
            namespace: Name::new("shop"),
            name: Name::new("db-0"),
            container: Some(Name::new("db")),
        });
        for (path, place) in [
            (
                &*container,
                "in `resources.limits.memory` of container db of pod shop/db-0",
            ),
            (&pod, "in `resources.limits.memory` of pod shop/db-0"),
            (
                "/system.slice/db.service",
                "in `MemoryMax` of the unit db.service",
            ),
            ("/kubepods.slice", "on cgroup /kubepods.slice"),
            ("/batch", "on cgroup /batch"),
        ] {
            let path = Name::new(path);
            assert_eq!(
                Owner::of(&window, &path).place_of(Setting::MemoryLimit),
                place
            );
        }
    }
}
