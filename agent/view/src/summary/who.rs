//! How a report names a process.

use std::fmt;

use pagestall_model::{Job, Name, Pod, Process};

/// A process, or a pool of them, as a report names it.
#[derive(Clone, Debug)]
pub struct Who {
    pub pid: u32,
    pub name: Name,
    pub pod: Option<Pod>,
    pub job: Option<Job>,
    /// How many processes it stands for.
    pub count: u32,
}

/// An amount for each process, largest first. Those that the agent could not see are summed as
/// `None`.
pub type Amounts = Vec<(Option<Who>, u64)>;

impl Who {
    pub(super) fn of(process: &Process) -> Self {
        Self {
            pid: process.pid,
            name: process.name.clone(),
            pod: process.pod.clone(),
            job: process.job,
            count: process.count(),
        }
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pod = Pod::suffix(self.pod.as_ref());
        match self.job {
            Some(job) => write!(f, "{} ({})", self.name, job.key()),
            None if self.count > 1 => write!(f, "{} × {}{pod}", self.count, self.name),
            None => write!(f, "{} ({}){pod}", self.name, self.pid),
        }
    }
}
