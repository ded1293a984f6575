//! Tells a wait in the middle of work from a wait for work, by its position in the call tree.
//!
//! A thread that serves is a loop: it waits for work, and then calls the code that does it. So the
//! wait for work leaves the loop by a branch that holds little CPU time, while any other wait of the
//! same thread is deeper, or lies on the branch that holds the work. This needs no knowledge
//! of an engine.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use pagestall_model::{
    Cause, Name, Runtime, Stack, Turns, What, is_nameless, is_system_library, short_name,
};

use crate::arithmetic::at_least;
use crate::thresholds::{FAR_MORE, MOST, NOTABLE, SIZEABLE, TRACE};

/// Each pair of places is compared, so only this many of the longest are.
const MOST_PLACES: usize = 128;

/// Threads that wait in the same places. Where that was not recorded, their name stands for it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Role {
    Recorded(u32),
    Named(Name),
}

/// How a thread waits, with the likeliest wait for work first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Manner {
    /// In a poll, or for a socket or a pipe.
    Input,
    Futex,
    Sleep,
}

/// The waits that have the same user frames.
struct Place<'a> {
    stack: &'a Stack,
    /// The digest of each prefix of the frames, from the empty one.
    prefixes: Vec<u64>,
    roles: BTreeSet<Role>,
    manner: Manner,
    /// The number of frames down to the call site.
    depth: usize,
    ns: u64,
    count: u64,
    /// The part of `ns` that was ended by a thread which had waited for the same object.
    turns_ns: u64,
    /// The time by the name of the waiting thread, and by that of the waker where it is known.
    by_waiter: HashMap<&'a Name, u64>,
    by_waker: HashMap<&'a Name, u64>,
}

/// The CPU and I/O time of each role, under each prefix of its stacks.
struct Work {
    ns: HashMap<Role, HashMap<u64, u64>>,
    whole_ns: u64,
}

/// Why a wait is taken to be in the middle of work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sign {
    Position,
    /// Its threads mostly hand the same futex or semaphore to one another, as they would a lock.
    Turns,
    /// Its threads mostly wake one another. Those of a lock do, but so do those of some pools.
    Peers,
}

/// The user frames of those waits among `stacks` that are in the middle of work. The stacks are those
/// of a group of like processes.
pub fn inside_work<'a>(stacks: &[&'a Stack]) -> HashMap<&'a [Name], Sign> {
    let places = places(stacks);
    let work = Work::of(stacks, &places);
    // The pauses of a housekeeping thread hold nobody up.
    let matters = |roles: &_| at_least(work.under(roles, 0), NOTABLE, work.whole_ns);
    let is_inside = |place: &Place| {
        // A wait for work recurs, unlike one for a start or an end.
        let recurs = |it: &Place| it.count >= FAR_MORE && at_least(it.count, TRACE, place.count);
        let others = (places.iter()).filter(|it| !it.roles.is_disjoint(&place.roles));
        let mut others = others.filter(|it| it.rank() < place.rank() && recurs(it));
        others.any(|idle| {
            let roles = &place.roles | &idle.roles;
            matters(&roles) && is_deeper_in_work(place, idle, |prefix| work.under(&roles, prefix))
        }) || matters(&place.roles) && is_in_a_repeated_call(place, &work)
    };
    let signs = places.iter().filter_map(|place| {
        let sign = match place {
            _ if is_inside(place) => Sign::Position,
            _ if at_least(place.turns_ns, MOST, place.ns) => Sign::Turns,
            _ if place.has_peers() => Sign::Peers,
            _ => return None,
        };
        Some((&place.stack.user[..], sign))
    });
    signs.collect()
}

/// Whether `place` is in the middle of work, given that its threads also wait at `idle`.
fn is_deeper_in_work(place: &Place, idle: &Place, work: impl Fn(u64) -> u64) -> bool {
    let pairs = place.prefixes.iter().zip(&idle.prefixes);
    let fork = pairs.take_while(|(a, b)| a == b).count();
    let (Some(own), Some(other)) = (place.prefixes.get(fork), idle.prefixes.get(fork)) else {
        return false;
    };
    let [all, in_loop, own, other] = [0, place.prefixes[fork - 1], *own, *other].map(work);
    // If the shared frames hold little work, these are two ways to park. If the other branch holds
    // it, that is an inner loop which serves a connection.
    if fork == 1
        || !at_least(in_loop, MOST, all)
        || at_least(other, MOST, own + other) && at_least(other, SIZEABLE, all)
    {
        return false;
    }
    let holds_work = at_least(own, SIZEABLE, all);
    match place.manner {
        // A thread that accepts a connection goes on to wait for its requests.
        Manner::Input => {
            holds_work
                && !(idle.stack.system_call()).is_some_and(|it| it.name().starts_with("accept"))
        }
        // Threads that only share a name may wait in unrelated loops. So may code without names, whose
        // frames all look alike.
        _ => {
            holds_work || !place.stack.roles.is_empty() && !is_nameless(&place.stack.user[fork - 2])
        }
    }
}

/// For a thread that never runs out of work: whether `place` is inside a call that holds most of the
/// work, and from which the thread is seen to return.
fn is_in_a_repeated_call(place: &Place, work: &Work) -> bool {
    let (frames, libraries) = (&place.stack.user[..place.depth], &place.stack.libraries);
    // An interpreter enters and leaves the same few functions, whatever its program does.
    let is_interpreted = libraries
        .iter()
        .any(|it| Runtime::of_library(it.bytes()).is_some());
    // A program's start-up runs outside its loop too, but only once.
    let is_main = |it: &Name| it.bytes() == b"main" || short_name(it).ends_with("::main");
    let first = frames.iter().rposition(is_main).map_or(1, |at| at + 2);
    let under = |length: usize| work.under(&place.roles, place.prefixes[length]);
    let call = (first..=place.depth).rfind(|it| at_least(under(*it), MOST, under(0)));
    // Nameless frames may be of any function.
    let is_own =
        |at: usize| !is_nameless(&frames[at]) && !libraries.get(at).is_some_and(is_system_library);
    // A function that works and sleeps by turns is a loop that paces itself.
    let is_paced = place.manner == Manner::Sleep && call == Some(place.depth);
    place.manner != Manner::Input
        && !is_interpreted
        && !is_paced
        && call
            .is_some_and(|it| is_own(it - 1) && at_least(under(first) - under(it), TRACE, under(0)))
}

impl Place<'_> {
    /// Whether the wakers mostly wait here too. If a file does not name them, they may.
    fn has_peers(&self) -> bool {
        let waits_here = |name| {
            self.by_waiter
                .get(name)
                .is_some_and(|it| at_least(*it, TRACE, self.ns))
        };
        let peers = self.by_waker.iter().filter(|it| waits_here(it.0));
        self.stack.roles.is_empty()
            || at_least(
                peers.map(|it| it.1).sum(),
                MOST,
                self.by_waker.values().sum(),
            )
    }

    /// Of a thread's waits, the one that ranks first is taken for its wait for work.
    fn rank(&self) -> (bool, usize, Manner) {
        (self.manner != Manner::Input, self.depth, self.manner)
    }
}

fn roles(stack: &Stack) -> Vec<Role> {
    match &stack.roles[..] {
        [] => vec![Role::Named(stack.thread.clone())],
        roles => roles.iter().copied().map(Role::Recorded).collect(),
    }
}

fn prefixes(frames: &[Name]) -> Vec<u64> {
    let mut hasher = DefaultHasher::new();
    let digests = frames.iter().map(|frame| {
        frame.hash(&mut hasher);
        hasher.finish()
    });
    [0].into_iter().chain(digests).collect()
}

fn places<'a>(stacks: &[&'a Stack]) -> Vec<Place<'a>> {
    let mut places = HashMap::<&[Name], Place>::new();
    for stack in stacks.iter().filter(|it| !it.cut_short) {
        let manner = match (stack.cause, stack.awaited.what) {
            (Cause::Idle | Cause::IoUring, What::Nothing) => Manner::Input,
            (Cause::Futex, What::Futex) | (Cause::Idle, What::Semaphore) => Manner::Futex,
            (Cause::Idle, What::Sleep) => Manner::Sleep,
            _ => continue,
        };
        let Some(site) = stack.call_site_index() else {
            continue;
        };
        let place = places.entry(&stack.user).or_insert_with(|| Place {
            stack,
            prefixes: prefixes(&stack.user),
            roles: BTreeSet::new(),
            manner,
            depth: site + 1,
            ns: 0,
            count: 0,
            turns_ns: 0,
            by_waiter: HashMap::new(),
            by_waker: HashMap::new(),
        });
        place.roles.extend(roles(stack));
        place.ns += stack.ns;
        place.count += stack.count;
        place.turns_ns += stack.ns * u64::from(stack.awaited.turns == Turns::SameObject);
        *place.by_waiter.entry(&stack.thread).or_default() += stack.ns;
        if let Some(holder) = &stack.holder_stack {
            *place.by_waker.entry(&holder.thread).or_default() += stack.ns;
        }
    }
    let mut places = Vec::from_iter(places.into_values());
    places.sort_by_key(|it| (Reverse(it.ns), &it.stack.user));
    places.truncate(MOST_PLACES);
    places
}

impl Work {
    fn of(stacks: &[&Stack], places: &[Place]) -> Self {
        // Going to sleep and waking up take CPU time too, but are not work.
        let calls = places.iter().filter_map(|it| it.prefixes.get(it.depth + 1));
        let waiting = HashSet::<_>::from_iter(calls);
        let (mut ns, mut whole_ns) = (HashMap::<_, HashMap<_, u64>>::new(), 0);
        let is_work = |it: &&&Stack| {
            matches!(it.cause, Cause::OnCpu | Cause::DiskIo | Cause::FileFault) && !it.cut_short
        };
        for stack in stacks.iter().filter(is_work) {
            let prefixes = prefixes(&stack.user);
            if !prefixes.iter().any(|it| waiting.contains(it)) {
                let sums = ns.entry(roles(stack).swap_remove(0)).or_default();
                (prefixes.into_iter()).for_each(|it| *sums.entry(it).or_default() += stack.ns);
                whole_ns += stack.ns;
            }
        }
        Self { ns, whole_ns }
    }

    fn under(&self, roles: &BTreeSet<Role>, prefix: u64) -> u64 {
        let sums = roles.iter().filter_map(|it| self.ns.get(it)?.get(&prefix));
        sums.sum()
    }
}
