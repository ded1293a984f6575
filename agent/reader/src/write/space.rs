//! Disk space that a file reserves ahead of its writes.
//!
//! Writes that extend a file run one at a time, and reserving waits for the writes in flight, so
//! speed needs large reservations. But a writer does not know its file's length, and what it
//! reserves in vain is missing elsewhere. So it takes a small part of the free space, and gives that
//! back when it pauses or when any writer of this process finds its disk full.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, Weak};

use rustix::fs::FallocateFlags;

use crate::lock;

/// Space is reserved ahead by as much as is written, up to this.
const MOST_AHEAD: u64 = 256 << 20;
/// The writers of a process share one part in this many of the free space.
const PART_OF_FREE: u64 = 100;

/// The files of this process that are large enough to reserve.
static RESERVING: Mutex<Vec<Weak<Space>>> = Mutex::new(Vec::new());

pub struct Space {
    file: Arc<File>,
    ends: Mutex<Ends>,
}

#[derive(Default)]
struct Ends {
    /// The end of the writes that have begun.
    claimed: u64,
    /// If this is beyond `claimed`, it is the file's length.
    reserved: u64,
    may_reserve: bool,
}

impl Space {
    pub fn new(file: Arc<File>, may_reserve: bool) -> Arc<Self> {
        let ends = Mutex::new(Ends {
            may_reserve,
            ..Ends::default()
        });
        Arc::new(Self { file, ends })
    }

    /// Announces a write of the `len` bytes at `offset`, after which more may follow.
    pub fn claim_and_reserve(self: &Arc<Self>, offset: u64, len: u64) {
        if offset == 0 {
            let mut all = lock(&RESERVING);
            all.retain(|it| it.strong_count() > 0);
            all.push(Arc::downgrade(self));
        }
        let (mut ends, end) = (lock(&self.ends), offset + len);
        ends.claimed = end;
        if end <= ends.reserved || !ends.may_reserve {
            return;
        }
        let ahead = self.allowance(end) / len * len;
        if ahead == 0 {
            return;
        }
        ends.reserved = end + ahead;
        if rustix::fs::fallocate(&self.file, FallocateFlags::empty(), offset, len + ahead).is_err()
        {
            // The writes work without it. A failed call may have taken all that a quota had left.
            ends.may_reserve = false;
            drop(ends);
            self.give_back();
        }
    }

    /// How much may be reserved beyond `end`.
    fn allowance(&self, end: u64) -> u64 {
        let free = rustix::fs::fstatvfs(&self.file).map_or(0, |it| it.f_bavail * it.f_frsize);
        let all = lock(&RESERVING);
        let writers = all.iter().filter(|it| it.strong_count() > 0).count() as u64;
        (free / PART_OF_FREE / writers)
            .min(end)
            .min(MOST_AHEAD)
            .min(longest_file().saturating_sub(end))
    }

    /// Announces the last write, which ends at `end`.
    pub fn claim(&self, end: u64) {
        lock(&self.ends).claimed = end;
    }

    /// Writes bytes that were claimed.
    pub fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        match self.file.write_all_at(bytes, offset) {
            Err(error) if matches!(error.kind(), StorageFull | QuotaExceeded) => {
                let all = Vec::from_iter(lock(&RESERVING).iter().filter_map(Weak::upgrade));
                for space in all {
                    lock(&space.ends).may_reserve = false;
                    space.give_back();
                }
                self.file.write_all_at(bytes, offset)
            }
            other => other,
        }
    }

    /// Frees what is reserved and not claimed.
    pub fn give_back(&self) {
        let mut ends = lock(&self.ends);
        if ends.reserved > ends.claimed && self.file.set_len(ends.claimed).is_ok() {
            ends.reserved = ends.claimed;
        }
    }

    /// Gives the file its final length, once all writes have ended.
    pub fn cut(&self, len: u64) -> io::Result<()> {
        let mut ends = lock(&self.ends);
        *ends = Ends::default();
        self.file.set_len(len)
    }
}

/// `ulimit -f`. Reserving beyond it would raise SIGXFSZ, which by default ends the process.
fn longest_file() -> u64 {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: a valid pointer. If the call fails, the zeros forbid reserving.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    limit.rlim_cur
}
