//! The Debian package.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{VERSION, sources, tree};
use crate::paths;
use crate::process::{Run, command};
use crate::setup::apt;

pub fn build(binary: &Path, dist: &Path) -> Result<PathBuf> {
    apt::provide(&[("dpkg-deb", "dpkg")])?;
    let staging = tree::stage(binary, "vendor-completions")?;
    let architecture = command("dpkg").arg("--print-architecture").read()?;
    let architecture = architecture.trim();
    add_control(staging.path(), architecture)?;
    tree::open_to_all(staging.path())?;

    let deb = dist.join(format!("pagestall_{VERSION}_{architecture}.deb"));
    command("dpkg-deb")
        .args(["--root-owner-group", "-Zxz", "--build"])
        .arg(staging.path())
        .arg(&deb)
        .read()?;
    Ok(deb)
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
