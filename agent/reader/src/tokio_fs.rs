//! `tokio::fs::File`: every seek and every read is a round trip to the blocking pool.

use std::io::{self, SeekFrom};
use std::mem;
use std::sync::Mutex;

use tokio::io::{AsyncReadExt, AsyncSeekExt};

use super::plan::Read;
use super::pool::Job;
use super::{Chunk, Result, Source, lock};

/// A tokio file has one position, so each task needs its own.
struct Cursor {
    source: Source,
    file: tokio::fs::File,
    position: u64,
}

impl Cursor {
    async fn read(&mut self, read: Read, to: &mut [u8]) -> io::Result<usize> {
        if self.position != read.offset {
            self.position = self.file.seek(SeekFrom::Start(read.offset)).await?;
        }
        let got = self.file.read(&mut to[read.at..][..read.len]).await?;
        self.position += got as u64;
        Ok(got)
    }
}

/// Open files that no task is using.
#[derive(Default)]
pub struct Files(Mutex<Vec<Cursor>>);

impl Files {
    pub async fn read(&self, mut job: Job) -> Result<Chunk> {
        let spare = lock(&self.0).pop();
        let mut cursor = match spare {
            Some(cursor) if cursor.source.is(&job.source) => cursor,
            _ => Cursor {
                source: job.source.clone(),
                file: (job.source.reopen(0).map_err(|e| job.source.failed(0, e))?).into(),
                position: 0,
            },
        };
        for read in mem::take(&mut job.plan.reads) {
            let mut left = Some(read);
            while let Some(read) = left {
                let answer = cursor.read(read, job.lease.bytes_mut()).await;
                left = job.rest(read, answer)?;
            }
        }
        lock(&self.0).push(cursor);
        Ok(job.into_chunk())
    }
}
