//! Programs from conda-forge.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::paths;
use crate::process::{Run, command};

/// Makes `prefix` an environment of `packages`, unless it is one already.
pub fn install(prefix: &Path, packages: &[&str]) -> Result<()> {
    let wanted = packages.join(" ");
    let stamp = prefix.join("packages.txt");
    if fs::read_to_string(&stamp).is_ok_and(|it| it == wanted) {
        return Ok(());
    }
    let micromamba = paths::which("micromamba")
        .with_context(|| format!("put micromamba on the PATH, to get {wanted} from conda-forge"))?;
    eprintln!("installing {wanted}");
    command(micromamba)
        .args(["create", "--quiet", "--yes", "--override-channels"])
        .args(["--channel=conda-forge", "--prefix"])
        .arg(prefix)
        .args(packages)
        .run()?;
    paths::write(&stamp, wanted)
}
