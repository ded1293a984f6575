//! Threads that write full buffers. They are used instead of io_uring because on most file systems
//! io_uring hands such writes to threads too, and because threads work where it is refused.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem};

use super::space::Space;
use crate::arena::{Arena, Lease};

const HELPERS: usize = 3;
/// A writer that leaves a thread idle for this long is too slow to gain by reserved space.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Helpers {
    /// Each thread holds one buffer. The one that received its buffer longest ago is in front.
    threads: VecDeque<Helper>,
    /// The buffers lie on huge pages, so that each is one contiguous piece for the device.
    buffers: Option<Arc<Arena>>,
}

struct Helper {
    orders: mpsc::Sender<(Lease, u64)>,
    answers: mpsc::Receiver<io::Result<()>>,
    thread: JoinHandle<()>,
}

impl Helper {
    fn start(space: Arc<Space>) -> io::Result<Self> {
        let ((orders, ordered), (answer, answers)) =
            (mpsc::channel::<(Lease, u64)>(), mpsc::channel());
        let thread = thread::Builder::new()
            .name("direct-write".into())
            .spawn(move || {
                let after_pause = |why| {
                    if why == mpsc::RecvTimeoutError::Timeout {
                        space.give_back();
                    }
                    ordered.recv()
                };
                while let Ok((buffer, offset)) = ordered.recv_timeout(PAUSE).or_else(after_pause) {
                    let written = space.write(buffer.bytes(), offset);
                    drop(buffer);
                    let _ = answer.send(written);
                }
            })?;
        Ok(Self {
            orders,
            answers,
            thread,
        })
    }

    fn wait(&self) -> io::Result<()> {
        self.answers.recv().map_err(io::Error::other)?
    }
}

impl Helpers {
    /// Hands `buffer` over to be written at `offset`, and replaces it with a free one.
    pub fn swap(&mut self, space: &Arc<Space>, buffer: &mut Lease, offset: u64) -> io::Result<()> {
        let len = buffer.bytes().len();
        if self.threads.len() < HELPERS {
            self.threads.push_front(Helper::start(space.clone())?);
        } else {
            self.threads[0].wait()?;
        }
        let buffers = match &self.buffers {
            Some(buffers) => buffers,
            None => (self.buffers)
                .insert(Arena::new((HELPERS + 1) * len, true).map_err(io::Error::other)?),
        };
        let free = buffers.lease(len).expect("one for each, and the caller's");
        let sent = self.threads[0]
            .orders
            .send((mem::replace(buffer, free), offset));
        self.threads.rotate_left(1);
        sent.map_err(|_| io::Error::other("a writing thread has ended"))
    }

    /// Waits until everything is written. No buffer may be sent afterwards.
    pub fn wait(&mut self) -> io::Result<()> {
        self.threads.iter().try_for_each(Helper::wait)
    }
}

impl Drop for Helpers {
    /// Waits for the threads, so that an abandoned file's space is free on return.
    fn drop(&mut self) {
        for Helper { orders, thread, .. } in self.threads.drain(..) {
            drop(orders);
            let _ = thread.join();
        }
    }
}
