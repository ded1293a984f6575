//! Chooses where an async read runs: on its tokio worker's ring, or else on the blocking pool.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::{JoinError, JoinHandle};

use super::driver::Driver;
use super::pool::{Job, Pool};
use super::ring::Ring;
use super::{Chunk, Error, Result, pread};

pub struct Lanes {
    runtime: Handle,
    /// `None` where io_uring is refused.
    first: Option<Driver>,
    /// Each is set up by its first read, and is `None` if that failed.
    others: Vec<OnceLock<Option<Driver>>>,
    window: Pool,
    depth: usize,
    turned: Arc<Notify>,
}

impl Lanes {
    pub fn new(ring: Option<Ring>, window: &Pool, depth: usize) -> Result<Self> {
        let outside = |error| Error::system("drive io_uring from tokio")(io::Error::other(error));
        let (runtime, turned) = (
            Handle::try_current().map_err(outside)?,
            Arc::<Notify>::default(),
        );
        let first = ring.map(|ring| Driver::spawn(ring, &runtime, turned.clone()));
        let workers = runtime.metrics().num_workers();
        Ok(Self {
            first: first.transpose()?,
            others: Vec::from_iter((1..workers).map(|_| OnceLock::new())),
            window: window.clone(),
            runtime,
            depth,
            turned,
        })
    }

    fn own(&self) -> Option<&Driver> {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Relaxed));
        let first = self.first.as_ref()?;
        let other = self
            .others
            .get(NUMBER.with(|it| it % (self.others.len() + 1)));
        let other = other.and_then(|it| it.get_or_init(|| self.another()).as_ref());
        Some(other.unwrap_or(first))
    }

    fn another(&self) -> Option<Driver> {
        let ring = Ring::for_window(self.depth, &self.window);
        let driver = ring.and_then(|ring| Driver::spawn(ring, &self.runtime, self.turned.clone()));
        let fallbacks = &self.window.planner.fallbacks;
        let say = |error: &Error| fallbacks.add(&format!("some workers share a ring ({error})"));
        driver.inspect_err(say).ok()
    }

    /// The job starts at once, and goes on whether or not its future is polled.
    pub fn start(&self, job: Job) -> impl Future<Output = Result<Chunk>> + use<> {
        let started = match self.own() {
            Some(driver) => Ok(driver.start(job)),
            None => Err(self.runtime.spawn_blocking(|| pread::read(job))),
        };
        async {
            match started {
                Ok(pending) => pending.await,
                Err(task) => task.await.map_err(task_failed)?,
            }
        }
    }

    /// Runs the part of a read that waits for its turn. The runtime polls it even while the read's
    /// caller does not, so its place in a queue and what it is granted hold nobody up.
    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Task<T> {
        Task(self.runtime.spawn(work))
    }

    pub fn has_rings(&self) -> bool {
        self.first.is_some()
    }

    /// Ready after the first turn of any ring that follows this call.
    pub fn next_turn(&self) -> impl Future<Output = ()> {
        self.turned.notified()
    }
}

/// Dropping it cancels the task.
pub struct Task<T>(JoinHandle<Result<T>>);

impl<T> Task<T> {
    pub async fn finish(mut self) -> Result<T> {
        (&mut self.0).await.map_err(task_failed)?
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub fn task_failed(error: JoinError) -> Error {
    Error::system("run a read task")(match error.is_cancelled() {
        true => io::Error::other("its runtime has shut down"),
        false => io::Error::other(error),
    })
}
