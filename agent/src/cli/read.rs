//! `pagestall read`: runs one scan with one reader.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use pagestall_reader::{Advice, Method, Options};
use pagestall_view::json;

use super::output::Output;
use super::parse;
use super::scan_args::{Columns, advice, cpus, method, up_to};
use super::usage::misuse;
use crate::trial::scan::{self, Allowance, Content, Length, Listing, Readers, Scan};
use crate::trial::{self};

const MIB: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Files or folders to read. Arrow IPC files (Feather v2) are decoded, as are Parquet files
    /// with --columns; others are read as bytes
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The method of reading
    #[arg(long, value_name = "NAME", default_value = "uring", value_parser = method(), ignore_case = true)]
    reader: Method,
    #[command(flatten)]
    columns: Columns,
    /// Threads, each with its own reader [default: one for each CPU]
    #[arg(long, value_name = "N", value_parser = up_to(4096))]
    threads: Option<usize>,
    /// The format of the report
    #[arg(short, long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,

    /// Read Arrow files as bytes too
    #[arg(long, conflicts_with = "Columns", help_heading = "Workload")]
    raw: bool,
    /// Read blocks of this size at random, such as 4K
    #[arg(long, value_name = "SIZE", value_parser = size_from::<1>, conflicts_with = "Columns", help_heading = "Workload")]
    random: Option<usize>,
    /// Random blocks to read from each file [default: as many as it has]
    #[arg(long, value_name = "N", requires = "random", help_heading = "Workload")]
    count: Option<NonZero<u64>>,
    /// The seed that chooses the random blocks
    #[arg(
        long,
        value_name = "N",
        default_value_t = 0,
        requires = "random",
        help_heading = "Workload"
    )]
    seed: u64,
    /// Read the files this many times
    #[arg(long, value_name = "N", default_value = "1", help_heading = "Workload")]
    repeat: NonZero<u64>,
    /// Read the files repeatedly for this long, and at least once
    #[arg(long, value_parser = parse::duration, conflicts_with = "repeat", help_heading = "Workload")]
    duration: Option<Duration>,

    /// Reads in flight on each thread; for the tokio readers, the number of tasks
    #[arg(long, visible_alias = "tasks", value_name = "N", default_value_t = 32, value_parser = up_to(4096), help_heading = "Tuning")]
    depth: usize,
    /// The longest single read, rounded to a multiple of 4K
    #[arg(long, value_name = "SIZE", default_value = "512K", value_parser = size_from::<4096>, help_heading = "Tuning")]
    request_size: usize,
    /// The size of each thread's read buffers [default: 16M over all threads, more for many threads
    /// or large batches]
    #[arg(long, value_name = "SIZE", value_parser = size_from::<4096>, help_heading = "Tuning")]
    window: Option<usize>,
    /// The cache size of uring-cached [default: most of what the memory limit leaves]
    #[arg(long, value_name = "SIZE", value_parser = parse::size, help_heading = "Tuning")]
    cache: Option<u64>,
    /// Make uring-tokio read through the page cache
    #[arg(long, help_heading = "Tuning")]
    buffered: bool,
    /// The madvise hint that mmap-tuned gives [default: willneed]
    #[arg(long, value_parser = advice(), ignore_case = true, help_heading = "Tuning")]
    advice: Option<Advice>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Parses a size of up to 1 GiB and rounds it to the nearest multiple of `UNIT`, so that a decimal
/// size such as 16MB is accepted.
fn size_from<const UNIT: u64>(text: &str) -> Result<usize, String> {
    match parse::size(text)?.saturating_add(UNIT / 2) / UNIT * UNIT {
        size if !(UNIT..=1 << 30).contains(&size) => Err(format!("expected {UNIT} to 1G")),
        size => Ok(size as usize),
    }
}

/// The threads share one budget, since more bytes in flight do not make the device faster. Where
/// memory allows, each gets enough to read two requests ahead of the one that it is consuming.
fn default_window(threads: usize, request: usize) -> usize {
    let wanted = (16 * MIB / threads).max(4 * MIB).max(3 * request);
    wanted.min(256 * MIB / threads).max(request).max(4096)
}

/// Leaves a fifth of the available memory for decoding, and for other processes under the same
/// limit.
fn default_quota(scan: &Scan, options: &Options, threads: usize) -> u64 {
    let taken = threads * (options.window + MIB / 4) + 4 * MIB;
    let room = trial::room_for_cache().saturating_sub(taken as u64);
    scan::quota_in(room / 5 * 4).min(scan.quota_for_all(options))
}

pub fn run(args: Args) -> Result<()> {
    let (method, threads) = (args.reader, args.threads.unwrap_or_else(cpus));
    let mut options = scan::options();
    options.depth = args.depth;
    options.read_size = args.request_size;
    options.buffered = args.buffered;
    options.advice = args.advice.unwrap_or(options.advice);
    options.window = args.window.unwrap_or(options.window);
    if args.buffered && options.is_direct(method) {
        misuse("--buffered is for uring-tokio; try --reader uring-buffered or --reader pread");
    } else if args.advice.is_some() && method != Method::MmapTuned {
        misuse("--advice is for --reader mmap-tuned");
    } else if args.cache.is_some() && method != Method::UringCached {
        misuse("--cache is for --reader uring-cached");
    }
    let content = match args.random {
        Some(size) => Content::RandomBlocks {
            size: size as u64,
            count: args.count.map(NonZero::get),
            seed: args.seed,
        },
        None if args.raw => Content::Bytes,
        None => args.columns.content().unwrap_or(Content::Everything),
    };

    // The metadata bypasses the page cache if the data does.
    let for_metadata = match method {
        Method::PreadDirect => method,
        _ if options.is_direct(method) => Method::Uring,
        _ => Method::Pread,
    };
    let Listing { files, notes } = Listing::of(&args.files)?;
    let allowed = Allowance::new(method, threads, options.depth);
    let scan = Scan::open(
        &files,
        &content,
        for_metadata,
        &options,
        threads,
        allowed.files,
    )?;
    let threads = threads.min(scan.part_count());
    let shortfalls = allowed.fallbacks(threads, options.depth, files.len());
    let threads = threads.min(allowed.threads);
    options.depth = allowed.depth;
    if args.window.is_none() {
        options.window = default_window(threads, scan.least_window(&options));
    }
    let quota = || {
        args.cache
            .unwrap_or_else(|| default_quota(&scan, &options, threads))
    };
    let readers = Readers::new(method, quota)?;
    let passes = Length::Passes(args.repeat.get());
    let length = args.duration.map_or(passes, Length::AtLeastOnePass);
    let mut outcome = scan.run(&mut readers.make(&options, threads)?, length, &|_| {})?;
    outcome.cache = readers.cache();
    outcome.fallbacks.extend(shortfalls);
    outcome.notes.extend(notes);
    let output = Output::open(None)?;
    match args.format {
        Format::Text => output.write(&scan::report::text(method, &outcome)),
        Format::Json => {
            output.write_with(|it| json::write(&scan::report::json(method, &outcome), it))
        }
    }
}
