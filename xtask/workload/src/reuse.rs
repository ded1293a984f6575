//! Reads of one file that come back to its blocks in a known pattern.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use memmap2::Advice;
use serde_json::{Value, json};

use crate::run::{Run, on_threads};
use crate::sys::{self, Mapped, Random};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Pattern {
    Uniform,
    /// With an exponent of one, and the hot blocks spread over the file
    Zipf,
    Loop,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum How {
    Pread,
    /// With POSIX_FADV_RANDOM
    PreadRandom,
    Mmap,
    /// With MADV_RANDOM
    MmapRandom,
}

/// Read blocks until so many are done, or so much has come from the disk
#[derive(clap::Args)]
pub struct Reuse {
    pattern: Pattern,
    how: How,
    file: PathBuf,
    #[arg(long, default_value_t = 16)]
    block_kib: usize,
    #[arg(long, default_value_t = 1)]
    threads: usize,
    #[arg(long, default_value_t = u64::MAX)]
    blocks: u64,
    #[arg(long, default_value_t = u64::MAX >> 20)]
    disk_mib: u64,
    #[arg(long, default_value_t = 0)]
    seed: usize,
}

fn bytes_from_disk() -> Result<u64> {
    let text = std::fs::read_to_string("/proc/self/io")?;
    let line = text.lines().find_map(|it| it.strip_prefix("read_bytes: "));
    Ok(line.context("no I/O accounting")?.parse()?)
}

impl Reuse {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let (file, block) = (sys::open(&self.file, false)?, self.block_kib << 10);
        let advice = match self.how {
            How::MmapRandom => Advice::Random,
            _ => Advice::Normal,
        };
        if self.how == How::PreadRandom {
            rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::Random)?;
        }
        let mapped = Mapped::new(&self.file, advice)?;
        let (pages, count) = (block / sys::page(), file.metadata()?.len() as usize / block);
        let (enough, done) = (
            bytes_from_disk()?.saturating_add(self.disk_mib << 20),
            AtomicU64::new(0),
        );
        run.start()?;
        let rounds = on_threads("reader", self.threads, |thread| {
            let (mut random, mut buffer) = (Random::new(self.seed * 1000 + thread), vec![0; block]);
            let mut own = 0;
            for _ in run.rounds(None) {
                let turn = done.fetch_add(1, Relaxed);
                if turn >= self.blocks || own % 32 == 31 && bytes_from_disk()? >= enough {
                    break;
                }
                let index = match self.pattern {
                    Pattern::Uniform => random.below(count),
                    Pattern::Zipf => {
                        let share = random.below(1 << 30) as f64 / f64::from(1 << 30);
                        (count as f64).powf(share) as usize * 7919 % count
                    }
                    Pattern::Loop => turn as usize % count,
                };
                match self.how {
                    How::Pread | How::PreadRandom => {
                        file.read_exact_at(&mut buffer, (index * block) as u64)?
                    }
                    _ => (0..pages).for_each(|page| mapped.touch(index * pages + page)),
                }
                own += 1;
            }
            Ok(own)
        })?;
        Ok(json!({"rounds": rounds}))
    }
}
