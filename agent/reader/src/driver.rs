//! Drives a ring from an ordinary tokio task, with the ring's descriptor under `AsyncFd`.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::budget::Grants;
use super::pool::Job;
use super::ring::{Ring, Ticket};
use super::{Chunk, Error, Result, lock};

struct State {
    ring: Ring,
    /// Why the task has ended.
    stopped: Option<String>,
}

struct Shared {
    state: Mutex<State>,
    /// Tells the task of new jobs, or that it is no longer wanted.
    work: Notify,
    /// Notified after each turn of the task's loop, when the window may have free space again.
    turned: Arc<Notify>,
    closed: AtomicBool,
}

/// The handle to the task. After it is dropped, the task waits for the reads in flight and ends.
pub struct Driver(Arc<Shared>);

impl Driver {
    pub fn spawn(ring: Ring, runtime: &Handle, turned: Arc<Notify>) -> Result<Self> {
        let failed = || Error::system("drive io_uring from tokio");
        let _context = runtime.enter();
        let fd = ring.as_fd().try_clone_to_owned().map_err(failed())?;
        // SAFETY: an `OwnedFd` stays open and the same for as long as the `AsyncFd` owns it.
        let fd = unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) };
        let fd = fd.map_err(|error| failed()(error.into()))?;
        let shared = Arc::new(Shared {
            state: Mutex::new(State {
                ring,
                stopped: None,
            }),
            work: Notify::new(),
            turned,
            closed: AtomicBool::new(false),
        });
        let task = Task {
            shared: shared.clone(),
            wakers: Vec::new(),
            end: "its runtime has shut down".into(),
        };
        runtime.spawn(task.run(fd));
        Ok(Self(shared))
    }

    /// Queues the job. When the task next runs, it submits all queued jobs together.
    pub fn start(&self, mut job: Job) -> Pending {
        let mut state = lock(&self.0.state);
        if state.stopped.is_some() {
            job.grants = Grants::default();
        }
        let ticket = state.ring.start(job);
        drop(state);
        self.0.work.notify_one();
        Pending {
            shared: self.0.clone(),
            ticket: Some(ticket),
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.0.closed.store(true, SeqCst);
        self.0.work.notify_one();
    }
}

struct Task {
    shared: Arc<Shared>,
    wakers: Vec<Waker>,
    end: String,
}

impl Task {
    async fn run(mut self, fd: AsyncFd<OwnedFd>) {
        if let Err(error) = self.turn_until_closed(fd).await {
            self.end = error.to_string();
        }
    }

    async fn turn_until_closed(&mut self, fd: AsyncFd<OwnedFd>) -> io::Result<()> {
        loop {
            let (more, idle) = {
                let ring = &mut lock(&self.shared.state).ring;
                ring.reap();
                ring.submit(false)?;
                // Reads that hit the page cache have already finished.
                ring.reap();
                ring.take_wakers(false, &mut self.wakers);
                (ring.can_submit(), ring.is_idle())
            };
            self.wake();
            if idle && self.shared.closed.load(SeqCst) {
                return Ok(());
            } else if more {
                tokio::task::yield_now().await;
                continue;
            }
            tokio::select! {
                biased;
                () = self.shared.work.notified() => {}
                // Cleared before the next reap, so that no completion is missed.
                ready = fd.readable() => ready?.clear_ready(),
            }
        }
    }

    fn wake(&mut self) {
        self.wakers.drain(..).for_each(Waker::wake);
        self.shared.turned.notify_waiters();
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let mut state = lock(&self.shared.state);
        state.stopped = Some(std::mem::take(&mut self.end));
        state.ring.take_wakers(true, &mut self.wakers);
        state.ring.return_grants();
        drop(state);
        self.wake();
    }
}

/// A job's outcome. It holds only a ticket, so dropping or forgetting it frees nothing too early.
pub struct Pending {
    shared: Arc<Shared>,
    ticket: Option<Ticket>,
}

impl Future for Pending {
    type Output = Result<Chunk>;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let this = self.get_mut();
        let ticket = this.ticket.expect("not polled after completion");
        let mut state = lock(&this.shared.state);
        if let Some(outcome) = state.ring.take(ticket) {
            this.ticket = None;
            return Poll::Ready(outcome);
        }
        if let Some(why) = &state.stopped {
            let cause = io::Error::other(why.clone());
            return Poll::Ready(Err(Error::system("drive io_uring from tokio")(cause)));
        }
        state.ring.wake_when_done(ticket, context.waker());
        Poll::Pending
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            lock(&self.shared.state).ring.abandon(ticket);
        }
    }
}
