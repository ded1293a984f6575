//! What all trials of a run share: the files, the threads, and the sizes of windows and limit.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use pagestall_model::{Name, units};
use pagestall_reader::{Advice, Method, Options, Reader};

use super::console::Console;
use super::folder::Folder;
use super::pod::Order;
use super::results::Setup;
use super::trial::Trial;
use super::{Settings, data, live};
use crate::trial::scan::{self, Content, Length, Scan};

const MIB: u64 = 1 << 20;
/// Without a limit, the windows of all threads add up to at least this.
const ROOMY_WINDOWS: usize = 16 << 20;
/// A thread's kernel stack, its ring, and its reads under way.
const KERNEL_PER_THREAD: u64 = 96 << 10;

pub struct Bench {
    /// For its metadata; the pods do the reading.
    pub scan: Scan,
    pub content: Content,
    pub threads: usize,
    pub pods: usize,
    /// What every trial must come to.
    pub checksum: u64,
    /// Why io_uring cannot be used, if so.
    pub no_uring: Option<String>,
    files: Vec<PathBuf>,
    least_window: usize,
    /// What the pods need besides windows and cache.
    overhead: u64,
    pub notes: Vec<String>,
    is_generated: bool,
    /// Of the generated files, or of the copies.
    _folder: Option<Folder>,
}

impl Bench {
    /// On the user's files, or else on generated Arrow files.
    pub fn new(settings: &Settings, console: &Console) -> Result<Self> {
        let (content, threads, pods) = (settings.content.clone(), settings.threads, settings.pods);
        if settings.files.is_empty() {
            if let Some(Content::Columns(names)) = &content {
                data::check_columns(names)?;
            }
            let content = content.unwrap_or_else(|| Content::Columns(data::default_columns()));
            let folder = data::generate(&settings.directory, settings.size, console)?;
            return Self::generated(folder, content, threads, pods, console);
        }
        let content = content.unwrap_or(Content::Everything);
        // Before any copy is made, so that errors and notes have the user's names.
        let mut bench = Self::open(settings.files.clone(), content.clone(), threads, pods)?;
        if settings.evicts() {
            let (mut files, mut notes) = (settings.files.clone(), bench.notes.clone());
            // Or it would find itself among their users.
            drop(bench);
            let copies = match settings.in_place {
                true => None,
                false => live::spare(&mut files, &settings.directory, console)?,
            };
            if files.iter().any(|file| settings.files.contains(file)) {
                console.say(
                    "ab only reads your files, but it will evict them from the page cache before each \
                     cold trial: other users of them will slow down",
                );
            }
            let (_folder, note) = copies.unzip();
            notes.extend(note);
            bench = Self {
                notes,
                _folder,
                ..Self::open(files, content, threads, pods)?
            };
        }
        bench.rehearse(console)
    }

    pub fn generated(
        folder: Folder,
        content: Content,
        threads: usize,
        pods: usize,
        console: &Console,
    ) -> Result<Self> {
        let bench = Self::open(folder.files.clone(), content, threads, pods)?;
        let bench = Self {
            is_generated: true,
            _folder: Some(folder),
            ..bench
        };
        bench.rehearse(console)
    }

    fn open(files: Vec<PathBuf>, content: Content, threads: usize, pods: usize) -> Result<Self> {
        let mut small = Options::default();
        small.window = 4096;
        let no_uring = Reader::new(Method::Uring, &small).err();
        let no_uring = no_uring.map(|error| error.to_string());
        let (method, options) = (metadata_reader(&no_uring), scan::options());
        let scan = Scan::open(&files, &content, method, &options, threads)?;
        check_distinct(&files)?;
        ensure!(scan.bytes() > 0, "the files hold no data to read");
        let threads = threads.min(scan.part_count());
        Ok(Self {
            least_window: scan.least_window(&options),
            pods: pods.min(threads),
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

    /// One pass with `pread`, for the checksum and for the memory that decoding these files takes.
    fn rehearse(mut self, console: &Console) -> Result<Self> {
        console.begin("checking", 1);
        let mut order = self.order(Method::Pread, Advice::Normal);
        order.window = self.least_window;
        let measured = Trial::prepare(&order, None, console)?.run(None)?;
        self.checksum = measured.checksum;
        let (threads, pods) = (self.threads as u64, self.pods as u64);
        let beside_windows = (measured.private_bytes).saturating_sub(threads * order.window as u64);
        let page_tables = self.file_bytes() / 512;
        let kernel = threads * KERNEL_PER_THREAD + pods * 2 * MIB + page_tables;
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
            pods: self.pods,
        }
    }

    fn file_bytes(&self) -> u64 {
        self.scan.inputs.iter().map(|it| it.source.size()).sum()
    }

    /// By default just enough for the windows, so that the same memory as cache is scarce.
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

    /// What the limit leaves each thread, for its window or as cache.
    pub fn room_per_thread(&self, limit: u64) -> u64 {
        limit.saturating_sub(self.overhead) / self.threads as u64
    }

    /// The limit that leaves `room` for cache, or at least enough for the windows.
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

    /// Of `uring-cached`, over all pods: what the limit leaves beside the windows.
    pub fn quota(&self, limit: Option<u64>) -> u64 {
        let taken = self.overhead + (self.threads * self.window(limit)) as u64;
        let room = limit.unwrap_or_else(|| crate::trial::room_for_cache() / 2);
        scan::quota_in(room.saturating_sub(taken)).min(self.scan.quota_for_all(&scan::options()))
    }

    /// For one pass without a limit.
    pub fn order(&self, method: Method, advice: Advice) -> Order {
        Order {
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
            pods: self.pods,
            pod: 0,
        }
    }

    /// Why `method` cannot run on this host, if so.
    pub fn obstacle(&self, method: Method) -> Option<&str> {
        (self.no_uring.as_deref()).filter(|_| method.name().starts_with("uring"))
    }
}

/// One that leaves the cache as it is.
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
