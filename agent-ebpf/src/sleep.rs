//! Gathers what is known about a thread that is asleep, and names the cause.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;

use crate::kernel::{Arguments, Task};
use crate::ledger::cause::Cause;
use crate::ledger::classify::{Sleep, call, fact, state};
use crate::ledger::thread::Thread;
use crate::maps::{SWITCHES, User, config, reread, scratch, thread_of};
use crate::stacks;

#[inline(always)]
pub fn classify(
    arguments: Arguments,
    task: Task,
    thread: &mut Thread,
    state: u32,
    user: User,
) -> Cause {
    let mut call = task.call();
    let noted = core::mem::take(&mut thread.marks.facts);
    if state & (state::INTERRUPTIBLE | state::SET_ASIDE) == state::INTERRUPTIBLE {
        if call == call::RESTART && thread.marks.last_call != call::NONE {
            call = thread.marks.last_call;
        }
        thread.marks.last_call = call;
        // Nearly all switches end here.
        if call == call::FUTEX {
            return Cause::Futex;
        }
        if call == call::EPOLL {
            thread.record.identity.polls = 1;
        }
    }
    let Some(scratch) = scratch(user) else {
        return Cause::Other;
    };

    // The facts go through memory, or the verifier would follow every combination of them.
    scratch.sleep = Sleep {
        state,
        facts: noted | task.sleep_facts(),
        call,
    };
    if reread(&scratch.sleep.state) & state::INTERRUPTIBLE == 0
        || reread(&scratch.sleep.call) == call::NONE
    {
        gather(task, thread, &mut scratch.sleep, user);
    }
    if let Some(cause) = recall(&scratch.sleep).by_flags() {
        return cause;
    }
    stacks::read_kernel(arguments, task, &mut scratch.stack.kernel, user);
    let frames = stacks::landmarks(&scratch.stack.kernel);
    let cause = recall(&scratch.sleep).by_stack(frames);
    if cause == Cause::Futex {
        thread.marks.last_call = call::FUTEX;
    }
    cause
}

#[inline(always)]
fn recall(sleep: &Sleep) -> Sleep {
    Sleep {
        state: reread(&sleep.state),
        facts: reread(&sleep.facts),
        call: reread(&sleep.call),
    }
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
    if task.call() == call::EPOLL
        && let Some(thread) = thread_of(task)
    {
        thread.record.identity.polls = 1;
    }
}
