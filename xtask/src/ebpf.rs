//! Builds the eBPF object. It is committed, so that users need no BPF toolchain, with a hash of
//! its source that tells when it is stale.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::paths;
use crate::process::{Run, cargo, command};
use crate::setup::toolchain;

const CRATE: &str = "agent-ebpf";
const TARGET: &str = "bpfel-unknown-none";
const OBJECT: &str = "agent/bpf/pagestall.bpf.o";
const HASH: &str = "agent/bpf/source.sha256";

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing: check the committed hash, and that the source builds
    #[arg(long, conflicts_with = "clippy")]
    check: bool,
    /// Change nothing: run clippy and rustfmt's check on the eBPF crate
    #[arg(long)]
    clippy: bool,
}

pub fn run(args: &Args) -> Result<()> {
    if args.check {
        return check();
    }
    if args.clippy {
        return lint();
    }
    let root = paths::root();
    let object = paths::read(&build(&[])?)?;
    paths::write(&root.join(OBJECT), &object)?;
    paths::write(&root.join(HASH), source_hash(&root)? + "\n")?;
    eprintln!("wrote {OBJECT} ({} KiB)", object.len().div_ceil(1024));
    Ok(())
}

pub fn check() -> Result<()> {
    check_hash(&paths::root())?;
    build(&["--locked"]).map(drop)
}

pub fn lint() -> Result<()> {
    toolchain::linters()?;
    let (mut clippy, _) = bpf_cargo("clippy")?;
    clippy.args(["--", "-Dwarnings"]).run()?;
    cargo(["fmt", "--check"])
        .current_dir(paths::root().join(CRATE))
        .run()
}

/// Builds and strips the object under the target directory.
fn build(cargo_args: &[&str]) -> Result<PathBuf> {
    toolchain::bpf_linker()?;
    let (mut build, local_dirs) = bpf_cargo("build")?;
    build.args(cargo_args).run()?;

    let linked = target_dir().join(TARGET).join("release/pagestall-ebpf");
    let stripped = target_dir().join("pagestall.bpf.o");
    // Drops DWARF; BTF stays.
    command(toolchain::llvm_strip()?)
        .arg("--strip-debug")
        .arg(linked)
        .arg("-o")
        .arg(&stripped)
        .run()?;

    let bytes = paths::read(&stripped)?;
    let text = String::from_utf8_lossy(&bytes);
    for dir in local_dirs {
        let dir = format!("{}/", dir.display());
        let leaks = text.split('\0').any(|string| string.starts_with(&dir));
        ensure!(!leaks, "the object holds the local path {dir}");
    }
    Ok(stripped)
}

fn target_dir() -> PathBuf {
    paths::target().join("ebpf")
}

/// A Cargo command for the BPF target, and the directories whose names it keeps out of the object.
fn bpf_cargo(subcommand: &str) -> Result<(Command, Vec<PathBuf>)> {
    let dir = paths::root().join(CRATE);
    // The registry's directory has to exist before it can be remapped.
    cargo(["tree", "--quiet"]).current_dir(&dir).read()?;

    let mut cargo = cargo([subcommand, "--release", "-Zbuild-std=core"]);
    let library = toolchain::allow_build_std(&mut cargo)?;
    let mut remaps = vec![
        (paths::root(), "pagestall"),
        (paths::target(), "target"),
        (library, "library"),
    ];
    if let Ok(registries) = fs::read_dir(paths::cargo_home().join("registry/src")) {
        remaps.extend(registries.flatten().map(|entry| (entry.path(), "crates")));
    }
    let mut flags = [
        // aya-ebpf insists on one. The object takes every layout from the running kernel's BTF.
        "--cfg=bpf_target_arch=\"x86_64\"",
        "-Ctarget-cpu=v3",
        "-Cdebuginfo=2",
        "-Clink-arg=--btf",
    ]
    .map(String::from)
    .to_vec();
    for (from, to) in &remaps {
        flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    }
    cargo
        .current_dir(dir)
        .args(["--target", TARGET])
        .env("CARGO_TARGET_DIR", target_dir())
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok((cargo, remaps.into_iter().map(|(dir, _)| dir).collect()))
}

/// A hash of the names and contents of all that goes into the object.
fn source_hash(root: &Path) -> Result<String> {
    let dir = root.join(CRATE);
    let mut files = vec![dir.join("Cargo.toml"), dir.join("Cargo.lock")];
    files.extend(paths::files_under(&dir.join("src"))?);
    files.extend(paths::files_under(&root.join("agent/ledger/src"))?);

    let mut hash = Sha256::new();
    for file in files.iter().filter(|file| !file.ends_with("tests.rs")) {
        let contents = paths::read(file)?;
        let name = file.strip_prefix(root)?.display();
        hash.update(format!("{name}\0{}\0", contents.len()));
        hash.update(contents);
    }
    Ok(format!("{:x}", hash.finalize()))
}

fn check_hash(root: &Path) -> Result<()> {
    let committed = fs::read_to_string(root.join(HASH))
        .with_context(|| format!("cannot read {HASH}: run `cargo xtask ebpf`"))?;
    ensure!(
        committed.trim() == source_hash(root)?,
        "{OBJECT} is older than its source: run `cargo xtask ebpf` and commit agent/bpf"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_committed_object_is_built_from_this_source() {
        check_hash(&paths::root()).unwrap();
    }

    #[test]
    fn any_source_but_a_test_makes_the_hash_stale() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path();
        let sources = [
            "agent-ebpf/Cargo.toml",
            "agent-ebpf/Cargo.lock",
            "agent-ebpf/src/hooks/sched.rs",
            "agent/ledger/src/lib.rs",
        ];
        for source in sources {
            paths::write(&root.join(source), "old").unwrap();
        }
        for source in sources {
            paths::write(&root.join(HASH), source_hash(root).unwrap()).unwrap();
            paths::write(&root.join("agent/ledger/src/tests.rs"), source).unwrap();
            check_hash(root).unwrap();
            paths::write(&root.join(source), "new").unwrap();
            assert!(check_hash(root).is_err(), "{source} is not in the hash");
        }
    }
}
