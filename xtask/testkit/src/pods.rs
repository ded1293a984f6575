//! The cgroups and links that a kubelet leaves on a node, without a kubelet.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::cgroup::Cgroup;
use crate::env;
use crate::mounts::Mounts;

const LINKS: &str = "/var/log/containers";

/// A mount namespace with a `/var/log` of its own.
pub struct Node {
    mounts: Mounts,
    pods: Cgroup,
}

/// Declare it after its node, and before its processes.
pub struct Pod {
    pub container: Cgroup,
    pub sandbox: Cgroup,
    _whole: Cgroup,
}

impl Node {
    pub const NAME: &str = "node-1";

    pub fn new() -> Self {
        let script = format!("mount -t tmpfs none /var/log && mkdir {LINKS}");
        Self {
            mounts: Mounts::new(Path::new("/"), &script),
            pods: Cgroup::memory(None),
        }
    }

    pub fn pod(&self, namespace: &str, name: &str, container: &str) -> Pod {
        static PODS: AtomicU32 = AtomicU32::new(0);
        let uid = format!(
            "{:016x}{:016x}",
            std::process::id(),
            PODS.fetch_add(1, Ordering::Relaxed)
        );
        let (whole, id) = (self.pods.child(&format!("pod{uid}")), uid.repeat(2));
        let link = Path::new(LINKS).join(format!("{name}_{namespace}_{container}-{id}.log"));
        let target = format!("/var/log/pods/{namespace}_{name}_{uid}/{container}/0.log");
        symlink(target, self.mounts.reach(&link)).unwrap();
        Pod {
            container: whole.child(&id),
            sandbox: whole.child(&format!("{uid:f>64}")),
            _whole: whole,
        }
    }

    pub fn pagestall(&self) -> Command {
        let mut command = self.mounts.command(env::binary());
        command.env("PAGESTALL_NODE_NAME", Self::NAME);
        command
    }
}

impl Default for Node {
    fn default() -> Self {
        Self::new()
    }
}
