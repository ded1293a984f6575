//! Scans of mapped files, as a query engine makes them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use memmap2::Advice;
use serde_json::{Value, json};

use crate::run::{Run, on_threads};
use crate::sleep;
use crate::sys::{self, Mapped, Random};

/// Pages touched between looks at the clock.
const STEP: usize = 16;

/// Touch every page of mapped files; threads called "scanner" each take a share of every file
#[derive(clap::Args)]
pub struct Scan {
    #[arg(required = true)]
    files: Vec<PathBuf>,
    #[arg(long, default_value_t = 1)]
    threads: usize,
    #[arg(long)]
    passes: Option<u64>,
    #[arg(long, default_value = "normal")]
    advice: Hint,
    /// Touch pages picked at random, as many as a pass would
    #[arg(long)]
    random: bool,
    /// Touch only every Nth page
    #[arg(long, default_value_t = 1)]
    stride: usize,
    /// Drop the files from the cache after each pass
    #[arg(long)]
    chill: bool,
    /// Compute for this long after every 16 pages
    #[arg(long, default_value_t = 0)]
    work_micros: u64,
    /// Also keep this many threads parked
    #[arg(long, default_value_t = 0)]
    parked: usize,
    /// Delete the files once they are mapped
    #[arg(long)]
    delete: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Hint {
    Normal,
    /// No readahead: each cold page is one major fault
    Random,
    Sequential,
}

impl Scan {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let advice = match self.advice {
            Hint::Normal => Advice::Normal,
            Hint::Random => Advice::Random,
            Hint::Sequential => Advice::Sequential,
        };
        let files = self.files.iter().map(|path| Mapped::new(path, advice));
        let files: Vec<_> = files.collect::<Result<_>>()?;
        if self.delete {
            self.files.iter().try_for_each(std::fs::remove_file)?;
        }
        sleep::park(self.parked, None)?;
        run.start()?;
        let pages = on_threads("scanner", self.threads, |thread| {
            self.scan(run, &files, thread)
        })?;
        Ok(json!({"pages": pages, "bytes": pages * sys::page() as u64}))
    }

    fn scan(&self, run: &Run, files: &[Mapped], thread: usize) -> Result<u64> {
        let mut random = Random::new(thread);
        let mut steps = run.rounds(None);
        let mut touched = 0;
        for _ in run.rounds(self.passes) {
            for file in files {
                let edge = |thread| file.pages() * thread / self.threads;
                for page in (edge(thread)..edge(thread + 1)).step_by(self.stride) {
                    file.touch(if self.random {
                        random.below(file.pages())
                    } else {
                        page
                    });
                    touched += 1;
                    if touched % STEP == 0 {
                        sys::compute_for(Duration::from_micros(self.work_micros));
                        if steps.next().is_none() {
                            return Ok(touched as u64);
                        }
                    }
                }
            }
            if self.chill {
                files.iter().try_for_each(Mapped::chill)?;
            }
        }
        Ok(touched as u64)
    }
}
