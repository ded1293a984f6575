//! What to watch.

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};
use pagestall_model::{About, Name, describe_pids};
use rustix::thread::CapabilitySet;

use super::living::Living;
use super::lookup;
use crate::observe::host::cgroup::Cgroup;
use crate::observe::host::pods;
use crate::observe::host::{Root, capabilities};
use crate::observe::probes::Target;

pub enum Subject {
    Host,
    Processes {
        living: Living,
        /// With the descendants that they already have.
        tree: bool,
    },
    Cgroup(Cgroup),
    Command {
        words: Vec<OsString>,
        /// Standard output is taken by the report.
        stdout_to_stderr: bool,
    },
}

impl Subject {
    /// A thread's id stands for its process.
    pub fn processes(ids: &[u32], tree: bool) -> Result<Self> {
        let root = Root::default();
        let own_proc = root.has_own_proc();
        let mut pids: Vec<_> = ids
            .iter()
            .map(|id| root.process_of(*id).filter(|_| own_proc).unwrap_or(*id))
            .collect();
        pids.sort_unstable();
        pids.dedup();
        let living = Living::among(&pids)?;
        let running = living.pids();
        if let Some(pid) = pids.iter().find(|it| running.binary_search(it).is_err()) {
            bail!(
                "no process has pid {pid} in this PID namespace: find its pid with `pgrep -l NAME`"
            );
        }
        Ok(Self::Processes { living, tree })
    }

    pub fn cgroup(path: &std::path::Path) -> Result<Self> {
        Cgroup::find(&Root::default(), path).map(Self::Cgroup).with_context(|| {
            let path = Name::from_os(path);
            format!("there is no cgroup {path}: give a directory under /sys/fs/cgroup, or a path from /proc/PID/cgroup")
        })
    }

    /// The processes of that name, or whose program's file has it.
    pub fn named(name: &Name, tree: bool) -> Result<Self> {
        let pids = lookup::named(&Root::default(), name)?;
        Self::found(&pids, tree, &format!("named {name}"))
    }

    /// The processes that a search found, less any that have exited since.
    pub fn found(pids: &[u32], tree: bool, what: &str) -> Result<Self> {
        let living = Living::among(pids)?;
        ensure!(!living.pids().is_empty(), "every process {what} has exited");
        Ok(Self::Processes { living, tree })
    }

    pub fn unit(unit: &str) -> Result<Self> {
        Self::within(lookup::unit(&Root::default(), unit)?)
    }

    pub fn container(id: &str) -> Result<Self> {
        Self::within(lookup::container(&Root::default(), id)?)
    }

    pub fn pod(name: &Name) -> Result<Self> {
        Self::within(lookup::pod(&Root::default(), name)?)
    }

    /// Watches a cgroup, or else the processes in it. The kernel side can follow only a hierarchy
    /// that has a controller, and systemd's named v1 hierarchy has none.
    fn within(cgroup: Cgroup) -> Result<Self> {
        if cgroup
            .hierarchy
            .controllers
            .iter()
            .any(|it| it.starts_with("name="))
        {
            let what = format!("in {}", cgroup.hierarchy.path_of(&cgroup.directory));
            return Self::found(&lookup::members(&cgroup)?, true, &what);
        }
        Ok(Self::Cgroup(cgroup))
    }

    pub fn target(&self) -> Target {
        match self {
            Self::Host => Target::Everybody,
            Self::Processes {
                living,
                tree: false,
            } => Target::Pids(living.pids()),
            Self::Processes { living, tree: true } => Target::Trees(living.pids()),
            Self::Cgroup(cgroup) => Target::Cgroup(cgroup.clone()),
            Self::Command { .. } => Target::Children,
        }
    }

    pub fn about(&self) -> About {
        let system = rustix::system::uname();
        let boot_id = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        About {
            scope: self.describe(),
            whole_host: matches!(self, Self::Host),
            host_name: pods::host_name(),
            kernel: Name::new(system.release().to_bytes()),
            boot_id: Name::new(boot_id.trim_ascii()),
            release: Name::new(env!("CARGO_PKG_VERSION")),
            lacks_ptrace: !capabilities::has(CapabilitySet::SYS_PTRACE),
            ..About::default()
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Host => "the whole host".to_owned(),
            Self::Processes { living, tree } => {
                describe_pids(&living.pids()) + if *tree { " with descendants" } else { "" }
            }
            Self::Cgroup(cgroup) => {
                let path = cgroup.hierarchy.path_of(&cgroup.directory);
                let links = pods::links(&Root::default().join(pods::LINKS));
                pods::pod_of(&path, &links).map_or(format!("cgroup {path}"), |it| it.describe())
            }
            Self::Command { words, .. } => {
                let program = words
                    .first()
                    .map(std::path::Path::new)
                    .and_then(|program| program.file_name());
                format!("the command {}", Name::from_os(program.unwrap_or_default()))
            }
        }
    }
}
