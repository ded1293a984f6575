//! The two async methods behind the blocking interface: a runtime, and a task for each request.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::lanes::task_failed;
use super::plan::Plan;
use super::pool::{Job, Pool};
use super::ring::Ring;
use super::tokio_fs::Files;
use super::{AsyncReader, Backend, Chunk, Error, Requests, Result, Source};

/// The runtime is run once new tasks want this many bytes. Until then they wait for a turn that is
/// needed anyway, so that their reads are submitted together.
const WORTH_A_TURN: usize = 512 << 10;

enum Way {
    Uring(AsyncReader),
    TokioFs(Arc<Files>),
}

impl Way {
    fn spawn(&self, job: Job) -> JoinHandle<Result<Chunk>> {
        match self {
            Self::Uring(reader) => {
                let reader = reader.clone();
                tokio::spawn(async move { reader.0.lanes.start(job).await })
            }
            Self::TokioFs(files) => {
                let files = files.clone();
                tokio::spawn(async move { files.read(job).await })
            }
        }
    }
}

pub struct Tasks {
    way: Way,
    window: Pool,
    depth: usize,
    held: Option<Plan>,
    running: VecDeque<JoinHandle<Result<Chunk>>>,
    bytes_unstarted: usize,
    runtime: Runtime,
}

impl Tasks {
    pub fn uring(window: Pool, depth: usize) -> Result<Self> {
        let ring = Ring::for_window(depth, &window)?;
        Self::new(window.clone(), depth, || {
            AsyncReader::with(window, Some(ring), depth).map(Way::Uring)
        })
    }

    pub fn tokio_fs(window: Pool, depth: usize) -> Result<Self> {
        Self::new(window, depth, || Ok(Way::TokioFs(Arc::default())))
    }

    fn new(window: Pool, depth: usize, set_up: impl FnOnce() -> Result<Way>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()
            .map_err(Error::system("start a tokio runtime"))?;
        let way = {
            let _context = runtime.enter();
            set_up()?
        };
        Ok(Self {
            way,
            window,
            depth,
            held: None,
            running: VecDeque::new(),
            bytes_unstarted: 0,
            runtime,
        })
    }
}

impl Backend for Tasks {
    fn next(&mut self, source: &Source, requests: Requests) -> Result<Option<Chunk>> {
        self.runtime.block_on(async {
            while self.running.len() < self.depth {
                let stuck = self.running.is_empty();
                let Some(job) = self.window.admit(&mut self.held, source, requests, stuck)? else {
                    break;
                };
                self.bytes_unstarted += job.plan.len;
                self.running.push_back(self.way.spawn(job));
            }
            let Some(oldest) = self.running.pop_front() else {
                return Ok(None);
            };
            if !oldest.is_finished() {
                self.bytes_unstarted = 0;
            } else if self.bytes_unstarted >= WORTH_A_TURN {
                self.bytes_unstarted = 0;
                tokio::task::yield_now().await;
            }
            oldest.await.map_err(task_failed)?.map(Some)
        })
    }

    fn reset(&mut self) {
        self.held = None;
        // Waiting for the tasks to end returns their memory to the window.
        for task in self.running.drain(..) {
            drop(self.runtime.block_on(task));
        }
    }
}
