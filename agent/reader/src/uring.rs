//! The reference reader: keeps a ring full, and hands chunks over in order.

use std::collections::VecDeque;

use super::plan::Plan;
use super::pool::Pool;
use super::ring::{Ring, Ticket};
use super::{Backend, Chunk, Error, Requests, Result, Source};

pub struct Uring {
    ring: Ring,
    window: Pool,
    held: Option<Plan>,
    /// Oldest first. Jobs that finish early wait here without taking up depth.
    tickets: VecDeque<Ticket>,
    most_tickets: usize,
}

impl Uring {
    pub fn new(window: Pool, depth: usize) -> Result<Self> {
        let direct = window.planner.direct;
        Ok(Self {
            ring: Ring::for_window(depth, &window)?,
            window,
            held: None,
            tickets: VecDeque::new(),
            // One slow read must not stop the rest. But cached reads finish at once, and running
            // far ahead would only push them out of the CPU's cache.
            most_tickets: depth * if direct { 8 } else { 2 },
        })
    }

    fn refill(&mut self, source: &Source, requests: Requests) -> Result<()> {
        let most = self.most_tickets;
        while self.tickets.is_empty() || self.ring.has_room() && self.tickets.len() < most {
            let stuck = self.tickets.is_empty();
            match self.window.admit(&mut self.held, source, requests, stuck)? {
                Some(job) => self.tickets.push_back(self.ring.start(job)),
                None => break,
            }
        }
        Ok(())
    }
}

impl Backend for Uring {
    fn next(&mut self, source: &Source, requests: Requests) -> Result<Option<Chunk>> {
        loop {
            self.ring.reap();
            self.refill(source, requests)?;
            let Some(&oldest) = self.tickets.front() else {
                return Ok(None);
            };
            let outcome = self.ring.take(oldest);
            if outcome.is_some() {
                self.tickets.pop_front();
            }
            // Submit even when a chunk is ready, so that the device works while the caller does.
            let submitted = self.ring.submit(outcome.is_none());
            submitted.map_err(Error::system("submit to io_uring"))?;
            if outcome.is_some() {
                return outcome.transpose();
            }
        }
    }

    fn reset(&mut self) {
        self.held = None;
        self.tickets.clear();
        // On failure the ring keeps the memory, and the next submission reports the error.
        let _ = self.ring.drain();
    }
}
