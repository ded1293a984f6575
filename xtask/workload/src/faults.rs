//! Faults that need no disk.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use memmap2::{Advice, MmapMut, UncheckedAdvice};
use serde_json::{Value, json};

use crate::run::{Run, on_threads};
use crate::sys::{self, MIB, Mapped};

/// Take minor faults, one for each touch, and time them
#[derive(clap::Args)]
pub struct Touch {
    #[arg(long)]
    faults: Option<u64>,
    /// Fault on this file, which is read beforehand, instead of on anonymous memory
    #[arg(long)]
    file: Option<PathBuf>,
    /// Never leave the CPU: run at real-time priority, and spin at the gate
    #[arg(long)]
    restless: bool,
}

impl Touch {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let file = self.file.map(|path| Mapped::new(&path, Advice::Random));
        let file = file.transpose()?;
        let mut memory = sys::small_pages(1024 * sys::page())?;
        // A fault maps the cached pages around it too, up to 64 KiB, so touches keep that far apart.
        let stride = ((64 << 10) / sys::page()).max(1);
        let batch = file.as_ref().map_or(1024, |file| {
            (0..file.pages()).for_each(|page| file.touch(page));
            file.pages().div_ceil(stride) as u64
        });
        if self.restless {
            run.spin_at_the_gate();
            let priority = libc::sched_param { sched_priority: 1 };
            // SAFETY: the parameter outlives the call.
            check(unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &priority) }.into())
                .context("cannot run at real-time priority")?;
        }
        run.start()?;
        let (mut faults, mut spent) = (0, Duration::ZERO);
        for _ in run.rounds(self.faults.map(|wanted| wanted.div_ceil(batch))) {
            let count = self
                .faults
                .map_or(batch, |wanted| batch.min(wanted - faults));
            match &file {
                Some(file) => file.unmap_pages()?,
                // SAFETY: nothing refers to the contents.
                None => unsafe { memory.unchecked_advise(UncheckedAdvice::DontNeed) }?,
            }
            let start = Instant::now();
            match &file {
                Some(file) => (0..count as usize).for_each(|touch| file.touch(touch * stride)),
                None => dirty(&mut memory[..count as usize * sys::page()]),
            }
            spent += start.elapsed();
            faults += count;
        }
        Ok(json!({"faults": faults, "fault_seconds": spent.as_secs_f64()}))
    }
}

/// Writes to each page.
pub fn dirty(memory: &mut [u8]) {
    for page in memory.chunks_mut(sys::page()) {
        page[0] = 1;
        std::hint::black_box(page);
    }
}

/// Take private memory and keep it
#[derive(clap::Args)]
pub struct Hog {
    #[arg(long)]
    mib: usize,
    /// Fill it while preparing too, so that the run only touches it again
    #[arg(long)]
    filled: bool,
    /// Give it back before the run ends
    #[arg(long)]
    release: bool,
}

impl Hog {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let memory = Box::leak(Box::new(sys::small_pages(self.mib * MIB)?));
        if self.filled {
            dirty(memory);
        }
        run.start()?;
        dirty(memory);
        if self.release {
            // SAFETY: nothing refers to the contents.
            unsafe { memory.unchecked_advise(UncheckedAdvice::DontNeed) }?;
        }
        Ok(json!({"pages": memory.len() / sys::page()}))
    }
}

/// Take anonymous faults that a second thread serves late, through userfaultfd
#[derive(clap::Args)]
pub struct Userfault {
    #[arg(long, default_value_t = 20)]
    faults: usize,
    #[arg(long, default_value_t = 20)]
    delay_ms: u64,
}

impl Userfault {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let memory = Withheld::new(self.faults)?;
        run.start()?;
        let waited_ns = on_threads("userfault", 2, |role| {
            let start = Instant::now();
            for page in 0..self.faults {
                if role == 0 {
                    memory.touch(page);
                } else {
                    memory.serve(page, Duration::from_millis(self.delay_ms))?;
                }
            }
            Ok(u64::from(role == 0) * start.elapsed().as_nanos() as u64)
        })?;
        Ok(json!({"faults": self.faults, "fault_seconds": waited_ns as f64 / 1e9}))
    }
}

/// Anonymous memory whose faults wait until they are served.
pub struct Withheld {
    memory: MmapMut,
    faults: File,
}

impl Withheld {
    // From linux/userfaultfd.h, whose structs consist of 64-bit words.
    const API: u32 = 0xc018_aa3f;
    const REGISTER: u32 = 0xc020_aa00;
    const ZERO_PAGE: u32 = 0xc020_aa04;

    pub fn new(pages: usize) -> Result<Self> {
        let (user_mode_only, version, missing_pages) = (1, 0xaa, 1);
        // SAFETY: the call takes no pointer.
        let fd = check(unsafe { libc::syscall(libc::SYS_userfaultfd, user_mode_only) })
            .context("no userfaultfd")?;
        let withheld = Self {
            memory: sys::small_pages(pages * sys::page())?,
            // SAFETY: the descriptor is new, and nothing else owns it.
            faults: unsafe { File::from_raw_fd(fd as i32) },
        };
        let (start, length) = (withheld.memory.as_ptr(), withheld.memory.len());
        withheld.control(Self::API, [version, 0, 0, 0])?;
        withheld.control(Self::REGISTER, [start as usize, length, missing_pages, 0])?;
        Ok(withheld)
    }

    pub fn touch(&self, page: usize) {
        std::hint::black_box(self.memory[page * sys::page()]);
    }

    fn serve(&self, page: usize, delay: Duration) -> Result<()> {
        (&self.faults).read_exact(&mut [0; 32])?;
        thread::sleep(delay);
        let address = self.memory.as_ptr() as usize + page * sys::page();
        self.control(Self::ZERO_PAGE, [address, sys::page(), 0, 0])
    }

    fn control(&self, request: u32, mut words: [usize; 4]) -> Result<()> {
        let fd = self.faults.as_raw_fd();
        // SAFETY: none of these requests has a struct of more than four words.
        check(unsafe { libc::ioctl(fd, request as _, words.as_mut_ptr()) }.into())?;
        Ok(())
    }
}

fn check(result: libc::c_long) -> io::Result<libc::c_long> {
    match result {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}
