//! Reads processes' mappings without ever hanging.
//!
//! On most kernels a read of `/proc/PID/maps` waits for the process's `mmap_lock`, and a hung process
//! may keep that for ever. So another thread reads, and is left behind if it gets stuck.

use std::collections::HashMap;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::Root;
use super::proc::Mapping;

/// How long one process's mappings are waited for.
const PATIENCE: Duration = Duration::from_millis(250);

pub struct MapsReader {
    root: Root,
    /// The threads that were left behind, by the pid that each waits for.
    stuck: HashMap<u32, JoinHandle<()>>,
}

impl MapsReader {
    pub fn new(root: &Root) -> Self {
        Self {
            root: root.clone(),
            stuck: HashMap::new(),
        }
    }

    /// The mappings of files in each of `pids`, or `None` if it has no mapping or they may not be
    /// read. It skips a process that is stuck, and ends early when it finds a new one.
    pub fn read(&mut self, mut pids: Vec<u32>) -> Vec<(u32, Option<Vec<Mapping>>)> {
        self.stuck.retain(|_, thread| !thread.is_finished());
        pids.retain(|pid| !self.stuck.contains_key(pid));
        let mut read = Vec::new();
        if pids.is_empty() {
            return read;
        }
        let (root, wanted, (answer, answers)) = (self.root.clone(), pids.clone(), mpsc::channel());
        let work = move || {
            let of_files = |all: Vec<Mapping>| all.into_iter().filter(|it| it.inode != 0).collect();
            _ = (wanted.into_iter()).try_for_each(|pid| answer.send(root.maps(pid).map(of_files)));
        };
        let Ok(thread) = thread::Builder::new().name("maps".into()).spawn(work) else {
            return read;
        };
        for pid in pids {
            let Ok(mappings) = answers.recv_timeout(PATIENCE) else {
                self.stuck.insert(pid, thread);
                break;
            };
            read.push((pid, mappings));
        }
        read
    }
}
