//! Rules out a write in progress, which a file's change time does not show.
//!
//! The kernel sets the change time when a write begins, and not again when it ends. Bytes that are
//! read in between would stay in a cache under the file's final time. No call waits for all writes
//! (an AIO write holds no lock and raises no inotify event), but every one of them, and every shared
//! writable mapping, keeps the file open for writing. The kernel grants a read lease (`F_SETLEASE`)
//! only if nobody has it so. After that, any new write sets a new change time, so the lease is given
//! back at once and each version of a file is asked about only until the answer is good.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, mpsc};
use std::{io, mem, process, ptr, thread};

use crate::lock;

/// Its server can change a file without any descriptor on this host.
const FUSE: u32 = 0x6573_5546;
/// A mapping there keeps only the underlying file open, so it does not prevent a lease. A direct
/// read write-protects the mapped pages, after which the next store sets a new change time. That
/// leaves the page fault that set the present time, which is given this long to end.
const OVERLAY: u32 = 0x794c_7630;
const OVERLAY_WAIT_NS: i64 = 1_000_000_000;

/// From `asm-generic/fcntl.h`. The `libc` crate lacks them.
const F_SETOWN_EX: libc::c_int = 15;
const F_OWNER_TID: libc::c_int = 0;

/// Why a write may be in progress.
#[derive(Clone, Copy, PartialEq)]
pub enum Doubt {
    JustChanged,
    OpenForWriting,
    NotOwned,
    NoLeases,
}

impl Doubt {
    /// The sentence for the list of fallbacks.
    pub fn sentence(self) -> Option<&'static str> {
        match self {
            Self::JustChanged => None,
            Self::OpenForWriting => Some(
                "a file is open for writing, here or on its server: not cached meanwhile \
                 (see Options::assume_no_overwrites)",
            ),
            Self::NotOwned => Some(
                "writes to another user's file cannot be ruled out: not cached \
                 (own the file, have CAP_LEASE, or set Options::assume_no_overwrites)",
            ),
            Self::NoLeases => Some(
                "writes cannot be ruled out where there are no file leases: not cached \
                 (see Options::assume_no_overwrites)",
            ),
        }
    }
}

/// What is known of the writes to one open file.
pub struct Overwrites {
    /// The latest change time at which none was in progress.
    none_at_ns: AtomicI64,
    /// A refusal that would only be repeated, with its change time. The lock also gives each thread
    /// the descriptor's one lease and one signal target to itself.
    refusal: Mutex<Option<(i64, Doubt)>>,
    opened_by: u32,
}

impl Overwrites {
    pub fn new() -> Self {
        Self {
            none_at_ns: AtomicI64::new(i64::MIN),
            refusal: Mutex::new(None),
            opened_by: process::id(),
        }
    }

    /// Succeeds if every write that left `changed_ns` on `file` has ended.
    pub fn rule_out(
        &self,
        file: &File,
        reopen: impl FnOnce() -> io::Result<File>,
        changed_ns: i64,
        now_ns: i64,
    ) -> Result<(), Doubt> {
        if self.none_at_ns.load(Acquire) == changed_ns {
            return Ok(());
        }
        let mut refusal = lock(&self.refusal);
        if let Some((_, doubt)) = refusal.filter(|(at_ns, _)| *at_ns == changed_ns) {
            return Err(doubt);
        }
        let answer = match rustix::fs::fstatfs(file).map(|it| it.f_type as u32) {
            Ok(FUSE) | Err(_) => Err(Doubt::NoLeases),
            Ok(OVERLAY) if now_ns.saturating_sub(changed_ns) < OVERLAY_WAIT_NS => {
                Err(Doubt::JustChanged)
            }
            Ok(_) if self.opened_by == process::id() => try_lease(file),
            // After a fork, other processes share the descriptor but not the lock.
            Ok(_) => reopen().map_or(Err(Doubt::NoLeases), |own| try_lease(&own)),
        };
        match answer {
            Ok(()) => self.none_at_ns.store(changed_ns, Release),
            Err(Doubt::JustChanged | Doubt::OpenForWriting) => {}
            Err(lasting) => *refusal = Some((changed_ns, lasting)),
        }
        answer
    }
}

/// Takes a read lease and gives it back.
fn try_lease(file: &File) -> Result<(), Doubt> {
    // Opening the file for writing between the two raises SIGIO, which by default ends the process.
    // A lease keeps a target that is already set, and giving it back clears the target.
    let (fd, target) = (file.as_raw_fd(), deaf_thread().ok_or(Doubt::NoLeases)?);
    // SAFETY: the array has the layout of `f_owner_ex`, and the other calls take no pointer.
    let cause = unsafe {
        if libc::fcntl(fd, F_SETOWN_EX, [F_OWNER_TID, target].as_ptr()) == 0
            && libc::fcntl(fd, libc::F_SETLEASE, libc::F_RDLCK) == 0
        {
            libc::fcntl(fd, libc::F_SETLEASE, libc::F_UNLCK);
            return Ok(());
        }
        io::Error::last_os_error()
    };
    Err(match cause.raw_os_error() {
        Some(libc::EAGAIN) => Doubt::OpenForWriting,
        Some(libc::EACCES) => Doubt::NotOwned,
        _ => Doubt::NoLeases,
    })
}

/// The id of a thread that sleeps for ever with every signal blocked. A signal that is sent to it
/// stays pending there, and reaches no handler, `sigwait` or `signalfd` of the host program.
fn deaf_thread() -> Option<libc::pid_t> {
    /// With its process, since a fork leaves the thread behind.
    static THREAD: Mutex<Option<(u32, libc::pid_t)>> = Mutex::new(None);
    let mut known = lock(&THREAD);
    if known.is_none_or(|(pid, _)| pid != process::id()) {
        let (tell, told) = mpsc::channel();
        let sleep = move || {
            // SAFETY: all zeros is a valid signal set, and only this thread's mask changes.
            let id = unsafe {
                let mut all = mem::zeroed();
                libc::sigfillset(&mut all);
                let status = libc::pthread_sigmask(libc::SIG_BLOCK, &all, ptr::null_mut());
                (status == 0).then(|| libc::gettid())
            };
            let _ = tell.send(id);
            loop {
                thread::park();
            }
        };
        let builder = thread::Builder::new().name("lease-signals".into());
        builder.spawn(sleep).ok()?;
        *known = Some((process::id(), told.recv().ok()??));
    }
    known.map(|(_, id)| id)
}
