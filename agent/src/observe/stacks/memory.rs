//! Reads a target's memory from outside.
//!
//! `/proc/PID/mem` opens only for the target's own user and for root, whereas `process_vm_readv`
//! needs only `CAP_SYS_PTRACE`. That call waits for the target's `mmap_lock`, and on many kernels no
//! signal ends the wait, so it is made only when the lock is free or is changing hands.

use std::collections::HashMap;
use std::thread;
use std::time::{Duration, Instant};

use pagestall_ledger::records::{MAX_STACK_BYTES, STACK_PIECE, StackRecord, origin};

use crate::observe::probes::ThreadStates;

/// How long a lock may stay in the same hands: a large process holds its own throughout a fork. It
/// is halved for each wait in vain, so that many stuck processes take little longer than one.
const PATIENCE: Duration = Duration::from_secs(1);
const POLL_EVERY: Duration = Duration::from_micros(200);

pub struct Memory {
    threads: ThreadStates,
    patience: Duration,
    /// The processes that were waited for in vain, each with its lock's holder.
    stuck: HashMap<u64, u32>,
}

impl Memory {
    pub fn new(threads: ThreadStates) -> Self {
        Self {
            threads,
            patience: PATIENCE,
            stuck: HashMap::new(),
        }
    }

    /// Waits until the memory and mappings of `record`'s process can be read without the risk of
    /// blocking for ever. Returns false if they cannot.
    pub fn is_reachable(&mut self, record: &StackRecord) -> bool {
        let Some(holder) = self.threads.of(record).lock_holder else {
            return true;
        };
        if self.stuck.get(&record.process) == Some(&holder) {
            return false;
        }
        let deadline = Instant::now() + self.patience;
        while Instant::now() < deadline {
            thread::sleep(POLL_EVERY);
            if self.threads.of(record).lock_holder != Some(holder) {
                return true;
            }
        }
        self.patience = POLL_EVERY.max(self.patience / 2);
        self.stuck.insert(record.process, holder);
        false
    }

    /// Up to `length` bytes of `record`'s process: fewer if its mapping ends sooner.
    pub fn read(&mut self, record: &StackRecord, address: u64, length: u64) -> Option<Vec<u8>> {
        // A main thread that has exited has no memory, so a sleeper is asked for by its own id.
        let task = if record.origin == origin::THREAD {
            record.pid
        } else {
            record.tid
        };
        let mut bytes = vec![0; length as usize];
        let [ours, theirs] = [bytes.as_mut_ptr(), address as *mut u8].map(|start| libc::iovec {
            iov_base: start.cast(),
            iov_len: length as usize,
        });
        if !self.is_reachable(record) {
            return None;
        }
        // SAFETY: the kernel writes at most `length` bytes, into `bytes`.
        let read = unsafe { libc::process_vm_readv(task as i32, &ours, 1, &theirs, 1, 0) };
        bytes.truncate(read.try_into().ok()?);
        Some(bytes)
    }

    /// The stack of a thread that a snapshot found waiting, if it still is where it was.
    pub fn stack_of_sleeper(&mut self, record: &StackRecord) -> Option<Vec<u8>> {
        let start = record.registers.sp & !(STACK_PIECE - 1);
        let length = record.top.checked_sub(start).unwrap_or(MAX_STACK_BYTES);
        let bytes = self.read(record, start, length.min(MAX_STACK_BYTES))?;
        self.threads.of(record).is_at_rest.then_some(bytes)
    }
}

/// A copy of a stack. It starts at the stack pointer, rounded down to [`STACK_PIECE`].
#[derive(Clone, Copy)]
pub struct CopiedStack<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl CopiedStack<'_> {
    pub fn word(&self, address: u64) -> Option<u64> {
        let at = usize::try_from(address.checked_sub(self.start)?).ok()?;
        Some(u64::from_le_bytes(*self.bytes.get(at..)?.first_chunk()?))
    }
}
