//! The messages between `ab` and a worker process, one line each.
//!
//! `ab` sends a [`Task`] as JSON, and the worker answers [`Reply::Ready`]. The next line from `ab`
//! starts the clock, and the worker answers [`Reply::Done`]. At either step it may answer
//! [`Reply::Failed`] instead.

use std::collections::BTreeSet;
use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::trial::scan::{Content, Length, OwnCache};

#[derive(Serialize, Deserialize)]
pub enum Task {
    Read(ReadTask),
    Write(WriteTask),
}

/// What a worker is to read, and how.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadTask {
    pub files: Vec<OsString>,
    pub content: Content,
    pub reader: String,
    pub metadata_reader: String,
    pub advice: String,
    pub window: usize,
    /// The cache quota of `uring-cached`, over all workers.
    pub quota: u64,
    /// Whether an untimed pass fills that cache first.
    pub fills_first: bool,
    pub length: Length,
    /// The number of threads over all workers.
    pub threads: usize,
    pub workers: usize,
    /// The index of the worker that receives this task.
    pub worker: usize,
}

/// What a worker is to write. Each file gets a thread of its own.
#[derive(Serialize, Deserialize)]
pub struct WriteTask {
    pub files: Vec<OsString>,
    pub bytes_each: u64,
    pub direct: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The worker has read the metadata. Its clock starts with the next line from `ab`.
    Ready,
    Done(Box<Measured>),
    Failed(String),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Measured {
    pub bytes: u64,
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub checksum: u64,
    pub query_seconds: Vec<f64>,
    /// `None` without the kernel's I/O accounting.
    pub storage_bytes: Option<u64>,
    pub written_bytes: Option<u64>,
    pub cache: Option<OwnCache>,
    pub major_faults: u64,
    pub minor_faults: u64,
    /// Peak resident memory, less the file pages that were mapped at the end.
    pub private_bytes: u64,
    pub fallbacks: BTreeSet<String>,
}

impl Measured {
    /// Adds the measurements of another worker that ran at the same time.
    pub fn combine(mut self, other: Self) -> Self {
        self.bytes += other.bytes;
        self.seconds = self.seconds.max(other.seconds);
        self.cpu_seconds += other.cpu_seconds;
        self.checksum = self.checksum.wrapping_add(other.checksum);
        self.query_seconds.extend(other.query_seconds);
        self.storage_bytes = (self.storage_bytes.zip(other.storage_bytes)).map(|(a, b)| a + b);
        self.cache = self.cache.zip(other.cache).map(|(a, b)| a.combine(b));
        self.major_faults += other.major_faults;
        self.minor_faults += other.minor_faults;
        self.private_bytes += other.private_bytes;
        self.fallbacks.extend(other.fallbacks);
        self
    }
}
