//! The files that the .deb and the RPM install.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use tempfile::TempDir;

use super::sources;
use crate::process::{Run, cargo, command};
use crate::{build, paths};

pub const BINARY: &str = "usr/bin/pagestall";
pub const UNIT: &str = "usr/lib/systemd/system/pagestall.service";
pub const DEFAULTS: &str = "etc/default/pagestall";
pub const MANUAL: &str = "usr/share/man/man1/pagestall-daemon.1.gz";
pub const BASH_COMPLETIONS: &str = "usr/share/bash-completion/completions/pagestall";

/// Distributions differ in the folder of `/usr/share/zsh` that holds completions.
pub fn stage(binary: &Path, zsh_folder: &str) -> Result<TempDir> {
    let staging = tempfile::tempdir_in(paths::target())?;
    let tree = staging.path();
    paths::copy(binary, &tree.join(BINARY))?;
    for (source, file) in [("pagestall.service", UNIT), ("pagestall.default", DEFAULTS)] {
        paths::copy(&sources().join("systemd").join(source), &tree.join(file))?;
    }
    add_manuals(binary, tree)?;
    for (shell, file) in [
        ("bash", BASH_COMPLETIONS),
        ("fish", "usr/share/fish/vendor_completions.d/pagestall.fish"),
        ("zsh", &format!("usr/share/zsh/{zsh_folder}/_pagestall")),
    ] {
        let script = command(binary).args(["completions", shell]).read()?;
        paths::write(&tree.join(file), script)?;
    }
    add_documents(tree)?;
    open_to_all(tree)?;
    Ok(staging)
}

/// Whatever the umask here.
pub fn open_to_all(tree: &Path) -> Result<()> {
    command("chmod").args(["-R", "u=rwX,go=rX"]).arg(tree).run()
}

fn add_manuals(binary: &Path, tree: &Path) -> Result<()> {
    let pages = tree.join("usr/share/man/man1");
    command(binary).args(["man", "--dir"]).arg(&pages).run()?;
    command("gzip")
        .arg("-9n")
        .args(paths::files_under(&pages)?)
        .run()
}

/// The licences of all that the static binary holds.
pub fn add_documents(tree: &Path) -> Result<()> {
    let documents = tree.join("usr/share/doc/pagestall");
    for file in ["LICENSE-APACHE", "LICENSE-MIT"] {
        paths::copy(&paths::root().join(file), &documents.join(file))?;
    }
    let crates = cargo(["tree", "--package", build::AGENT, "--prefix=none"])
        .args(["--edges=normal,no-proc-macro", "--format={p}: {l}"])
        .read()?;
    // A crate that comes again is starred.
    let crates = crates.lines().filter(|it| !it.starts_with(build::AGENT));
    let crates: BTreeSet<_> = crates.map(|line| line.trim_end_matches(" (*)")).collect();
    let mut copyright = fs::read_to_string(sources().join("debian/copyright"))?;
    copyright.extend(crates.into_iter().flat_map(|line| [line, "\n"]));
    paths::write(&documents.join("copyright"), copyright)
}
