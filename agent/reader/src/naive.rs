//! A first port to io_uring that loses to mmap. Each of its mistakes is marked.

use super::arena::Arena;
use super::budget::Grants;
use super::chunk::Memory;
use super::options::GIB;
use super::pool::{Fallbacks, Job, Planner};
use super::ring::Ring;
use super::{Backend, Chunk, Error, Options, Requests, Result, Source};

pub struct Naive {
    ring: Ring,
    planner: Planner,
}

impl Naive {
    pub fn new(options: &Options, fallbacks: &Fallbacks) -> Result<Self> {
        Ok(Self {
            ring: Ring::new(options.depth)?,
            planner: Planner {
                direct: true,
                max_gap: 0,
                // Mistake: a whole column is one read.
                read_size: GIB,
                assume_no_overwrites: false,
                fallbacks: fallbacks.clone(),
            },
        })
    }
}

impl Backend for Naive {
    fn next(&mut self, source: &Source, requests: Requests) -> Result<Option<Chunk>> {
        let Some(request) = requests.next() else {
            return Ok(None);
        };
        let plan = self.planner.plan(source, request)?;
        let ticket = self.ring.start(Job {
            source: source.clone(),
            direct: true,
            // Mistake: fresh memory, which the kernel must fault in, zero and pin.
            lease: Arena::single(plan.len, false)?,
            plan,
            grants: Grants::default(),
        });
        // Mistake: the thread waits while the device reads, then the device while it decodes.
        let mut chunk = loop {
            if let Some(outcome) = self.ring.take(ticket) {
                break outcome?;
            }
            let submitted = self.ring.submit(true);
            submitted.map_err(Error::system("submit to io_uring"))?;
            self.ring.reap();
        };
        // Mistake: a copy, into more fresh memory.
        let mut copy = Arena::single(chunk.memory().len(), false)?;
        copy.bytes_mut().copy_from_slice(chunk.memory());
        chunk.memory = Memory::Leased(copy);
        Ok(Some(chunk))
    }

    fn reset(&mut self) {
        let _ = self.ring.drain();
    }
}
