//! The worker process of a trial. It receives one task on standard input, prepares it, runs it when
//! `ab` says so, and replies with its measurements.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anyhow::{Context, Result};
use pagestall_reader::{Advice, Method};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::mode::IoMode;
use super::protocol::{Measured, ReadTask, Reply, Task};
use super::writer;
use crate::trial::scan::{self, Allowance, Length, Readers, Scan, Timing};

pub fn main() -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL))?;
    work().or_else(|error| send(&Reply::Failed(format!("{error:#}"))))
}

fn work() -> Result<()> {
    match serde_json::from_str(&receive()?.context("this command is for `ab`")?)? {
        Task::Read(task) => read(&task),
        Task::Write(task) => {
            let direct = task.direct;
            rustix::thread::set_name(&CString::new(IoMode::Write { direct }.process_name())?)?;
            let data = writer::Data::new();
            run_timed(|| task.run(&data))
        }
    }
}

fn read(task: &ReadTask) -> Result<()> {
    let method = find(Method::ALL, Method::name, &task.reader)?;
    rustix::thread::set_name(&CString::new(IoMode::Read(method).process_name())?)?;
    let mut options = scan::options();
    options.window = task.window;
    options.advice = find(Advice::ALL, Advice::name, &task.advice)?;
    let files: Vec<_> = task.files.iter().map(PathBuf::from).collect();
    let for_metadata = find(Method::ALL, Method::name, &task.metadata_reader)?;
    let threads = (task.worker..task.threads).step_by(task.workers).len();
    let allowed = Allowance::new(method, threads, options.depth);
    let mut scan = Scan::open(
        &files,
        &task.content,
        for_metadata,
        &options,
        task.threads,
        allowed.files,
    )?;
    scan.keep_share(task.worker, task.workers);
    let threads = threads.min(scan.part_count());
    let shortfalls = allowed.fallbacks(threads, options.depth, files.len());
    let threads = threads.min(allowed.threads);
    options.depth = allowed.depth;
    let readers = Readers::new(method, || task.quota / task.workers as u64)?;
    if task.fills_first {
        scan.run(
            &mut readers.make(&options, threads)?,
            Length::Passes(1),
            &|_| {},
        )?;
    }
    let (filled, mut running) = (readers.cache().unwrap_or_default(), Vec::new());
    run_timed(|| {
        // Setting up the readers is timed too. It costs io_uring the most.
        running = readers.make(&options, threads)?;
        let queries = Mutex::new(BTreeMap::new());
        let outcome = scan.run(&mut running, task.length, &|part: Timing| {
            if let Length::Passes(_) = task.length {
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
            fallbacks: outcome.fallbacks.into_iter().chain(shortfalls).collect(),
            ..Measured::default()
        })
    })
}

/// Waits for the signal from `ab`, runs `work`, and replies with what it did and what that cost.
fn run_timed(work: impl FnOnce() -> Result<Measured>) -> Result<()> {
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
