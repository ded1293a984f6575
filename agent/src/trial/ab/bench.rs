//! What all trials of a run share: the files, the threads, and the sizes of windows and limit.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use pagestall::reader::{Advice, Method, Options, Reader};

use super::console::Console;
use super::data::{self, Generated};
use super::pod::Order;
use super::trial::Trial;
use super::{Scenario, Settings};
use crate::trial::scan::{self, Content, Length, Scan};
use crate::{model::Name, units};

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
    memory_limit: Option<u64>,
    pub generated: Option<Generated>,
}

impl Bench {
    pub fn new(settings: &Settings, console: &Console) -> Result<Self> {
        let mut content = settings.content.clone();
        let generated = if settings.files.is_empty() {
            if let Some(Content::Columns(names)) = &content {
                data::check_columns(names)?;
            }
            content.get_or_insert_with(|| Content::Columns(data::default_columns()));
            let generated = data::generate(&settings.directory, settings.size, console);
            Some(generated?)
        } else {
            None
        };
        let files = generated
            .as_ref()
            .map_or(&settings.files, |data| &data.files);
        let content = content.unwrap_or(Content::Everything);

        let mut small = Options::default();
        small.window = 4096;
        let no_uring = Reader::new(Method::Uring, &small).err();
        let no_uring = no_uring.map(|error| error.to_string());
        let (method, options) = (metadata_reader(&no_uring), scan::options());
        let scan = Scan::open(files, &content, method, &options, settings.threads)?;
        check_distinct(files)?;
        ensure!(scan.bytes() > 0, "the files hold no data to read");
        let threads = settings.threads.min(scan.part_count());
        let mut bench = Self {
            least_window: scan.least_window(&options),
            pods: settings.pods.min(threads),
            threads,
            scan,
            content,
            checksum: 0,
            no_uring,
            files: files.clone(),
            overhead: 0,
            memory_limit: settings.memory_limit,
            generated,
        };
        bench.rehearse(console)?;
        Ok(bench)
    }

    /// One pass with `pread`, for the checksum and for the memory that decoding these files takes.
    fn rehearse(&mut self, console: &Console) -> Result<()> {
        console.begin("checking", 1);
        let mut order = self.order(Scenario::Warm, Method::Pread, Advice::Normal);
        (order.window, order.length) = (self.least_window, Length::Passes(1));
        let measured = Trial::prepare(&order, None, console)?.run(None)?;
        self.checksum = measured.checksum;
        let (threads, pods) = (self.threads as u64, self.pods as u64);
        let beside_windows = (measured.private_bytes).saturating_sub(threads * order.window as u64);
        let page_tables = self.file_bytes() / 512;
        let kernel = threads * KERNEL_PER_THREAD + pods * 2 * MIB + page_tables;
        self.overhead = beside_windows * 3 / 2 + kernel;
        Ok(())
    }

    pub fn file_bytes(&self) -> u64 {
        self.scan.inputs.iter().map(|it| it.source.size()).sum()
    }

    /// By default just enough for the windows, so that the same memory as cache is scarce.
    pub fn memory_limit(&self) -> Result<u64> {
        let fitting = |requests| {
            let windows = (self.threads * self.least_window * requests) as u64;
            (self.overhead + windows).next_multiple_of(MIB)
        };
        let limit = self.memory_limit.unwrap_or(fitting(2));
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

    pub fn window(&self, scenario: Scenario) -> usize {
        let roomy = (2 * self.least_window).max(ROOMY_WINDOWS / self.threads);
        let window = match self.memory_limit() {
            Ok(limit) if scenario == Scenario::Pressure => {
                roomy.min(self.room_per_thread(limit) as usize)
            }
            _ => roomy,
        };
        (window - window % 4096).min(1 << 30)
    }

    pub fn order(&self, scenario: Scenario, method: Method, advice: Advice) -> Order {
        Order {
            files: self.files.iter().map(Into::into).collect(),
            content: self.content.clone(),
            reader: method.name().into(),
            metadata_reader: metadata_reader(&self.no_uring).name().into(),
            advice: advice.name().into(),
            window: self.window(scenario),
            length: Length::Passes(scenario.passes()),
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
