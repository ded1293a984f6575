//! Another implementation of OCI reads the image, and its program runs with no other file.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::package::{VERSION, tree};
use crate::paths;
use crate::process::{Run, as_root, command};
use crate::scratch::Scratch;
use crate::setup::debs;

pub fn check(archive: &Path) -> Result<()> {
    let scratch = Scratch::under(&paths::target().join("tmp"))?;
    let dir = scratch.path();
    command("tar")
        .arg("-xf")
        .arg(archive)
        .current_dir(dir)
        .run()?;
    // It verifies each digest.
    command(debs::borrow("umoci", "umoci")?)
        .args([
            "unpack",
            "--rootless",
            "--image",
            &format!(".:{VERSION}"),
            "bundle",
        ])
        .current_dir(dir)
        .run()?;

    let config: Value = serde_json::from_slice(&paths::read(&dir.join("bundle/config.json"))?)?;
    let (process, program) = (&config["process"], format!("/{}", tree::BINARY));
    let variables = process["env"].as_array().context("it has no variables")?;
    ensure!(
        process["args"] == json!([program, "daemon"])
            && variables.contains(&json!("PAGESTALL_LISTEN=:19435")),
        "the image runs {process}"
    );
    let root = dir.join("bundle/rootfs");
    let version = as_root(command("chroot").arg(root).args([&program, "--version"]))?.read()?;
    ensure!(version.contains(VERSION), "the image holds {version}");
    Ok(())
}
