//! Gathers what is known about a thread that is asleep, and names the cause.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;

use crate::config::{config, reread};
use crate::kernel::{Arguments, Task};
use crate::ledger::cause::Cause;
use crate::ledger::classify::{Sleep, call, fact, state};
use crate::ledger::thread::Thread;
use crate::maps::{SWITCHES, User, scratch, thread_of};
use crate::{global, stacks};

/// Returns a [`Cause`].
#[inline(always)]
pub fn classify(
    arguments: Arguments,
    task: Task,
    thread: &mut Thread,
    state: u32,
    user: User,
) -> u32 {
    let entry = task.entry();
    let mut call = entry.call();
    let noted = core::mem::take(&mut thread.marks.facts);
    if state & (state::INTERRUPTIBLE | state::SET_ASIDE) == state::INTERRUPTIBLE {
        if call == call::RESTART && thread.marks.last_call != call::NONE {
            call = thread.marks.last_call;
        }
        thread.marks.last_call = call;

        if call == call::FUTEX {
            thread.wait_on_futex(entry.first_argument());
            return Cause::Futex as u32;
        }
        if call == call::EPOLL {
            thread.record.identity.polls = 1;
        }
        // Nearly all other sleeps end here, without a call.
        let facts = noted | task.sleep_facts();
        if let Some(cause) = (Sleep {
            state: state::INTERRUPTIBLE,
            facts,
            call,
            padding: [0; 3],
        })
        .by_flags()
        {
            return cause as u32;
        }
    }
    let Some(scratch) = scratch(user) else {
        return Cause::Other as u32;
    };

    let sleep = &mut scratch.sleep;
    *sleep = Sleep {
        state,
        facts: noted | task.sleep_facts(),
        call,
        padding: [0; 3],
    };
    // Read back, so that the verifier forgets by which path it came.
    if reread(&sleep.state) & state::INTERRUPTIBLE == 0 || reread(&sleep.call) == call::NONE {
        gather(task, thread, sleep, user);
    }
    if let Some(cause) = global::cause_by_flags(sleep).checked_sub(1) {
        return cause;
    }
    stacks::read_kernel(arguments, task, &mut scratch.stack.kernel, user);
    let cause = global::cause_by_stack(sleep, global::landmarks(&raw mut scratch.stack));
    if cause == Cause::Futex as u32 {
        thread.marks.last_call = call::FUTEX;
    }
    cause
}

#[inline(always)]
fn gather(task: Task, thread: &Thread, sleep: &mut Sleep, user: User) {
    // No hook saw how a wait began that the first snapshot finds under way.
    if !matches!(user, User::Snapshot) {
        sleep.facts |= SWITCHES.get(0).map_or(0, |switches| switches.facts);
    }
    if thread.marks.file_fault == task.fault_number() {
        sleep.facts |= fact::FILE_FAULT;
    }
    if reread(&sleep.facts) & fact::IO_WAIT == 0 {
        sleep.facts |= task.lock_facts();
    }
}

/// `balance_dirty_pages`, which sleeps next if its pause is above zero.
#[btf_tracepoint]
pub fn dirty_pause(ctx: BtfTracePointContext) {
    let arguments = Arguments(ctx.as_ptr());
    let pause = if config!(layout.dirty_pause_argument) == 10 {
        arguments.number::<10>()
    } else {
        arguments.number::<6>()
    };
    if pause.cast_signed() > 0
        && let Some(thread) = thread_of(Task::current())
    {
        thread.marks.facts |= fact::DIRTY_PAUSE;
    }
}

/// Any system call. Attached only briefly, to find a runtime's workers that poll but never sleep.
#[btf_tracepoint]
pub fn epoll_call(_ctx: BtfTracePointContext) {
    let task = Task::current();
    if task.entry().call() == call::EPOLL
        && let Some(thread) = thread_of(task)
    {
        thread.record.identity.polls = 1;
    }
}
