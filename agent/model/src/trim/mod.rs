//! Cuts a window of the whole host down to a bounded number of entries, without changing any total.
//!
//! Each process goes into the first of these entries that has a place for it:
//!
//! 1. An entry of its own, if it is among the busiest.
//! 2. The [pool](super::pool) of its group, which is the processes with its name and cgroup, if the
//!    group as a whole is busy. So a thousand light workers are never lost for being light.
//! 3. The remainder of its cgroup, if that is busy, as it is when every process has a new name.
//! 4. The remainder of the host.
//!
//! A process that others wait for, or that was killed, counts as busy even if it sleeps, and whatever refers to a process
//! is pointed at the entry that it went into.

mod places;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use self::places::Places;
use super::process::OTHER_PROCESSES;
use super::{Name, Process, ProcessId, Window};

/// The most entries of each of the first three kinds.
const LISTED: usize = 256;
const GROUPS: usize = 512;
const CGROUPS: usize = 128;
/// The id of the host's remainder. No real process has it.
const REST: ProcessId = ProcessId(u64::MAX - 1);
const FILES: usize = 32;

#[derive(Default)]
pub struct Trimmer {
    listed: Places,
    groups: Places,
    cgroups: Places,
    /// For each process that was listed or pooled in the last window, the entry that it was in.
    entries: HashMap<ProcessId, ProcessId>,
}

#[derive(Clone, Copy)]
struct Member<'a> {
    id: ProcessId,
    process: &'a Process,
    /// Its weight, and the weight that it is blamed for.
    score: u64,
}

type Members<'a> = BTreeMap<ProcessId, Vec<Member<'a>>>;

impl Trimmer {
    /// The most entries in a trimmed window.
    pub const MOST_ENTRIES: usize = LISTED + GROUPS + CGROUPS + 1;

    /// Trims a sum of trimmed windows again, if so many processes came and went that it has grown.
    pub fn bound(sum: &mut Window) {
        if sum.processes.len() > Self::MOST_ENTRIES + LISTED {
            *sum = Self::default().trim(sum);
        }
    }

    /// Every process in the result is marked as detailed, so that reports include it.
    pub fn trim(&mut self, window: &Window) -> Window {
        let (earlier, all): (Vec<_>, Vec<_>) = members(window)
            .into_iter()
            .partition(|it| it.process.is_remainder());
        let (groups, left) = choose(&mut self.groups, window, all, Process::pool_id, GROUPS);
        let left = [left, earlier].concat();
        let (mut remainders, left) = choose(&mut self.cgroups, window, left, remainder_id, CGROUPS);
        remainders.extend((!left.is_empty()).then_some((REST, left)));
        let kept = self.list_busiest(window, groups);

        let everybody = kept.iter().chain(&remainders);
        let homes = everybody.flat_map(|(home, all)| all.iter().map(|it| (it.id, *home)));
        let homes = HashMap::<_, _>::from_iter(homes);
        let mut processes = BTreeMap::new();
        for (id, members) in &kept {
            processes.insert(*id, self.entry(*id, members, &homes));
        }
        for (id, members) in &remainders {
            processes.insert(*id, remainder(*id, members));
        }
        self.entries = kept
            .values()
            .flatten()
            .map(|it| (it.id, homes[&it.id]))
            .collect();

        let files = processes.values().flat_map(Process::all_files);
        let mut trimmed = Window {
            files: files
                .filter_map(|id| Some((id, window.files.get(&id)?.clone())))
                .collect(),
            processes,
            host: window.host.clone(),
            sources: window.sources.clone(),
            memory: window.memory.clone(),
            reuse: window.reuse.clone(),
            cpu_limits: window.cpu_limits.clone(),
            io_limits: window.io_limits.clone(),
            disks: window.disks.clone(),
            endpoints: window.endpoints.clone(),
            long_waits: window.long_waits.clone(),
            endings: window.endings.clone(),
            ..*window
        };
        trimmed.redirect_requests(|id| homes.get(&id).copied().unwrap_or(id));
        trimmed.drop_unused_cgroups();
        trimmed
    }

    /// Takes the busiest processes out of their groups' pools. The groups take turns at the places,
    /// so that one crowd cannot have them all.
    fn list_busiest<'a>(&mut self, window: &Window, groups: Members<'a>) -> Members<'a> {
        let mut claims = Vec::new();
        for group in groups.values() {
            // Where processes come and go, one that has only just begun is most likely short-lived too.
            let has_turnover = group.iter().any(|it| it.process.exited);
            let may_claim = |it: &&Member| match it.process.exited {
                true => self.listed.has(it.id),
                false => {
                    !it.process.is_pool() && (!has_turnover || self.entries.contains_key(&it.id))
                }
            };
            let claim = |it: &Member| {
                self.listed
                    .claim(window, it.id, it.score, it.process.exited)
            };
            let mut own = Vec::from_iter(group.iter().filter(may_claim).filter_map(claim));
            places::sort(&mut own);
            claims.extend(own.into_iter().enumerate());
        }
        claims.sort_by_key(|(turn, _)| *turn);
        self.listed.grant(claims.into_iter().map(|it| it.1), LISTED);

        let mut entries = Members::new();
        for (pool, group) in groups {
            let (listed, pooled): (Vec<_>, Vec<_>) =
                group.into_iter().partition(|it| self.listed.has(it.id));
            entries.extend(listed.into_iter().map(|it| (it.id, vec![it])));
            match pooled[..] {
                [] => {}
                [only] => _ = entries.insert(only.id, pooled),
                _ => _ = entries.insert(pool, pooled),
            }
        }
        entries
    }

    /// The entry of one process, or of a pool.
    fn entry(
        &self,
        id: ProcessId,
        members: &[Member],
        homes: &HashMap<ProcessId, ProcessId>,
    ) -> Process {
        let copies = members.iter().map(|member| {
            let mut copy = member.process.clone();
            copy.by_thread_name.clear();
            copy.redirect(|other| homes.get(&other).copied().unwrap_or(other));
            let before = self.entries.get(&member.id);
            copy.counted_before +=
                u32::from(before.is_some_and(|it| members.len() > 1 || *it != id));
            copy
        });
        let mut entry = copies.reduce(Process::pooled_with).unwrap_or_default();
        entry.detailed = true;
        entry.keep_costliest_files(FILES);
        entry
    }
}

fn members(window: &Window) -> Vec<Member<'_>> {
    let mut blame = HashMap::<ProcessId, u64>::new();
    for process in window.processes.values() {
        let waits = process.waited.iter().chain(&process.waiting);
        let holders =
            waits.filter_map(|(it, waited)| Some((it.holder?, waited.at_most(window.duration_ns))));
        for (id, amount) in holders.chain(process.evicted_by.clone()) {
            *blame.entry(id).or_default() += amount;
        }
    }
    for ending in &window.endings {
        let sender = ending.signal.as_ref().and_then(|it| it.sender);
        for id in sender.into_iter().chain([ending.process]) {
            *blame.entry(id).or_default() += window.duration_ns;
        }
    }
    let member = |(id, process): (&ProcessId, _)| Member {
        id: *id,
        process,
        score: process.weight() + blame.get(id).unwrap_or(&0),
    };
    window.processes.iter().map(member).collect()
}

/// Divides `members` by `key`, and gives places to the busiest parts. Returns those parts, and the
/// members of all the others.
fn choose<'a>(
    places: &mut Places,
    window: &Window,
    members: Vec<Member<'a>>,
    key: fn(&Process) -> ProcessId,
    most: usize,
) -> (Members<'a>, Vec<Member<'a>>) {
    let mut parts = Members::new();
    for member in members {
        parts.entry(key(member.process)).or_default().push(member);
    }
    let mut claims = Vec::from_iter(parts.iter().filter_map(|(id, members)| {
        let score = members.iter().map(|it| it.score).sum();
        places.claim(
            window,
            *id,
            score,
            members.iter().all(|it| it.process.exited),
        )
    }));
    places::sort(&mut claims);
    places.grant(claims, most);
    let left = parts.extract_if(.., |id, _| *id == REST || !places.has(*id));
    let left = left.flat_map(|it| it.1).collect();
    (parts, left)
}

fn remainder_id(process: &Process) -> ProcessId {
    (process.cgroup.as_ref()).map_or(REST, |it| ProcessId::of_parts([it.bytes()]))
}

fn remainder(id: ProcessId, members: &[Member]) -> Process {
    let mut rest = Process {
        name: Name::new(OTHER_PROCESSES),
        cgroup: members[0].process.cgroup.clone().filter(|_| id != REST),
        pod: members[0].process.pod.clone().filter(|_| id != REST),
        detailed: true,
        ..Process::default()
    };
    for Member { process, .. } in members {
        rest.usage += &process.usage;
        rest.threads = rest.threads.saturating_add(process.threads);
        rest.others = rest.others.saturating_add(process.count());
    }
    rest.others -= 1;
    rest
}
