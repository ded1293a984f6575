//! Installs Debian packages.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};

use crate::paths;
use crate::process::{Run, as_root, command};

/// Runs its arguments under a policy that forbids packages to start services, unless the
/// administrator has a policy of their own.
const WITHOUT_SERVICES: &str = include_str!("without-services.sh");

/// Stages run side by side, and apt does not.
static TURN: Mutex<()> = Mutex::new(());

/// Installs the package of each `(program, package)` whose program is missing.
pub fn provide(programs: &[(&str, &str)]) -> Result<()> {
    let missing: Vec<_> = programs
        .iter()
        .filter(|(program, _)| paths::which(program).is_none())
        .map(|&(_, package)| package)
        .collect();
    install(&missing)
}

/// Installs those of `packages` that are not installed.
pub fn install(packages: &[&str]) -> Result<()> {
    let missing: Vec<_> = packages.iter().filter(|name| !installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.iter().map(|name| **name).collect::<Vec<_>>();
    update(&names.join(", "))?;
    let _turn = TURN.lock();
    eprintln!("installing {}", names.join(", "));
    as_root(
        command("sh")
            .env("DEBIAN_FRONTEND", "noninteractive")
            .env("NEEDRESTART_SUSPEND", "1")
            .args(["-c", WITHOUT_SERVICES, "sh", "apt-get", "install", "-qq"])
            .args([
                "--no-install-recommends",
                "-oDpkg::Use-Pty=0",
                "-oDPkg::Lock::Timeout=300",
            ])
            .args(missing),
    )?
    .run()
}

fn installed(package: &str) -> bool {
    command("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status}", package])
        .output()
        .is_ok_and(|output| output.stdout == b"installed")
}

/// Fails where there is no apt, saying what is `wanted` from it.
pub fn require(wanted: &str) -> Result<()> {
    ensure!(
        paths::which("apt-get").is_some(),
        "this task needs {wanted} (as Debian names them), and this system has no apt: \
         install the same with your package manager; docs/development.md lists the tools"
    );
    Ok(())
}

/// Refreshes the package lists, once in a run.
pub fn update(wanted: &str) -> Result<()> {
    static DONE: AtomicBool = AtomicBool::new(false);
    require(wanted)?;
    let _turn = TURN.lock();
    if !DONE.swap(true, Ordering::Relaxed)
        && let Err(error) = as_root(command("apt-get").args(["update", "-qq"]))?.run()
    {
        // One broken third-party source fails the command, though Debian's lists arrived.
        eprintln!("warning: {error}; going on with the lists at hand");
    }
    Ok(())
}
