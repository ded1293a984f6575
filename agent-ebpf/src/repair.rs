//! Reconstructs context switches that the ledger missed.
//!
//! Before 6.2, a task storage lookup fails while another is in progress on that CPU, and some
//! kernels do not trace certain switches. The scheduler's count of the thread's CPU time shows when
//! the missed switch took place.

use pagestall_ledger::cause::{Cause, Loss, Queued};
use pagestall_ledger::classify::{Sleep, call, fact, state};
use pagestall_ledger::thread::Thread;

use crate::kernel::Task;
use crate::maps::lose;
use crate::{global, waits};

#[inline(always)]
fn ran(task: Task, thread: &mut Thread) -> u64 {
    let runtime = task.runtime();
    runtime.saturating_sub(core::mem::replace(&mut thread.record.runtime, runtime))
}

/// Records a missed switch-in, for a thread that is now leaving the CPU.
#[inline(never)]
pub fn arrival(task: Task, thread: &mut Thread, now: u64) {
    lose(Loss::Switches);
    let ran = ran(task, thread);
    thread.switch_in(thread.record.clock.missed_arrival(now, ran));
    // The registers already belong to the next wait, so what this one was for is unknown.
    waits::forget(thread);
}

/// Records a missed switch-out, for a thread that is off the CPU. It has not run since, so its
/// registers and flags still show what it waited for.
#[inline(never)]
pub fn departure(task: Task, thread: &mut Thread, now: u64) {
    lose(Loss::Switches);
    let mut cause = Cause::RunQueue as u32;
    thread.record.noted = 0;
    if task.sleeps() != thread.marks.sleeps {
        let mut sleep = Sleep {
            state: state::INTERRUPTIBLE,
            facts: task.sleep_facts(),
            call: task.entry().call(),
            padding: [0; 3],
        };
        if sleep.facts & fact::IO_WAIT != 0 && sleep.call != call::RING {
            sleep.state = state::UNINTERRUPTIBLE;
        } else if sleep.call != call::RESTART {
            thread.marks.last_call = sleep.call;
        }
        if thread.marks.file_fault == task.fault_number() {
            sleep.facts |= fact::FILE_FAULT;
        }
        cause = global::cause_by_flags(&raw mut sleep)
            .checked_sub(1)
            .unwrap_or(Cause::Other as u32);
    }
    let ran = ran(task, thread);
    thread.record.clock.woken_at = 0;
    let at = thread.record.clock.missed_departure(now, ran);
    thread.switch_out(
        at,
        Cause::from_index(cause).unwrap_or(Cause::Other),
        Queued::Plain,
    );
}
