//! Compares one group of processes: its trees, its findings and its limits.

use std::collections::HashSet;
use std::ptr;

use pagestall_model::{Cause, Name, Pod, Side, seconds};

use super::difference::{Difference, Leaf};
use super::half::{Found, Half, is_clear};
use super::limits::{self, Limit};
use super::load::Load;
use super::sites::{self, Site};
use super::size::{growth, refaults_differ, threads_differ};
use super::variation::Measure;
use crate::finding::Finding;
use crate::kinds::Kind;

/// One name and cgroup in both periods. Each pair holds the value before and the value after.
pub struct Group {
    pub name: Name,
    pub cgroup: Option<Name>,
    pub pod: Option<Pod>,
    pub is_there: [bool; 2],
    pub explanation: Difference,
    pub gained: Vec<Finding>,
    pub lost: Vec<Finding>,
    /// The findings of the later period that are no change.
    pub kept: Vec<Finding>,
    /// The findings of each period that the other could not have shown.
    pub unmatched: [Vec<Finding>; 2],
    /// The later period has a stall, with or without a name.
    pub is_stalled: bool,
    pub limits: Vec<Limit>,
    /// The mean number of threads in each of the ledger's causes, including idle and parked ones.
    pub threads: [(Cause, [f64; 2]); Cause::COUNT],
    /// The significant changes in the ledger's measures. There are none if it has not changed.
    pub changes: Vec<(Measure, [f64; 2])>,
    pub site: Option<Site>,
    /// The requests that it served, and those that it made.
    pub requests: [Option<Load>; 2],
    pub dependencies: [Option<Load>; 2],
}

impl Group {
    /// A limit that changed to no effect does not count.
    pub fn has_changed(&self) -> bool {
        self.explanation.has_changed()
            || self.has_other_findings()
            || self.refaults().is_some()
            || self.site.is_some()
            || Load::differs(&self.requests)
            || Load::differs(&self.dependencies)
    }

    /// Whether it changed, or has a limit or a finding of its own that a reader should see.
    pub fn is_notable(&self) -> bool {
        self.has_changed()
            || self.unmatched.iter().any(|it| !it.is_empty())
            || (self.limits.iter()).any(|it| it.has_changed() && !it.kind.is_of_host())
    }

    pub(super) fn has_other_findings(&self) -> bool {
        !self.gained.is_empty() || !self.lost.is_empty()
    }

    /// Its refaults in bytes a second, if they changed significantly.
    pub fn refaults(&self) -> Option<[f64; 2]> {
        Some(self.changes.iter().find(|it| it.0 == Measure::Refaults)?.1)
    }
}

/// Compares the halves, of which at least one has the group.
pub fn compare(halves: &[Half; 2], has_objects: bool) -> Option<Group> {
    let named = halves[1].group.or(halves[0].group)?;
    let (is_there, limited) = (
        halves.each_ref().map(|it| it.group.is_some()),
        halves.each_ref().map(Half::limited),
    );
    let limits = match is_there {
        [true, true] => limits::differing(&limited),
        _ => Vec::new(),
    };
    let [before, after] = (halves.each_ref()).map(|it| it.threads(it.group.map_or(0, |it| it.ns)));
    let whole = before.max(after);
    let changes = changes(halves, whole);

    let found = halves.each_ref().map(Half::found);
    let has_a_cause =
        limits.iter().any(Limit::has_changed) || changes.iter().any(|it| it.0 == Measure::Refaults);
    let singular = [0, 1].map(|at| {
        let is_singular = |it: &&Found| {
            !found[1 - at].iter().any(|other| other.is_like(it))
                && is_clear(
                    &it.stall,
                    [&halves[at], &halves[1 - at]],
                    &found[1 - at],
                    has_a_cause,
                )
        };
        Vec::from_iter(found[at].iter().filter(is_singular))
    });
    let endings = halves.each_ref().map(Half::endings);
    let in_both = |it: &Finding| {
        endings
            .iter()
            .all(|all| all.iter().any(|other| other.reason == it.reason))
    };
    let [lost, gained] = [0, 1].map(|at| {
        let stalls = singular[at].iter().flat_map(|it| it.confirmed.clone());
        Vec::from_iter(
            endings[at]
                .iter()
                .filter(|it| !in_both(it))
                .cloned()
                .chain(stalls),
        )
    });
    let is_gained = |it: &&Found| singular[1].iter().any(|other| ptr::eq(*it, *other));
    let kept = (found[1].iter().filter(|it| !is_gained(it))).flat_map(|it| it.confirmed.clone());

    let threads = |at: usize, cause| {
        let ns = limited[at].members.iter().map(|it| it.usage.time_ns[cause]);
        seconds(ns.sum()) / halves[at].full.window.seconds()
    };
    let load = |side| {
        halves
            .each_ref()
            .map(|it| Load::of(it.full.window, it.group?, side))
    };
    let mut group = Group {
        name: named.name.clone(),
        cgroup: named.cgroup.clone(),
        pod: (halves.iter().rev()).find_map(|it| it.limited().members.first()?.pod.clone()),
        is_there,
        explanation: Difference::of(&leaves(halves, &singular), has_objects),
        kept: endings[1]
            .iter()
            .filter(|it| in_both(it))
            .cloned()
            .chain(kept)
            .collect(),
        is_stalled: !found[1].is_empty() || !endings[1].is_empty(),
        unmatched: unmatched(halves, &found),
        gained,
        lost,
        limits,
        threads: Cause::ALL.map(|cause| (cause, [threads(0, cause), threads(1, cause)])),
        changes,
        site: None,
        requests: load(Side::Server),
        dependencies: load(Side::Client),
    };
    group.site = match group.has_changed() {
        true => sites::beside_a_change(halves.each_ref().map(|it| (it.full, it.group)), whole),
        false if is_there == [true; 2] => {
            sites::alone(halves.each_ref().map(|it| (it.common, it.group)), whole)
        }
        false => None,
    };
    if !group.has_changed() {
        group.changes.clear();
    }
    Some(group)
}

/// The measures whose change is large and beyond the noise, the largest change in threads first.
fn changes([before, after]: &[Half; 2], whole: f64) -> Vec<(Measure, [f64; 2])> {
    let pairs = before.rates.iter().zip(after.rates.values());
    let mut changes = Vec::from_iter(pairs.filter_map(|((measure, before), after)| {
        let means = [before.mean, after.mean];
        let is_large = match measure {
            Measure::Refaults => refaults_differ(means),
            _ => threads_differ(means, whole),
        };
        (is_large && growth(means).abs() > before.margin + after.margin)
            .then_some((*measure, means))
    }));
    changes.sort_by(|a, b| {
        let is_last = |measure| measure == Measure::Refaults;
        (is_last(a.0).cmp(&is_last(b.0))).then(growth(b.1).abs().total_cmp(&growth(a.1).abs()))
    });
    changes
}

fn leaves<'a>(halves: &[Half<'a>; 2], singular: &[Vec<&Found>; 2]) -> Vec<Leaf<'a>> {
    let singular = singular.iter().flatten().flat_map(|it| &it.stall.slices);
    let singular = &HashSet::<_>::from_iter(singular.map(|it| ptr::from_ref(*it)));
    let leaves = halves.iter().enumerate().flat_map(|(side, half)| {
        half.slices().iter().map(move |slice| Leaf {
            slice,
            side,
            threads: half.threads(slice.ns),
            noise: half.noise(slice),
            is_singular: singular.contains(&ptr::from_ref(slice)),
        })
    });
    leaves.collect()
}

/// The findings of each half that need measurements which could not be compared.
fn unmatched(halves: &[Half; 2], found: &[Vec<Found>; 2]) -> [Vec<Finding>; 2] {
    let compared = found.iter().flatten().flat_map(|it| &it.confirmed);
    let compared = Vec::<Kind>::from_iter(compared.map(|it| it.kind));
    halves.each_ref().map(|half| {
        let all = half.full_findings.unwrap_or_default().iter();
        all.filter(|it| it.kind != Kind::Killed && !compared.contains(&it.kind))
            .cloned()
            .collect()
    })
}
