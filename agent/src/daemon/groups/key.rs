//! The key by which processes are grouped, and the labels that it becomes.

use pagestall_model::{Name, Process, container};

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

    pub fn labels(&self) -> Labels {
        let mut labels = vec![("name", self.name.to_string())];
        labels.extend(container::labels(self.cgroup.to_string()));
        labels.extend(self.pid.map(|pid| ("pid", pid.to_string())));
        labels
    }

    pub fn overflow_labels() -> Labels {
        vec![("name", OVERFLOW.into()), ("cgroup", OVERFLOW.into())]
    }
}
