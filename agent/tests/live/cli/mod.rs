//! `attribute` and `doctor` as a user meets them: statuses, signals, streams and messages.

mod command;
mod doctor;
mod errors;
mod large;
mod output;
mod save;
mod targets;
mod top;
mod window;

use std::os::unix::process::CommandExt;
use std::process::Command;

use pagestall_testkit::env;
use tempfile::TempDir;

const NOBODY: u32 = 65534;

/// The binary as a user without privileges runs it, from a directory that they can reach.
fn unprivileged() -> (Command, TempDir) {
    let directory = open_directory();
    let copy = directory.path().join("pagestall");
    std::fs::copy(env::binary(), &copy).unwrap();
    let mut command = Command::new(copy);
    command
        .uid(NOBODY)
        .gid(NOBODY)
        .current_dir(directory.path());
    (command, directory)
}

/// A directory that anybody may write to.
fn open_directory() -> TempDir {
    let directory = TempDir::new().unwrap();
    let open = std::os::unix::fs::PermissionsExt::from_mode(0o777);
    std::fs::set_permissions(directory.path(), open).unwrap();
    directory
}
