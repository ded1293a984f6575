//! A static binary, and a .deb, an RPM and an image of it, in target/dist.

mod deb;
pub mod image;
mod rpm;
pub mod tree;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::process::{Run, cargo, command};
use crate::{build, paths};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Packages {
    pub binary: PathBuf,
    pub deb: PathBuf,
    pub rpm: PathBuf,
    pub image: PathBuf,
}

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

pub fn build() -> Result<Packages> {
    paths::fresh_dir(&dist())?;
    let binary = dist().join(build::AGENT);
    paths::copy(&static_binary()?, &binary)?;
    Ok(Packages {
        deb: deb::build(&binary, &dist())?,
        rpm: rpm::build(&binary, &dist())?,
        image: image::of_agent(&binary, &dist())?,
        binary,
    })
}

pub fn static_binary() -> Result<PathBuf> {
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
