//! The parts of the Rust toolchain that a default install leaves out.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::apt;
use crate::paths;
use crate::process::{Run, cargo, command};

/// bpf-linker reads rustc's bitcode, so its LLVM must be no older than rustc's.
const LLVM: &str = "22";
const BPF_LINKER: &str = "0.13.0";

/// Installs bpf-linker into the cache, unless one is on `PATH`.
pub fn bpf_linker() -> Result<()> {
    if command("bpf-linker").arg("--version").succeeds() {
        return Ok(());
    }
    apt::install(&[
        &format!("llvm-{LLVM}-dev"),
        &format!("libpolly-{LLVM}-dev"),
        "libzstd-dev",
    ])
    .context("cannot build bpf-linker; one that is already on PATH would be used as it is")?;
    let mut path = std::ffi::OsString::from(format!("/usr/lib/llvm-{LLVM}/bin:"));
    path.push(paths::search_path());
    cargo(["install", "bpf-linker", "--version", BPF_LINKER, "--force"])
        .args(["--locked", "--no-default-features"])
        .arg(format!("--features=llvm-{LLVM}"))
        .arg("--root")
        .arg(paths::cache())
        .env("PATH", path)
        .env_remove("CARGO_TARGET_DIR")
        .run()
}

/// An `llvm-strip`; binutils' `strip` does not know BPF objects.
pub fn llvm_strip() -> Result<PathBuf> {
    let find =
        || paths::which(&format!("llvm-strip-{LLVM}")).or_else(|| paths::which("llvm-strip"));
    if find().is_none() {
        apt::install(&[&format!("llvm-{LLVM}")])?;
    }
    find().context("llvm-strip is not on PATH")
}

/// Lets a stable Cargo take `-Zbuild-std`, and returns the source that it will build.
pub fn allow_build_std(cargo: &mut Command) -> Result<PathBuf> {
    let library = rust_src()?;
    // Cargo's only way to take the source from outside the sysroot.
    cargo
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", &library);
    Ok(library)
}

/// The standard library's source for this very compiler: from rustup, or else conda-forge.
fn rust_src() -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let sysroot = command("rustc").arg("--print=sysroot").read()?;
    let in_sysroot = Path::new(sysroot.trim()).join(LIBRARY);
    if in_sysroot.is_dir() {
        return Ok(in_sysroot);
    }
    let version = command("rustc").arg("--version").read()?;
    let version = version.split(' ').nth(1).context("rustc has no version")?;
    let prefix = paths::cache().join(format!("rust-src-{version}"));
    if prefix.join(LIBRARY).is_dir() {
        return Ok(prefix.join(LIBRARY));
    }
    eprintln!("installing rust-src {version}");
    if rustup(&["component", "add", "rust-src"]) && in_sysroot.is_dir() {
        return Ok(in_sysroot);
    }
    let conda = ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(paths::which)
        .context(
            "rust-src is missing and `rustup component add rust-src` failed: \
             fix that, or install micromamba so that it can come from conda-forge",
        )?;
    command(conda)
        .args(["create", "--yes", "--quiet", "--no-deps"])
        .args(["--override-channels", "--channel=conda-forge", "--prefix"])
        .arg(&prefix)
        .arg(format!("rust-src={version}"))
        .run()?;
    let library = prefix.join(LIBRARY);
    ensure!(library.is_dir(), "{} is missing", library.display());
    Ok(library)
}

/// Makes sure of rustfmt and clippy.
pub fn linters() -> Result<()> {
    for (subcommand, component) in [("fmt", "rustfmt"), ("clippy", "clippy")] {
        ensure!(
            cargo([subcommand, "--version"]).succeeds() || rustup(&["component", "add", component]),
            "{component} is missing and `rustup component add {component}` failed"
        );
    }
    Ok(())
}

fn rustup(args: &[&str]) -> bool {
    command("rustup").args(args).succeeds()
}

/// Whether the standard library for `target` is installed, or rustup can install it.
pub fn has_std_for(target: &str) -> Result<bool> {
    let dir = command("rustc")
        .args(["--print=target-libdir", "--target", target])
        .read()?;
    Ok(Path::new(dir.trim()).is_dir() || rustup(&["target", "add", target]))
}
