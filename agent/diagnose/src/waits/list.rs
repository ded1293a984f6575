//! Lists one process's waits.
//!
//! There are two sources. The kernel counts every wait that it can name, with its object and its
//! waker. Stacks cover only a sample of the waits, but they tell a lock from an idle pool. So futex
//! waits, semaphores and sleeps are taken from stacks where there are any, and the rest from the
//! kernel.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use pagestall_model::{
    Awaited, Cause, EndpointId, HolderWas, Name, Process, Side, Stack, SystemCall, Usage,
    WaitInWindow, What, Window, is_nameless,
};

use super::Explained;
use super::reading::Reading;
use super::wait::{Wait, Whereabouts, longest_by};
use crate::arithmetic::{at_least, largest, scaled};
use crate::engines::Meaning;
use crate::thresholds::{HAND_OVER_NS, MOST, NOTABLE, SIZEABLE};

/// The waits of `process`, longest first.
pub fn of(explained: &Explained, process: &Process, stacks: &[(&Stack, Reading)]) -> Vec<Wait> {
    let window = explained.window;
    let is_by_stack =
        |what| !stacks.is_empty() && matches!(what, What::Futex | What::Mutex | What::Semaphore);
    let (mut waits, mut sampled) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for &(stack, reading) in stacks {
        let seen = stack.awaited;
        if stack.cause == Cause::OnCpu && stack.system_call().is_some_and(SystemCall::is_fork) {
            sampled.entry((What::Fork, None)).or_default().push(stack);
        } else if seen.what.is_named() && !is_by_stack(seen.what) {
            (sampled.entry((seen.what, seen.object)).or_default()).push(stack);
        } else {
            waits.extend(by_stack(explained, process, stack, reading));
        }
    }
    let by_kernel = process.waits(window.duration_ns).into_iter();
    for wait in by_kernel.filter(|it| !is_by_stack(it.awaited.what)) {
        let stacks = sampled.get(&(wait.awaited.what, wait.awaited.object));
        waits.push(by_kernel_table(
            explained,
            &wait,
            stacks.map_or(&[], |it| it),
        ));
    }
    waits
        .iter_mut()
        .for_each(|it| refine_reply(it, window, process));
    excuse_supervision(&mut waits, window, process);
    excuse_polling(&mut waits);
    excuse_cached_io(&mut waits, window, process);
    scale_to_ledger(&mut waits, process);
    name_spun_locks(&mut waits);
    note_holders_waits(&mut waits);
    name_interpreters_holder(&mut waits, process, stacks);
    waits.sort_by_key(|it| Reverse(it.ns));
    waits
}

pub(super) fn plain(window: &Window, awaited: &Awaited) -> Wait {
    Wait {
        what: awaited.what,
        object: object(window, awaited),
        descriptor: awaited.descriptor,
        holder: awaited.holder,
        holder_was: awaited.holder_was,
        holder_at: Whereabouts {
            call: awaited.holder_call,
            ..Whereabouts::default()
        },
        ..Wait::default()
    }
}

fn object(window: &Window, awaited: &Awaited) -> Option<Name> {
    let id = awaited.object?;
    let path = awaited
        .file()
        .and_then(|it| window.files.get(&it)?.path.clone());
    let (inode, (major, minor)) = (id.inode, id.major_minor());
    path.or_else(|| {
        Some(Name::new(match awaited.what {
            What::Pipe => format!("pipe:[{inode}]"),
            What::Socket => format!("socket:[{inode}]"),
            What::Semaphore => format!("semaphore set {inode}"),
            What::Mutex | What::Futex => format!("{inode:#x}"),
            What::Reply => awaited.peer()?.to_string(),
            _ => format!("inode {inode} on {major}:{minor}"),
        }))
    })
}

pub(super) fn by_stack(
    explained: &Explained,
    process: &Process,
    stack: &Stack,
    reading: Reading,
) -> Option<Wait> {
    let (seen, rule) = (&stack.awaited, reading.matched.rule);
    let ns = match reading.what {
        What::Nothing => 0,
        _ if !reading.is_idle => stack.ns,
        What::Futex if rule.is_some() || reading.matched.is_below_idle => 0,
        What::Futex if !seen.could_stall() => stack.ns.saturating_sub(stack.parked_ns),
        What::Futex | What::Semaphore => stack.ns,
        _ => 0,
    };
    let wait = (ns > 0).then(|| plain(explained.window, seen))?;
    let function = explained.call_site(stack);
    let is_vague =
        !reading.is_idle && matches!(reading.what, What::Futex | What::Sleep | What::Input);
    Some(Wait {
        what: reading.what,
        object: (rule.filter(|it| it.means != Meaning::Idle))
            .and_then(|it| it.object.as_ref().map(Name::new))
            .or(wait.object),
        callers: if is_vague {
            callers(explained, stack, &function)
        } else {
            Vec::new()
        },
        function,
        call: stack.system_call().filter(|_| reading.what == What::Input),
        holder_at: explained.holder_at(stack),
        is_stall: !reading.is_idle,
        is_latch: reading.what == What::Mutex || reading.matched.means(Meaning::Latch),
        takes_turns: reading.takes_turns,
        is_spin: stack.cause == Cause::OnCpu,
        is_open: seen.holder.is_none() && process.waiting.keys().any(|it| it.object == seen.object),
        ns,
        count: stack.count,
        ..wait
    })
}

/// Without an engine's file, a call site is often just a wrapper of the wait. Its callers say more.
fn callers(explained: &Explained, stack: &Stack, site: &Option<Name>) -> Vec<Name> {
    const MOST_CALLERS: usize = 4;
    let names = explained.own_frames(stack).map(|it| Name::new(it.0));
    let mut names =
        Vec::from_iter(names.filter(|it| !is_nameless(it) && Some(it) != site.as_ref()));
    names.dedup();
    names.truncate(MOST_CALLERS);
    names
}

/// `stacks` are those that waited for the same object.
fn by_kernel_table(explained: &Explained, wait: &WaitInWindow, stacks: &[&Stack]) -> Wait {
    let (awaited, plain) = (&wait.awaited, plain(explained.window, &wait.awaited));
    let alike = stacks.iter().filter(|it| {
        let seen = it.awaited;
        (seen.holder_was, seen.holder_call) == (awaited.holder_was, awaited.holder_call)
            && it.holder_stack.is_some()
    });
    Wait {
        function: largest(stacks.iter().map(|it| (explained.call_site(it), it.ns))).flatten(),
        holder_at: (alike.max_by_key(|it| it.ns))
            .map_or(plain.holder_at, |it| explained.holder_at(it)),
        is_stall: match awaited.what {
            What::Futex => false,
            What::Semaphore => awaited.turns.is_at_same_object(),
            _ => true,
        },
        is_latch: awaited.what == What::Mutex,
        is_open: wait.is_open,
        ns: wait.waited.ns,
        count: wait.waited.count,
        ..plain
    }
}

/// Adds what the exchanges with its peer show about a wait for a reply.
pub fn refine_reply(wait: &mut Wait, window: &Window, process: &Process) {
    let is_peer = |id: &EndpointId| {
        id.side == Side::Client && id.is_of(process) && Some(&id.address) == wait.object.as_ref()
    };
    let mut endpoints = window.endpoints.iter().filter(|_| wait.what == What::Reply);
    let Some((client, endpoint)) = endpoints.find(|it| is_peer(it.0)) else {
        return;
    };
    let server = window.endpoints.iter().find(|it| it.0.serves(client));
    wait.holder = wait.holder.or(server.map(|it| it.1.process));
    if at_least(
        endpoint.delayed_acks.ns,
        MOST,
        endpoint.latencies.total().ns,
    ) {
        // The peer only waits too.
        (wait.what, wait.holder_was, wait.holder_at) =
            (What::DelayedAck, HolderWas::Unknown, Whereabouts::default());
    }
}

/// A supervisor waits for a child that outlives most of the window, and a script for each of its
/// watched commands in turn. Neither has other work that could be held up.
fn excuse_supervision(waits: &mut [Wait], window: &Window, process: &Process) {
    let for_children = waits.iter().filter(|it| it.what == What::Child);
    let otherwise = (process.usage.thread_ns).saturating_sub(for_children.map(|it| it.ns).sum());
    let is_script = !at_least(otherwise, NOTABLE, process.usage.thread_ns);
    for wait in waits.iter_mut().filter(|it| it.what == What::Child) {
        let child = wait.holder.and_then(|it| window.processes.get(&it));
        let is_explained =
            child.is_some_and(|it| it.detailed) && wait.holder_was != HolderWas::Asleep;
        wait.is_stall =
            !(at_least(wait.mean_ns(), MOST, window.duration_ns) || is_script && is_explained);
    }
}

/// Retries with very short sleeps lose little more than blocking on the lock would.
fn excuse_polling(waits: &mut [Wait]) {
    let retries = waits
        .iter_mut()
        .filter(|it| it.what == What::Retry && it.count > 0);
    retries.for_each(|it| it.is_stall = it.mean_ns() >= HAND_OVER_NS);
}

/// Where workers do a process's I/O, it waits for them even if the data is cached. That is a wait for
/// storage only if they wait for it in turn.
fn excuse_cached_io(waits: &mut [Wait], window: &Window, process: &Process) {
    let delegated = Vec::from_iter(waits.iter_mut().filter(|it| it.what == What::Storage));
    let Some(ns) = delegated.iter().map(|it| it.ns).reduce(u64::saturating_add) else {
        return;
    };
    let alike = window.processes.values().filter(|it| it.is_like(process));
    let blocked = alike
        .map(|it| Usage::blocked_on_storage(&it.usage.time_ns))
        .sum();
    delegated
        .into_iter()
        .for_each(|it| it.is_stall = at_least(blocked, SIZEABLE, ns));
}

/// Scales stalls down to the ledger's time for their cause. Short waits are sampled, and older files
/// have a wait that began before the window at its full length, so the sum can exceed that time.
/// Every wait for a kernel lock has a name, so those are also scaled up for any that were lost.
fn scale_to_ledger(waits: &mut [Wait], process: &Process) {
    let mut times = process.usage.time_ns;
    times[Cause::Idle] += times[Cause::Futex];
    for (cause, available) in times.entries() {
        let is_of_cause = |it: &Wait| it.is_stall && it.cause() == cause;
        let all = waits
            .iter()
            .filter(|it| is_of_cause(it))
            .map(|it| it.ns)
            .sum();
        for wait in waits.iter_mut().filter(|it| is_of_cause(it)) {
            wait.ns = match cause {
                Cause::KernelLock if at_least(all, MOST, available) => {
                    scaled(available, wait.ns, all)
                }
                _ => scaled(wait.ns, available, all),
            };
        }
    }
}

/// A spin does not reveal its lock, so it gets the object of the longest sleep on that kind of
/// lock.
fn name_spun_locks(waits: &mut [Wait]) {
    for what in [What::Mutex, What::InodeLock] {
        let sleeps = waits.iter().filter(|it| it.what == what && !it.is_spin);
        let object = longest_by(sleeps, |it| it.object.clone());
        let spins = waits.iter_mut().filter(|it| it.what == what && it.is_spin);
        spins.for_each(|it| it.object = it.object.take().or(object.clone()));
    }
}

/// A waiter for an interpreter's lock mostly wakes by its own timer, and only then asks the holder to let
/// go. So the holder is taken to be the busiest of the threads that take or release that lock.
fn name_interpreters_holder(waits: &mut [Wait], process: &Process, stacks: &[(&Stack, Reading)]) {
    let for_lock = || {
        stacks
            .iter()
            .filter(|it| it.1.what == What::Interpreter)
            .map(|it| it.0)
    };
    let wakers = for_lock().filter_map(|it| Some(&it.holder_stack.as_ref()?.thread));
    let users = for_lock().map(|it| &it.thread).chain(wakers);
    let users = users.filter_map(|it| process.by_thread_name.get_key_value(it));
    let Some((name, group)) = users.max_by_key(|it| it.1.usage.time_ns[Cause::OnCpu]) else {
        return;
    };
    let seen = waits
        .iter()
        .filter(|it| it.what == What::Interpreter && it.holder_at.thread.as_ref() == Some(name));
    let seen = seen
        .max_by_key(|it| it.ns)
        .map(|it| (it.holder_was, it.holder_at.clone()));
    let (was, mut at) = seen.unwrap_or((HolderWas::Running, Whereabouts::default()));
    let tid = largest(group.busiest.clone()).map(|it| format!(" (tid {it})"));
    at.thread = Some(Name::new(
        [name.bytes(), tid.unwrap_or_default().as_bytes()].concat(),
    ));
    let holder = for_lock().next().map(|it| it.process);
    for wait in waits.iter_mut().filter(|it| it.what == What::Interpreter) {
        (wait.holder, wait.holder_was, wait.holder_at) = (holder, was, at.clone());
    }
}

/// Notes which kind of wait had held up the holder of each briefly held lock.
fn note_holders_waits(waits: &mut [Wait]) {
    let longest = |kinds: &[What]| {
        let alike = waits
            .iter()
            .filter(|it| it.is_stall && kinds.contains(&it.what));
        alike.max_by_key(|it| it.ns).map(|it| (it.what, it.is_open))
    };
    let output = longest(&[What::Pipe, What::Socket]);
    let sleep = longest(&[What::WriteStall, What::Retry]);
    for wait in waits.iter_mut().filter(|it| it.is_latch && !it.is_spin) {
        wait.behind = match wait.holder_was {
            HolderWas::Output => output.map(|it| it.0),
            HolderWas::Syncing => Some(What::Sync),
            HolderWas::Disk => Some(What::Read),
            HolderWas::Asleep => sleep.map(|it| it.0),
            HolderWas::Unknown if wait.is_open => output.filter(|it| it.1).map(|it| it.0),
            _ => None,
        };
    }
}
