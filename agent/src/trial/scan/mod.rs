//! The workload of `read` and `ab`: it reads files, checksums the wanted bytes and sums the
//! columns.
//!
//! Each file is a numbered list of requests ([`input`]), cut into *parts* of consecutive requests.
//! Each thread has its own reader, and takes the next part until the scan is over ([`run`]).
//!
//! The result does not depend on the reader or on the number of threads. The [`checksum`] is the
//! same however the bytes are split or ordered, and the sums of [`columns`] are added in the order
//! of the batches. So equal checksums show that two readers delivered the same bytes, and the
//! checksums of several processes that share one scan add up to that of the whole.

pub mod checksum;
mod columns;
mod descriptors;
mod file;
mod input;
mod own_cache;
pub mod report;
mod run;
mod table;

use std::ops::Range;
use std::path::PathBuf;

use anyhow::Result;
pub use columns::{Sum, Totals};
pub use descriptors::Allowance;
use file::InputFile;
pub use input::{Content, Input};
pub use own_cache::{OwnCache, Readers, quota_in};
use pagestall_reader::{Method, Options, Reader};
pub use run::{Length, Outcome, Timing, cpu_seconds};
pub use table::Listing;

/// The files of a scan, divided into parts for threads.
pub struct Scan {
    pub inputs: Vec<Input>,
    /// In the files' order.
    parts: Vec<Part>,
}

/// Consecutive requests of one file. Keeping them on one thread lets readahead work.
struct Part {
    file: usize,
    requests: Range<u64>,
    /// Where its middle lies in all the work, from 0 to 1.
    position: f64,
}

/// The library's defaults, with the mmap methods allowed.
pub fn options() -> Options {
    let mut options = Options::default();
    // SAFETY: not guaranteed, since the files are the user's. As in any engine that maps files,
    // one rewritten during a scan by an mmap reader, which has to be asked for, can crash it.
    unsafe { options.allow_mmap() };
    options
}

impl Scan {
    /// Opens the files and reads their metadata by `method`. Only the first `kept` stay open.
    pub fn open(
        paths: &[PathBuf],
        content: &Content,
        method: Method,
        options: &Options,
        threads: usize,
        kept: usize,
    ) -> Result<Self> {
        let mut small = Options::default();
        small.window = 256 << 10;
        let mut reader = Reader::new(method, &small)?;
        let step = options.read_size.min(options.window) as u64;
        let mut inputs = Vec::new();
        for path in paths {
            let mut input = Input::open(InputFile::open(path)?, content, step, &mut reader)?;
            if inputs.len() >= kept {
                input.file.close();
            }
            inputs.push(input);
        }
        let parts = cut(&inputs, threads);
        Ok(Self { inputs, parts })
    }

    /// The bytes that one pass reads.
    pub fn bytes(&self) -> u64 {
        self.inputs.iter().map(Input::bytes).sum()
    }

    /// Notes on the first few files that are read as bytes where the user may expect columns.
    pub fn notes(&self) -> Vec<String> {
        const MOST: usize = 3;
        let mut notes = Vec::from_iter(self.inputs.iter().filter_map(|it| it.note.clone()));
        if notes.len() > MOST + 1 {
            let more = notes.split_off(MOST).len();
            notes.push(format!(
                "{more} more files are read as bytes for such reasons"
            ));
        }
        notes
    }

    /// More threads than this would have nothing to do.
    pub fn part_count(&self) -> usize {
        self.parts.len()
    }

    /// The smallest window that holds any one request.
    pub fn least_window(&self, options: &Options) -> usize {
        let each = self.inputs.iter();
        let bytes = each.map(|input| input.least_window(options.max_gap as u64));
        bytes.max().unwrap_or(0).min(1 << 30) as usize
    }

    /// A quota at which `uring-cached` can hold all the data, with a margin for unevenly filled
    /// shards.
    pub fn quota_for_all(&self, options: &Options) -> u64 {
        let each = self.inputs.iter().map(|input| {
            let requests = input.request_count() + input.dictionary_requests().len() as u64;
            let largest = input.least_window(options.max_gap as u64);
            requests.saturating_mul(largest + largest / 4 + 4096)
        });
        each.fold(1 << 20, u64::saturating_add)
    }

    /// Keeps only share number `index` of `count` shares of the work. The checksums of all shares
    /// add up to that of the whole.
    pub fn keep_share(&mut self, index: usize, count: usize) {
        let owner = |part: &Part| ((part.position * count as f64) as usize).min(count - 1);
        self.parts.retain(|part| owner(part) == index);
    }
}

/// Divides the files into parts. Each file gets a number of parts in proportion to its size, so
/// that there are at least about as many parts as threads.
fn cut(inputs: &[Input], threads: usize) -> Vec<Part> {
    let sizes: Vec<_> = inputs.iter().map(|input| input.bytes() as f64).collect();
    let total = sizes.iter().sum::<f64>().max(1.0);
    let (mut parts, mut before) = (Vec::new(), 0.0);
    for (file, (input, size)) in inputs.iter().zip(sizes).enumerate() {
        let (share, requests) = (size / total, input.request_count());
        let count = ((share * threads as f64 - 0.01).ceil() as u64).clamp(1, requests.max(1));
        let edge = |part: u64| (u128::from(requests) * u128::from(part) / u128::from(count)) as u64;
        parts.extend((0..count).map(|part| Part {
            file,
            requests: edge(part)..edge(part + 1),
            position: before + share * (part as f64 + 0.5) / count as f64,
        }));
        before += share;
    }
    parts
}
