//! Ways of using memory that go wrong.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use memmap2::{Advice, MmapMut, UncheckedAdvice};
use serde_json::{Value, json};

use crate::run::Run;
use crate::sys::{self, Mapped, Random, compute_for};

const MIB: usize = 1 << 20;

/// Touch a byte in each 2 MiB of an arena, compute for a millisecond, and give the arena back
#[derive(clap::Args)]
pub struct Arena {
    #[arg(long)]
    huge: bool,
}

impl Arena {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let mut arena = MmapMut::map_anon(64 * MIB)?;
        arena.advise(if self.huge {
            Advice::HugePage
        } else {
            Advice::NoHugePage
        })?;
        run.start()?;
        let mut rounds = 0;
        for _ in run.rounds(None) {
            arena.iter_mut().step_by(2 * MIB).for_each(|byte| *byte = 1);
            compute_for(Duration::from_millis(1));
            // SAFETY: nothing in it is read again.
            unsafe { arena.unchecked_advise(UncheckedAdvice::DontNeed) }?;
            rounds += 1;
        }
        Ok(json!({"rounds": rounds}))
    }
}

/// Change every page of a heap, again and again
#[derive(clap::Args)]
pub struct Rewrite {
    /// Each time while a forked child holds on to the old pages
    #[arg(long)]
    fork: bool,
}

impl Rewrite {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let mut heap = sys::small_pages(64 * MIB)?;
        heap.fill(1);
        run.start()?;
        let mut rounds = 0;
        for round in run.rounds(None) {
            // SAFETY: the child only sleeps until it is killed.
            let child = self.fork.then(|| unsafe {
                let child = libc::fork();
                if child == 0 {
                    libc::sleep(10);
                    libc::_exit(0);
                }
                child
            });
            ensure!(child != Some(-1), "cannot fork");
            heap.iter_mut()
                .step_by(sys::page())
                .for_each(|byte| *byte = round as u8);
            if let Some(child) = child {
                // SAFETY: it is our own, and has not been waited for.
                unsafe {
                    libc::kill(child, libc::SIGKILL);
                    libc::waitpid(child, std::ptr::null_mut(), 0);
                }
            }
            rounds += 1;
        }
        Ok(json!({"rounds": rounds}))
    }
}

/// Take 64 KiB more memory each millisecond, and keep it
#[derive(clap::Args)]
pub struct Grow {}

impl Grow {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let mut heap = sys::small_pages(512 * MIB)?;
        run.start()?;
        let mut rounds = 0;
        for (piece, _) in heap.chunks_mut(64 << 10).zip(run.rounds(None)) {
            piece
                .iter_mut()
                .step_by(sys::page())
                .for_each(|byte| *byte = 1);
            sleep(Duration::from_millis(1));
            rounds += 1;
        }
        Ok(json!({"rounds": rounds}))
    }
}

/// Look up a few pages that are spread over a mapped file, at random
#[derive(clap::Args)]
pub struct Lookups {
    file: PathBuf,
    /// How much of it is ever wanted
    #[arg(long)]
    mib: usize,
}

impl Lookups {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let (file, mut random) = (Mapped::new(&self.file, Advice::Normal)?, Random::new(1));
        let wanted = self.mib * MIB / sys::page();
        run.start()?;
        let rounds = run
            .rounds(None)
            .map(|_| file.touch(random.below(wanted) * file.pages() / wanted));
        Ok(json!({"rounds": rounds.count()}))
    }
}
