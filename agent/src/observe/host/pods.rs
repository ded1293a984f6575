//! Kubernetes' names for cgroups, without its API.
//!
//! For each container the kubelet keeps a link `/var/log/containers/POD_NAMESPACE_CONTAINER-ID.log`
//! to `/var/log/pods/NAMESPACE_POD_UID/CONTAINER/0.log`. Only the links are read, never the logs.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use pagestall_model::{Name, Pod, Window, container};

use super::Root;

pub const LINKS: &str = "var/log/containers";
/// Timestamps are coarse, so a folder that changed this recently may change again unnoticed.
const UNSETTLED: Duration = Duration::from_secs(2);

/// The node's name, if the manifest gives it. In a pod the kernel's host name is that of the pod.
pub fn node_name() -> Option<Name> {
    let name = std::env::var_os("PAGESTALL_NODE_NAME")?;
    (!name.is_empty()).then(|| Name::from_os(name))
}

/// The name by which people know this host.
pub fn host_name() -> Name {
    node_name().unwrap_or_else(|| Name::new(rustix::system::uname().nodename().to_bytes()))
}

/// One of the kubelet's links.
pub struct Link {
    /// It is cut short if the link's name would be too long.
    pub container_id: String,
    pub pod_uid: String,
    pub pod: Pod,
}

impl Link {
    fn read(path: &Path) -> Option<Self> {
        let stem = path.file_name()?.to_str()?.strip_suffix(".log")?;
        let target = fs::read_link(path).ok()?;
        let mut folders = target.to_str()?.rsplit('/').skip(1);
        let container = folders.next()?;
        let mut names = folders.next()?.splitn(3, '_');
        Some(Self {
            container_id: stem.rsplit_once('-')?.1.to_owned(),
            pod: Pod {
                namespace: Name::new(names.next()?),
                name: Name::new(names.next()?),
                container: Some(Name::new(container)),
            },
            pod_uid: names.next()?.to_owned(),
        })
    }
}

pub fn links(folder: &Path) -> Vec<Link> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|it| Link::read(&it.path())).collect()
}

pub struct Pods {
    folder: PathBuf,
    /// When the folder had last changed as `links` were read.
    changed: Option<SystemTime>,
    links: Vec<Link>,
    /// The cgroups of the last window. A name outlives its link, which goes when the pod is deleted.
    known: HashMap<Name, Option<Pod>>,
}

impl Pods {
    pub fn new(root: &Root) -> Self {
        Self {
            folder: root.join(LINKS),
            changed: None,
            links: Vec::new(),
            known: HashMap::new(),
        }
    }

    /// Sets the pod of each process that is in one.
    pub fn fill(&mut self, window: &mut Window) {
        let Ok(changed) = self.folder.metadata().and_then(|it| it.modified()) else {
            return;
        };
        let is_unsettled = changed.elapsed().is_ok_and(|it| it < UNSETTLED);
        if self.changed != Some(changed) {
            self.changed = Some(changed).filter(|_| !is_unsettled);
            self.links = links(&self.folder);
            (self.known).retain(|_, it| it.as_ref().is_some_and(|it| it.container.is_some()));
        }
        let mut before = std::mem::take(&mut self.known);
        for process in window.processes.values_mut() {
            if let Some(cgroup) = &process.cgroup {
                let find = || {
                    before
                        .remove(cgroup)
                        .unwrap_or_else(|| pod_of(cgroup, &self.links))
                };
                process.pod = self
                    .known
                    .entry(cgroup.clone())
                    .or_insert_with(find)
                    .clone();
            }
        }
    }
}

pub fn pod_of(cgroup: &Name, links: &[Link]) -> Option<Pod> {
    let [id, uid] = container::ids(&cgroup.text());
    let own = links
        .iter()
        .find(|it| Some(&it.container_id) == id.as_ref());
    own.map(|it| it.pod.clone()).or_else(|| {
        let sibling = links.iter().find(|it| Some(&it.pod_uid) == uid.as_ref())?;
        Some(Pod {
            container: None,
            ..sibling.pod.clone()
        })
    })
}

#[cfg(test)]
mod tests {
    use pagestall_model::ProcessId;

    use super::*;

    #[test]
    fn containers_are_named_once_linked_and_keep_their_names() {
        let folder = tempfile::tempdir().unwrap();
        let mut pods = Pods::new(&Root::default());
        pods.folder = folder.path().to_owned();
        let (uid, [id, sandbox]) = ("ab".repeat(16), ["1", "2"].map(|it| it.repeat(64)));
        let mut names = || {
            let mut window = Window::default();
            let paths = [&id, &sandbox].map(|it| format!("/kubepods/pod{uid}/{it}"));
            for (at, path) in (0..).zip(paths.into_iter().chain(["/other".into()])) {
                window.processes.entry(ProcessId(at)).or_default().cgroup = Some(Name::new(path));
            }
            pods.fill(&mut window);
            let all = window.processes.values();
            Vec::from_iter(all.map(|it| it.pod.as_ref().map_or(String::new(), Pod::describe)))
        };
        assert_eq!(names(), ["", "", ""]);

        let link = folder.path().join(format!("db-0_shop_my-db-{id}.log"));
        let target = format!("/var/log/pods/shop_db-0_{uid}/my-db/0.log");
        std::os::unix::fs::symlink(target, &link).unwrap();
        fs::write(folder.path().join("stray.log"), "").unwrap();
        let named = "container my-db of pod shop/db-0";
        assert_eq!(names(), [named, "pod shop/db-0", ""]);

        fs::remove_file(link).unwrap();
        assert_eq!(names()[0], named);
    }
}
