//! The recent ends of processes. They outlive their groups' other series, so that no scrape misses one.

use std::collections::BTreeMap;

use pagestall_diagnose::{Reason, reason_for_ending};
use pagestall_model::{Pod, SECOND_NS, Window};

use crate::daemon::groups::{Key, Labels};

const KEPT_NS: u64 = 900 * SECOND_NS;
const MOST_GROUPS: usize = 64;

/// When one of a group's processes last ended for each reason, by the wall clock.
pub type EndingView = BTreeMap<Reason, u64>;

#[derive(Default)]
pub struct RecentEndings(BTreeMap<(Key, Option<Pod>), EndingView>);

impl RecentEndings {
    pub fn add(&mut self, window: &Window) {
        for ending in &window.endings {
            if let Some((reason, process)) =
                reason_for_ending(ending).zip(window.processes.get(&ending.process))
            {
                self.0
                    .entry((Key::of(process, false), process.pod.clone()))
                    .or_default()
                    .insert(reason, ending.at_ns);
            }
        }
        self.0.retain(|_, times| {
            times.retain(|_, at| *at + KEPT_NS > window.start.wall_ns);
            !times.is_empty()
        });
        while self.0.len() > MOST_GROUPS
            && let Some((oldest, _)) = self.0.iter().min_by_key(|it| it.1.values().max())
        {
            self.0.remove(&oldest.clone());
        }
    }

    pub fn show(&self) -> Vec<(Labels, EndingView)> {
        Vec::from_iter(
            self.0
                .iter()
                .map(|((key, pod), times)| (key.labels(pod.as_ref()), times.clone())),
        )
    }
}
