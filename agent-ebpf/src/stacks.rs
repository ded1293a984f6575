//! Reads stacks: to classify by the kernel's, and to keep those of targets when asked to.

use aya_ebpf::bindings::{BPF_F_USER_STACK, BPF_NOEXIST, BPF_RB_FORCE_WAKEUP};
use aya_ebpf::helpers::generated::{bpf_get_stack, bpf_get_task_stack};

use crate::config::config;
use crate::global::{checked, global};
use crate::kernel::{self, Arguments, Task};
use crate::ledger::cause::Loss;
use crate::ledger::clock::Wait;
use crate::ledger::mix;
use crate::ledger::records::{KERNEL_FRAMES, StackRecord, kind};
use crate::ledger::thread::Thread;
use crate::maps::{EVENTS, STACKS, Table, User, add_shared, insert, lose, own, scratch};

pub type Frames = [u64; KERNEL_FRAMES];

/// Fills `frames`, with zeros after the last. Returns a positive number if there are any.
#[inline(always)]
pub fn read_kernel(arguments: Arguments, task: Task, frames: &mut Frames, user: User) -> i64 {
    let (buffer, size) = (frames.as_mut_ptr().cast(), size_of::<Frames>() as u32);
    // SAFETY: the buffer has that size.
    unsafe {
        match user {
            User::Snapshot => bpf_get_task_stack(task.raw(), buffer, size, 0),
            _ => bpf_get_stack(arguments.0, buffer, size, 0),
        }
    }
}

/// Notes the stack of the wait that `thread` has just begun, or was found in.
#[inline(always)]
pub fn note(arguments: Arguments, task: Task, thread: &mut Thread, user: User) {
    if config!(settings.stacks) == 0 {
        return;
    }
    let Some(scratch) = scratch(user) else { return };
    let stack = &mut scratch.stack;
    read_kernel(arguments, task, &mut stack.kernel, user);
    let seeded = matches!(user, User::Snapshot);
    if seeded {
        // The kernel cannot unwind another task's user stack.
        kernel::copy(&raw mut stack.user, core::ptr::null());
        stack.user[0] = task.entry().user_address();
    } else {
        let size = size_of_val(&stack.user) as u32;
        // SAFETY: the buffer has that size.
        unsafe {
            bpf_get_stack(
                arguments.0,
                stack.user.as_mut_ptr().cast(),
                size,
                BPF_F_USER_STACK.into(),
            )
        };
    }
    stack.seeded = seeded.into();
    stack.image = task.image();
    register_stack(stack, thread);
}

global! {
    fn register_stack(stack: *mut StackRecord, thread: *mut Thread) -> u32 {
        register(checked(stack)?, checked(thread)?);
        None
    }
}

/// Gives `thread` the id of `stack`, and sends the stack if it is new.
#[inline(always)]
fn register(stack: &mut StackRecord, thread: &mut Thread) {
    stack.kind = kind::STACK;
    stack.pid = thread.record.identity.pid;
    stack.process = thread.record.identity.process;
    stack.cause = thread.record.clock.doing().into();
    let mut id = mix(stack.process, stack.image << 8 | u64::from(stack.cause));
    for &address in &stack.kernel {
        id = mix(id, address);
    }
    for &address in &stack.user {
        id = mix(id, address);
    }
    // A copy on the stack: 6.1 refuses a key that lies in a global function's argument.
    let id = id | 1;
    (stack.id, thread.record.stack) = (id, id);
    if STACKS.get_ptr(id).is_some() {
        return;
    }
    if insert(&STACKS, Table::Stacks, &id, &[0; 2], BPF_NOEXIST) {
        // At once: the addresses mean nothing after the process is gone.
        if EVENTS
            .output::<StackRecord>(&*stack, BPF_RB_FORCE_WAKEUP.into())
            .is_ok()
        {
            return;
        }
        _ = STACKS.remove(id);
    } else if STACKS.get_ptr(id).is_some() {
        return;
    }
    thread.record.stack = 0;
    lose(Loss::Stacks);
}

/// Adds an ended wait to the stack at which it began.
#[inline(always)]
pub fn charge(thread: &mut Thread, wait: &Wait) {
    if config!(settings.stacks) == 0 {
        return;
    }
    let id = core::mem::take(&mut thread.record.stack);
    if let Some([asleep, queued]) = own(STACKS.get_ptr_mut(id)) {
        add_shared(asleep, wait.slept);
        add_shared(queued, wait.queued);
    }
}
