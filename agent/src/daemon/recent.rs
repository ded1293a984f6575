//! The last few seconds of the busy processes: what current findings are made from.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use pagestall_model::{ProcessId, Window};

/// The least that findings look back.
const SPAN_NS: u64 = 10_000_000_000;
/// The past is dropped in slices of at least this length.
const SLICE_NS: u64 = 2_000_000_000;
/// The most processes in a slice.
const BUSIEST: usize = 256;

#[derive(Default)]
pub struct Recent {
    slices: VecDeque<Window>,
}

impl Recent {
    pub fn add(&mut self, mut window: Window) {
        // Once a process is in, its quiet moments count too, or its shares would be inflated.
        let known = self.slices.iter().flat_map(|it| it.processes.keys());
        let known: BTreeSet<_> = known.copied().collect();
        let negligible = window.duration_ns / 1000;
        keep_busiest(&mut window, |id, weight| {
            weight > negligible || known.contains(id)
        });
        match self.slices.back_mut() {
            Some(slice) if slice.duration_ns < SLICE_NS => {
                slice.absorb(&window);
                keep_busiest(slice, |_, _| true);
            }
            _ => self.slices.push_back(window),
        }
        let rest = |slices: &VecDeque<Window>| -> u64 {
            slices.iter().skip(1).map(|it| it.duration_ns).sum()
        };
        while rest(&self.slices) >= SPAN_NS {
            self.slices.pop_front();
        }
    }

    pub fn sum(&self) -> Window {
        let mut sum = Window::default();
        self.slices.iter().for_each(|slice| sum.absorb(slice));
        sum
    }
}

fn keep_busiest(window: &mut Window, wanted: impl Fn(&ProcessId, u64) -> bool) {
    let all = window.processes.iter();
    let mut ranked: Vec<_> = all.map(|(id, it)| (*id, it.weight())).collect();
    ranked.retain(|(id, weight)| wanted(id, *weight));
    ranked.sort_unstable_by_key(|(_, weight)| Reverse(*weight));
    // Into a new map: taking thousands out of the old one would shift its large values about.
    let take = |(id, _): &(ProcessId, u64)| Some((*id, window.processes.get(id)?.clone()));
    let kept: BTreeMap<_, _> = ranked.iter().take(BUSIEST).filter_map(take).collect();
    window.processes = kept;
    window.drop_unused_cgroups();
}

#[cfg(test)]
mod tests {
    use pagestall_model::Cause;

    use super::*;

    /// One second, with each process's time on a CPU.
    fn second(busy_ns: impl IntoIterator<Item = (u64, u64)>) -> Window {
        let mut window = Window {
            duration_ns: 1_000_000_000,
            ..Window::default()
        };
        for (id, ns) in busy_ns {
            let usage = &mut window.processes.entry(ProcessId(id)).or_default().usage;
            usage.thread_ns = window.duration_ns;
            usage.time_ns[Cause::OnCpu] = ns;
        }
        window
    }

    #[test]
    fn the_past_is_dropped_and_quiet_moments_are_not() {
        let mut recent = Recent::default();
        recent.add(second([(1, 500_000_000), (2, 500_000_000), (3, 10)]));
        for _ in 0..30 {
            recent.add(second([(1, 0), (3, 10)]));
        }
        let sum = recent.sum();
        assert!((10.0..=12.0).contains(&sum.seconds()));
        assert_eq!(Vec::from_iter(sum.processes.keys()), [&ProcessId(1)]);
        let usage = &sum.processes[&ProcessId(1)].usage;
        assert_eq!((usage.thread_ns, usage.working_ns()), (sum.duration_ns, 0));
    }

    #[test]
    fn churn_neither_grows_it_nor_pushes_out_the_busy() {
        let mut recent = Recent::default();
        for round in 1..20 {
            let churn = (0..1000).map(|n| (round * 1000 + n, 5_000_000));
            recent.add(second(churn.chain([(1, 500_000_000)])));
        }
        let sum = recent.sum();
        assert!(sum.processes.len() <= BUSIEST * 6);
        assert_eq!(
            sum.processes[&ProcessId(1)].usage.thread_ns,
            sum.duration_ns
        );
    }
}
