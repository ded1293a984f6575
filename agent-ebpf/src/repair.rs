//! Makes up for context switches that never reached the ledger.
//!
//! Before 6.2, task storage is closed while another lookup is under way on that CPU, and some
//! kernels leave certain switches untraced. The scheduler's count of the thread's CPU time says
//! when the switch was.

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

/// For a thread that is leaving the CPU, but was not seen to get it.
#[inline(never)]
pub fn arrival(task: Task, thread: &mut Thread, now: u64) {
    lose(Loss::Switches);
    let ran = ran(task, thread);
    thread.switch_in(thread.record.clock.missed_arrival(now, ran));
    // Its registers are those of the next wait by now, so this one goes unnamed.
    waits::forget(thread);
}

/// For a thread that is off the CPU, but was not seen to leave. It has not run since, so its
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
