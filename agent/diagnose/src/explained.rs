//! Works out what each process waited for.
//!
//! There are two sources. The kernel counts every wait that it can name, with its object and its
//! waker. Stacks cover only a sample of the waits, but an engine's functions in them tell a lock
//! from an idle pool. So futex and semaphore waits are taken from stacks where there are any, and
//! the rest from the kernel. A wait for a short lock is then charged to whatever its holder was
//! waiting for.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use pagestall_model::{
    Awaited, Cause, HolderWas, Name, Process, ProcessId, Stack, Turns, Waited, What, Window,
};

use super::arithmetic::scaled;
use super::engines::{Engine, Meaning, WaitRule};
use super::frames::{Frames, call_site, own_frames};
use super::wait::{Wait, ledger_cause};

/// What has been worked out about one process.
#[derive(Default)]
struct Known {
    engines: Vec<&'static Engine>,
    waits: Vec<Wait>,
    has_stacks: bool,
    idle_on_ring_ns: u64,
}

/// A window and its stacks, with the engines and the waits of each process.
pub struct Explained<'a> {
    pub window: &'a Window,
    stacks: &'a [Stack],
    processes: HashMap<ProcessId, Known>,
    /// For each stack, the engine's rule that matches it.
    rules: Vec<Option<&'static WaitRule>>,
}

impl<'a> Explained<'a> {
    pub fn of(window: &'a Window, stacks: &'a [Stack]) -> Self {
        let mut by_process = HashMap::<_, Vec<_>>::new();
        for (index, stack) in stacks.iter().enumerate() {
            by_process.entry(stack.process).or_default().push(index);
        }
        let (mut frames, mut rules) = (Frames::default(), vec![None; stacks.len()]);
        let mut processes = HashMap::new();
        for (id, process) in window.processes.iter().filter(|(_, it)| it.job.is_none()) {
            let indices = by_process.remove(id).unwrap_or_default();
            let own = Vec::from_iter(indices.iter().map(|it| &stacks[*it]));
            let engines = frames.engines(window, process, &own);
            indices
                .iter()
                .for_each(|it| rules[*it] = frames.rule(&engines, &stacks[*it]));
            let read = Vec::from_iter(indices.iter().map(|it| (&stacks[*it], rules[*it])));
            let on_ring = read
                .iter()
                .filter(|it| it.0.cause == Cause::IoUring && means(it.1, Meaning::Idle));
            let known = Known {
                idle_on_ring_ns: on_ring.map(|it| it.0.ns).sum(),
                waits: waits(window, process, &engines, &read),
                has_stacks: !own.is_empty(),
                engines,
            };
            processes.insert(*id, known);
        }
        Self {
            window,
            stacks,
            processes,
            rules,
        }
    }

    /// The waits of a process, longest first.
    pub fn waits(&self, id: ProcessId) -> &[Wait] {
        self.processes.get(&id).map_or(&[], |it| &it.waits)
    }

    fn all_engines(&self, id: ProcessId) -> &[&'static Engine] {
        self.processes.get(&id).map_or(&[], |it| &it.engines)
    }

    /// The engines recognised in a process, the most specific first.
    pub fn engines(&self, id: ProcessId) -> impl Iterator<Item = &'static Engine> {
        let all = self.all_engines(id).iter().copied();
        all.filter(|it| it.recognised_by.is_some())
    }

    pub fn has_stacks(&self, id: ProcessId) -> bool {
        self.processes.get(&id).is_some_and(|it| it.has_stacks)
    }

    /// The io_uring time of threads that only wait for completions, which is idle time in effect.
    pub fn idle_on_ring_ns(&self, id: ProcessId) -> u64 {
        self.processes.get(&id).map_or(0, |it| it.idle_on_ring_ns)
    }

    pub fn call_site(&self, stack: &Stack) -> Option<Name> {
        call_site(self.all_engines(stack.process), stack)
    }

    /// Each stack with what it waits for, and whether it is known to wait for work.
    pub fn stacks(&self) -> impl Iterator<Item = (&'a Stack, What, bool)> {
        self.stacks.iter().zip(&self.rules).map(|(stack, rule)| {
            let what = what(stack, *rule);
            (stack, what, !what.is_named() && means(*rule, Meaning::Idle))
        })
    }

    /// The frames of `stack` that are the program's own, innermost first.
    pub fn own_frames(&self, stack: &'a Stack) -> impl Iterator<Item = (String, Option<&'a Name>)> {
        own_frames(self.all_engines(stack.process), stack)
    }
}

fn means(rule: Option<&WaitRule>, meaning: Meaning) -> bool {
    rule.is_some_and(|it| it.means == meaning)
}

/// What a stack waits for. An engine's rule can say what a futex, semaphore or sleep is for, but it
/// cannot override the kernel about I/O.
fn what(stack: &Stack, rule: Option<&WaitRule>) -> What {
    let seen = stack.awaited.what;
    match rule.map(|it| it.means) {
        _ if seen.is_named() && !matches!(seen, What::Mutex | What::Semaphore) => seen,
        None | Some(Meaning::Idle | Meaning::Unclear) => seen,
        Some(Meaning::Lock | Meaning::Latch) => What::EngineLock,
        Some(Meaning::Mutex | Meaning::Spin) => What::Mutex,
        Some(Meaning::InodeSpin) => What::InodeLock,
        Some(Meaning::Semaphore) => What::Semaphore,
        Some(Meaning::Retry) => What::Retry,
        Some(Meaning::BlockedOutput) => What::Socket,
        Some(Meaning::WriteStall) => What::WriteStall,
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
            _ => format!("inode {inode} on {major}:{minor}"),
        }))
    })
}

fn waits(
    window: &Window,
    process: &Process,
    engines: &[&Engine],
    stacks: &[(&Stack, Option<&WaitRule>)],
) -> Vec<Wait> {
    let new = |awaited: &Awaited, waited: &Waited| Wait {
        what: awaited.what,
        object: object(window, awaited),
        descriptor: awaited.descriptor,
        holder: awaited.holder,
        holder_was: awaited.holder_was,
        turns: awaited.turns,
        is_latch: awaited.what == What::Mutex,
        ns: waited.ns,
        count: waited.count,
        ..Wait::default()
    };
    let site = |stack| call_site(engines, stack);
    // The kernel counts every wait that it can name, while stacks are a sample. So stacks are used
    // only for futexes and semaphores, where they say more.
    let is_by_stack = |what: What| {
        !stacks.is_empty() && matches!(what, What::Futex | What::Mutex | What::Semaphore)
    };
    let (mut waits, mut sites) = (Vec::new(), BTreeMap::<_, BTreeMap<_, u64>>::new());
    for &(stack, rule) in stacks {
        let (seen, what) = (&stack.awaited, what(stack, rule));
        if what == seen.what && what.is_named() && !is_by_stack(what) {
            *sites
                .entry((what, seen.object))
                .or_default()
                .entry(site(stack))
                .or_default() += stack.ns;
            continue;
        }
        let is_unclear = means(rule, Meaning::Unclear) && seen.holder.is_some();
        let ns = match what {
            What::Futex if is_unclear => stack.ns,
            What::Futex if rule.is_some() => 0,
            What::Futex if !seen.could_stall() => stack.ns.saturating_sub(stack.parked_ns),
            What::Nothing | What::Sleep => 0,
            _ => stack.ns,
        };
        if ns > 0 {
            let wait = new(
                seen,
                &Waited {
                    ns,
                    count: stack.count,
                },
            );
            let rule = rule.filter(|it| it.means != Meaning::Idle);
            waits.push(Wait {
                what,
                object: rule
                    .and_then(|it| it.object.as_ref())
                    .map(Name::new)
                    .or(wait.object.clone()),
                function: site(stack),
                turns: if is_unclear {
                    Turns::SamePlace
                } else {
                    wait.turns
                },
                is_latch: what == What::Mutex || means(rule, Meaning::Latch),
                is_spin: stack.cause == Cause::OnCpu,
                is_open: seen.holder.is_none()
                    && process.waiting.keys().any(|it| it.object == seen.object),
                ..wait
            });
        }
    }

    let first_by_kernel = waits.len();
    let by_kernel = process.waits(window.duration_ns).into_iter();
    for wait in by_kernel.filter(|it| !is_by_stack(it.awaited.what)) {
        let sites = sites.get(&(wait.awaited.what, wait.awaited.object));
        waits.push(Wait {
            function: (sites.into_iter().flatten())
                .max_by_key(|(_, ns)| **ns)
                .and_then(|(site, _)| site.clone()),
            is_open: wait.is_open,
            ..new(&wait.awaited, &wait.waited)
        });
    }
    scale_to_ledger(&mut waits[first_by_kernel..], process);
    name_spun_locks(&mut waits);
    charge_to_holders(&mut waits);
    waits.sort_by_key(|it| Reverse(it.ns));
    waits
}

/// Scales waits down to the ledger's time for their cause. Short waits are sampled, and older files
/// have a wait that began before the window at its full length, so the sum can exceed that time.
fn scale_to_ledger(waits: &mut [Wait], process: &Process) {
    let times = &process.usage.time_ns;
    let group = |it: &Wait| {
        if it.is_idle_or_futex() {
            Cause::Idle
        } else {
            ledger_cause(it.what)
        }
    };
    for cause in [
        Cause::Idle,
        Cause::DiskIo,
        Cause::KernelLock,
        Cause::Reclaim,
    ] {
        let available = times[cause]
            + if cause == Cause::Idle {
                times[Cause::Futex]
            } else {
                0
            };
        let all: u64 = waits
            .iter()
            .filter(|it| group(it) == cause)
            .map(|it| it.ns)
            .sum();
        for wait in waits
            .iter_mut()
            .filter(|it| group(it) == cause && all > available)
        {
            wait.ns = scaled(wait.ns, available, all);
        }
    }
}

/// A spin does not reveal its lock, so it gets the object of the longest sleep on that kind of
/// lock.
fn name_spun_locks(waits: &mut [Wait]) {
    for what in [What::Mutex, What::InodeLock] {
        let sleeps = waits.iter().filter(|it| it.what == what && !it.is_spin);
        let object = sleeps
            .max_by_key(|it| it.ns)
            .and_then(|it| it.object.clone());
        for spin in waits
            .iter_mut()
            .filter(|it| it.what == what && it.object.is_none() && it.is_spin)
        {
            spin.object.clone_from(&object);
        }
    }
}

/// Charges a wait for another thread to whatever that thread was waiting for.
fn charge_to_holders(waits: &mut [Wait]) {
    let longest = |kinds: &[What]| {
        let alike = waits.iter().filter(|it| kinds.contains(&it.what));
        alike.max_by_key(|it| it.ns).map(|it| (it.what, it.is_open))
    };
    let (output, sleep) = (
        longest(&[What::Pipe, What::Socket]),
        longest(&[What::WriteStall, What::Retry]),
    );
    for wait in waits
        .iter_mut()
        .filter(|it| !it.is_spin && (it.is_latch || it.what == What::Futex))
    {
        wait.behind = match wait.holder_was {
            HolderWas::Output => output.map(|it| it.0),
            HolderWas::Syncing => Some(What::Sync),
            // Only for latches: a pool's idle workers would match the cases below too.
            _ if !wait.is_latch => None,
            HolderWas::Disk => Some(What::Read),
            HolderWas::Asleep => sleep.map(|it| it.0),
            HolderWas::Unknown if wait.is_open => output.filter(|it| it.1).map(|it| it.0),
            _ => None,
        };
    }
    // A queue that formed behind a sync is charged to it, even when the waiters wake one another.
    let mut queues = BTreeMap::<_, (u64, u64)>::new();
    for wait in waits
        .iter()
        .filter(|it| it.is_latch && !it.is_spin && it.holder_was != HolderWas::Queued)
    {
        let (all, synced) = queues
            .entry((wait.object.clone(), wait.function.clone()))
            .or_default();
        (*all, *synced) = (
            *all + wait.ns,
            *synced + wait.ns * u64::from(wait.behind == Some(What::Sync)),
        );
    }
    for wait in waits
        .iter_mut()
        .filter(|it| it.is_latch && !it.is_spin && it.holder_was == HolderWas::Running)
    {
        let (all, synced) = queues[&(wait.object.clone(), wait.function.clone())];
        wait.behind = (synced > all / 3).then_some(What::Sync);
    }
}
