//! A group in one of the two periods, and whether one of its stalls is clearly absent from the other.

use std::collections::BTreeMap;

use super::limits::Limited;
use super::size::{differ, growth, is_far_more, percent_of, threads_differ};
use super::variation::{Measure, Rate};
use crate::finding::{Finding, NotJudged};
use crate::kinds::{Kind, Reason};
use crate::rules;
use crate::stalls::{self, Stall};
use crate::thresholds::SIZEABLE;
use crate::tree::{self, Branch, Naming, Part, Slice, Weight};
use crate::waits::Explained;

/// A group in one period.
pub struct Half<'a> {
    /// The period, with only the measurements that the other has too.
    pub common: &'a Explained<'a>,
    /// The period with all its measurements.
    pub full: &'a Explained<'a>,
    pub group: Option<&'a tree::Group>,
    /// Its findings from all the measurements, if those are more than the common ones.
    pub full_findings: Option<&'a [Finding]>,
    pub not_judged: &'a [NotJudged],
    /// The rates of the measures that both periods have.
    pub rates: BTreeMap<Measure, Rate>,
}

/// A stall, with its finding if it has a name.
pub struct Found<'a> {
    pub stall: Stall<'a>,
    finding: Option<Finding>,
    /// The finding of that kind from all the period's measurements. With fewer, a stall can get a
    /// name and advice that do not fit it, so only this one is reported.
    pub confirmed: Option<Finding>,
}

impl Found<'_> {
    pub fn is_like(&self, other: &Self) -> bool {
        match [self, other].map(|it| it.finding.as_ref()) {
            [Some(a), Some(b)] => (a.kind, a.reason) == (b.kind, b.reason),
            [None, None] => self.stall.slices[0].branch() == other.stall.slices[0].branch(),
            _ => false,
        }
    }
}

impl<'a> Half<'a> {
    pub fn threads(&self, ns: u64) -> f64 {
        ns as f64 / self.common.window.duration_ns.max(1) as f64
    }

    pub fn slices(&self) -> &'a [Slice] {
        self.group.map_or(&[], |it| &it.slices)
    }

    /// The findings about those of its processes that were killed or restarted.
    pub fn endings(&self) -> Vec<Finding> {
        rules::endings(self.full, |id| {
            self.group.is_some_and(|it| it.members.contains(id))
        })
    }

    fn major_faults_per_second(&self) -> f64 {
        let faults = self
            .limited()
            .members
            .into_iter()
            .map(|it| it.usage.major_faults);
        faults.sum::<u64>() as f64 / self.full.window.seconds()
    }

    pub fn limited(&self) -> Limited<'a> {
        let (window, ids) = (
            self.full.window,
            self.group.iter().flat_map(|it| &it.members),
        );
        let members = ids.map(|id| &window.processes[id]).collect();
        Limited { window, members }
    }

    pub fn found(&self) -> Vec<Found<'a>> {
        let window = self.common.window;
        let group = (self.group).filter(|it| !window.processes[&it.members[0]].is_remainder());
        let stalls = group.into_iter().flat_map(|it| stalls::of(it, self.common));
        let found = stalls.map(|stall| {
            let finding = rules::finding(self.common, &stall);
            let confirmed = match (&finding, self.full_findings) {
                (Some(own), Some(all)) => {
                    let alike = all.iter().filter(|it| it.kind == own.kind);
                    alike.min_by_key(|it| it.reason != own.reason).cloned()
                }
                _ => finding.clone(),
            };
            Found {
                stall,
                finding,
                confirmed,
            }
        });
        found.collect()
    }

    /// Its time of the kind that the other period's `stall` is, however little that is.
    fn threads_like(&self, stall: &Stall) -> f64 {
        let alike = self.slices().iter().filter(|it| {
            let naming = Naming::of(it);
            // In a short period, a buffer that is about to be freed looks like memory that is kept.
            let may_be_churn = it.parts().any(|it| *it == Part::Growth);
            may_be_churn && stall.name == Some((Kind::AnonFaultStorm, Some(Reason::Churn)))
                || naming.weight != Weight::Work
                    && naming.name == stall.name
                    && (stall.name.is_some() || it.branch() == stall.slices[0].branch())
        });
        self.threads(alike.map(|it| it.ns).sum())
    }

    /// Whether it would have shown the other period's `stall`. Waits are recorded alike in both, but
    /// a period may have too few CPU samples.
    fn could_show(&self, stall: &Stall) -> bool {
        let kind = stall.name.map(|it| it.0);
        self.group.is_none()
            || stall.slices.iter().any(|it| it.wait.is_some())
            || self.not_judged.iter().all(|it| Some(it.kind) != kind)
    }

    /// A slice is taken to vary as much, for its size, as the ledger's cause that it is a part of.
    pub fn noise(&self, slice: &Slice) -> f64 {
        let rate = self.rates[&Measure::Threads(slice.cause)];
        match rate.mean > 0.0 {
            true => self.threads(slice.ns) * rate.margin / rate.mean,
            false => 0.0,
        }
    }
}

/// Whether `stall`, which only the first of the halves has, is more than the other's time crossing a
/// threshold. `others` are the other half's stalls. `has_a_cause` says that a limit or the refault
/// rate changed.
pub fn is_clear(
    stall: &Stall,
    [own, other]: [&Half; 2],
    others: &[Found],
    has_a_cause: bool,
) -> bool {
    let (threads, alike) = (own.threads(stall.ns), other.threads_like(stall));
    // A rule may give the same paging another reason. Then each finding replaces the other, and the
    // number of faults may be all that differs.
    let is_replaced = stall.name.is_some() && others.iter().any(|it| it.stall.name == stall.name);
    let [a, b] = [own, other].map(Half::major_faults_per_second);
    let has_a_cause = has_a_cause || is_replaced && is_far_more(a.max(b), a.min(b));
    let is_felt = stall.felt.as_ref().is_some_and(|it| it.is_enough);
    // Overheads take the place of work, within one branch. A healthy engine has some too, and the CPUs
    // bound how far they can grow.
    let is_overhead = stall
        .slices
        .iter()
        .any(|it| it.parts().any(Part::is_overhead));
    other.could_show(stall)
        && (is_replaced || is_far_more(threads, alike) || is_overhead && differ([threads, alike]))
        && (has_a_cause
            || is_felt
            || is_overhead
            || has_time_moved([own, other], threads.max(alike)))
}

/// Whether the threads' CPU time changed, or enough moved between the main branches to account for a
/// stall of `threads`. Otherwise the stall is only a new name for the same time.
fn has_time_moved(halves: [&Half; 2], threads: f64) -> bool {
    Branch::ALL.into_iter().any(|branch| {
        let times = halves.map(|half| half.threads(half.group.map_or(0, |it| it.time_in(branch))));
        differ(times) && growth(times).abs() >= percent_of(SIZEABLE, threads)
            || branch == Branch::OnCpu && threads_differ(times, 0.0)
    })
}
