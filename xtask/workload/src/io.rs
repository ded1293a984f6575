//! Reads and writes by system call.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use io_uring::{IoUring, opcode, types};
use serde_json::{Value, json};

use crate::run::Run;
use crate::sys::{self, MIB};

/// Stream through a file or a device, one block at a time
#[derive(clap::Args)]
pub struct Read {
    file: PathBuf,
    #[arg(long, default_value_t = 1024)]
    block_kib: usize,
    #[arg(long)]
    passes: Option<u64>,
    /// Read only this much of the start
    #[arg(long)]
    mib: Option<usize>,
    /// Bypass the page cache
    #[arg(long)]
    direct: bool,
    /// Have the kernel read only what is asked for
    #[arg(long)]
    no_readahead: bool,
    /// Read through io_uring
    #[arg(long)]
    ring: bool,
    /// Compute for this long after each block
    #[arg(long, default_value_t = 0)]
    work_micros: u64,
    /// Then sleep for this long
    #[arg(long, default_value_t = 0)]
    pause_ms: u64,
}

impl Read {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let mut file = sys::open(&self.file, self.direct)?;
        if self.no_readahead {
            rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::Random)?;
        }
        let length = file.seek(SeekFrom::End(0))?;
        let length = self.mib.map_or(length, |mib| (mib * MIB) as u64);
        let block = sys::buffer(self.block_kib << 10)?;
        // Leaked, so that it outlives a request that an error leaves in flight.
        let block = Box::leak(Box::new(block));
        let blocks = length.div_ceil(block.len() as u64);
        ensure!(blocks > 0, "{} is empty", self.file.display());
        let mut ring = self.ring.then(|| IoUring::new(2)).transpose()?;
        run.start()?;
        let (mut reads, mut bytes, mut waited) = (0, 0, Duration::ZERO);
        for round in run.rounds(self.passes.map(|passes| passes * blocks)) {
            let offset = round % blocks * block.len() as u64;
            let start = Instant::now();
            bytes += match &mut ring {
                Some(ring) => read_by_ring(ring, &file, block, offset)?,
                None => file.read_at(block, offset)?,
            };
            waited += start.elapsed();
            reads += 1;
            sys::compute_for(Duration::from_micros(self.work_micros));
            std::thread::sleep(Duration::from_millis(self.pause_ms));
        }
        Ok(json!({"reads": reads, "bytes": bytes, "read_seconds": waited.as_secs_f64()}))
    }
}

fn read_by_ring(ring: &mut IoUring, file: &File, block: &mut [u8], offset: u64) -> Result<usize> {
    let fd = types::Fd(file.as_raw_fd());
    let read = opcode::Read::new(fd, block.as_mut_ptr(), block.len().try_into()?);
    // SAFETY: the block is never freed, and is not looked at before the completion.
    unsafe { ring.submission().push(&read.offset(offset).build()) }?;
    ring.submit_and_wait(1)?;
    let result = ring.completion().next().context("no completion")?.result();
    Ok(usize::try_from(result).map_err(|_| std::io::Error::from_raw_os_error(-result))?)
}

/// Write a new file from start to end
#[derive(clap::Args)]
pub struct Write {
    file: PathBuf,
    #[arg(long)]
    mib: u64,
    /// Bypass the page cache
    #[arg(long)]
    direct: bool,
    /// End with fsync
    #[arg(long)]
    sync: bool,
}

impl Write {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let mut options = File::options();
        options.write(true).create(true).truncate(true);
        options.custom_flags(if self.direct { libc::O_DIRECT } else { 0 });
        let file = options.open(&self.file)?;
        let block = sys::buffer(MIB)?;
        run.start()?;
        let mut bytes = 0;
        for _ in run.rounds(Some(self.mib)) {
            file.write_all_at(&block, bytes)?;
            bytes += MIB as u64;
        }
        if self.sync {
            file.sync_all()?;
        }
        Ok(json!({"bytes": bytes}))
    }
}
