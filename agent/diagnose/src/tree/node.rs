//! Gathers slices into labelled nodes, and reads the heaviest path off them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use pagestall_model::Window;

use super::branch::Branch;
use super::naming::{Naming, Weight};
use super::part::Part;
use super::slice::Slice;
use crate::arithmetic::{at_least, ranked};
use crate::case::label_all;
use crate::owner::Owner;
use crate::thresholds::MOST;

/// Further children of a node are gathered in one.
const MOST_CHILDREN: usize = 12;
const REST: &str = "the rest";

/// A part of some threads' time. Names in its text are escaped, so it is safe to print.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub label: String,
    /// The label without what differs from run to run, such as pids and addresses.
    pub identity: String,
    /// The main branch that it is, or is on. Nodes above those have none.
    pub branch: Option<Branch>,
    pub ns: u64,
    /// The part of that which is not the threads' own work.
    pub stalled_ns: u64,
    /// Its size comes from samples, from a division in proportion or from a threshold.
    pub estimated: bool,
    /// Largest first, except that any for the rest comes last. If there are any, they add up to it.
    pub children: Vec<Node>,
}

impl Node {
    /// The node for `slices`, whose paths agree for `depth` steps.
    pub(crate) fn of(window: &Window, label: [String; 2], slices: &[&Slice], depth: usize) -> Self {
        let mut below = BTreeMap::<_, Vec<_>>::new();
        for slice in slices {
            let part = slice.path.get(depth).map(|it| &it.part);
            below.entry(part).or_default().push(*slice);
        }
        let mut rest = below.remove(&None).unwrap_or_default();
        let mut below = Vec::from_iter(below.into_values().filter(|it| total(it) > 0));
        below.sort_by_cached_key(|it| Reverse(total(it)));
        rest.extend(below.drain(MOST_CHILDREN.min(below.len())..).flatten());
        let child = |slices: &Vec<&Slice>| {
            let identity = slices[0].path[depth].part.label(None);
            Self::of(
                window,
                [label_of(window, slices, depth), identity],
                slices,
                depth + 1,
            )
        };
        let mut children = Vec::from_iter(below.iter().map(child));
        if !children.is_empty() && total(&rest) > 0 {
            children.push(Self {
                estimated: true,
                ..Self::leaf([REST; 2].map(str::to_owned), &rest, depth)
            });
        }
        Self {
            children,
            ..Self::leaf(label, slices, depth)
        }
    }

    pub(super) fn leaf([label, identity]: [String; 2], slices: &[&Slice], depth: usize) -> Self {
        let stalls = slices
            .iter()
            .filter(|it| Naming::of(it).weight != Weight::Work);
        Self {
            label,
            identity,
            branch: slices.first().filter(|_| depth > 0).map(|it| it.branch()),
            ns: total(slices),
            stalled_ns: stalls.map(|it| it.ns).sum(),
            estimated: slices.iter().any(|it| it.exact_depth <= depth),
            children: Vec::new(),
        }
    }

    /// Whether it only makes up the sum beside its named siblings.
    pub fn is_rest(&self) -> bool {
        self.identity == REST
    }
}

pub fn total(slices: &[&Slice]) -> u64 {
    slices.iter().map(|it| it.ns).sum()
}

/// The label of the step at `depth` that `slices` share.
fn label_of(window: &Window, slices: &[&Slice], depth: usize) -> String {
    let ids = slices
        .iter()
        .filter(|it| it.ns > 0)
        .filter_map(|it| it.path[depth].other);
    let named = BTreeSet::from_iter(ids);
    let part = &slices[0].path[depth].part;
    part.label(Some(&match part {
        Part::Quota(cgroup) | Part::IoLimit(cgroup) => Owner::of(window, cgroup).to_string(),
        _ => label_all(named.iter().filter_map(|id| window.processes.get(id))),
    }))
}

/// The steps from the root down, for as long as one child holds most of its parent's time. Each has
/// its label.
pub fn heaviest_path(window: &Window, slices: &[&Slice]) -> Vec<(Part, String)> {
    let (mut slices, mut path, mut depth) = (
        Vec::from_iter(slices.iter().map(|it| (*it).clone())),
        Vec::new(),
        0,
    );
    loop {
        let next = ranked(
            slices
                .iter()
                .filter_map(|it| Some((&it.path.get(depth)?.part, it.ns))),
        );
        // Waits that have not ended have no holder, and are no sign that it is another.
        let whole = match next.first() {
            Some((Part::Holder(_), _)) => next.iter().map(|it| it.1).sum(),
            _ => slices.iter().map(|it| it.ns).sum(),
        };
        let part = next
            .first()
            .filter(|it| depth <= 1 || at_least(it.1, MOST, whole));
        if let Some(part) = part.map(|it| it.0.clone()) {
            slices.retain(|it| it.path.get(depth).is_some_and(|it| it.part == part));
            path.push((part, label_of(window, &Vec::from_iter(&slices), depth)));
            depth += 1;
        } else if !merge_details(&mut slices, depth) {
            return path;
        }
    }
}

/// Drops the thread names, states or functions that split the step at `depth`, so that a path can go on past
/// them. Returns whether there were any.
fn merge_details(slices: &mut [Slice], depth: usize) -> bool {
    let mut has_merged = false;
    for slice in slices {
        // A holder may both run and sleep within one call.
        match slice.path.get_mut(depth).map(|it| &mut it.part) {
            Some(Part::Holder(holder)) => has_merged |= holder.thread.take().is_some(),
            Some(Part::In(Some(_), function @ Some(_))) => has_merged |= function.take().is_some(),
            Some(Part::In(..) | Part::Was(_)) => {
                slice.path.remove(depth);
                has_merged = true;
            }
            _ => {}
        }
    }
    has_merged
}

/// The labels of `path` as part of a sentence.
pub fn words(path: &[(Part, String)]) -> String {
    // A wait's label says all that its branch's does.
    let is_told = |it: &Part| {
        matches!(
            it,
            Part::Wait(_) | Part::Queued | Part::Delegated | Part::Untraced
        )
    };
    let is_repeated = |at: usize| {
        let next = path[at + 1..].iter().find(|it| it.0 != Part::EventLoop);
        matches!(path[at].0, Part::Branch(_)) && next.is_some_and(|it| is_told(&it.0))
    };
    let path = Vec::from_iter(
        (0..path.len())
            .filter(|it| !is_repeated(*it))
            .map(|it| &path[it]),
    );
    let joined = path
        .windows(2)
        .map(|it| [it[1].0.joint(&it[0].0), &it[1].1].concat());
    path.first()
        .map(|it| it.1.clone())
        .into_iter()
        .chain(joined)
        .collect()
}
