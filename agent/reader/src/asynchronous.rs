use std::sync::Arc;

use super::{
    Chunk, Method, Options, Request, Result, Source,
    arena::{Arena, Lease},
    driver::Driver,
    plan::Plan,
    pool::Pool,
    ring::Ring,
};

/// io_uring for plain tokio: no blocked worker, no blocking pool and no thread of its own.
///
/// Clones share one ring and one window. A task on the runtime submits the reads that all other
/// tasks have queued in batches, and learns of completions through the runtime's epoll. Cached
/// reads are copied as it submits them, so for more than one core's worth make several readers.
///
/// ```no_run
/// use pagestall_reader::{AsyncReader, Options, Source};
///
/// # async fn example() -> Result<(), pagestall_reader::Error> {
/// let reader = AsyncReader::new(&Options::default())?;
/// let source = Source::open("pages.db")?;
/// let page = reader.read(&source, (8192..16384).into()).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct AsyncReader(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub window: Pool,
    pub driver: Driver,
    /// Reads that wait for room line up here, so that small ones cannot starve a large one.
    line: tokio::sync::Mutex<()>,
}

impl AsyncReader {
    /// Sets up the window and the ring, and spawns their task on the current runtime.
    ///
    /// # Errors
    ///
    /// As [`Reader::new`](super::Reader::new), and outside a runtime.
    ///
    /// # Panics
    ///
    /// If the runtime was built without I/O.
    pub fn new(options: &Options) -> Result<Self> {
        options.check(Method::UringTokio)?;
        let direct = !options.buffered;
        let arena = Arena::new(options.window, direct)?;
        let window = Pool::new(arena, direct, options);
        let mut ring = Ring::for_window(options.depth, &window)?;
        // Now, rather than in some task's first read.
        ring.register();
        Self::with(window, ring)
    }

    pub(super) fn with(window: Pool, ring: Ring) -> Result<Self> {
        Ok(Self(Arc::new(Inner {
            driver: Driver::spawn(ring)?,
            window,
            line: tokio::sync::Mutex::new(()),
        })))
    }

    /// Reads one request, first waiting for room in the window.
    ///
    /// The future may be dropped at any point. The first direct read of a source opens a second
    /// descriptor, which blocks as briefly as [`Source::open`].
    pub async fn read(&self, source: &Source, request: Request) -> Result<Chunk> {
        let Inner { window, driver, .. } = &*self.0;
        let plan = window.planner.plan(source, request)?;
        let pending = {
            let _first_in_line = self.0.line.lock().await;
            let lease = self.room(&plan).await?;
            driver.start(window.job(source, plan, lease))
        };
        pending.await
    }

    /// As [`Reader::fallbacks`](super::Reader::fallbacks).
    pub fn fallbacks(&self) -> Vec<String> {
        self.0.window.planner.fallbacks.list()
    }

    async fn room(&self, plan: &Plan) -> Result<Lease> {
        let Inner { window, driver, .. } = &*self.0;
        let mut stuck = false;
        loop {
            let turn = driver.next_turn();
            if let Some(lease) = window.lease(plan, stuck)? {
                return Ok(lease);
            }
            stuck = driver.is_idle();
            if stuck {
                // Tasks whose reads have just finished may be about to drop their chunks.
                tokio::task::yield_now().await;
            } else {
                turn.await;
            }
        }
    }
}
