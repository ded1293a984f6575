//! Where things are.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

/// The root of the checkout.
pub fn root() -> PathBuf {
    let mut dir = env::var_os("CARGO_MANIFEST_DIR")
        .map_or_else(|| PathBuf::from(env!("CARGO_MANIFEST_DIR")), PathBuf::from);
    dir.pop();
    dir
}

/// Cargo's target directory.
pub fn target() -> PathBuf {
    from_env("CARGO_TARGET_DIR").unwrap_or_else(|| root().join("target"))
}

/// Downloaded tools, which all checkouts share.
pub fn cache() -> PathBuf {
    from_env("XDG_CACHE_HOME")
        .unwrap_or_else(|| home().join(".cache"))
        .join("pagestall")
}

pub fn cargo_home() -> PathBuf {
    from_env("CARGO_HOME").unwrap_or_else(|| home().join(".cargo"))
}

fn home() -> PathBuf {
    env::home_dir().unwrap_or_else(target)
}

/// The path in an environment variable, made absolute so that it holds in any directory.
pub fn from_env(name: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(name)?).ok()
}

/// `PATH`, then the `sbin` directories that Debian hides from users, then our own tools.
pub fn search_path() -> OsString {
    let mut path = env::var_os("PATH").unwrap_or_else(|| "/usr/bin:/bin".into());
    path.push(":/usr/sbin:/sbin:");
    path.push(cache().join("bin"));
    path
}

/// Finds a program on [`search_path`].
pub fn which(program: &str) -> Option<PathBuf> {
    env::split_paths(&search_path())
        .map(|dir| dir.join(program))
        .find(|path| path.is_file())
}

/// Every file under `dir`, sorted.
pub fn files_under(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| format!("cannot list {}", dir.display()))? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            files.extend(files_under(&entry.path())?);
        } else {
            files.push(entry.path());
        }
    }
    files.sort();
    Ok(files)
}

/// Makes `dir` an empty directory.
pub fn fresh_dir(dir: &Path) -> Result<()> {
    match fs::remove_dir_all(dir) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => fs::create_dir_all(dir),
    }
    .with_context(|| format!("cannot empty {}", dir.display()))
}

/// Reads a file, naming it in the error.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Writes a file, making its directory first.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::write(path, contents))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Copies a file with its mode, making the directory first.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    to.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| fs::copy(from, to).map(drop))
        .with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))
}
