//! The memory curve: what a larger limit would do to reads. `docs/memory.md` has the method.

use std::collections::BTreeSet;

use pagestall_model::{
    Counter, Figure, LimitingCgroup, Name, Process, Reads, ReuseDistances, Usage, Window, units,
};

use super::Figures;
use super::case::{MIB, at_least};

/// Sampled reads that make a curve, and that show that no page comes back.
const LEAST_SAMPLES: (u64, u64) = (500, 100);
/// Reads that are worth a word.
const LEAST_BYTES: u64 = 8 * MIB;
/// Of today's limit, in percent.
const ROUND_LIMITS: [u64; 10] = [100, 110, 125, 150, 175, 200, 250, 300, 400, 800];
const EVEN_STEPS: u64 = 16;

/// The limit under which pages that come back would have stayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fit {
    pub bytes: u64,
    /// Many reads were of pages that may have left before the watch began.
    pub at_least: bool,
}

impl Fit {
    pub fn of(reads: &Reads) -> Option<Self> {
        let (returned, all) = (returned_bytes(reads), all_bytes(reads));
        if reads.samples < LEAST_SAMPLES.0 || !at_least(returned, 10, all) {
            return None;
        }
        Some(Self {
            bytes: limit_that_keeps(reads, 99)?,
            at_least: at_least(reads.unseen_bytes, 20, all),
        })
    }

    /// With a tenth to spare.
    pub fn advised_bytes(self) -> u64 {
        units::round_up(self.bytes.saturating_add(self.bytes / 10))
    }
}

fn returned_bytes(reads: &Reads) -> u64 {
    reads.by_limit.values().sum()
}

fn all_bytes(reads: &Reads) -> u64 {
    returned_bytes(reads) + reads.unseen_bytes
}

/// The least that would have kept `percent` of what came back.
fn limit_that_keeps(reads: &Reads, percent: u64) -> Option<u64> {
    let (returned, mut kept) = (returned_bytes(reads), 0);
    let found = reads.by_limit.iter().find(|(_, bytes)| {
        kept += **bytes;
        at_least(kept, percent, returned)
    });
    found.map(|(limit, _)| *limit)
}

/// Where half of what comes back needs the last fifth of what is lacking, it is a loop. The kernel keeps
/// some part of one by chance, and a larger limit need not make that part larger.
fn level_the_way_to_a_cliff(reads: &mut Reads, today: u64) {
    let (Some(half), Some(fit)) = (limit_that_keeps(reads, 50), limit_that_keeps(reads, 99)) else {
        return;
    };
    if half >= fit - fit.saturating_sub(today) / 5 {
        let beyond = reads.by_limit.split_off(&half);
        let before = std::mem::replace(&mut reads.by_limit, beyond);
        *reads.by_limit.entry(half).or_default() += before.values().sum::<u64>();
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    Fits(Fit),
    /// What it reads, it reads for the first time.
    NoHelp,
    TooLittleSeen,
}

pub struct Curve {
    pub cgroup: LimitingCgroup,
    pub limit_bytes: u64,
    pub outlook: Outlook,
    reads: Reads,
    host_bytes: u64,
}

impl Curve {
    /// That of whatever evicts from the cgroup of `process`.
    pub fn of(window: &Window, process: &Process) -> Option<Self> {
        let (limiting_cgroup, reuse) = window.reuse_distances_of(process.cgroup.as_ref())?;
        Some(Self::new(window, limiting_cgroup, reuse))
    }

    /// Those of the `processes` that read much, the most read under first.
    pub fn all(window: &Window, processes: &[&Process]) -> Vec<Self> {
        let readers = processes.iter().filter(|it| it.usage.inserted_bytes > 0);
        let cgroups = BTreeSet::from_iter(readers.map(|it| it.cgroup.as_ref()));
        let found = cgroups
            .into_iter()
            .filter_map(|it| window.reuse_distances_of(it));
        let found = std::collections::BTreeMap::from_iter(found).into_iter();
        let mut all = Vec::from_iter(
            found.map(|(limiting_cgroup, it)| Self::new(window, limiting_cgroup, it)),
        );
        all.retain(|it| all_bytes(&it.reads) >= LEAST_BYTES);
        all.sort_by_key(|it| std::cmp::Reverse(all_bytes(&it.reads)));
        all
    }

    fn new(window: &Window, limiting_cgroup: &LimitingCgroup, reuse: &ReuseDistances) -> Self {
        let mut reads = reuse.reads();
        level_the_way_to_a_cliff(&mut reads, reuse.limit_bytes);
        let none_return = reads.samples >= LEAST_SAMPLES.1
            && !at_least(returned_bytes(&reads), 10, all_bytes(&reads));
        let outlook = match Fit::of(&reads) {
            Some(fit) => Outlook::Fits(fit),
            // Or else it is a loop that is longer than the watch.
            None if none_return && reads_first_times(window, reuse) => Outlook::NoHelp,
            None => Outlook::TooLittleSeen,
        };
        Self {
            cgroup: limiting_cgroup.clone(),
            limit_bytes: reuse.limit_bytes,
            outlook,
            reads,
            host_bytes: window.host.memory_bytes,
        }
    }

    pub fn fit(&self) -> Option<Fit> {
        match self.outlook {
            Outlook::Fits(fit) => Some(fit),
            _ => None,
        }
    }

    /// Reads for the same work under `limit`, as a factor of today's.
    pub fn read_factor(&self, limit: u64) -> f64 {
        let spared = self.reads.by_limit.range(..=limit).map(|it| it.1).sum();
        1.0 - units::share(spared, all_bytes(&self.reads))
    }

    /// Limits and their factors, close enough for a line through them to promise nothing below a cliff.
    pub fn points(&self) -> Vec<(u64, f64)> {
        let today = self.limit_bytes;
        let mut limits = BTreeSet::from(ROUND_LIMITS.map(|it| (today / 4).saturating_mul(it) / 25));
        let top = match self.outlook {
            Outlook::TooLittleSeen => return Vec::new(),
            Outlook::NoHelp => today.saturating_mul(2),
            Outlook::Fits(fit) => {
                let top = fit.advised_bytes().max(today);
                limits.extend((1..EVEN_STEPS).map(|it| today + (top - today) / EVEN_STEPS * it));
                // The last limit with no gain to speak of.
                let edge = limit_that_keeps(&self.reads, 2).unwrap_or(today);
                limits.extend([edge - edge / 64, fit.bytes, top]);
                top.max(today.saturating_mul(2))
            }
        };
        let limits = limits.range(today..=top);
        limits.map(|it| (*it, self.read_factor(*it))).collect()
    }

    /// "cgroup /engine", or "the host".
    pub fn place(&self) -> String {
        let cgroup = self.cgroup.as_ref();
        cgroup.map_or("the host".to_owned(), |it| format!("cgroup {it}"))
    }

    /// A clause, such as "at 1.4 GiB instead of 1.0 GiB, reads fall to under a tenth".
    pub fn words(&self, figures: &mut Figures) -> String {
        let fit = match self.outlook {
            Outlook::Fits(fit) => fit,
            Outlook::NoHelp => {
                return "more memory would not help, since what it reads it has not read before"
                    .into();
            }
            Outlook::TooLittleSeen => {
                return "too little was seen to say what more memory would do; watch for longer"
                    .into();
            }
        };
        let (advised, today) = (fit.advised_bytes(), units::bytes(self.limit_bytes));
        let factor = self.read_factor(advised);
        figures.bytes("fits_bytes", fit.bytes);
        figures.real("advised_read_share", factor, 2);
        let size = figures.bytes("advised_bytes", advised);
        let beyond = match self.cgroup {
            Some(_) if advised > self.host_bytes => " (more than this host has)",
            _ => "",
        };
        let left = match factor {
            ..0.1 => "under a tenth".to_owned(),
            _ => format!("{:.0}% or less", factor * 100.0),
        };
        if fit.at_least {
            format!(
                "it needs at least {size}{beyond} instead of {today}, where reads fall to {left}"
            )
        } else {
            format!("at {size}{beyond} instead of {today}, reads fall to {left}")
        }
    }
}

/// By the kernel's memory of evictions, which is longer than ours.
fn reads_first_times(window: &Window, reuse: &ReuseDistances) -> bool {
    let is_under = |it: &&Process| {
        let cgroup: Name = it.cgroup.clone().unwrap_or_default();
        reuse.evicted.contains_key(&cgroup)
    };
    let reads_again = |it: &Usage| at_least(it[Counter::RefaultBytes], 20, it.inserted_bytes);
    let under = window.processes.values().filter(is_under);
    let usages = under.map(|it| &it.usage);
    // One pass of a backup must not speak for the database that it pushes out.
    let pushed_out = Usage::sum(usages.clone().filter(|it| reads_again(it)));
    window.sources.has(Figure::Refaults)
        && !reads_again(&Usage::sum(usages))
        && pushed_out[Counter::RefaultBytes] < LEAST_BYTES
}

#[cfg(test)]
mod tests;
