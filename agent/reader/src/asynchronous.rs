//! The reader for tokio tasks.

use std::sync::Arc;

use super::arena::{Arena, Lease};
use super::budget::Budget;
use super::lanes::Lanes;
use super::plan::Plan;
use super::pool::Pool;
use super::ring::Ring;
use super::{Chunk, Error, Method, Options, Request, Result, Source};

/// io_uring for plain tokio: no blocked worker, no blocking pool and no thread of its own.
///
/// Make one for a runtime, and clone it. Each worker gets a ring, with a task that submits the
/// reads of other tasks in batches and learns of completions through the runtime's epoll.
///
/// [`Options::window`] is a hard limit on the bytes in flight, over all rings. Further reads wait
/// their turn without memory, and one that is larger than the limit runs alone.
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
    pub lanes: Lanes,
    pub in_flight: Budget,
    /// Reads that wait for memory queue on this lock, so that small ones cannot starve a large one.
    line: tokio::sync::Mutex<()>,
}

impl AsyncReader {
    /// Sets up the window and the first ring, on the current runtime.
    ///
    /// # Errors
    ///
    /// As [`Reader::new`](super::Reader::new), and outside a runtime.
    ///
    /// # Panics
    ///
    /// If the runtime was built without I/O.
    pub fn new(options: &Options) -> Result<Self> {
        Self::set_up(options, false)
    }

    /// As [`new`](Self::new), but where io_uring is refused, as in many containers, it reads with
    /// `pread` on the blocking pool, and says so in [`fallbacks`](Self::fallbacks).
    pub fn or_pread(options: &Options) -> Result<Self> {
        Self::set_up(options, true)
    }

    fn set_up(options: &Options, or_pread: bool) -> Result<Self> {
        options.check(Method::UringTokio)?;
        let direct = !options.buffered;
        let window = Pool::new(Arena::new(options.window, direct)?, direct, options);
        let ring = match Ring::for_window(options.depth, &window) {
            Ok(mut ring) => {
                // Register now, so that no task's first read pays for it.
                ring.register();
                Some(ring)
            }
            Err(Error::UringUnavailable(cause)) if or_pread => {
                let how = if direct { "direct pread" } else { "pread" };
                window.planner.fallbacks.add(&format!(
                    "no io_uring ({cause}): read with {how} on the blocking pool \
                     (check kernel.io_uring_disabled and the seccomp profile)"
                ));
                None
            }
            Err(error) => return Err(error),
        };
        Self::with(window, ring, options.depth)
    }

    pub(super) fn with(window: Pool, ring: Option<Ring>, depth: usize) -> Result<Self> {
        Ok(Self(Arc::new(Inner {
            lanes: Lanes::new(ring, &window, depth)?,
            in_flight: Budget::new(window.arena.len()),
            window,
            line: tokio::sync::Mutex::new(()),
        })))
    }

    /// Reads one request, first waiting for room in the window.
    ///
    /// The future may be dropped at any point. The first direct read of a source opens a second
    /// descriptor, which blocks as briefly as [`Source::open`].
    pub async fn read(&self, source: &Source, request: Request) -> Result<Chunk> {
        let Inner { window, lanes, .. } = &*self.0;
        let plan = window.planner.plan(source, request)?;
        let pending = {
            let _first_in_line = self.0.line.lock().await;
            let lease = self.room(&plan).await?;
            let mut job = window.job(source, plan, lease);
            job.grant = Some(self.0.in_flight.take(job.plan.len).await);
            lanes.start(job)
        };
        pending.await
    }

    /// As [`Reader::fallbacks`](super::Reader::fallbacks).
    pub fn fallbacks(&self) -> Vec<String> {
        self.0.window.planner.fallbacks.list()
    }

    async fn room(&self, plan: &Plan) -> Result<Lease> {
        let Inner { window, lanes, .. } = &*self.0;
        let mut stuck = false;
        loop {
            let turn = lanes.next_turn();
            if let Some(lease) = window.lease(plan, stuck)? {
                return Ok(lease);
            }
            stuck = lanes.is_idle();
            if stuck {
                // Tasks whose reads have just finished may be about to drop their chunks.
                tokio::task::yield_now().await;
            } else {
                turn.await;
            }
        }
    }
}
