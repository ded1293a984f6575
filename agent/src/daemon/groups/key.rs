//! The key by which processes are grouped, and the labels that it becomes.

use pagestall_model::{Name, Pod, Process, container};

use crate::observe::host::pods::node_name;

/// The overflow group's name and cgroup. No process can pose as it: the kernel cuts names at 15
/// bytes, escapes bring a backslash, and cgroups begin with a slash.
const OVERFLOW: &str = "(overflow group)";

pub type Labels = Vec<(&'static str, String)>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    name: Name,
    /// Empty where it is not known.
    pub cgroup: Name,
    pid: Option<u32>,
}

impl Key {
    pub fn of(process: &Process, per_pid: bool) -> Self {
        let kernel = process.job.is_some();
        Self {
            name: match kernel {
                true => Name::new(process.group_name()),
                false => process.name.clone(),
            },
            cgroup: process.cgroup.clone().unwrap_or_default(),
            pid: Some(process.pid).filter(|pid| per_pid && !kernel && *pid != 0),
        }
    }

    pub fn named(name: &Name, cgroup: Option<&Name>) -> Self {
        Self {
            name: name.clone(),
            cgroup: cgroup.cloned().unwrap_or_default(),
            pid: None,
        }
    }

    pub fn is(&self, name: &Name, cgroup: Option<&Name>) -> bool {
        self.name == *name && self.cgroup.bytes() == cgroup.map_or(&[][..], Name::bytes)
    }

    pub fn labels(&self, pod: Option<&Pod>) -> Labels {
        let mut labels = vec![("name", self.name.to_string())];
        labels.extend(cgroup_labels(&self.cgroup, pod));
        labels.extend(self.pid.map(|pid| ("pid", pid.to_string())));
        labels
    }

    pub fn overflow_labels() -> Labels {
        let overflow = Name::new(OVERFLOW);
        Self::named(&overflow, Some(&overflow)).labels(None)
    }
}

pub fn cgroup_labels(cgroup: &Name, pod: Option<&Pod>) -> Labels {
    let (mut labels, node) = (container::labels(cgroup.to_string()), node_name());
    let names = Pod::keys(pod).into_iter().chain([("node", node.as_ref())]);
    labels.extend(names.filter_map(|(key, name)| Some((key, name?.to_string()))));
    labels
}
