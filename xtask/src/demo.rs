//! `cargo xtask demo`: makes a scan collapse, diagnoses it, and follows the advice.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use pagestall_testkit::cgroup::{Cgroup, inside};
use serde_json::Value;

use crate::process::{Run, as_root, cargo, command, is_root};
use crate::scratch::Scratch;
use crate::{build, paths};

const FILE: &str = "table.bin";
const FILE_MIB: usize = 256;
const LIMIT_MIB: u64 = 24;
const SCAN: &str = "read --reader mmap --threads 32 --repeat 3 table.bin";

#[derive(clap::Args)]
pub struct Args {
    /// Show this pagestall instead of a release build of the checkout
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let mut release = cargo(["build", "--release", "--locked", "--package", build::AGENT]);
    let agent = match &args.binary {
        Some(path) => std::path::absolute(path)?,
        None => build::executables(&mut release)?.get(build::AGENT)?,
    };
    if !is_root() {
        // Built as the user, shown as root.
        let mut again = command(std::env::current_exe()?);
        again.env("CARGO_TARGET_DIR", paths::target());
        return as_root(again.args(["demo", "--binary"]).arg(agent))?.run();
    }
    let scratch = Scratch::under(&paths::target())?;
    let data = scratch.path().join(FILE);
    write_cold(&data).with_context(|| format!("cannot write {}", data.display()))?;
    let limit = Cgroup::memory(Some(LIMIT_MIB));
    let pagestall = |words: &str| {
        let mut pagestall = command(&agent);
        pagestall.args(words.split(' ')).current_dir(scratch.path());
        // Or the scan would be run as the user, who may not join the cgroup.
        pagestall.env_remove("SUDO_UID");
        pagestall
    };
    let scan = || {
        let mut scan = inside(limit.directory(), &pagestall(SCAN));
        scan.current_dir(scratch.path());
        scan
    };

    eprintln!(
        "\n==> The collapse: {FILE_MIB} MiB scanned through mmap, under a limit of {LIMIT_MIB} MiB"
    );
    eprintln!("$ pagestall {SCAN}");
    scan().run()?;

    eprintln!("\n==> The verdict, and the number");
    eprintln!("$ sudo pagestall attribute --save slow.pagestall -- pagestall {SCAN}\n");
    let (mut attribute, watched) = (pagestall("attribute --save slow.pagestall --"), scan());
    attribute
        .arg(watched.get_program())
        .args(watched.get_args())
        .run()?;

    let report: Value = serde_json::from_str(&pagestall("report slow.pagestall -f json").read()?)?;
    let advised = report["memory_curves"][0]["advised_bytes"].as_u64();
    let advised = advised.context("the report advises no size")?;
    eprintln!(
        "\n==> The proof: the same scan under the advised limit, {} MiB",
        advised >> 20
    );
    eprintln!("$ pagestall {SCAN}");
    limit.limit_memory(advised);
    scan().run()?;

    eprintln!("\n==> And the other choices, on stand-in data");
    eprintln!("$ sudo pagestall ab --like slow.pagestall\n");
    pagestall("ab --like slow.pagestall").run()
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
