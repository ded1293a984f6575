//! The worker process of a trial. It receives one task on standard input, prepares it, runs it when
//! `ab` says so, and replies with its measurements.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CString, OsString};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result};
use pagestall_reader::{Advice, Method};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};

use super::results::Way;
use super::write::{self, Writing};
use crate::trial::scan::{self, Content, Length, OwnCache, Readers, Scan, Timing};

#[derive(Serialize, Deserialize)]
pub enum Task {
    Read(Order),
    Write(Writing),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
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
    pub pods: usize,
    /// The index of the worker that receives this task.
    pub pod: usize,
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
    pub fn beside(mut self, other: Self) -> Self {
        self.bytes += other.bytes;
        self.seconds = self.seconds.max(other.seconds);
        self.cpu_seconds += other.cpu_seconds;
        self.checksum = self.checksum.wrapping_add(other.checksum);
        self.query_seconds.extend(other.query_seconds);
        self.storage_bytes = (self.storage_bytes.zip(other.storage_bytes)).map(|(a, b)| a + b);
        self.cache = self.cache.zip(other.cache).map(|(a, b)| a.beside(b));
        self.major_faults += other.major_faults;
        self.minor_faults += other.minor_faults;
        self.private_bytes += other.private_bytes;
        self.fallbacks.extend(other.fallbacks);
        self
    }
}

/// The process name of this mode's workers. The kernel keeps the first 15 bytes.
pub fn name(way: Way) -> String {
    format!("ab-{}", way.name())
}

pub fn main() -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    work().or_else(|error| send(&Reply::Failed(format!("{error:#}"))))
}

fn work() -> Result<()> {
    match serde_json::from_str(&receive()?.context("this command is for `ab`")?)? {
        Task::Read(order) => read(&order),
        Task::Write(writing) => {
            let direct = writing.direct;
            rustix::thread::set_name(&CString::new(name(Way::Write { direct }))?)?;
            let data = write::Data::new();
            on_the_clock(|| writing.run(&data))
        }
    }
}

fn read(order: &Order) -> Result<()> {
    let method = find(Method::ALL, Method::name, &order.reader)?;
    rustix::thread::set_name(&CString::new(name(Way::Read(method)))?)?;
    let mut options = scan::options();
    options.window = order.window;
    options.advice = find(Advice::ALL, Advice::name, &order.advice)?;
    let files: Vec<_> = order.files.iter().map(PathBuf::from).collect();
    let for_metadata = find(Method::ALL, Method::name, &order.metadata_reader)?;
    let mut scan = Scan::open(
        &files,
        &order.content,
        for_metadata,
        &options,
        order.threads,
    )?;
    scan.keep_share(order.pod, order.pods);
    let threads = (order.pod..order.threads).step_by(order.pods);
    let threads = threads.len().min(scan.part_count());
    let readers = Readers::new(method, || order.quota / order.pods as u64)?;
    if order.fills_first {
        scan.run(
            &mut readers.make(&options, threads)?,
            Length::Passes(1),
            &|_| {},
        )?;
    }
    let (filled, mut running) = (readers.cache().unwrap_or_default(), Vec::new());
    on_the_clock(|| {
        // Setting up the readers is timed too. It costs io_uring the most.
        running = readers.make(&options, threads)?;
        let queries = Mutex::new(BTreeMap::new());
        let outcome = scan.run(&mut running, order.length, &|part: Timing| {
            if let Length::Passes(_) = order.length {
                let mut queries = queries.lock().unwrap_or_else(PoisonError::into_inner);
                let span =
                    (queries.entry((part.pass, part.file))).or_insert((part.start, part.end));
                *span = (part.start.min(span.0), part.end.max(span.1));
            }
        })?;
        let spans = queries.into_inner()?.into_values();
        Ok(Measured {
            bytes: outcome.bytes,
            checksum: outcome.checksum,
            query_seconds: Vec::from_iter(spans.map(|(start, end)| (end - start).as_secs_f64())),
            cache: readers.cache().map(|cache| cache.since(filled)),
            fallbacks: outcome.fallbacks,
            ..Measured::default()
        })
    })
}

/// Waits for the signal from `ab`, runs `work`, and replies with what it did and what that cost.
fn on_the_clock(work: impl FnOnce() -> Result<Measured>) -> Result<()> {
    send(&Reply::Ready)?;
    receive()?.context("`ab` has ended")?;
    let (before, start) = (Counters::now(), Instant::now());
    let did = work()?;
    let (seconds, after) = (start.elapsed().as_secs_f64(), Counters::now());
    let status = |key| proc_number("/proc/self/status", key).unwrap_or(0) << 10;
    let grown = |now: Option<u64>, then: Option<u64>| Some(now? - then?);
    send(&Reply::Done(Box::new(Measured {
        seconds,
        cpu_seconds: after.cpu_seconds - before.cpu_seconds,
        storage_bytes: grown(after.storage_bytes, before.storage_bytes),
        written_bytes: grown(after.written_bytes, before.written_bytes),
        major_faults: after.major_faults - before.major_faults,
        minor_faults: after.minor_faults - before.minor_faults,
        private_bytes: status("VmHWM:").saturating_sub(status("RssFile:")),
        ..did
    })))?;
    // Stay alive until `ab` has read the probes, so that the teardown is not measured.
    receive().map(drop)
}

struct Counters {
    cpu_seconds: f64,
    storage_bytes: Option<u64>,
    written_bytes: Option<u64>,
    major_faults: u64,
    minor_faults: u64,
}

impl Counters {
    fn now() -> Self {
        // SAFETY: all zeros is a valid `rusage`, and the call only writes to it.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_SELF, &raw mut usage);
            usage
        };
        Self {
            cpu_seconds: scan::cpu_seconds(),
            storage_bytes: proc_number("/proc/self/io", "read_bytes:"),
            written_bytes: proc_number("/proc/self/io", "write_bytes:"),
            major_faults: usage.ru_majflt as u64,
            minor_faults: usage.ru_minflt as u64,
        }
    }
}

fn proc_number(path: &str, key: &str) -> Option<u64> {
    let text = std::fs::read_to_string(path).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(key))?;
    value.split_whitespace().next()?.parse().ok()
}

fn find<T: Copy>(all: &[T], name: fn(T) -> &'static str, wanted: &str) -> Result<T> {
    let found = all.iter().copied().find(|it| name(*it) == wanted);
    found.with_context(|| format!("unknown name {wanted:?}"))
}

fn receive() -> Result<Option<String>> {
    Ok(io::stdin().lines().next().transpose()?)
}

fn send(reply: &Reply) -> Result<()> {
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(reply)?)?)
}
