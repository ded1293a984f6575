//! A static binary and a .deb, in target/dist.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::process::{Run, cargo, command};
use crate::setup::apt;
use crate::{build, paths};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const BINARY: &str = "usr/bin/pagestall";
pub const UNIT: &str = "usr/lib/systemd/system/pagestall.service";
pub const DEFAULTS: &str = "etc/default/pagestall";

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/pagestall"),
    ("fish", "usr/share/fish/vendor_completions.d/pagestall.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_pagestall"),
];

pub fn sources() -> PathBuf {
    paths::root().join("agent/packaging")
}

pub fn run() -> Result<()> {
    build()?;
    for file in paths::files_under(&dist())? {
        println!("{}", file.display());
    }
    Ok(())
}

fn dist() -> PathBuf {
    paths::target().join("dist")
}

/// Makes both, and returns the .deb.
pub fn build() -> Result<PathBuf> {
    apt::provide(&[("dpkg-deb", "dpkg")])?;
    paths::fresh_dir(&dist())?;
    let binary = dist().join(build::AGENT);
    paths::copy(&static_binary()?, &binary)?;

    let staging = tempfile::tempdir_in(paths::target())?;
    let tree = staging.path();
    paths::copy(&binary, &tree.join(BINARY))?;
    paths::copy(
        &sources().join("systemd/pagestall.service"),
        &tree.join(UNIT),
    )?;
    paths::copy(
        &sources().join("systemd/pagestall.default"),
        &tree.join(DEFAULTS),
    )?;
    add_manuals(&binary, tree)?;
    add_documents(tree)?;
    let architecture = command("dpkg").arg("--print-architecture").read()?;
    let architecture = architecture.trim();
    add_control(tree, architecture)?;

    let deb = dist().join(format!("pagestall_{VERSION}_{architecture}.deb"));
    command("chmod")
        .args(["-R", "u=rwX,go=rX"])
        .arg(tree)
        .run()?;
    command("dpkg-deb")
        .args(["--root-owner-group", "-Zxz", "--build"])
        .arg(tree)
        .arg(&deb)
        .read()?;
    Ok(deb)
}

fn static_binary() -> Result<PathBuf> {
    // Only the final link needs the flag, so the dependencies of a release build are reused.
    cargo(["rustc", "--release", "--locked"])
        .args(["--package", build::AGENT, "--bin", build::AGENT])
        .args(["--", "-Ctarget-feature=+crt-static"])
        .run()?;
    let binary = paths::target().join("release").join(build::AGENT);
    let libraries = command("ldd").arg(&binary).output()?.stdout;
    let libraries = String::from_utf8_lossy(&libraries);
    ensure!(!libraries.contains(".so"), "not static:\n{libraries}");
    Ok(binary)
}

fn add_manuals(binary: &Path, tree: &Path) -> Result<()> {
    let pages = tree.join("usr/share/man/man1");
    command(binary).args(["man", "--dir"]).arg(&pages).run()?;
    command("gzip")
        .arg("-9n")
        .args(paths::files_under(&pages)?)
        .run()?;
    for (shell, file) in COMPLETIONS {
        let script = command(binary).args(["completions", shell]).read()?;
        paths::write(&tree.join(file), script)?;
    }
    Ok(())
}

fn add_documents(tree: &Path) -> Result<()> {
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

fn add_control(tree: &Path, architecture: &str) -> Result<()> {
    let mut kib = 0;
    for file in paths::files_under(tree)? {
        kib += file.metadata()?.len().div_ceil(1024);
    }
    let debian = sources().join("debian");
    let control = fs::read_to_string(debian.join("control"))?
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", architecture)
        .replace("@SIZE@", &kib.to_string());
    paths::write(&tree.join("DEBIAN/control"), control)?;
    for file in ["conffiles", "postinst", "prerm", "postrm"] {
        paths::copy(&debian.join(file), &tree.join("DEBIAN").join(file))?;
    }
    Ok(())
}
