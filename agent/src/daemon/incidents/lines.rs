//! Writes lines of JSON to standard output, on a thread of its own, since the reader may be stuck.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};

use pagestall_view::json;
use serde_json::Value;

/// How many lines may wait for the reader.
const QUEUE: usize = 1024;

pub struct Lines {
    queue: SyncSender<Vec<u8>>,
    writer: JoinHandle<()>,
    pub dropped: Arc<AtomicU64>,
}

impl Lines {
    pub fn start() -> io::Result<Self> {
        let (queue, lines) = mpsc::sync_channel::<Vec<u8>>(QUEUE);
        let dropped = Arc::new(AtomicU64::new(0));
        let failed = dropped.clone();
        let write = move || {
            for line in lines {
                failed.fetch_add(io::stdout().write_all(&line).is_err().into(), Relaxed);
            }
        };
        Ok(Self {
            queue,
            writer: thread::Builder::new().name("lines".into()).spawn(write)?,
            dropped,
        })
    }

    pub fn write(&self, value: &Value) {
        let is_lost = self.queue.try_send(json::line(value)).is_err();
        self.dropped.fetch_add(is_lost.into(), Relaxed);
    }

    pub fn finish(self) {
        drop(self.queue);
        _ = self.writer.join();
    }
}
