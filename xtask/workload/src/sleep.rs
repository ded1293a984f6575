//! Threads that wait.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use io_uring::{IoUring, opcode, types};
use rustix::fs::{FlockOperation, MemfdFlags, flock, memfd_create};
use serde_json::{Value, json};

use crate::run::{Run, on_threads};
use crate::{faults, sys};

/// Block one thread, called "blocked", for ever; it is asleep before the workload is ready
#[derive(clap::Args)]
pub struct Block {
    #[arg(long, default_value = "futex")]
    on: Obstacle,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Obstacle {
    Futex,
    /// A read of an empty pipe
    Pipe,
    /// A ring whose one request reads an empty pipe
    Ring,
    /// A file lock that is never released
    Flock,
    /// An anonymous fault that is never served
    Userfault,
}

impl Block {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let (tell, told) = mpsc::channel();
        let thread = thread::Builder::new().name("blocked".into());
        thread.spawn(move || {
            let announce = || _ = tell.send(std::fs::canonicalize("/proc/thread-self"));
            let outcome = self.on.wait(announce);
            eprintln!("the wait ended: {outcome:?}");
            std::process::exit(1);
        })?;
        let stat = told.recv()??.join("stat");
        while std::fs::read_to_string(&stat)?.contains(") R ") {
            thread::sleep(Duration::from_millis(2));
        }
        run.start()?;
        run.sleep_to_the_end();
        Ok(json!({}))
    }
}

impl Obstacle {
    fn wait(self, announce: impl Fn()) -> Result<()> {
        let (mut empty, _writer) = io::pipe()?;
        match self {
            Self::Futex => loop {
                announce();
                thread::park();
            },
            Self::Pipe => {
                announce();
                empty.read_exact(&mut [0])?;
            }
            Self::Ring => {
                let mut ring = IoUring::new(2)?;
                let byte: *mut u8 = Box::leak(Box::new(0));
                let read = opcode::Read::new(types::Fd(empty.as_raw_fd()), byte, 1);
                // SAFETY: the buffer is never freed.
                unsafe { ring.submission().push(&read.build()) }?;
                announce();
                ring.submit_and_wait(1)?;
            }
            Self::Flock => {
                let held = memfd_create("lock", MemfdFlags::empty())?;
                flock(&held, FlockOperation::LockExclusive)?;
                let again = File::open(format!("/proc/self/fd/{}", held.as_raw_fd()))?;
                announce();
                flock(&again, FlockOperation::LockExclusive)?;
            }
            Self::Userfault => {
                let memory = faults::Withheld::new(1)?;
                announce();
                memory.touch(0);
            }
        }
        Ok(())
    }
}

/// Park threads, called "parked", on futexes
#[derive(clap::Args)]
pub struct Park {
    #[arg(long, default_value_t = 64)]
    threads: usize,
    /// Wait again and again with this timeout, instead of once for ever
    #[arg(long)]
    timeout_ms: Option<u64>,
    /// Add each thread's id to its name
    #[arg(long)]
    unique: bool,
}

impl Park {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        park(self.threads, self.timeout_ms.map(Duration::from_millis))?;
        if self.unique {
            for task in std::fs::read_dir("/proc/self/task")?.skip(1) {
                let task = task?;
                std::fs::write(
                    task.path().join("comm"),
                    format!("parked{}", task.file_name().display()),
                )?;
            }
        }
        run.start()?;
        run.sleep_to_the_end();
        Ok(json!({"threads": self.threads}))
    }
}

/// Leaves `threads` parked until the process ends, and returns once all have started.
pub fn park(threads: usize, timeout: Option<Duration>) -> Result<()> {
    let (tell, told) = mpsc::channel();
    for _ in 0..threads {
        let tell = tell.clone();
        let thread = thread::Builder::new().name("parked".into());
        thread.stack_size(64 << 10).spawn(move || {
            _ = tell.send(());
            loop {
                timeout.map_or_else(thread::park, thread::park_timeout);
            }
        })?;
    }
    told.iter().take(threads).for_each(drop);
    Ok(())
}

/// Sleep again and again, on a thread called "napper"
#[derive(clap::Args)]
pub struct Nap {
    #[arg(long)]
    count: Option<u64>,
    #[arg(long, default_value_t = 10_000)]
    micros: u64,
    /// Compute for this long between sleeps
    #[arg(long, default_value_t = 0)]
    work_micros: u64,
}

impl Nap {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        run.start()?;
        let nap = |_: &u64| {
            thread::sleep(Duration::from_micros(self.micros));
            sys::compute_for(Duration::from_micros(self.work_micros));
        };
        let naps = on_threads("napper", 1, |_| {
            Ok(run.rounds(self.count).inspect(nap).count() as u64)
        })?;
        Ok(json!({"naps": naps}))
    }
}
