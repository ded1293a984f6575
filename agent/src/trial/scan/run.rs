//! Runs a scan on threads, and adds up what they found.

use std::collections::{BTreeSet, HashMap};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use pagestall_reader::{Chunk, Reader};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::{OwnCache, Part, Scan, Totals, checksum, columns};

/// When a scan stops.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Length {
    Passes(u64),
    /// After this long, but not before one whole pass.
    AtLeastOnePass(Duration),
    /// After this many passes or this long. A pass may be cut short, so the checksum and the sums
    /// are meaningless.
    AtMost(u64, Duration),
}

/// One thread's time on one part of a file.
pub struct Timing {
    pub pass: u64,
    pub file: usize,
    pub start: Instant,
    pub end: Instant,
}

#[derive(Default)]
pub struct Outcome {
    /// This and the next two fields are totals over all passes.
    pub bytes: u64,
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub first_pass_seconds: f64,
    /// The checksum, rows and columns are those of one pass.
    pub checksum: u64,
    /// `None` if no file is read as columns.
    pub rows: Option<u64>,
    pub columns: Vec<(String, Totals)>,
    pub fallbacks: BTreeSet<String>,
    pub notes: Vec<String>,
    pub cache: Option<OwnCache>,
}

/// The result of reading one part.
#[derive(Default)]
struct Found {
    bytes: u64,
    checksum: u64,
    rows: u64,
    /// Ordered by request, then by column. Adding them in this order makes sums of floats independent
    /// of the number of threads.
    totals: Vec<Totals>,
}

impl Found {
    fn absorb(&mut self, file: usize, chunk: &Chunk) {
        for (offset, bytes) in chunk.parts() {
            self.bytes += bytes.len() as u64;
            self.checksum = (self.checksum).wrapping_add(checksum::share(file, offset, bytes));
        }
    }
}

struct Run<'a> {
    scan: &'a Scan,
    length: Length,
    start: Instant,
    on_part: &'a (dyn Fn(Timing) + Sync),
    next: AtomicU64,
    failed: AtomicBool,
    bytes: AtomicU64,
    first_pass_ns: AtomicU64,
    found: Vec<OnceLock<Found>>,
}

impl Scan {
    /// Runs the scan with a thread for each reader, and calls `on_part` for each finished part.
    pub fn run(
        &self,
        readers: &mut [Reader],
        length: Length,
        on_part: &(dyn Fn(Timing) + Sync),
    ) -> Result<Outcome> {
        let cpu_before = cpu_seconds();
        let run = Run {
            scan: self,
            length,
            start: Instant::now(),
            on_part,
            next: AtomicU64::new(0),
            failed: AtomicBool::new(false),
            bytes: AtomicU64::new(0),
            first_pass_ns: AtomicU64::new(0),
            found: self.parts.iter().map(|_| OnceLock::new()).collect(),
        };
        thread::scope(|scope| {
            let fail = || run.failed.store(true, Relaxed);
            let mut threads = Vec::new();
            for reader in &mut *readers {
                let run = &run;
                let work = move || run.work(reader).inspect_err(|_| fail());
                let thread = thread::Builder::new().spawn_scoped(scope, work);
                let thread = thread.inspect_err(|_| fail());
                threads.push(thread.context("cannot start a thread; lower --threads")?);
            }
            threads.into_iter().try_for_each(|thread| {
                (thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
        })?;
        let mut outcome = Outcome {
            seconds: run.start.elapsed().as_secs_f64(),
            cpu_seconds: cpu_seconds() - cpu_before,
            first_pass_seconds: run.first_pass_ns.load(Relaxed) as f64 / 1e9,
            bytes: run.bytes.load(Relaxed),
            fallbacks: readers.iter().flat_map(Reader::fallbacks).collect(),
            notes: self.notes(),
            ..Outcome::default()
        };
        run.add_up(&mut outcome);
        Ok(outcome)
    }
}

impl Run<'_> {
    fn is_over(&self, pass: u64) -> bool {
        self.failed.load(Relaxed)
            || match self.length {
                Length::Passes(passes) => pass >= passes,
                Length::AtLeastOnePass(time) => pass > 0 && self.start.elapsed() >= time,
                Length::AtMost(passes, time) => pass >= passes || self.start.elapsed() >= time,
            }
    }

    fn work(&self, reader: &mut Reader) -> Result<()> {
        let parts = self.scan.parts.len() as u64;
        loop {
            let turn = self.next.fetch_add(1, Relaxed);
            let Some(pass) = turn.checked_div(parts).filter(|&pass| !self.is_over(pass)) else {
                return Ok(());
            };
            let index = (turn % parts) as usize;
            let (part, start) = (&self.scan.parts[index], Instant::now());
            let mut found = Found::default();
            let whole = self.read(reader, part, pass, &mut found)?;
            self.bytes.fetch_add(found.bytes, Relaxed);
            if pass == 0 {
                (self.first_pass_ns).fetch_max(self.start.elapsed().as_nanos() as u64, Relaxed);
            }
            if !whole {
                return Ok(());
            }
            let (file, end, checksum) = (part.file, Instant::now(), found.checksum);
            (self.on_part)(Timing {
                pass,
                file,
                start,
                end,
            });
            ensure!(
                self.found[index].get_or_init(|| found).checksum == checksum
                    || !self.scan.inputs[file].repeats,
                "{:?} changed between two passes over it",
                self.scan.inputs[file].file.path
            );
        }
    }

    /// Returns whether it reached the part's end.
    fn read(&self, reader: &mut Reader, part: &Part, pass: u64, found: &mut Found) -> Result<bool> {
        let input = &self.scan.inputs[part.file];
        let source = &input.file.source()?;
        if part.requests.start == 0 {
            for chunk in reader.read(source, input.dictionary_requests().to_vec()) {
                found.absorb(part.file, &chunk?);
            }
        }
        let requests = part
            .requests
            .clone()
            .map(|index| input.request_in(pass, index));
        for (count, chunk) in reader.read(source, requests).enumerate() {
            let chunk = chunk?;
            found.absorb(part.file, &chunk);
            let (index, first) = (part.requests.start as usize + count, found.totals.len());
            input.decode(source, index, chunk, |batch| {
                found.rows += batch.num_rows() as u64;
                for (column, array) in batch.columns().iter().enumerate() {
                    match found.totals.get_mut(first + column) {
                        Some(totals) => totals.add(Totals::of(array)),
                        None => found.totals.push(Totals::of(array)),
                    }
                }
            })?;
            if self.is_over(pass) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn add_up(&self, outcome: &mut Outcome) {
        let mut places = HashMap::new();
        for (part, found) in self.scan.parts.iter().zip(&self.found) {
            let Some(found) = found.get() else { continue };
            outcome.checksum = outcome.checksum.wrapping_add(found.checksum);
            let Some(schema) = self.scan.inputs[part.file].schema() else {
                continue;
            };
            *outcome.rows.get_or_insert(0) += found.rows;
            let fields = schema.fields();
            let names = columns::distinct_names(schema);
            for (index, (name, field)) in names.into_iter().zip(fields).enumerate() {
                let place = *places.entry(name.clone()).or_insert_with(|| {
                    let empty = Totals::empty(field.data_type());
                    outcome.columns.push((name, empty));
                    outcome.columns.len() - 1
                });
                for totals in found.totals.iter().skip(index).step_by(fields.len()) {
                    outcome.columns[place].1.add(*totals);
                }
            }
        }
    }
}

/// The CPU time of the whole process, including io_uring's kernel workers.
pub fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
