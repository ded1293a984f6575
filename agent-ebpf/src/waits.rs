//! Records what each wait was for (a lock, a file, a pipe) and who ended it.
//!
//! The ledger holds the exact time by cause. This module adds a sampled breakdown of that time in
//! the [`WAITS`] table, and never changes the ledger's totals.
//!
//! At the wake-up, [`note_waker`] stores who the waker is and what it had been doing. When the
//! thread gets the CPU again, [`end`] records the wait. The thread's registers still hold the
//! arguments of its system call then, so nothing is looked up earlier, and only for the waits that
//! are recorded.
//!
//! A wait is recorded at its true length if its stack was captured or it lasted at least
//! [`TICK_NS`]. A shorter one is recorded with a probability proportional to its length, and is
//! then scaled up to [`TICK_NS`], so the totals are unbiased. Waits that are not stalls, such as a
//! server's wait for input, are skipped unless stacks are wanted.
//!
//! Thousands of processes that wake one another make more keys than [`WAITS`] holds. What does not fit
//! goes to [`COARSE_WAITS`] without its waker and most objects, so the time of each kind of wait stays whole.
//!
//! The notes on a wait must not leak into the next one, so [`end`] clears them with [`forget`].

use pagestall_ledger::awaited::{BRIEF_NS, Turns, WaitInfo, What};
use pagestall_ledger::cause::Cause;
use pagestall_ledger::classify::call;
use pagestall_ledger::clock::Wait;
use pagestall_ledger::records::Stamp;
use pagestall_ledger::sampling::{self, TICK_NS};
use pagestall_ledger::tables::{Object, WaitKey, waited};
use pagestall_ledger::thread::{Thread, Waker};

use crate::config::{config, is_target, reread};
use crate::global::{checked, global};
use crate::kernel::{Arguments, Task};
use crate::maps::{
    COARSE_WAITS, ScratchUser, Table, WAITS, add_shared, entry, entry_if_room, scratch, thread_of,
};
use crate::paths::{self, PathSlot};
use crate::stacks;

/// Notes the current task as the waker of `thread`, with what it had been doing meanwhile.
#[inline(always)]
pub fn note_waker(arguments: Arguments, thread: &mut Thread) {
    let task = Task::current();
    let call = task.entry().call();
    if arguments.is_interrupt(task, call) {
        return;
    }
    let last_call = thread.marks.last_call;
    let may_drain = matches!(last_call, call::POLL | call::EPOLL) && call == call::READ;
    let wait_info = thread.wait_info(thread.record.clock.doing(), last_call);
    if wait_info.is_plain_idle() && !may_drain && !has_stacks(thread) {
        return;
    }
    let Some(waker) = thread_of(task) else { return };
    let (clock, marks) = (&thread.record.clock, &mut thread.marks);
    marks.waker.process = waker.record.identity.process;
    marks.waker.was =
        (waker.marks.recent_waits).explain(clock.since, waker.record.clock.since, clock.woken_at);
    if may_drain {
        marks.waker.drained = drained_kind(task);
    } else if marks.futex == waker.marks.futex {
        marks.waker.turns = Turns::SameObject as u8;
    } else if marks.futex_place != 0 && marks.futex_place == waker.marks.futex_place {
        marks.waker.turns = Turns::SamePlace as u8;
    }
}

/// The kind of descriptor that `reader` is reading from, as a [`What`], if that is a pipe or a
/// socket; otherwise zero.
#[inline(never)]
fn drained_kind(reader: Task) -> u32 {
    match reader
        .file(reader.entry().first_argument())
        .map(|it| it.inode())
    {
        Some(inode) if inode.is_pipe() => What::Pipe as u32,
        Some(inode) if inode.is_socket() => What::Socket as u32,
        _ => 0,
    }
}

/// Handles the end of a wait, when the thread gets the CPU again.
#[inline(always)]
pub fn end(task: Task, thread: &mut Thread, wait: &Wait) {
    let (clock, length) = (&thread.record.clock, wait.slept + wait.queued);
    let is_recorded = config!(settings.stacks) != 0 && thread.record.stack != 0
        || sampling::covers_tick(clock.since - clock.born, length);
    if length < BRIEF_NS && !is_recorded {
        return;
    }
    let wait_info = wait_info(task, thread, wait.cause);
    if wait_info.is_plain_idle() && thread.marks.waker.drained == 0 && !has_stacks(thread) {
        if length >= BRIEF_NS {
            (thread.marks.recent_waits).note(
                clock.since,
                WaitInfo::PLAIN_IDLE,
                wait.slept,
                wait.queued,
                0,
            );
        }
        return forget(thread);
    }
    let found = remember_wait(
        thread,
        wait_info.cause.into(),
        wait_info.call.into(),
        wait.slept,
        wait.queued,
    );
    let is_wanted = found >= What::Sync as u32 || found == What::Futex as u32 || has_stacks(thread);
    if is_recorded && is_wanted {
        record(
            task,
            thread,
            found << 8 | u32::from(wait.cause),
            wait.slept,
            wait.queued,
        );
    }
    forget(thread);
}

#[inline(always)]
fn has_stacks(thread: &Thread) -> bool {
    config!(settings.stacks) != 0 && is_target(thread)
}

/// Clears the stack id and the waker of the wait that has just ended.
#[inline(always)]
pub fn forget(thread: &mut Thread) {
    (thread.record.stack, thread.marks.waker) = (0, Waker::default());
}

/// Adds a wait to [`WAITS`]. The second byte of `cause` holds the wait's [`What`], because a BPF
/// function takes five arguments at most.
#[inline(never)]
fn record(task: Task, thread: &mut Thread, cause: u32, slept: u64, queued: u64) {
    let Some(scratch) = scratch(ScratchUser::Switch) else {
        return;
    };
    let key = &mut scratch.wait;
    (key.cause, key.stack) = (cause & 0xff, thread.record.stack);
    if has_stacks(thread) && key.stack == 0 {
        key.stack = stacks::site(task, thread, cause as u8);
    }
    key.object.what = cause >> 8;
    identify(task, thread, &mut key.object, PathSlot::Switch);
    add_to_table(key, thread, slept, queued);
}

/// Fills in `stamp` with what an off-CPU thread is waiting for.
#[inline(always)]
pub fn describe_open(task: Task, thread: &mut Thread, stamp: &mut Stamp) {
    let wait_info = wait_info(task, thread, thread.record.clock.doing());
    if config!(settings.stacks) != 0 {
        stamp.site = stacks::site(task, thread, wait_info.cause);
    }
    stamp.object.what = what(thread, wait_info.cause.into(), wait_info.call.into());
    identify(task, thread, &mut stamp.object, PathSlot::Snapshot);
}

#[inline(always)]
fn wait_info(task: Task, thread: &Thread, cause: u8) -> WaitInfo {
    let call = match task.entry().call() {
        call::RESTART => thread.marks.last_call,
        call => call,
    };
    thread.wait_info(cause, call)
}

/// Given the kind of object in `object.what`, fills in which file, descriptor or futex it is.
#[inline(never)]
fn identify(task: Task, thread: &Thread, object: &mut Object, path_slot: PathSlot) {
    const FUTEX_WAIT: u32 = 0;
    const FUTEX_LOCK_PI: u32 = 6;
    const FUTEX_WAIT_BITSET: u32 = 9;
    /// The value of a mutex that has waiters, in the C library, Rust and Go.
    const CONTENDED: u32 = 2;

    (object.file, object.descriptor) = Default::default();
    let (entry, waker) = (task.entry(), &thread.marks.waker);
    let (mut first, Some(what)) = (
        entry.first_argument(),
        What::from_index(reread(&object.what)),
    ) else {
        return;
    };
    if what == What::Futex {
        let is_mutex = match entry.more_arguments() {
            (operation, CONTENDED) if operation & 0x7f == FUTEX_WAIT => true,
            // A condition variable's counter can have that value too.
            (operation, CONTENDED) if operation & 0x7f == FUTEX_WAIT_BITSET => {
                waker.turns == Turns::SameObject as u8
            }
            (operation, _) => operation & 0x7f == FUTEX_LOCK_PI,
        };
        object.what = if is_mutex { What::Mutex } else { What::Futex } as u32;
    }
    if matches!(what, What::Futex | What::Semaphore) {
        object.file.inode = first;
    }
    if what == What::Retry {
        first = thread.marks.refused.into();
    }
    // Naming every file that the host reads or writes would cost too much, so for other processes than
    // the targets that is done only where a snapshot finds the wait under way.
    let is_skipped = matches!(what, What::Read | What::Write)
        && matches!(path_slot, PathSlot::Switch)
        && !is_target(thread);
    // The arguments of a poll do not show which descriptor it waited for.
    if !what.is_on_file() || waker.drained != 0 || is_skipped {
        return;
    }
    let Some(file) = task.file(first) else { return };
    let inode = file.inode();
    if what == What::Pipe {
        object.descriptor = first as u32 + 1;
        object.what += u32::from(inode.is_socket());
    }
    object.file = inode.id();
    if inode.has_path() {
        paths::announce_open(file, thread.record.identity.pid, path_slot);
    }
}

/// Returns a [`What`].
#[inline(always)]
fn kind_of(thread: &Thread, cause: u32, call: u32) -> u32 {
    let (wait_info, waker) = (
        thread.wait_info(cause as u8, call as u8),
        &thread.marks.waker,
    );
    match wait_info.what() {
        What::Nothing if cause == Cause::Idle as u32 => waker.drained,
        // A back-off before a retry is ended by its timer, so a sleep that has a waker is not one.
        What::Retry if waker.process != 0 && cause == Cause::Futex as u32 => What::Futex as u32,
        What::Retry if waker.process != 0 => What::Nothing as u32,
        what => what as u32,
    }
}

global! {
    fn what(thread: *mut Thread, cause: u32, call: u32) -> u32 {
        Some(kind_of(checked(thread)?, cause, call))
    }

    /// Remembers the wait, to explain the waits that this thread ends later. Returns its [`What`].
    fn remember_wait(thread: *mut Thread, cause: u32, call: u32, slept: u64, queued: u64) -> u32 {
        let own = checked(thread)?;
        if slept + queued >= BRIEF_NS {
            // Polling until a full pipe or socket drains counts as a blocked write.
            let call = if own.marks.waker.drained == 0 { call as u8 } else { call::WRITE };
            let (wait_info, behind) = (own.wait_info(cause as u8, call), own.marks.waker.was);
            own.marks.recent_waits.note(own.record.clock.since, wait_info, slept, queued, behind);
        }
        Some(kind_of(own, cause, call))
    }

    fn add_to_table(key: *mut WaitKey, thread: *mut Thread, slept: u64, queued: u64) -> u32 {
        // A copy on the stack: 6.1 refuses a key that lies in a global function's argument.
        let (mut key, thread) = (*checked(key)?, checked(thread)?);
        if key.object.what == What::Futex as u32 && !is_target(thread) {
            return None;
        }
        let waker = &thread.marks.waker;
        (key.process, key.holder) = (thread.record.identity.process, waker.process);
        (key.holder_was, key.turns) = (waker.was.into(), waker.turns.into());
        let mut parked = 0;
        if key.cause == Cause::Futex as u32 {
            parked = thread.record.parked_ns().wrapping_sub(thread.marks.parked_before).min(slept);
        } else if key.object.what != What::Semaphore as u32 {
            key.turns = 0;
        }
        let length = (slept + queued).max(1);
        let is_whole = sampling::is_taken(key.stack) || length >= TICK_NS;
        let scaled = |amount: u64| if is_whole { amount } else { amount * TICK_NS / length };
        let totals = entry_if_room(&WAITS, Table::Waits, &key).or_else(|| {
            key.holder = 0;
            // A process has few locks on files, but may have thousands of other objects.
            if key.cause != Cause::KernelLock as u32 {
                (key.object.file, key.object.descriptor) = Default::default();
            }
            entry(&COARSE_WAITS, Table::CoarseWaits, &key)
        })?;
        add_shared(&mut totals[waited::ASLEEP_NS], scaled(slept));
        add_shared(&mut totals[waited::QUEUED_NS], scaled(queued));
        add_shared(&mut totals[waited::PARKED_NS], scaled(parked));
        add_shared(&mut totals[waited::COUNT], scaled(1));
        None
    }
}
