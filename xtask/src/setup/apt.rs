//! Debian packages.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};

use crate::paths;
use crate::process::{Run, as_root, command};

/// Runs its arguments under a policy that forbids packages to start services, unless the
/// administrator has a policy of their own.
const WITHOUT_SERVICES: &str = include_str!("without-services.sh");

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

/// Refreshes the package lists, once in a run. `wanted` is for the message where there is no apt.
pub fn update(wanted: &str) -> Result<()> {
    static DONE: AtomicBool = AtomicBool::new(false);
    ensure!(
        paths::which("apt-get").is_some(),
        "this task needs {wanted} (as Debian names them), and this system has no apt: \
         install the same with your package manager; docs/development.md lists the tools"
    );
    if !DONE.swap(true, Ordering::Relaxed)
        && let Err(error) = as_root(command("apt-get").args(["update", "-qq"]))?.run()
    {
        // One broken third-party source fails the command, though Debian's lists arrived.
        eprintln!("warning: {error}; going on with the lists at hand");
    }
    Ok(())
}

/// Unpacks a package into the cache without installing it, and returns the directory.
pub fn unpack(package: &str) -> Result<PathBuf> {
    let packages = unpacked();
    let dir = packages.join(package);
    if dir.is_dir() {
        return Ok(dir);
    }
    update(package)?;
    eprintln!("fetching {package}");
    fs::create_dir_all(&packages)?;
    let staging = tempfile::tempdir_in(&packages)?;
    // Apt's own user cannot enter a private directory, and would warn of it.
    command("apt-get")
        .args(["download", "-qq", "-oAPT::Sandbox::User=root", package])
        .current_dir(&staging)
        .run()?;
    let tree = staging.path().join("tree");
    for deb in paths::files_under(staging.path())? {
        command("dpkg-deb").arg("-x").arg(deb).arg(&tree).run()?;
    }
    // Another checkout may have fetched the same meanwhile.
    if let Err(error) = fs::rename(&tree, &dir) {
        ensure!(dir.is_dir(), "cannot make {}: {error}", dir.display());
    }
    Ok(dir)
}

/// Where [`unpack`] keeps packages, each under its name.
pub fn unpacked() -> PathBuf {
    paths::cache().join("debs")
}

/// Finds `program`, or else takes it from `package` without installing that. For packages that
/// would enable a service or displace another.
pub fn borrow(program: &str, package: &str) -> Result<PathBuf> {
    if let Some(found) = paths::which(program) {
        return Ok(found);
    }
    let tree = unpack(package)?;
    let source = ["usr/bin", "bin"]
        .map(|dir| tree.join(dir).join(program))
        .into_iter()
        .find(|path| path.is_file())
        .with_context(|| format!("the package {package} holds no {program}"))?;
    let copy = paths::cache().join("bin").join(program);
    paths::copy(&source, &copy)?;
    Ok(copy)
}

/// The names of the packages that match a regular expression.
pub fn search(pattern: &str) -> Result<Vec<String>> {
    update(pattern)?;
    let found = command("apt-cache")
        .args(["search", "--names-only", pattern])
        .read()?;
    let names = found.lines().filter_map(|line| line.split(' ').next());
    Ok(names.map(String::from).collect())
}
