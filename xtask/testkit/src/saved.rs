//! The files in `agent/tests/saved`, and `pagestall report` on any saved file.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::files::files_in;
use crate::{env, process};

fn directory() -> PathBuf {
    env::root().join("agent/tests/saved")
}

/// The saved file of a scene such as `waits/quota`.
pub fn file(scene: &str) -> PathBuf {
    directory().join(format!("{scene}.pagestall"))
}

/// A daemon's record, in which "engine" thrashes for a while and later "api" is blocked on its log.
/// It and what was first read from it are never made again.
pub fn record() -> PathBuf {
    directory().join("released/folder-1")
}

/// Every saved file but those of [`record`].
pub fn all() -> Vec<PathBuf> {
    let folders = files_in(&directory());
    let mut files = Vec::from_iter(folders.iter().flat_map(|it| files_in(it)));
    files.retain(|file| file.extension().is_some_and(|it| it == "pagestall"));
    assert!(!files.is_empty(), "no saved file in {:?}", directory());
    files
}

/// `pagestall report FILE`.
pub fn report(file: &Path) -> Command {
    let mut command = env::pagestall();
    command.arg("report").arg(file);
    command
}

#[track_caller]
pub fn shown(file: &Path, format: &str) -> String {
    process::run(report(file).args(["--format", format]))
        .expect_code(0)
        .stdout
}
