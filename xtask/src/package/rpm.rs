//! The RPM.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{VERSION, sources, tree};
use crate::paths;
use crate::process::{Run, command};
use crate::setup::apt;

pub fn build(binary: &Path, dist: &Path) -> Result<PathBuf> {
    apt::provide(&[("rpmbuild", "rpm")])?;
    let staging = tree::stage(binary, "site-functions")?;
    let work = tempfile::tempdir_in(paths::target())?;
    // To RPM, a tilde marks a pre-release, and a hyphen ends the version.
    let version = VERSION.replace('-', "~");
    let name = format!("pagestall-{version}-1.{ARCH}.rpm");
    let definitions = [
        format!("pagestall_version {version}"),
        format!("pagestall_tree {}", staging.path().display()),
        format!("_topdir {}", work.path().display()),
        format!("_dbpath {}", work.path().display()),
        format!("_rpmdir {}", dist.display()),
        format!("_rpmfilename {name}"),
        "_buildhost localhost".to_owned(),
    ];
    command("rpmbuild")
        .args(["-bb", "--quiet"])
        .args(definitions.iter().flat_map(|it| ["--define", it]))
        .arg(sources().join("rpm/pagestall.spec"))
        .run()?;
    Ok(dist.join(name))
}
