//! The packages do what an operator expects of them.

mod deb;
mod image;
mod rpm;

use anyhow::Result;

use crate::process::{Run, all, command};
use crate::setup::python;
use crate::{chart, manifests, package, paths};

pub fn check() -> Result<()> {
    let packages = package::build().and_then(|built| {
        all([
            deb::check(&built.deb),
            rpm::check(&built.rpm, &built.binary),
            image::check(&built.image),
        ])
    });
    all([packages, schemas()])
}

fn schemas() -> Result<()> {
    let dir = tempfile::tempdir_in(paths::target())?;
    let rendered = dir.path().join("chart.yaml");
    paths::write(&rendered, chart::render(&chart::EVERYTHING)?)?;
    command(python::interpreter()?)
        .arg("xtask/src/test/package/manifests.py")
        .args(paths::files_under(&manifests::dir())?)
        .arg(rendered)
        .run()
}
