//! Keeps a scrape within a number of series, by giving the least busy groups less [`Detail`].
//!
//! The totals behind a series go on while it is left out, so no counter falls or jumps.

use std::collections::{HashMap, HashSet};

use super::catalogue::{self, Family, Samples};
use super::groups::Labels;
use super::totals::{GroupView, Snapshot};

const USUAL: usize = 1500;
const FOR_EACH_POD: usize = 50;
/// This many groups get all their series before the others get their main ones.
const FOREMOST: usize = 3;

/// Which of a group's metrics are exported. Below `Full`, counters that are zero are left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Its time and its findings.
    #[default]
    Least,
    /// Also what the fleet dashboard and the alerts need, and its cgroup's metrics.
    Main,
    Full,
}

pub struct SeriesLimit {
    most: Option<usize>,
    /// The detail in the last scrape. It counts in a group's favour, so that series do not come and go.
    earlier: HashMap<Labels, Detail>,
}

impl SeriesLimit {
    pub fn new(most: Option<usize>) -> Self {
        let earlier = HashMap::new();
        Self { most, earlier }
    }

    /// Raises the groups from the least detail, as far as the limit allows.
    pub fn apply(&mut self, snapshot: &mut Snapshot) {
        let pods = snapshot
            .cgroups
            .iter()
            .filter_map(|it| it.0.iter().find(|it| it.0 == "pod_uid"));
        let most = self
            .most
            .unwrap_or(USUAL.max(FOR_EACH_POD * HashSet::<_>::from_iter(pods).len()));
        let mut counts = Vec::from_iter(
            snapshot
                .groups
                .iter()
                .map(|it| of_group(snapshot, &it.1, Detail::Least)),
        );
        let mut total = counts.iter().sum::<usize>()
            + count(snapshot, catalogue::DAEMON, snapshot, Detail::Full)
            + snapshot.endings.iter().map(|it| it.1.len()).sum::<usize>()
            + snapshot.findings.len();

        let order = self.order(snapshot);
        let overflow = snapshot.groups.len() - 1;
        let is_active = |at: &usize| {
            let group = &snapshot.groups[*at].1;
            group.is_troubled || group.priority.is_active() || *at == overflow
        };
        let (active, idle): (Vec<_>, Vec<_>) = order.into_iter().partition(is_active);
        let steps = [
            (&active[..active.len().min(FOREMOST)], Detail::Full),
            (&active, Detail::Main),
            (&active, Detail::Full),
            (&idle, Detail::Full),
        ];
        for (groups, detail) in steps {
            for &at in groups {
                let group = &snapshot.groups[at].1;
                if group.detail >= detail {
                    continue;
                }
                let cgroup = group.cgroup.filter(|it| !snapshot.cgroups[*it].1.is_shown);
                let own = of_group(snapshot, group, detail);
                let of_cgroup = cgroup.map_or(0, |it| {
                    count(
                        snapshot,
                        catalogue::CGROUP,
                        &snapshot.cgroups[it].1,
                        Detail::Full,
                    )
                });
                if total + own + of_cgroup - counts[at] > most {
                    break;
                }
                (total, counts[at]) = (total + own + of_cgroup - counts[at], own);
                snapshot.groups[at].1.detail = detail;
                cgroup
                    .into_iter()
                    .for_each(|it| snapshot.cgroups[it].1.is_shown = true);
            }
        }
        let raised = snapshot
            .groups
            .iter()
            .filter(|it| it.1.detail > Detail::Least);
        self.earlier = raised
            .map(|(labels, it)| (labels.clone(), it.detail))
            .collect();
    }

    /// The groups' indices: those with a finding first, and then the busiest.
    fn order(&self, snapshot: &Snapshot) -> Vec<usize> {
        let rank = |(at, (labels, group)): (usize, &(Labels, GroupView))| {
            let earlier = self.earlier.get(labels).copied().unwrap_or_default();
            (
                group.is_troubled,
                group.priority.score() * f64::from(1 << earlier as u8),
                at,
            )
        };
        let mut ranked = Vec::from_iter(snapshot.groups.iter().enumerate().map(rank));
        ranked.sort_by(|a, b| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)));
        ranked.into_iter().map(|it| it.2).collect()
    }
}

fn of_group(snapshot: &Snapshot, group: &GroupView, detail: Detail) -> usize {
    catalogue::GROUP
        .iter()
        .map(|it| count(snapshot, it, group, detail))
        .sum()
}

fn count<T>(snapshot: &Snapshot, families: &[Family<T>], subject: &T, detail: Detail) -> usize {
    let mut samples = Samples::new(snapshot, true);
    let of_family = |family| {
        samples
            .read(family, subject, detail)
            .iter()
            .map(|it| it.value.series())
            .sum::<usize>()
    };
    families.iter().map(of_family).sum()
}
