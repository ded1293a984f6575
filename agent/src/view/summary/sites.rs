//! Where in its code a target stalls, or else is busy.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::stacks::Spent;
use crate::model::{Cause, Name};

const MOST_SITES: usize = 20;
const MOST_CALLERS: usize = 8;
/// A stall with this part of the time comes before any function that is merely hot.
const STALL_PART: u64 = 20;
/// A site with less than this part is left out.
const LEAST_PART: u64 = 200;

pub struct Site {
    pub function: Name,
    pub library: Option<Name>,
    pub cause: Cause,
    /// Without parked time.
    pub ns: u64,
    /// Innermost first, in the stack that has most of that time.
    pub callers: Vec<Name>,
}

/// Idle time is no stall, and a wait for a CPU is none that a call site explains.
pub fn of(all: &[Spent]) -> Vec<Site> {
    let unparked = |it: &Spent| it.ns.saturating_sub(it.stack.parked_ns) as f64;
    let counted =
        || (all.iter()).filter(|it| !matches!(it.stack.cause, Cause::Idle | Cause::RunQueue));
    // The ledger knows how much was parked; the stacks only say where.
    let mut futex = HashMap::<_, f64>::new();
    for spent in counted().filter(|it| it.stack.cause == Cause::Futex) {
        *futex.entry(spent.stack.process).or_default() += unparked(spent);
    }

    let (mut sites, mut whole) = (BTreeMap::<_, (u64, (u64, &Spent))>::new(), 0);
    for spent in counted() {
        let ns = match spent.stack.cause {
            Cause::Futex => {
                let active = spent.process.usage.active_in(Cause::Futex) as f64;
                (unparked(spent) * (active / futex[&spent.stack.process]).min(1.0)) as u64
            }
            _ => spent.ns,
        };
        whole += ns;
        if let Some((function, library)) = spent.stack.own_frames().next() {
            let key = (spent.stack.cause, function, library);
            let (sum, heaviest) = sites.entry(key).or_insert((0, (0, spent)));
            *sum += ns;
            *heaviest = std::cmp::max_by_key((ns, spent), *heaviest, |it| it.0);
        }
    }
    let mut sites = Vec::from_iter(
        sites
            .into_iter()
            .filter(|(_, (ns, _))| *ns > whole / LEAST_PART),
    );
    sites.sort_by_key(|((cause, ..), (ns, _))| {
        let is_stall = *cause != Cause::OnCpu && *ns >= whole / STALL_PART;
        Reverse((is_stall, *ns))
    });
    let site = |((cause, function, library), (ns, (_, heaviest))): (
        (_, String, Option<&Name>),
        (_, (_, &Spent)),
    )| {
        let mut names = Vec::from_iter(heaviest.stack.own_frames().map(|(name, _)| name));
        names.dedup();
        Site {
            function: Name::new(function),
            library: library.cloned(),
            cause,
            ns,
            callers: names
                .iter()
                .skip(1)
                .take(MOST_CALLERS)
                .map(Name::new)
                .collect(),
        }
    };
    sites.into_iter().take(MOST_SITES).map(site).collect()
}
