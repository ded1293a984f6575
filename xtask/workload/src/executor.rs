//! A tokio service that reads from disk, rightly or wrongly. Its threads keep their default names.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use crate::run::Run;
use crate::sys::{self, Random};
use crate::truth;

/// Make direct reads from async tasks
#[derive(clap::Args)]
pub struct Executor {
    file: PathBuf,
    #[arg(long, default_value_t = 2)]
    workers: usize,
    #[arg(long, default_value_t = 8)]
    tasks: usize,
    #[arg(long, default_value_t = 1024)]
    block_kib: usize,
    /// Each task's pause between reads; with none, the workers never run out of work
    #[arg(long, default_value_t = 0)]
    pause_ms: u64,
    /// Pause for as long as each read took, so that reads are half of a task's time on any disk
    #[arg(long, conflicts_with = "pause_ms")]
    half_time: bool,
    /// Read on the blocking pool, as one should, instead of on the workers
    #[arg(long)]
    spawn_blocking: bool,
}

struct Service {
    options: Executor,
    file: File,
    over: AtomicBool,
}

impl Executor {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(self.workers)
            .on_thread_stop(|| _ = truth::note_this_thread())
            .enable_all()
            .build()?;
        let service = Arc::new(Service {
            file: sys::open(&self.file, true)?,
            options: self,
            over: AtomicBool::new(false),
        });
        run.start()?;
        let spawn = |task| runtime.spawn(Arc::clone(&service).serve(task));
        let tasks: Vec<_> = (0..service.options.tasks).map(spawn).collect();
        run.sleep_to_the_end();
        service.over.store(true, Ordering::Relaxed);
        let mut reads = 0;
        for task in tasks {
            reads += runtime.block_on(task)??;
        }
        Ok(json!({"reads": reads}))
    }
}

impl Service {
    async fn serve(self: Arc<Self>, task: usize) -> Result<u64> {
        let mut block = sys::buffer(self.options.block_kib << 10)?;
        let blocks = self.file.metadata()?.len() as usize / block.len();
        let mut random = Random::new(task);
        let mut reads = 0;
        while !self.over.load(Ordering::Relaxed) {
            let offset = (random.below(blocks) * block.len()) as u64;
            let service = Arc::clone(&self);
            let read = move || {
                let outcome = service.file.read_exact_at(&mut block, offset);
                outcome.map(|()| block)
            };
            let began = Instant::now();
            block = if self.options.spawn_blocking {
                tokio::task::spawn_blocking(read).await??
            } else {
                read()?
            };
            reads += 1;
            match self.options.pause_ms {
                0 if self.options.half_time => tokio::time::sleep(began.elapsed()).await,
                0 => tokio::task::yield_now().await,
                pause => tokio::time::sleep(Duration::from_millis(pause)).await,
            }
        }
        Ok(reads)
    }
}
