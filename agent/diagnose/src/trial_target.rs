//! Chooses the processes in a window whose load `pagestall ab --like` imitates.

use pagestall_model::{Process, ProcessId, Window};

use super::apply::explained_findings;
use super::case::Case;
use super::pools::{by_name_and_cgroup, together};
use super::{Explained, Kind, Shape};

impl Shape {
    /// The shape of the pool with the worst page-cache finding, or else of the one that reads most.
    pub fn of_window(window: &Window, considered: impl Fn(&Process) -> bool) -> Option<Self> {
        const OF_CACHE: [Kind; 4] = [
            Kind::PageCacheThrash,
            Kind::PageCacheContention,
            Kind::ColdFileFaults,
            Kind::ReadAmplification,
        ];
        let explained = Explained::of(window, &[]);
        let inserted = |id: &ProcessId| window.processes[id].usage.inserted_bytes;
        let most_read = by_name_and_cgroup(&explained, &considered).into_iter();
        let most_read = most_read.max_by_key(|it| it.iter().map(inserted).sum::<u64>());
        let mut findings = explained_findings(&explained, &considered).into_iter();
        let worst = findings.find(|it| OF_CACHE.contains(&it.kind));
        let mut members = worst.map(|it| it.processes).or(most_read)?;
        members.retain(|id| inserted(id) > 0);
        let pooled = together(window, &members);
        Self::of(&Case::pooled(&explained, &members, &pooled))
    }
}
