//! On-CPU samples, classified in the kernel.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;

use crate::kernel::{Arguments, Task};
use crate::ledger::cause::CpuIn;
use crate::ledger::classify::kernel_sample;
use crate::ledger::count;
use crate::maps::{User, scratch, thread_of};
use crate::{global, stacks};

#[perf_event]
pub fn sample(ctx: PerfEventContext) {
    let task = Task::current();
    let Some(thread) = thread_of(task) else {
        return;
    };
    let Some(scratch) = scratch(User::Sample) else {
        return;
    };
    let stack = &mut scratch.stack;
    let place = match stacks::read_kernel(
        Arguments(ctx.as_ptr()),
        task,
        &mut stack.kernel,
        User::Sample,
    ) {
        0 => CpuIn::User,
        1.. => kernel_sample(global::landmarks(stack) as u16),
        _ => return,
    };
    count(&mut thread.record.counters.samples, place as usize);
    stacks::sample(Arguments(ctx.as_ptr()), task, thread, scratch);
}
