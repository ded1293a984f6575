//! The chart on a real node, from a stalled pod to an alert and its report.
//!
//! The kubelet sets sysctls, so the node is an emulated guest. The control plane, Prometheus and
//! Alertmanager run beside it, in a network namespace that has only loopback. A PID namespace ends
//! them all with the stage.

mod control_plane;
mod http;
mod images;
mod monitoring;
mod node;
mod scenario;
mod services;
mod tools;

use std::env;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::services::Services;
use self::tools::Tools;
use crate::paths;
use crate::process::{Run, as_root, command};
use crate::scratch::Scratch;

pub fn check() -> Result<()> {
    ensure!(cfg!(target_arch = "x86_64"), "guests need an x86-64 host");
    // Nothing can be fetched from inside the namespaces.
    Tools::provide()?;
    let scratch = Scratch::under(&paths::target().join("tmp"))?;
    images::build(scratch.path())?;
    let logs = paths::target().join("kubernetes");
    paths::fresh_dir(&logs)?;
    std::os::unix::fs::symlink(&logs, scratch.path().join(services::LOGS))?;

    let cache = paths::cache();
    as_root(
        command("unshare")
            .args(["--net", "--pid", "--mount-proc", "--kill-child"])
            .arg(env::current_exe()?)
            .arg("cluster")
            .arg(scratch.path())
            .env("XDG_CACHE_HOME", cache.parent().unwrap_or(&cache))
            .env("CARGO_MANIFEST_DIR", paths::root().join("xtask"))
            // So that root leaves no file in the real one.
            .env("CARGO_TARGET_DIR", scratch.path()),
    )?
    .run()
    .with_context(|| format!("the logs are in {}", logs.display()))
}

/// `dir` holds the images.
pub fn in_namespaces(dir: &Path) -> Result<()> {
    ensure!(std::process::id() == 1, "run `cargo xtask test kubernetes`");
    command("ip").args(["link", "set", "lo", "up"]).run()?;
    let (tools, services) = (Tools::provide()?, Services::new(dir));
    node::boot(&tools, &services)?;
    let cluster = control_plane::start(&tools, &services)?;
    let outcome = scenario::play(&tools, &cluster, &services);
    cluster.save_state(&services);
    outcome
}
