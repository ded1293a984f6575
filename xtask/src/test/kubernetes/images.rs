//! The images that the node gets in place of a registry.

use std::path::Path;

use anyhow::Result;
use serde_json::json;

use crate::package::{self, image};
use crate::setup::debs::Debs;
use crate::vm::initramfs;
use crate::{build, paths};

/// The folder of the archives.
pub const DIR: &str = "images";

pub fn build(scratch: &Path) -> Result<()> {
    let dir = scratch.join(DIR);
    paths::fresh_dir(&dir)?;
    image::of_agent(&package::static_binary()?, &dir)?;

    let root = scratch.join("image-root");
    let busybox = Debs::Native.program("busybox", "busybox-static")?;
    paths::copy(&busybox, &root.join("bin/busybox"))?;
    let pause = json!({"Entrypoint": ["/bin/busybox", "sleep", "1d"]});
    image::write(&root, ("pause", "test"), &pause, &dir.join("pause.tar"))?;

    let workload = build::dev(&[])?.get(build::WORKLOAD)?;
    paths::copy(&workload, &root.join("bin/workload"))?;
    for (destination, library) in initramfs::libraries(&workload)? {
        paths::copy(&library, &root.join(destination))?;
    }
    let config = json!({"Entrypoint": ["/bin/workload"]});
    image::write(
        &root,
        ("workload", "test"),
        &config,
        &dir.join("workload.tar"),
    )
}
