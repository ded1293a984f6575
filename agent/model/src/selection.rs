//! Which processes a report is about.

use super::{Name, Process};

/// The kernel keeps this much of a process's name.
const NAME_BYTES: usize = 15;

/// The processes that were recorded in detail, narrowed by whatever is set here.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub pids: Vec<u32>,
    pub name: Option<Name>,
    /// This includes its descendants.
    pub cgroup: Option<Name>,
    /// `[NAMESPACE/]NAME`.
    pub pod: Option<Name>,
}

impl Selection {
    pub fn includes(&self, process: &Process) -> bool {
        let has_name = |name: &Name| {
            let (given, kept) = (name.bytes(), process.name.bytes());
            given == kept || kept.len() == NAME_BYTES && given.starts_with(kept)
        };
        let is_below =
            |ancestor| (process.cgroup.as_ref()).is_some_and(|it| it.is_within(ancestor));
        let is_in = |pod| process.pod.as_ref().is_some_and(|it| it.is_called(pod));
        process.detailed
            && (self.pids.is_empty() || self.pids.contains(&process.pid))
            && self.name.as_ref().is_none_or(has_name)
            && self.cgroup.as_ref().is_none_or(is_below)
            && self.pod.as_ref().is_none_or(is_in)
    }

    /// Whether `process` may get findings. pagestall itself is left out unless it is asked for by
    /// pid or name: on a busy host it waits for a CPU too, which is not what the user is asking
    /// about.
    pub fn judges(&self, process: &Process) -> bool {
        let is_named = !self.pids.is_empty() || self.name.is_some();
        self.includes(process) && (is_named || !process.watcher)
    }

    /// Describes the selection, or returns `None` if it leaves no process out.
    pub fn describe(&self) -> Option<String> {
        let parts = [
            (!self.pids.is_empty()).then(|| describe_pids(&self.pids)),
            self.name.as_ref().map(|name| format!("the name {name}")),
            self.cgroup.as_ref().map(|path| format!("cgroup {path}")),
            self.pod.as_ref().map(|name| format!("pod {name}")),
        ];
        parts.into_iter().flatten().reduce(|a, b| a + " and " + &b)
    }
}

pub fn describe_pids(pids: &[u32]) -> String {
    if pids.len() > 6 {
        return format!("{} pids", pids.len());
    }
    let pids: Vec<_> = pids.iter().map(u32::to_string).collect();
    format!("pid {}", pids.join(", "))
}
