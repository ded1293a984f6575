//! Blocking reads, one at a time, into reused memory.

use std::mem;
use std::os::unix::fs::FileExt;

use super::pool::{Job, Pool};
use super::{Backend, Chunk, Requests, Result, Source};

pub struct Pread(pub Pool);

impl Backend for Pread {
    fn next(&mut self, source: &Source, requests: Requests) -> Result<Option<Chunk>> {
        let job = self.0.admit(&mut None, source, requests, true)?;
        job.map(read).transpose()
    }

    fn reset(&mut self) {}
}

pub fn read(mut job: Job) -> Result<Chunk> {
    for read in mem::take(&mut job.plan.reads) {
        let mut left = Some(read);
        while let Some(read) = left {
            let to = &mut job.lease.bytes_mut()[read.at..][..read.len];
            let answer = job.source.route(job.direct).0.read_at(to, read.offset);
            left = job.rest(read, answer)?;
        }
    }
    Ok(job.into_chunk())
}
