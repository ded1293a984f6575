//! Shares the process's file descriptors between the readers and the files that stay open.

use pagestall_reader::Method;
use rustix::process::{Resource, getrlimit, setrlimit};

/// For the output, tokio's signal pipe, and a look at `/proc` or at a cgroup.
const SPARE: usize = 6;
/// A file is open twice if it is read with O_DIRECT.
const PER_FILE: usize = 2;
/// An open file may be mapped too, and Linux allows a process 65,530 mappings by default.
const MOST_FILES: usize = 30_000;

/// What fits within the limit on open files.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub threads: usize,
    pub depth: usize,
    /// How many files can stay open. The others are opened whenever a thread reads them.
    pub files: usize,
}

impl Allowance {
    /// Raises the limit as far as it goes, and gives `threads` readers at `depth` the first claim.
    pub fn new(method: Method, threads: usize, depth: usize) -> Self {
        let mut limit = getrlimit(Resource::Nofile);
        limit.current = limit.maximum;
        _ = setrlimit(Resource::Nofile, limit);
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) as usize;
        let open = std::fs::read_dir("/proc/self/fd").map_or(3, Iterator::count);
        let free = limit.saturating_sub(open + SPARE);
        let threads = (free / per_thread(method, 1)).clamp(1, threads);
        let fits = |&depth: &usize| per_thread(method, depth) <= free / threads;
        let depth = match method {
            Method::TokioFs => (1..=depth).rfind(fits).unwrap_or(1),
            _ => depth,
        };
        let left = free.saturating_sub(threads * per_thread(method, depth));
        Self {
            threads,
            depth,
            files: (left / PER_FILE).min(MOST_FILES),
        }
    }

    /// A sentence for each way in which it falls short of what a scan wants.
    pub fn fallbacks(self, threads: usize, depth: usize, files: usize) -> Vec<String> {
        let all = [
            (self.threads, threads, "threads run"),
            (self.depth, depth, "tasks run on each thread"),
            (
                self.files,
                files,
                "files stay open, and the time includes opening the others",
            ),
        ];
        let short = all.into_iter().filter(|(got, wanted, _)| got < wanted);
        Vec::from_iter(short.map(|(got, wanted, what)| {
            format!("too few open files are allowed (ulimit -Hn): {got} of {wanted} {what}")
        }))
    }
}

/// The most descriptors that one thread has open, with those of the file that it is reading.
fn per_thread(method: Method, depth: usize) -> usize {
    /// A tokio runtime has its epoll instance twice, an eventfd and a signal pipe.
    const RUNTIME: usize = 4;
    /// A ring, and an eventfd to wake its thread.
    const RING: usize = 2;
    PER_FILE
        + match method {
            Method::Mmap | Method::MmapTuned | Method::Pread | Method::PreadDirect => 0,
            // Each task opens the file again, and holds on to it until the task is next used.
            Method::TokioFs => RUNTIME + 2 * depth,
            Method::UringTokio => RUNTIME + RING,
            _ => RING,
        }
}
