//! The guest's NVMe drives: sparse files, each known inside by its serial number.

use std::fs::File;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::paths;
use crate::process::{Run, command};

const MIB: u64 = 1 << 20;
const BLOCK: u64 = 4096;
const BAD_FILE_SIZE: u64 = 8 * MIB;

/// Makes the drives in `dir`, and returns the arguments that give them to a QEMU started there.
pub fn create(dir: &Path) -> Result<Vec<String>> {
    let mut args = Vec::new();
    for (name, size) in [
        ("scratch", 6144 * MIB),
        ("swap", 1024 * MIB),
        ("spare0", 256 * MIB),
        ("spare1", 256 * MIB),
        ("btrfs", 128 * MIB),
        ("bad", 32 * MIB),
    ] {
        File::create(dir.join(name))?.set_len(size)?;
        let backing = match name {
            "bad" => failing_drive(dir, name)?,
            _ => format!("file={name}"),
        };
        args.extend([
            "-drive".into(),
            format!("if=none,id={name},format=raw,cache=unsafe,{backing}"),
            "-device".into(),
            format!("nvme,drive={name},serial={name}"),
        ]);
    }
    mkfs(dir).arg("scratch").run()?;
    command("mkfs.btrfs")
        .args(["-q", "btrfs"])
        .current_dir(dir)
        .run()?;
    Ok(args)
}

fn mkfs(dir: &Path) -> Command {
    let mut mkfs = command("mke2fs");
    // Lazy initialisation would write to the drive behind the tests' back.
    mkfs.args(["-q", "-t", "ext4", "-b", &BLOCK.to_string()])
        .args(["-E", "lazy_itable_init=0,lazy_journal_init=0"])
        .current_dir(dir);
    mkfs
}

/// Formats a drive with one file, and has QEMU fail every read of the sector in its middle.
fn failing_drive(dir: &Path, name: &str) -> Result<String> {
    let contents = vec![0xa5; BAD_FILE_SIZE as usize];
    paths::write(&dir.join("bad-tree/file"), contents)?;
    mkfs(dir).args(["-d", "bad-tree", name]).run()?;

    let request = format!("bmap /file {}", BAD_FILE_SIZE / 2 / BLOCK);
    let answer = command("debugfs")
        .args(["-R", &request, name])
        .current_dir(dir)
        .output()
        .context("cannot start debugfs")?;
    let block: u64 = String::from_utf8_lossy(&answer.stdout)
        .trim()
        .parse()
        .with_context(|| format!("debugfs: {}", String::from_utf8_lossy(&answer.stderr)))?;
    let sector = block * BLOCK / 512;
    Ok(format!(
        "file.driver=blkdebug,file.image.filename={name},\
         file.inject-error.0.event=read_aio,file.inject-error.0.sector={sector}"
    ))
}
