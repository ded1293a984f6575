//! Threads that queue for the kernel's sleeping locks.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use memmap2::MmapOptions;
use rustix::fs::{MemfdFlags, memfd_create};
use serde_json::{Value, json};

use crate::run::{Run, on_threads};
use crate::sys::{self, MIB};

/// Have threads called "mapper" map, fill and unmap memory, all under the address space's lock
#[derive(clap::Args)]
pub struct MapLock {
    #[arg(long, default_value_t = 4)]
    threads: usize,
    #[arg(long, default_value_t = 16)]
    mib: usize,
}

impl MapLock {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        run.start()?;
        let mappings = on_threads("mapper", self.threads, |_| {
            run.rounds(None).try_fold(0, |mappings, _| {
                let mut options = MmapOptions::new();
                options.len(self.mib * MIB).populate().map_anon()?;
                Ok(mappings + 1)
            })
        })?;
        Ok(json!({"mappings": mappings}))
    }
}

/// Have threads called "writer" overwrite the start of one file, all under its inode's lock
#[derive(clap::Args)]
pub struct InodeLock {
    #[arg(long, default_value_t = 4)]
    threads: usize,
}

impl InodeLock {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        // In memory: on a disk the writers would also wait for the journal now and then.
        let file = File::from(memfd_create("shared", MemfdFlags::CLOEXEC)?);
        let block = sys::buffer(8 * MIB)?;
        file.write_all_at(&block, 0)?;
        run.start()?;
        let writes = on_threads("writer", self.threads, |_| {
            run.rounds(None).try_fold(0, |writes, _| {
                file.write_all_at(&block, 0)?;
                Ok(writes + 1)
            })
        })?;
        Ok(json!({"writes": writes}))
    }
}
