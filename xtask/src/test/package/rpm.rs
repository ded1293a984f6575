//! The RPM installs, upgrades and erases, in a root of its own.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::package::tree;
use crate::paths;
use crate::process::{Run, as_root, command};
use crate::scratch::Scratch;
use crate::setup::debs::Debs;

/// No systemd runs in that root, so this notes what the scriptlets ask of it.
const SYSTEMCTL: &str = "#!/bin/sh\necho \"$*\" >>/asked\n";
const EDITED: &str = "PAGESTALL_KEEP=48h\n";

pub fn check(package: &Path, binary: &Path) -> Result<()> {
    let scratch = Scratch::under(&paths::target().join("tmp"))?;
    let root = scratch.path();
    paths::copy(
        &Debs::Native.program("busybox", "busybox-static")?,
        &root.join("bin/sh"),
    )?;
    paths::write(&root.join("bin/systemctl"), SYSTEMCTL)?;
    fs::set_permissions(root.join("bin/systemctl"), Permissions::from_mode(0o755))?;
    fs::create_dir_all(root.join("run/systemd/system"))?;
    fs::create_dir(root.join("dev"))?;

    rpm(
        root,
        "--install",
        package,
        &["--no-reload preset pagestall.service"],
    )?;
    let installed = paths::read(&root.join(tree::BINARY))?;
    ensure!(
        installed == paths::read(binary)?,
        "the RPM alters the binary"
    );
    for file in [
        tree::UNIT,
        tree::DEFAULTS,
        tree::MANUAL,
        tree::BASH_COMPLETIONS,
    ] {
        ensure!(root.join(file).is_file(), "the RPM lacks /{file}");
    }

    let defaults = root.join(tree::DEFAULTS);
    paths::write(&root.join("edited"), EDITED)?;
    as_root(command("cp").arg(root.join("edited")).arg(&defaults))?.run()?;
    rpm(
        root,
        "--reinstall",
        package,
        &["daemon-reload", "try-restart pagestall.service"],
    )?;
    ensure!(
        fs::read_to_string(defaults)? == EDITED,
        "an upgrade loses the options"
    );

    let asked = [
        "--no-reload disable --now pagestall.service",
        "daemon-reload",
    ];
    rpm(root, "--erase", "pagestall", &asked)?;
    for file in [tree::BINARY, tree::UNIT, "usr/share/doc/pagestall"] {
        ensure!(!root.join(file).exists(), "erasing the RPM left /{file}");
    }
    Ok(())
}

/// Fails unless the scriptlets give systemctl just the `expected` commands.
fn rpm(root: &Path, action: &str, package: impl AsRef<OsStr>, expected: &[&str]) -> Result<()> {
    paths::write(&root.join("asked"), "")?;
    as_root(
        command("rpm")
            .arg("--root")
            .arg(root)
            // No package there provides the shell.
            .args(["--dbpath=/var/lib/rpm", action, "--nodeps"])
            .arg(package),
    )?
    .run()?;
    let asked = fs::read_to_string(root.join("asked"))?;
    ensure!(
        asked.lines().eq(expected.iter().copied()),
        "rpm {action} asked systemctl:\n{asked}"
    );
    Ok(())
}
