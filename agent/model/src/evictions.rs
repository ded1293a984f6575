//! Attributes each eviction to the process that lost the pages and the one whose demand caused it.
//!
//! The kernel reports only the file, the cgroup and the reclaiming thread. The loss is charged to
//! the file's users, or else to the processes that loaded it, or else to the cgroup alone. The
//! blame for background reclaim is shared among the processes that have recently asked for memory.

use std::collections::{BTreeMap, HashMap};

use pagestall_ledger::tables::BACKGROUND;

use super::{FileId, Name, ProcessId, Window};

const MAX_FILES: usize = 32_768;
const MAX_SHARERS: usize = 32;
/// The weight of having a file in use, which is added to the bytes of it that were recently needed.
const USER_WEIGHT: f64 = (1 << 20) as f64;
const USE_HALF_LIFE_SECONDS: f64 = 30.0;
const DEMAND_HALF_LIFE_SECONDS: f64 = 1.0;

#[derive(Clone, Debug)]
pub struct Eviction {
    /// `FileId::default()` if the file is unknown.
    pub file: FileId,
    pub cgroup: Option<Name>,
    pub reclaimer: ProcessId,
    pub bytes: u64,
}

/// How much one process has loaded and used one file.
#[derive(Clone, Copy, Debug, Default)]
struct Tie {
    process: ProcessId,
    /// Bytes that it read in and that are assumed to be still cached.
    loaded: u64,
    /// Bytes that it found cached or refaulted. They decay over time.
    used: f32,
    open: bool,
    has_loaded: bool,
}

impl Tie {
    fn weight(&self) -> f64 {
        if self.open || self.used > 0.0 {
            USER_WEIGHT + f64::from(self.used)
        } else {
            0.0
        }
    }

    fn strength(&self) -> f64 {
        self.weight() + self.loaded as f64
    }
}

type Shares = Vec<(ProcessId, f64)>;

/// Splits exactly `bytes` in proportion to `shares`. It yields nothing if they are all zero.
fn split(bytes: u64, shares: &[(ProcessId, f64)]) -> impl Iterator<Item = (ProcessId, u64)> {
    let total: f64 = shares.iter().map(|(_, weight)| weight).sum();
    let (mut weight_so_far, mut given) = (0.0, 0);
    let parts = shares.iter().map(move |(id, weight)| {
        weight_so_far += weight;
        let due = (bytes as f64 * (weight_so_far / total)) as u64;
        (*id, due - std::mem::replace(&mut given, due))
    });
    parts.filter(|(_, part)| *part > 0)
}

/// Remembers from window to window which processes use which files, and which demand memory.
#[derive(Debug, Default)]
pub struct Tenancy {
    ties: HashMap<FileId, Vec<Tie>>,
    /// Bytes that each process read from files missing from `ties`, because this table or the
    /// kernel's was full. It can be negative, as a file's figures may arrive a window before the
    /// process's.
    untied: HashMap<ProcessId, i64>,
    demand: Shares,
}

impl Tenancy {
    fn tie(&mut self, file: FileId, process: ProcessId) -> Option<&mut Tie> {
        let ties = self.ties.entry(file).or_default();
        if let Some(at) = ties.iter().position(|tie| tie.process == process) {
            return Some(&mut ties[at]);
        }
        let new = Tie {
            process,
            ..Tie::default()
        };
        if ties.len() < MAX_SHARERS {
            ties.reserve_exact(1);
            ties.push(new);
            return ties.last_mut();
        }
        let weakest = ties
            .iter_mut()
            .min_by(|a, b| a.strength().total_cmp(&b.strength()))?;
        *self.untied.entry(weakest.process).or_default() += weakest.loaded.cast_signed();
        *weakest = new;
        Some(weakest)
    }

    /// Notes that `process` brought in `bytes` of `file`.
    pub fn note_load(&mut self, file: FileId, process: ProcessId, bytes: u64) {
        if bytes > 0
            && let Some(tie) = self.tie(file, process)
        {
            (tie.loaded, tie.has_loaded) = (tie.loaded + bytes, true);
            *self.untied.entry(process).or_default() -= bytes.cast_signed();
        }
    }

    /// Notes that `process` has `file` mapped, or has needed `bytes` of it that it did not just load.
    pub fn note_use(&mut self, file: FileId, process: ProcessId, bytes: u64) {
        if bytes > 0
            && let Some(tie) = self.tie(file, process)
        {
            tie.used += bytes as f32;
        }
    }

    pub fn forget_open_files(&mut self) {
        self.ties
            .values_mut()
            .flatten()
            .for_each(|tie| tie.open = false);
    }

    /// Notes that `process` has `file` open. Returns false if the table is full.
    pub fn note_open(&mut self, file: FileId, process: ProcessId) -> bool {
        let has_room = self.ties.len() < 2 * MAX_FILES || self.ties.contains_key(&file);
        has_room && self.tie(file, process).map(|tie| tie.open = true).is_some()
    }

    /// Charges `evictions` to the processes in `window`. Note that window's loads and uses first.
    pub fn settle(&mut self, window: &mut Window, evictions: &[Eviction]) {
        self.note_demand(window);
        for group in window.memory.values_mut() {
            group.evicted_bytes = Some(0);
        }
        let mut unclaimed = BTreeMap::<_, u64>::new();
        for eviction in evictions {
            if let Some(group) = eviction
                .cgroup
                .as_ref()
                .and_then(|it| window.memory.get_mut(it))
            {
                *group.evicted_bytes.get_or_insert(0) += eviction.bytes;
            }
            let victims = self.victims(eviction);
            let left = eviction.bytes - self.charge(window, eviction, &victims);
            if let Some(cgroup) = eviction.cgroup.as_ref().filter(|_| left > 0) {
                *unclaimed.entry((cgroup, eviction.reclaimer)).or_default() += left;
            }
        }
        for ((cgroup, reclaimer), bytes) in unclaimed {
            let left = bytes - self.charge_untied(window, cgroup, reclaimer, bytes);
            if let Some(group) = window.memory.get_mut(cgroup) {
                group.unclaimed_bytes += left;
            }
        }
        self.age(window);
    }

    fn note_demand(&mut self, window: &Window) {
        for (id, process) in &window.processes {
            let (inserted, grown) = (
                process.usage.inserted_bytes,
                process.usage.private_growth_bytes,
            );
            if inserted > 0 {
                *self.untied.entry(*id).or_default() += inserted.cast_signed();
            }
            match self
                .demand
                .iter_mut()
                .take(MAX_SHARERS)
                .find(|(other, _)| other == id)
            {
                Some((_, demand)) => *demand += (inserted + grown) as f64,
                None if inserted + grown > 0 => self.demand.push((*id, (inserted + grown) as f64)),
                None => {}
            }
        }
        self.demand.sort_by(|a, b| b.1.total_cmp(&a.1));
        self.demand.truncate(MAX_SHARERS);
    }

    /// Splits an eviction among the file's users, or else its loaders, and reduces what the loaders
    /// are assumed to have in the cache.
    fn victims(&mut self, eviction: &Eviction) -> Vec<(ProcessId, u64)> {
        let Some(ties) = self.ties.get_mut(&eviction.file) else {
            return Vec::new();
        };
        let loaders = Shares::from_iter(ties.iter().map(|tie| (tie.process, tie.loaded as f64)));
        let loaded = ties.iter().map(|tie| tie.loaded).sum();
        let of_loaders = Vec::from_iter(split(eviction.bytes.min(loaded), &loaders));
        for (loader, bytes) in &of_loaders {
            let own = ties.iter_mut().filter(|tie| tie.process == *loader);
            own.for_each(|tie| tie.loaded = tie.loaded.saturating_sub(*bytes));
        }
        let users = Shares::from_iter(ties.iter().map(|tie| (tie.process, tie.weight())));
        let of_users = Vec::from_iter(split(eviction.bytes, &users));
        if of_users.is_empty() {
            of_loaders
        } else {
            of_users
        }
    }

    /// Charges as much of `bytes` as it can to the processes in `cgroup` that loaded untracked
    /// files, and returns that amount.
    fn charge_untied(
        &mut self,
        window: &mut Window,
        cgroup: &Name,
        reclaimer: ProcessId,
        bytes: u64,
    ) -> u64 {
        let is_member = |id| {
            window
                .processes
                .get(id)
                .is_some_and(|it| it.cgroup.as_ref() == Some(cgroup))
        };
        let owed = self
            .untied
            .iter()
            .filter(|(id, untied)| **untied > 0 && is_member(*id));
        let owed = Shares::from_iter(owed.map(|(id, untied)| (*id, *untied as f64)));
        let total: f64 = owed.iter().map(|(_, untied)| untied).sum();
        let victims = Vec::from_iter(split(bytes.min(total as u64), &owed));
        for (victim, bytes) in &victims {
            *self.untied.entry(*victim).or_default() -= bytes.cast_signed();
        }
        let eviction = Eviction {
            file: FileId::default(),
            cgroup: None,
            reclaimer,
            bytes,
        };
        self.charge(window, &eviction, &victims)
    }

    /// Records the victims' losses and who caused them. Returns the bytes that were charged.
    fn charge(
        &self,
        window: &mut Window,
        eviction: &Eviction,
        victims: &[(ProcessId, u64)],
    ) -> u64 {
        let alone = [(eviction.reclaimer, 1.0)];
        let delegated = eviction.reclaimer == ProcessId(BACKGROUND) && !self.demand.is_empty();
        let culprits = if delegated { &self.demand[..] } else { &alone };
        let ties = self.ties.get(&eviction.file).map_or(&[][..], Vec::as_slice);
        let loads = |id| ties.iter().any(|tie| tie.process == id && tie.has_loaded);
        let mut charged = 0;
        for &(victim, bytes) in victims {
            let Some(process) = window.processes.get_mut(&victim) else {
                continue;
            };
            charged += bytes;
            process.usage.evicted_bytes += bytes;
            let is_filed = process.detailed && eviction.file != FileId::default();
            let mut file = is_filed.then(|| process.files.entry(eviction.file).or_default());
            if let Some(file) = &mut file {
                file.counts.evicted_bytes += bytes;
            }
            for (culprit, bytes) in split(bytes, culprits) {
                *process.evicted_by.entry(culprit).or_default() += bytes;
                if let Some(file) = &mut file {
                    *file.evicted_by.entry(culprit).or_default() += bytes;
                } else if culprit != victim && loads(culprit) {
                    *process.shared_evictions.entry(culprit).or_default() += bytes;
                }
            }
        }
        charged
    }

    fn age(&mut self, window: &Window) {
        let left = |half_life: f64| 0.5_f64.powf(window.seconds() / half_life);
        self.demand.retain_mut(|(_, weight)| {
            *weight *= left(DEMAND_HALF_LIFE_SECONDS);
            *weight >= 1.0
        });
        let is_alive = |id: &ProcessId| window.processes.get(id).is_some_and(|it| !it.exited);
        let fade = left(USE_HALF_LIFE_SECONDS) as f32;
        self.ties.retain(|_, ties| {
            ties.retain_mut(|tie| {
                tie.used = if tie.used < 1.0 { 0.0 } else { tie.used * fade };
                tie.strength() > 0.0 && is_alive(&tie.process)
            });
            !ties.is_empty()
        });
        self.untied
            .retain(|id, untied| *untied != 0 && is_alive(id));
        if self.ties.len() > MAX_FILES {
            let strength = |ties: &[Tie]| ties.iter().map(Tie::strength).sum::<f64>();
            let mut files =
                Vec::from_iter(self.ties.iter().map(|(file, ties)| (*file, strength(ties))));
            files.sort_unstable_by(|a, b| b.1.total_cmp(&a.1));
            let dropped = files[MAX_FILES * 3 / 4..].iter();
            for tie in dropped
                .filter_map(|(file, _)| self.ties.remove(file))
                .flatten()
            {
                *self.untied.entry(tie.process).or_default() += tie.loaded.cast_signed();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TENANT: ProcessId = ProcessId(10);
    const READER: ProcessId = ProcessId(11);
    const HOG: ProcessId = ProcessId(12);

    fn file(inode: u64) -> FileId {
        FileId {
            inode,
            ..FileId::default()
        }
    }

    /// Three processes in one cgroup, of which the reader inserts this much.
    fn window(inserted: u64) -> Window {
        let mut window = Window::default();
        window.memory.entry(Name::new("/a")).or_default();
        for id in [TENANT, READER, HOG] {
            let process = window.processes.entry(id).or_default();
            (process.detailed, process.cgroup) = (true, Some(Name::new("/a")));
            process.usage.inserted_bytes = if id == READER { inserted } else { 0 };
        }
        window
    }

    fn eviction(inode: u64, reclaimer: ProcessId, bytes: u64) -> Eviction {
        Eviction {
            file: file(inode),
            cgroup: Some(Name::new("/a")),
            reclaimer,
            bytes,
        }
    }

    /// The bytes charged to the tenant, to the reader, and to the cgroup alone.
    fn losses(window: &Window) -> [u64; 3] {
        let of = |id| window.processes[&id].usage.evicted_bytes;
        [
            of(TENANT),
            of(READER),
            window.memory[&Name::new("/a")].unclaimed_bytes,
        ]
    }

    #[test]
    fn kswapd_works_for_those_who_want_memory() {
        let (mut window, mut tenancy) = (window(300), Tenancy::default());
        window
            .processes
            .entry(HOG)
            .or_default()
            .usage
            .private_growth_bytes = 100;
        tenancy.note_use(file(1), TENANT, 1);
        let evictions = [
            eviction(1, ProcessId(BACKGROUND), 1000),
            eviction(1, HOG, 50),
        ];
        tenancy.settle(&mut window, &evictions);

        assert_eq!(losses(&window), [1050, 0, 0]);
        let tenant = &window.processes[&TENANT];
        assert_eq!(tenant.evicted_by, [(READER, 750), (HOG, 300)].into());
        assert_eq!(tenant.files[&file(1)].evicted_by, tenant.evicted_by);
    }

    #[test]
    fn a_loss_is_the_users_or_else_the_loaders_or_else_the_cgroups() {
        let (mut window, mut tenancy) = (window(200), Tenancy::default());
        tenancy.note_load(file(1), READER, 100);
        tenancy.note_open(file(1), TENANT);
        tenancy.note_load(file(2), READER, 100);
        let evictions = [
            eviction(1, HOG, 80),
            eviction(2, HOG, 130),
            eviction(3, HOG, 7),
        ];
        tenancy.settle(&mut window, &evictions);
        assert_eq!(losses(&window), [80, 100, 37]);
        assert_eq!(window.memory[&Name::new("/a")].evicted_bytes, Some(217));
    }

    #[test]
    fn totals_hold_for_more_files_than_are_remembered() {
        let (files, mut tenancy) = (1..=100_000, Tenancy::default());
        // The kernel's table had no room for half of them.
        files
            .clone()
            .step_by(2)
            .for_each(|inode| tenancy.note_load(file(inode), READER, 10));
        tenancy.settle(&mut window(1_000_000), &[]);
        assert!(tenancy.ties.len() <= MAX_FILES);

        let mut window = window(0);
        tenancy.settle(
            &mut window,
            &Vec::from_iter(files.map(|inode| eviction(inode, HOG, 10))),
        );
        assert_eq!(losses(&window), [0, 1_000_000, 0]);
    }
}
