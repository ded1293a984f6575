//! Takes turns at a lock, of each kind that a program may have.

use std::cell::UnsafeCell;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::{FlockOperation, fcntl_lock, flock};
use serde_json::{Value, json};

use crate::run::{Run, Stopwatch, on_threads};
use crate::sys::compute_for;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Lock {
    Flock,
    /// F_SETLKW
    Fcntl,
    /// F_SETLK, and a sleep when refused
    Retry,
    Pthread,
    Rust,
    /// The C library's spin lock
    Spin,
    /// System V's
    Semaphore,
}

/// Take a lock, keep it through a sleep, let go, and sleep again
#[derive(clap::Args)]
pub struct Held {
    lock: Lock,
    /// For the first three, which are taken by processes
    file: Option<PathBuf>,
    #[arg(long, default_value_t = 1)]
    threads: usize,
    /// Under a spin lock, it computes
    #[arg(long, default_value_t = 0)]
    inside_micros: u64,
    #[arg(long, default_value_t = 0)]
    outside_micros: u64,
    #[arg(long, default_value_t = 0)]
    retry_micros: u64,
    #[command(flatten)]
    blocked: Stopwatch,
}

pub struct PthreadMutex(UnsafeCell<libc::pthread_mutex_t>);
struct SpinLock(UnsafeCell<libc::pthread_spinlock_t>);
struct Semaphore(libc::c_int);

// SAFETY: they are made to be shared, and do not move while they are.
unsafe impl Sync for PthreadMutex {}
// SAFETY: likewise.
unsafe impl Sync for SpinLock {}

impl PthreadMutex {
    pub fn new() -> Self {
        Self(libc::PTHREAD_MUTEX_INITIALIZER.into())
    }

    #[inline(always)]
    pub fn with<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: it is initialised.
        unsafe { libc::pthread_mutex_lock(self.0.get()) };
        let result = work();
        // SAFETY: this thread holds it.
        unsafe { libc::pthread_mutex_unlock(self.0.get()) };
        result
    }
}

impl Semaphore {
    fn add(&self, amount: i16) -> Result<()> {
        let mut operation = libc::sembuf {
            sem_num: 0,
            sem_op: amount,
            sem_flg: 0,
        };
        // SAFETY: one operation.
        let status = unsafe { libc::semop(self.0, &mut operation, 1) };
        ensure!(status == 0, "semop failed");
        Ok(())
    }
}

struct Locks {
    file: Option<File>,
    pthread: PthreadMutex,
    rust: Mutex<()>,
    spin: SpinLock,
    semaphore: Semaphore,
}

impl Held {
    pub fn run(self, run: &mut Run) -> Result<Value> {
        let mut locks = Locks {
            file: self.file.as_ref().map(File::create).transpose()?,
            pthread: PthreadMutex::new(),
            rust: Mutex::new(()),
            spin: SpinLock(0.into()),
            semaphore: Semaphore(-1),
        };
        // SAFETY: nobody else has it yet.
        unsafe { libc::pthread_spin_init(locks.spin.0.get(), 0) };
        if self.lock == Lock::Semaphore {
            // SAFETY: no preconditions. In a namespace of its own, the set ends with the process.
            unsafe {
                ensure!(
                    libc::unshare(libc::CLONE_NEWIPC) == 0,
                    "cannot make an IPC namespace"
                );
                locks.semaphore = Semaphore(libc::semget(libc::IPC_PRIVATE, 1, 0o600));
                // So that its id is not zero.
                locks.semaphore = Semaphore(libc::semget(libc::IPC_PRIVATE, 1, 0o600));
            }
            locks.semaphore.add(1)?;
        }
        run.start()?;
        let rounds = on_threads("taker", self.threads, |_| {
            run.rounds(None).try_fold(0, |done, _| {
                self.take_turn(&locks)?;
                self.pass(self.outside_micros);
                Ok(done + 1)
            })
        })?;
        let object = match self.lock {
            Lock::Pthread => format!("{:p}", &locks.pthread),
            Lock::Rust => format!("{:p}", &locks.rust),
            Lock::Semaphore => format!("semaphore set {}", locks.semaphore.0),
            _ => self.file.unwrap_or_default().display().to_string(),
        };
        Ok(json!({"rounds": rounds, "object": object, "blocked": self.blocked.report()}))
    }

    fn pass(&self, micros: u64) {
        let wait = if self.lock == Lock::Spin {
            compute_for
        } else {
            sleep
        };
        wait(Duration::from_micros(micros));
    }

    #[inline(never)]
    fn take_turn(&self, locks: &Locks) -> Result<()> {
        let file = || locks.file.as_ref().context("that lock needs a file");
        let answered = self.blocked.start();
        let inside = || {
            answered();
            self.pass(self.inside_micros);
        };
        match self.lock {
            Lock::Flock => {
                let file = file()?;
                flock(file, FlockOperation::LockExclusive)?;
                inside();
                flock(file, FlockOperation::Unlock)?;
            }
            Lock::Fcntl | Lock::Retry => {
                let file = file()?;
                let how = [
                    FlockOperation::LockExclusive,
                    FlockOperation::NonBlockingLockExclusive,
                ];
                while fcntl_lock(file, how[usize::from(self.lock == Lock::Retry)]).is_err() {
                    sleep(Duration::from_micros(self.retry_micros));
                }
                inside();
                fcntl_lock(file, FlockOperation::Unlock)?;
            }
            Lock::Pthread => locks.pthread.with(inside),
            Lock::Rust => {
                let _held = locks.rust.lock();
                inside();
            }
            // SAFETY: it is initialised.
            Lock::Spin => unsafe {
                libc::pthread_spin_lock(locks.spin.0.get());
                inside();
                libc::pthread_spin_unlock(locks.spin.0.get());
            },
            Lock::Semaphore => {
                locks.semaphore.add(-1)?;
                inside();
                locks.semaphore.add(1)?;
            }
        }
        Ok(())
    }
}
