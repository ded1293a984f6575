//! The workload that all reading trials of a run share: the files, the threads, and the sizes of
//! the read buffers (each thread's "window") and of the memory limit.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use pagestall_model::{Name, units};
use pagestall_reader::{Advice, Method, Options, Reader};

use super::console::Console;
use super::folder::Folder;
use super::protocol::ReadTask;
use super::results::Setup;
use super::settings::Settings;
use super::trial::Trial;
use super::{data, in_use};
use crate::trial::scan::{self, Content, Length, Scan};

const MIB: u64 = 1 << 20;
/// Without a limit, the windows of all threads add up to at least this.
const ROOMY_WINDOWS: usize = 16 << 20;
/// Kernel memory for one thread: its stack, its ring and its reads in flight.
const KERNEL_PER_THREAD: u64 = 96 << 10;

pub struct Workload {
    /// Only the files' metadata, with no file open. The workers do the reading.
    pub scan: Scan,
    pub content: Content,
    pub threads: usize,
    pub workers: usize,
    /// The checksum that every trial must produce.
    pub checksum: u64,
    /// Why io_uring cannot be used, if so.
    pub no_uring: Option<String>,
    files: Vec<PathBuf>,
    least_window: usize,
    /// The memory that the workers need besides their windows and the page cache.
    overhead: u64,
    pub notes: Vec<String>,
    is_generated: bool,
    /// Holds the generated files or the copies, and removes them when dropped.
    _folder: Option<Folder>,
}

impl Workload {
    /// Uses the user's files, or generates Arrow files if none were named.
    pub fn new(settings: &Settings, console: &Console) -> Result<Self> {
        let (content, threads, workers) =
            (settings.content.clone(), settings.threads, settings.workers);
        if settings.files.is_empty() {
            if let Some(Content::Columns(names)) = &content {
                data::check_columns(names)?;
            }
            let content = content.unwrap_or_else(|| Content::Columns(data::default_columns()));
            let folder = data::generate(&settings.directory, settings.size, console)?;
            return Self::generated(folder, content, threads, workers, console);
        }
        let content = content.unwrap_or(Content::Everything);
        // Open the originals before making any copy, so that errors and notes name the user's
        // files.
        let mut workload = Self::open(settings.files.clone(), content.clone(), threads, workers)?;
        workload.notes.extend_from_slice(&settings.notes);
        if settings.evicts() {
            let (mut files, mut notes) = (settings.files.clone(), workload.notes.clone());
            let copies = match settings.in_place {
                true => None,
                false => in_use::replace_with_copies(&mut files, &settings.directory, console)?,
            };
            if files.iter().zip(&settings.files).any(|(a, b)| a == b) {
                console.say(
                    "ab only reads your files, but it will evict them from the page cache before each \
                     cold trial: other users of them will slow down",
                );
            }
            let (_folder, note) = copies.unzip();
            notes.extend(note);
            workload = Self {
                notes,
                _folder,
                ..Self::open(files, content, threads, workers)?
            };
        }
        workload.calibrate(console)
    }

    pub fn generated(
        folder: Folder,
        content: Content,
        threads: usize,
        workers: usize,
        console: &Console,
    ) -> Result<Self> {
        let workload = Self::open(folder.files.clone(), content, threads, workers)?;
        let workload = Self {
            is_generated: true,
            _folder: Some(folder),
            ..workload
        };
        workload.calibrate(console)
    }

    fn open(files: Vec<PathBuf>, content: Content, threads: usize, workers: usize) -> Result<Self> {
        let mut small = Options::default();
        small.window = 4096;
        let no_uring = Reader::new(Method::Uring, &small).err();
        let no_uring = no_uring.map(|error| error.to_string());
        let (method, options) = (metadata_reader(&no_uring), scan::options());
        let scan = Scan::open(&files, &content, method, &options, threads, 0)?;
        check_distinct(&files)?;
        ensure!(scan.bytes() > 0, "the files hold no data to read");
        let threads = threads.min(scan.part_count());
        Ok(Self {
            least_window: scan.least_window(&options),
            workers: workers.min(threads),
            threads,
            notes: scan.notes(),
            scan,
            content,
            checksum: 0,
            no_uring,
            files,
            overhead: 0,
            is_generated: false,
            _folder: None,
        })
    }

    /// Makes one pass with `pread`, to learn the checksum and how much memory decoding takes.
    fn calibrate(mut self, console: &Console) -> Result<Self> {
        console.begin("checking", 1);
        let mut task = self.read_task(Method::Pread, Advice::Normal);
        task.window = self.least_window;
        let measured = Trial::prepare(&task, None, console)?.run(None)?;
        self.checksum = measured.checksum;
        let (threads, workers) = (self.threads as u64, self.workers as u64);
        let beside_windows = (measured.private_bytes).saturating_sub(threads * task.window as u64);
        let page_tables = self.file_bytes() / 512;
        let kernel = threads * KERNEL_PER_THREAD + workers * 2 * MIB + page_tables;
        self.overhead = beside_windows * 3 / 2 + kernel;
        Ok(self)
    }

    pub fn setup(&self) -> Setup {
        Setup {
            files: self.scan.inputs.len(),
            generated: self.is_generated,
            file_bytes: self.file_bytes(),
            wanted_bytes: self.scan.bytes(),
            columns: match &self.content {
                Content::Columns(names) => Some(names.clone()),
                _ => None,
            },
            threads: self.threads,
            workers: self.workers,
        }
    }

    fn file_bytes(&self) -> u64 {
        self.scan.inputs.iter().map(|it| it.file.size).sum()
    }

    /// Checks the limit that was `asked` for. The default is just enough for the windows, so a
    /// reader that needs the same memory as page cache is short of it.
    pub fn memory_limit(&self, asked: Option<u64>) -> Result<u64> {
        let fitting = |requests| {
            let windows = (self.threads * self.least_window * requests) as u64;
            (self.overhead + windows).next_multiple_of(MIB)
        };
        let limit = asked.unwrap_or(fitting(2));
        ensure!(
            limit >= fitting(1),
            "{} need a --memory-limit of at least {}MiB for these files; raise it or lower --threads",
            units::plural(self.threads, "thread", "threads"),
            fitting(1) / MIB,
        );
        Ok(limit)
    }

    /// The memory that `limit` leaves each thread, for its window or as page cache.
    pub fn room_per_thread(&self, limit: u64) -> u64 {
        limit.saturating_sub(self.overhead) / self.threads as u64
    }

    /// The limit that leaves `room` bytes for the page cache, and at least enough for the windows.
    pub fn limit_with(&self, room: u64) -> u64 {
        let windows = (self.threads * self.least_window) as u64;
        let limit = self.overhead.saturating_add(room.max(windows));
        limit.min(1 << 60).next_multiple_of(MIB)
    }

    pub fn window(&self, limit: Option<u64>) -> usize {
        let roomy = (2 * self.least_window).max(ROOMY_WINDOWS / self.threads);
        let window = roomy.min(limit.map_or(roomy, |it| self.room_per_thread(it) as usize));
        (window - window % 4096).min(1 << 30)
    }

    /// The cache quota of `uring-cached`, over all workers: what the limit leaves after the
    /// windows.
    pub fn quota(&self, limit: Option<u64>) -> u64 {
        let taken = self.overhead + (self.threads * self.window(limit)) as u64;
        let room = limit.unwrap_or_else(|| crate::trial::room_for_cache() / 2);
        scan::quota_in(room.saturating_sub(taken)).min(self.scan.quota_for_all(&scan::options()))
    }

    /// The task of making one pass over the files without a memory limit.
    pub fn read_task(&self, method: Method, advice: Advice) -> ReadTask {
        ReadTask {
            files: self.files.iter().map(Into::into).collect(),
            content: self.content.clone(),
            reader: method.name().into(),
            metadata_reader: metadata_reader(&self.no_uring).name().into(),
            advice: advice.name().into(),
            window: self.window(None),
            quota: 0,
            fills_first: false,
            length: Length::Passes(1),
            threads: self.threads,
            workers: self.workers,
            worker: 0,
        }
    }

    /// Why `method` cannot run on this host, if so.
    pub fn why_unavailable(&self, method: Method) -> Option<&str> {
        (self.no_uring.as_deref()).filter(|_| method.name().starts_with("uring"))
    }
}

/// Chooses a reader for the metadata that does not change what is in the page cache.
fn metadata_reader(no_uring: &Option<String>) -> Method {
    no_uring
        .as_ref()
        .map_or(Method::Uring, |_| Method::PreadDirect)
}

fn check_distinct(files: &[PathBuf]) -> Result<()> {
    let mut seen = HashSet::new();
    for path in files {
        let metadata = path.metadata()?;
        ensure!(
            seen.insert((metadata.dev(), metadata.ino())),
            "{} is named twice, so its second scan would not be cold; name each file once",
            Name::from_os(path),
        );
    }
    Ok(())
}
