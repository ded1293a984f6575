//! `pagestall ab`: checks the arguments and turns them into the settings of a run.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use clap::builder::EnumValueParser;
use pagestall_reader::Method;
use pagestall_view::json;

use super::output::Output;
use super::scan_args::{Columns, Trimmed, cpus, method, up_to};
use super::usage::misuse;
use super::{parse, shape};
use crate::trial::ab::{self, Console, Scenario, Settings, report};
use crate::trial::scan::{Allowance, Listing};

/// Engines run more threads than CPUs to hide the wait in faults, and share the cache among them.
const LEAST_DEFAULT_THREADS: usize = 32;
const MOST_LIMITS: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    /// Files or folders to read. They are never written, but are evicted from the page cache, or
    /// copied if in use [default: generated files]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Imitate a load on generated data and compare remedies for it. Give a saved file, or the
    /// shape that a finding's advice prints
    #[arg(long, value_name = "FILE|SHAPE", conflicts_with_all = ["files", "Columns", "readers", "scenarios", "threads", "pods", "toggle", "generate_only"])]
    like: Option<PathBuf>,
    /// Evict your files even if another process is using them, instead of measuring on copies
    #[arg(long, requires = "files")]
    in_place: bool,
    #[command(flatten)]
    columns: Columns,
    /// The readers to compare [default: mmap,mmap-tuned,pread,uring]
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', value_parser = method(), ignore_case = true)]
    readers: Vec<Method>,
    /// The scenarios to run [default: cold,warm,pressure]
    #[arg(long, value_name = "NAME,…", value_delimiter = ',', value_parser = Trimmed(EnumValueParser::<Scenario>::new()), ignore_case = true)]
    scenarios: Vec<Scenario>,
    /// Threads of each reader, over all its processes [default: one for each CPU, at least 32]
    #[arg(long, value_name = "N", value_parser = up_to(4096))]
    threads: Option<usize>,
    /// Split the threads and the work over this many worker processes, which share one memory limit
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to(256))]
    pods: usize,
    /// Trials of each reader in each scenario [default: 5, or 3 when they are slow]
    #[arg(long, value_name = "N", value_parser = up_to(1000))]
    repeats: Option<usize>,
    /// The directory for generated files; choose one on the disk that you want to test
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// The size of all generated files together [default: 1G, or less on a slow or small host]
    #[arg(long, value_parser = size, conflicts_with = "files")]
    size: Option<u64>,
    /// The memory limit of the pressure scenario; with several, it runs at each (a sweep) [default:
    /// enough for two batches per thread]
    #[arg(long, value_name = "SIZE,…", value_delimiter = ',', value_parser = parse::size)]
    memory_limit: Vec<u64>,
    /// Do not attribute the trials' time with eBPF
    #[arg(long)]
    no_attribution: bool,
    /// The format of the report
    #[arg(short, long, value_enum, default_value = "text", ignore_case = true)]
    format: Format,
    /// Write the report here instead of to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Alternate between mmap and uring under memory pressure at this interval until stopped, as a
    /// live load for the daemon
    #[arg(long, value_name = "DURATION", value_parser = parse::duration, conflicts_with_all = ["scenarios", "repeats", "format", "output"])]
    toggle: Option<Duration>,
    /// Only generate the files, part-0.arrow to part-7.arrow, in --dir and keep them
    #[arg(long, conflicts_with_all = ["files", "toggle", "output"])]
    generate_only: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Html,
}

fn size(text: &str) -> Result<u64, String> {
    match parse::size(text)? {
        // Accept the minimum in decimal megabytes too, and round it up.
        size if size < (ab::LEAST_BYTES >> 20) * 1_000_000 => {
            Err(format!("expected at least {}M", ab::LEAST_BYTES >> 20))
        }
        size => Ok(size.max(ab::LEAST_BYTES)),
    }
}

/// The values of `given` without repeats, or `default` if there are none.
fn chosen<T: Copy + PartialEq>(given: &[T], default: &[T]) -> Vec<T> {
    let all = if given.is_empty() { default } else { given };
    let firsts = (0..all.len()).filter(|&index| !all[..index].contains(&all[index]));
    firsts.map(|index| all[index]).collect()
}

fn is_among(path: &PathBuf, files: &[PathBuf]) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |path: &PathBuf| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    identity(path).is_some_and(|own| files.iter().any(|file| identity(file) == Some(own)))
}

pub fn run(args: Args) -> Result<()> {
    let default_threads = cpus().max(LEAST_DEFAULT_THREADS).max(args.pods);
    let threads = args.threads.unwrap_or(default_threads);
    let Listing { files, notes } = Listing::of(&args.files)?;
    if args.pods > threads {
        misuse("--pods cannot exceed --threads, which are split over the worker processes");
    } else if (args.output.as_ref())
        .is_some_and(|path| is_among(path, &files) || is_among(path, args.like.as_slice()))
    {
        misuse("--output names one of the files to read, which the report would overwrite");
    }
    let memory_limits = Vec::from_iter(BTreeSet::from_iter(args.memory_limit));
    let is_sweep = memory_limits.len() > 1;
    let scenarios = match is_sweep {
        true => chosen(&args.scenarios, &[Scenario::Pressure]),
        false => chosen(
            &args.scenarios,
            &[Scenario::Cold, Scenario::Warm, Scenario::Pressure],
        ),
    };
    if memory_limits.len() > MOST_LIMITS {
        misuse(&format!("--memory-limit takes at most {MOST_LIMITS} sizes"));
    } else if is_sweep && memory_limits[0] < 1 << 20 {
        misuse("give each size of --memory-limit its unit, and a point for a fraction: 512M,1.5G");
    } else if is_sweep && (args.toggle.is_some() || !scenarios.contains(&Scenario::Pressure)) {
        misuse(
            "several sizes for --memory-limit make a sweep, which needs the pressure scenario and cannot be used with --toggle",
        );
    }
    if scenarios == [Scenario::Write] && !args.files.is_empty() {
        misuse("the write scenario makes its own files; choose their directory with --dir");
    }
    let readers: &[_] = match args.toggle {
        Some(_) => &[Method::Mmap, Method::Uring],
        None => &[
            Method::Mmap,
            Method::MmapTuned,
            Method::Pread,
            Method::Uring,
        ],
    };
    let readers = chosen(&args.readers, readers);
    // Every reader must have the same number of threads, so the most demanding one decides.
    let fitting = |&it: &Method| Allowance::new(it, threads, 1).threads * args.pods;
    let allowed = readers.iter().map(fitting).fold(threads, usize::min);
    let settings = Settings {
        files,
        notes,
        directory: args.dir,
        size: args.size,
        content: args.columns.content(),
        readers,
        scenarios,
        threads: allowed,
        workers: args.pods,
        repeats: args.repeats,
        memory_limits,
        like: args.like.as_deref().map(shape::read).transpose()?,
        in_place: args.in_place,
        attribution: !args.no_attribution,
    };
    // Catch signals before creating anything, so that an interrupt always leads to a clean-up.
    let console = Console::new()?;
    if allowed < threads {
        console.say(&format!(
            "too few open files are allowed (ulimit -Hn) for {threads} threads, so at most {allowed} run"
        ));
    }
    if args.generate_only {
        return ab::generate(&settings, &console);
    } else if let Some(phase) = args.toggle {
        return ab::toggle(&settings, phase, &console);
    }
    let output = Output::open(args.output.as_deref())?;
    let results = ab::compare(&settings, &console)?;
    match args.format {
        Format::Text => output.write(&report::text(&results)),
        Format::Json => output.write_with(|it| json::write(&report::json(&results), it)),
        Format::Html => output.write(&report::html(&results)?),
    }
}
