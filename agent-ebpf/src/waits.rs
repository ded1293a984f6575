//! Books the ended waits of targets.

use crate::config::{config, is_target};
use crate::global::{checked, global};
use crate::ledger::clock::Wait;
use crate::ledger::sampling::{self, TICK_NS};
use crate::ledger::tables::{WaitKey, waited};
use crate::ledger::thread::Thread;
use crate::maps::{Table, WAITS, add_shared, entry};

#[inline(always)]
pub fn end(thread: &mut Thread, wait: &Wait) {
    if config!(settings.stacks) == 0 || !is_target(thread) {
        return;
    }
    let clock = &thread.record.clock;
    if sampling::is_taken(thread.record.stack)
        || sampling::covers_tick(clock.since - clock.born, wait.slept + wait.queued)
    {
        book_wait(thread, wait.cause.into(), wait.slept, wait.queued);
    }
    thread.record.stack = 0;
}

global! {
    fn book_wait(thread: *mut Thread, cause: u64, slept: u64, queued: u64) -> u32 {
        let thread = checked(thread)?;
        let key = WaitKey {
            process: thread.record.identity.process,
            stack: thread.record.stack,
            cause,
        };
        let length = (slept + queued).max(1);
        let is_whole = sampling::is_taken(key.stack) || length >= TICK_NS;
        let scaled = |amount: u64| if is_whole { amount } else { amount * TICK_NS / length };
        let parked = thread.record.parked_ns().wrapping_sub(thread.marks.parked_before);
        let totals = entry(&WAITS, Table::Waits, &key)?;
        add_shared(&mut totals[waited::ASLEEP_NS], scaled(slept));
        add_shared(&mut totals[waited::QUEUED_NS], scaled(queued));
        add_shared(&mut totals[waited::PARKED_NS], scaled(parked.min(slept)));
        add_shared(&mut totals[waited::COUNT], scaled(1));
        None
    }
}
