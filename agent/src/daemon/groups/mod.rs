//! Running totals for a bounded number of groups, and one overflow group for the rest.
//!
//! A group is the processes that share a name and a cgroup ([`Key`]). At most `max_groups` have a
//! *place*, which means series of their own. When there are too many, a busy group displaces a much
//! quieter one ([`Priority`]). A group also loses its place once it has had no process for
//! `expire_after`. Idle kernel threads get none.
//!
//! Invariants:
//!
//! - Every second of usage is exported exactly once, by its own group or by the overflow group.
//! - Only a window's own increments are ever added, and nothing that a scrape has shown moves from
//!   one series to another. So no counter falls or jumps when a group gains or loses its place.
//! - Memory is bounded however many names come and go. Besides the groups with a place and those
//!   that are alive, at most twice [`REMEMBERED`] are kept. A group that has been forgotten starts
//!   again from zero.

mod key;
mod priority;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

pub use key::{Key, Labels, cgroup_labels};
use pagestall_model::{Name, Process, Usage, Window};
pub use priority::Priority;

/// How many groups without a place keep their totals, and how many exited ones keep their priority.
const REMEMBERED: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Grouping {
    pub max_groups: usize,
    pub expire_after: Duration,
    pub per_pid: bool,
    /// `None` for the default, which grows with the number of pods.
    pub max_series: Option<usize>,
}

/// Gauges of a group's live processes at the last collection.
#[derive(Clone, Copy, Debug, Default)]
pub struct Levels {
    pub processes: u32,
    pub threads: u32,
    pub convoy_threads: u32,
    pub private_bytes: u64,
}

impl Levels {
    fn add(&mut self, other: Self) {
        self.processes += other.processes;
        self.threads += other.threads;
        self.convoy_threads += other.convoy_threads;
        self.private_bytes += other.private_bytes;
    }
}

/// The counters of a group that has a place.
#[derive(Default)]
struct Place {
    shown: Option<Arc<Usage>>,
    /// Usage that no scrape has seen yet.
    unshown: Usage,
    levels: Levels,
}

impl Place {
    fn add(&mut self, process: &Process) {
        self.unshown += &process.usage;
        if !process.exited {
            self.levels.add(Levels {
                processes: 1,
                threads: process.threads,
                convoy_threads: process.convoy_threads,
                private_bytes: process.private_bytes,
            });
        }
    }

    fn show(&mut self) -> (Arc<Usage>, Levels) {
        let shown = self.shown.get_or_insert_default();
        *Arc::make_mut(shown) += &mem::take(&mut self.unshown);
        (shown.clone(), self.levels)
    }
}

#[derive(Default)]
struct Group {
    priority: Priority,
    place: Option<Box<Place>>,
    /// The totals that it last exported, from which it continues if it gets a place again.
    retired: Option<Arc<Usage>>,
}

impl Group {
    fn admit(&mut self) {
        self.place = Some(Box::new(Place {
            shown: self.retired.take(),
            ..Place::default()
        }));
    }

    /// Takes the group's place away. Usage that no scrape has seen goes to the overflow group, so
    /// that every second is exported once.
    fn retire(&mut self, overflow: &mut Place) {
        if let Some(place) = self.place.take() {
            overflow.unshown += &place.unshown;
            overflow.levels.add(place.levels);
            self.retired = place.shown;
        }
    }
}

pub struct Groups {
    pub grouping: Grouping,
    all: HashMap<Key, Group>,
    overflow: Place,
    /// Groups that lost their place to a busier one.
    pub displaced: u64,
}

impl Groups {
    pub fn new(grouping: Grouping) -> Self {
        Self {
            grouping,
            all: HashMap::new(),
            overflow: Place::default(),
            displaced: 0,
        }
    }

    pub fn add(&mut self, window: &Window) {
        let per_pid = self.grouping.per_pid;
        let elapsed = window.seconds();
        let decay = Priority::decay(elapsed);
        self.overflow.levels = Levels::default();
        for group in self.all.values_mut() {
            group.priority.begin_window(elapsed, decay);
            if let Some(place) = &mut group.place {
                place.levels = Levels::default();
            }
        }
        let mut unplaced = Vec::new();
        for process in window.processes.values() {
            let group = self.all.entry(Key::of(process, per_pid)).or_default();
            group.priority.add(process, elapsed);
            match &mut group.place {
                Some(place) => place.add(process),
                None => unplaced.push(process),
            }
        }
        let any_admitted = self.assign_places();
        for process in unplaced {
            let group = any_admitted.then(|| self.all.get_mut(&Key::of(process, per_pid)));
            let place = group.flatten().and_then(|group| group.place.as_deref_mut());
            place.unwrap_or(&mut self.overflow).add(process);
        }
        self.forget();
    }

    /// Expires old groups and gives places to waiting ones. Returns whether any group got a place.
    fn assign_places(&mut self) -> bool {
        let expiry = self.grouping.expire_after.as_secs_f64();
        let (mut placed, mut waiting) = (Vec::new(), Vec::new());
        for group in self.all.values_mut() {
            if group.priority.unseen > expiry
                || !group.priority.is_of_interest(group.place.is_some())
            {
                group.retire(&mut self.overflow);
            } else if group.place.is_some() {
                placed.push(group);
            } else if group.priority.is_current() {
                waiting.push(group);
            }
        }
        let free = self.grouping.max_groups.saturating_sub(placed.len());
        placed.sort_unstable_by(|a, b| {
            b.priority
                .score_to_displace()
                .total_cmp(&a.priority.score_to_displace())
        });
        if let (0, Some(weakest)) = (free, placed.last()) {
            waiting.retain(|group| group.priority.exceeds(weakest.priority.score_to_displace()));
        }
        waiting.sort_unstable_by(|a, b| b.priority.score().total_cmp(&a.priority.score()));
        let any_admitted = !waiting.is_empty();
        for (rank, group) in waiting.into_iter().enumerate() {
            if rank < free {
                group.admit();
            } else if let Some(weakest) = placed
                .pop_if(|weakest| group.priority.exceeds(weakest.priority.score_to_displace()))
            {
                weakest.retire(&mut self.overflow);
                group.admit();
                self.displaced += 1;
            }
        }
        any_admitted
    }

    /// Bounds what is kept of groups without a place.
    fn forget(&mut self) {
        let all = self.all.values_mut();
        let retired = all.filter(|group| group.retired.is_some());
        for group in beyond_remembered(retired, |priority| priority.unseen) {
            group.retired = None;
        }
        let is_disposable = |group: &Group| {
            group.place.is_none() && group.retired.is_none() && !group.priority.is_alive()
        };
        // Keep the busiest of the exited groups, so that a short-lived process that keeps coming
        // back can add up enough work to earn a place.
        let disposable = self.all.values_mut().filter(|group| is_disposable(group));
        for group in beyond_remembered(disposable, |priority| -priority.score()) {
            group.priority.unseen = f64::INFINITY;
        }
        let expiry = self.grouping.expire_after.as_secs_f64();
        self.all
            .retain(|_, group| !is_disposable(group) || group.priority.unseen <= expiry);
        self.all.shrink_to(self.all.len() * 2);
    }

    /// The totals for a scrape, in a stable order. The last, without a key, is the overflow group.
    pub fn show(&mut self) -> Vec<(Option<Key>, Arc<Usage>, Levels)> {
        let all = self.all.iter_mut();
        let mut places: Vec<_> = all
            .filter_map(|(key, group)| Some((Some(key), group.place.as_deref_mut()?)))
            .collect();
        places.sort_unstable_by_key(|(key, _)| *key);
        places.push((None, &mut self.overflow));
        let show = |(key, place): (Option<&Key>, &mut Place)| {
            let (usage, levels) = place.show();
            (key.cloned(), usage, levels)
        };
        places.into_iter().map(show).collect()
    }

    pub fn priority(&self, key: &Key) -> Priority {
        self.all.get(key).map(|it| it.priority).unwrap_or_default()
    }

    /// How many groups it keeps anything of.
    #[cfg(test)]
    pub fn remembered(&self) -> usize {
        self.all.len()
    }

    /// The cgroups of the groups that have totals, shown or not.
    pub fn cgroups(&self) -> HashSet<&Name> {
        let all = self.all.iter();
        all.filter(|(_, group)| group.place.is_some() || group.retired.is_some())
            .map(|(key, _)| &key.cgroup)
            .collect()
    }
}

/// All but the [`REMEMBERED`] groups that come first by `order`.
fn beyond_remembered<'a>(
    groups: impl Iterator<Item = &'a mut Group>,
    order: fn(&Priority) -> f64,
) -> impl Iterator<Item = &'a mut Group> {
    let mut groups: Vec<_> = groups.collect();
    if groups.len() > REMEMBERED {
        groups.select_nth_unstable_by(REMEMBERED, |a, b| {
            order(&a.priority).total_cmp(&order(&b.priority))
        });
    }
    groups.into_iter().skip(REMEMBERED)
}
