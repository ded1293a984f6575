//! All that is kept for one thread, and the events that change it.

use super::awaited::{Delay, Signs};
use super::cause::{Behind, Cause, CpuIn, Direction, FaultKind, Preemptor, Queued};
use super::clock::{Clock, Found, Wait};
use super::counter::Counter;
use super::history::{History, Totals};
use super::refault::Tally;
use super::tables::{FileId, FileKey};
use super::{add, count, latency};

/// Folio sizes are counted by order, up to this one.
pub const FOLIO_ORDERS: usize = 14;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Identity {
    /// Tells processes apart even when a pid is reused.
    pub process: u64,
    /// Likewise, its parent.
    pub parent: u64,
    pub memory_cgroup: u64,
    pub cpu_cgroup: u64,
    /// The process's id in the agent's PID namespace.
    pub pid: u32,
    /// With the clock's `born`, tells threads apart. An exec does not change it.
    pub first_tid: u32,
    pub name: [u8; 16],
    pub process_name: [u8; 16],
    /// A [`Preemptor`]: what this thread is to another process that waits for its CPU.
    pub class: u8,
    pub target: u8,
    /// Followed from its creation, so the kernel's own counters started at zero.
    pub forked: u8,
    /// Has been seen in epoll.
    pub polls: u8,
    pub padding: [u8; 4],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub behind_ns: [u64; Behind::COUNT],
    pub queued_ns: [u64; Queued::COUNT],
    pub preemptor_ns: [u64; Preemptor::COUNT],
    pub block_bytes: [u64; Direction::COUNT],
    pub plain: [u64; Counter::COUNT],
    pub waits: [u32; Cause::COUNT],
    pub samples: [u32; CpuIn::COUNT],
    pub faults: [u32; FaultKind::COUNT],
    pub folios: [u32; FOLIO_ORDERS],
    pub block_requests: [u32; Direction::COUNT],
    pub fault_waits: [u32; latency::BUCKETS],
}

/// Figures for the file that a thread dealt with last. They reach the shared table only when it
/// turns to another file, and until then snapshots read them here.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Batch {
    pub file: FileId,
    pub values: [u64; 3],
}

/// The part of a thread's ledger that snapshots carry.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Record {
    pub clock: Clock,
    /// The id of the open wait's stack; zero if none was taken.
    pub stack: u64,
    /// The scheduler's count of its CPU time at the last switch that was seen.
    pub runtime: u64,
    /// A [`Queued`], for the open wait.
    pub queued: u8,
    /// The [`Behind`] to which the end of its last futex wait went.
    pub woken_by: u8,
    /// The open wait, if it is for disk I/O, is for a FUSE or network file system.
    pub is_remote: u8,
    /// Bits of [`super::classify::noted`], for the open wait.
    pub noted: u8,
    /// The last such file system that it was seen to wait for, as in [`FileId`].
    pub remote_device: u32,
    pub identity: Identity,
    pub counters: Counters,
    /// Indexed by the constants of [`super::tables::batch`].
    pub batches: [Batch; 2],
}

/// Notes that one hook leaves for another.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Marks {
    /// One more than the thread's fault count when a fault was last counted by kind. The count
    /// rises as a fault completes, so an equal value means the same fault, tried again.
    pub counted_fault: u64,
    /// Likewise, for the last fault that entered `filemap_fault`.
    pub file_fault: u64,
    /// One more than the major fault count at that fault, until it is known whether it was one.
    pub majors_before: u64,
    /// Facts for the next sleep, from [`super::classify::fact`].
    pub facts: u32,
    /// The family of the last interruptible sleep, which a restarted call continues.
    pub last_call: u8,
    /// Has slept in a fault since its last futex wait began.
    pub faulted: u8,
    /// The same, as it was when that wait began.
    pub faulted_before: u8,
    /// The low bits of its count of voluntary switches, at the last switch-in.
    pub sleeps: u8,
    /// Stands for the address of its last futex wait.
    pub futex: u64,
    /// Stands for a descriptor that was found to be no remote file, and for when that was.
    pub local_descriptor: u64,
    pub refaults: Tally,
    /// The page that follows its last insert, or the low bits of that.
    pub next_index: u32,
    /// The last descriptor on which a lock was refused.
    pub refused: u32,
    /// Changes between one sync and the next.
    pub last_sync: u32,
    /// See [`super::sampling::Budget::take`].
    pub phase: u32,
    /// [`Record::parked_ns`] when the open wait began.
    pub parked_before: u64,
    /// Stands for where in its code it last slept, and last waited on a futex.
    pub place: u32,
    pub futex_place: u32,
    /// The scheduler's sum of its waits for a CPU, when it last left one.
    pub queued_ns: u64,
    pub delay: Delay,
    pub waker: Waker,
}

/// Who ended the open wait. All zeros until somebody has.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Waker {
    pub process: u64,
    /// If it ended a poll by reading: the [`super::awaited::What`] that was full.
    pub made_room_in: u32,
    /// A [`super::awaited::HolderWas`].
    pub was: u8,
    /// A [`super::awaited::Turns`].
    pub turns: u8,
    pub padding: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Thread {
    pub marks: Marks,
    pub record: Record,
    pub history: History,
}

// With the kernel's header, a ledger must fit a 2 KiB slab object or it takes 4.
const _: () = assert!(size_of::<Thread>() <= 1896);

impl Record {
    /// Books the open interval up to `now`, on a copy taken for a snapshot.
    pub fn close(&mut self, now: u64, found: Found, runtime: u64) -> Wait {
        let wait = self
            .clock
            .close(now, found, runtime.saturating_sub(self.runtime));
        add(
            &mut self.counters.queued_ns,
            self.queued.into(),
            wait.queued,
        );
        self.count_remote(&wait);
        wait
    }

    #[inline(always)]
    fn count_remote(&mut self, wait: &Wait) {
        if wait.cause == Cause::DiskIo as u8 && self.is_remote != 0 {
            self.counters.plain[Counter::RemoteNs as usize] += wait.slept;
        }
    }

    #[inline(always)]
    pub fn file_key(&self, file: FileId) -> FileKey {
        let process = self.identity.process;
        FileKey { process, file }
    }

    /// The thread's own times, with its futex waits replaced by what was behind them.
    #[inline(always)]
    fn totals(&self, out: &mut Totals) {
        for (i, total) in out.iter_mut().enumerate() {
            let own = match self.clock.ns.get(i) {
                Some(ns) if i != Cause::Futex as usize => *ns,
                _ => 0,
            };
            *total = (own.wrapping_add(self.counters.behind_ns[i]) >> 10) as u32;
        }
    }

    /// The time of its ended futex waits that is [parked](Behind::is_parked).
    #[inline(always)]
    pub fn parked_ns(&self) -> u64 {
        let behind = |it: Behind| self.counters.behind_ns[it.index()];
        behind(Behind::TIMEOUT)
            .wrapping_add(behind(Behind::UNKNOWN))
            .wrapping_add(behind(Behind::of(Cause::Idle)))
    }

    #[inline(always)]
    fn behind_faults_ns(&self) -> u64 {
        let behind = &self.counters.behind_ns;
        behind[Cause::FileFault as usize]
            .wrapping_add(behind[Cause::AnonFault as usize])
            .wrapping_add(behind[Cause::Reclaim as usize])
    }
}

impl Thread {
    #[inline(always)]
    pub fn add(&mut self, counter: Counter, amount: u64) {
        let total = &mut self.record.counters.plain[counter as usize];
        *total = total.wrapping_add(amount);
    }

    /// See [`Clock::switch_out`].
    #[inline(always)]
    pub fn switch_out(&mut self, now: u64, next: Cause, queued: Queued) {
        let before = self.record.clock.since;
        self.record.clock.switch_out(now, next);
        self.record.queued = queued as u8;
        count(&mut self.record.counters.waits, next as usize);
        self.checkpoint(before);
    }

    /// The last switch-out of a thread's life.
    #[inline(always)]
    pub fn switch_out_for_good(&mut self, now: u64) {
        self.record.clock.switch_out(now, Cause::Idle);
        self.record.clock.stop();
    }

    /// See [`Clock::switch_in`].
    #[inline(always)]
    pub fn switch_in(&mut self, now: u64) -> Wait {
        let (before, woken) = (self.record.clock.since, self.record.clock.woken_at != 0);
        let wait = self.record.clock.switch_in(now);
        let counters = &mut self.record.counters;
        add(
            &mut counters.queued_ns,
            self.record.queued.into(),
            wait.queued,
        );
        if wait.cause == Cause::FileFault as u8 || wait.cause == Cause::AnonFault as u8 {
            count(&mut counters.fault_waits, latency::bucket(wait.slept));
            self.marks.faulted = 1;
        } else if wait.cause == Cause::Futex as u8 && !woken {
            self.blame(Behind::UNKNOWN, wait.slept);
        } else {
            self.record.count_remote(&wait);
        }
        self.checkpoint(before);
        wait
    }

    #[inline(always)]
    pub fn signs(&self, cause: u8, call: u8) -> Signs {
        let noted = self.record.noted;
        Signs { cause, call, noted }
    }

    /// Counts the fault `number`. False if an earlier attempt at it has been counted.
    #[inline(always)]
    pub fn count_fault(&mut self, number: u64, kind: FaultKind) -> bool {
        let is_new = core::mem::replace(&mut self.marks.counted_fault, number) != number;
        if is_new {
            count(&mut self.record.counters.faults, kind as usize);
        }
        is_new
    }

    /// Notes that the sleep about to begin is on the futex at `address`.
    #[inline(always)]
    pub fn wait_on_futex(&mut self, address: u64) {
        self.marks.futex = address;
        self.marks.faulted_before = core::mem::take(&mut self.marks.faulted);
    }

    /// Notes a wake-up. Returns how long a futex wait it ended, which is then to be explained.
    #[inline(always)]
    pub fn wake(&mut self, now: u64) -> Option<u64> {
        let clock = &mut self.record.clock;
        if clock.doing() <= Cause::RunQueue as u8 {
            // Perhaps for a sleep whose switch-out is still to come.
            clock.woken_at = clock.since;
            return None;
        }
        if !clock.awaits_wake_up() {
            return None;
        }
        clock.woken_at = now.max(clock.since);
        (clock.doing() == Cause::Futex as u8).then(|| clock.woken_at - clock.since)
    }

    /// Moves the wake-up on to `now`, when it has been carried out.
    #[inline(always)]
    pub fn enqueue(&mut self, now: u64) {
        let clock = &mut self.record.clock;
        let from = clock.woken_at.max(clock.since);
        if clock.doing() <= Cause::RunQueue as u8 || now <= from {
            return;
        }
        let seen = core::mem::replace(&mut clock.woken_at, now) != 0;
        if clock.doing() == Cause::Futex as u8 {
            let behind = if seen {
                self.record.woken_by
            } else {
                Behind::UNKNOWN.index() as u8
            };
            add(
                &mut self.record.counters.behind_ns,
                behind.into(),
                now - from,
            );
        }
    }

    /// Explains a futex wait that no running thread ended.
    #[inline(always)]
    pub fn blame(&mut self, behind: Behind, waited: u64) {
        self.record.counters.behind_ns[behind.index()] += waited;
        self.record.woken_by = behind.index() as u8;
    }

    /// Explains the futex wait of `waited` ns that has just ended by what `waker` did meanwhile.
    #[inline(always)]
    pub fn blame_waker(&mut self, waker: &Thread, waited: u64) {
        let from = self.record.clock.since;
        let until = waker.record.clock.since.max(from).min(from + waited);
        self.blame(Behind::of(Cause::OnCpu), from + waited - until);
        if until == from {
            return;
        }
        let mut latest = Totals::default();
        waker.record.totals(&mut latest);
        let before = self.record.behind_faults_ns();
        let (born, out) = (waker.record.clock.born, &mut self.record.counters.behind_ns);
        waker.history.explain(born, from, until, &latest, out);
        let behind_faults = self.record.behind_faults_ns().wrapping_sub(before);
        if behind_faults > waited / 8 && self.shares_lock_with(waker) {
            self.add(Counter::ConvoyWaits, 1);
            self.add(Counter::ConvoyNs, behind_faults);
        }
    }

    /// Whether the two take turns, as at a lock; a pool and its clients do not. Either they wait on
    /// the same futex, or, where each waiter has its own, both fault between their waits.
    #[inline(always)]
    fn shares_lock_with(&self, waker: &Thread) -> bool {
        self.marks.futex == waker.marks.futex
            || self.marks.faulted_before != 0 && waker.marks.faulted != 0 && waker.marks.futex != 0
    }

    #[inline(always)]
    fn checkpoint(&mut self, before: u64) {
        if let Some(slot) = self.history.checkpoint(before, self.record.clock.since) {
            self.record.totals(slot);
        }
    }
}
