//! Blocking reads, one at a time, into reused memory.

use std::{mem, os::unix::fs::FileExt};

use super::{Backend, Chunk, Requests, Result, Source, pool::Pool};

pub struct Pread(pub Pool);

impl Backend for Pread {
    fn next(&mut self, source: &Source, requests: Requests) -> Result<Option<Chunk>> {
        let Some(mut job) = self.0.admit(&mut None, source, requests, true)? else {
            return Ok(None);
        };
        let (file, _) = source.route(job.direct);
        for read in mem::take(&mut job.plan.reads) {
            let mut left = Some(read);
            while let Some(read) = left {
                let to = &mut job.lease.bytes_mut()[read.at..][..read.len];
                let answer = file.read_at(to, read.offset);
                left = job.rest(read, answer)?;
            }
        }
        Ok(Some(job.into_chunk()))
    }

    fn reset(&mut self) {}
}
