//! A first look: the diagnosis of a stalled scan, then the trial of its remedy.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Run, as_root, cargo, command};
use crate::scratch::Scratch;
use crate::{build, paths};

const FILE: &str = "table.bin";
const FILE_MIB: usize = 1024;

pub fn run() -> Result<()> {
    let mut release = cargo(["build", "--release", "--locked", "--package", build::AGENT]);
    let agent = build::executables(&mut release)?.get(build::AGENT)?;
    let scratch = Scratch::under(&paths::target())?;
    let data = scratch.path().join(FILE);
    write_cold(&data).with_context(|| format!("cannot write {}", data.display()))?;

    eprintln!("\n==> Why is a scan of a cold file through mmap slow?");
    let mut attribute = command(&agent);
    attribute.args(["attribute", "--"]).arg(&agent).args([
        "read",
        "--reader",
        "mmap",
        "--threads",
        "8",
        FILE,
    ]);
    show_and_run(attribute.current_dir(scratch.path()), &agent)?;
    fs::remove_file(data)?;

    eprintln!("\n==> Would io_uring with O_DIRECT do better on this machine?");
    show_and_run(
        command(&agent).arg("ab").current_dir(scratch.path()),
        &agent,
    )
}

/// Prints the command as a user would type it, and runs it with the privileges that probes need.
fn show_and_run(command: &Command, agent: &Path) -> Result<()> {
    let words = command.get_args().map(|word| {
        if word == agent {
            build::AGENT.into()
        } else {
            word.to_string_lossy()
        }
    });
    let words: Vec<_> = words.collect();
    eprintln!("$ sudo {} {}\n", build::AGENT, words.join(" "));
    as_root(command)?.run()
}

/// Writes a file, and leaves none of it in the page cache.
fn write_cold(path: &Path) -> io::Result<()> {
    // Noise, so that a file system that compresses still has to read it all.
    let mut chunk = vec![0; 1 << 20];
    io::Read::read_exact(&mut File::open("/dev/urandom")?, &mut chunk)?;
    let mut file = File::create(path)?;
    for _ in 0..FILE_MIB {
        file.write_all(&chunk)?;
    }
    file.sync_all()?;
    // SAFETY: the descriptor is open, and the call touches no memory of ours.
    match unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) } {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno)),
    }
}
