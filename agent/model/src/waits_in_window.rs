//! The part of a process's waits that lies within a window.

use super::waited::scaled;
use super::{Awaited, Process, Waited};

/// Like waits of a process, for the part of their time that lies within a window.
pub struct WaitInWindow {
    pub awaited: Awaited,
    pub waited: Waited,
    /// They were still under way at the end of the window.
    pub is_open: bool,
}

impl Process {
    /// Its waits, ended or not, in a window of `duration_ns`. A wait that spans many windows counts in
    /// each for its own part. The time of each kind of wait is exact, and is shared among the objects
    /// and holders in proportion.
    pub fn waits(&self, duration_ns: u64) -> Vec<WaitInWindow> {
        let ended = self.waited.iter().map(|it| (it, false));
        let all = ended.chain(self.waiting.iter().map(|it| (it, true)));
        let mut all = Vec::from_iter(all.map(|((awaited, waited), is_open)| WaitInWindow {
            awaited: *awaited,
            waited: waited.clone(),
            is_open,
        }));
        for (&what, &growth) in &self.waiting_growth_ns {
            let (mut ended, mut seen) = (0, 0);
            for wait in all.iter_mut().filter(|it| it.awaited.what == what) {
                ended += if wait.is_open { 0 } else { wait.waited.ns };
                wait.waited.ns = wait.waited.at_most(duration_ns);
                seen += wait.waited.ns;
            }
            let ns = ended.saturating_add_signed(growth);
            for wait in all.iter_mut().filter(|it| it.awaited.what == what) {
                wait.waited.ns = scaled(wait.waited.ns, ns, seen);
            }
            // The waiters have moved to other entries of a trimmed window, and left only their time.
            if seen == 0 {
                all.push(WaitInWindow {
                    awaited: Awaited {
                        what,
                        ..Awaited::default()
                    },
                    waited: Waited { ns, count: 0 },
                    is_open: false,
                });
            }
        }
        all.retain(|it| it.waited.ns > 0);
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{WaitedFor, What};

    /// Ten nanoseconds in which a write to a pipe has `ended` or is `open`, at those lengths.
    fn window(ended: u64, open: u64, growth: i64) -> Process {
        let awaited = Awaited {
            what: What::Pipe,
            ..Awaited::default()
        };
        let waits =
            |ns| WaitedFor::from_iter((ns > 0).then_some((awaited, Waited { ns, count: 1 })));
        Process {
            pid: 1,
            waited: waits(ended),
            waiting: waits(open),
            waiting_growth_ns: [(What::Pipe, growth)].into(),
            ..Process::default()
        }
    }

    #[test]
    fn a_long_wait_counts_in_each_run_of_windows_for_its_part() {
        let windows = [
            window(0, 4, 4),
            window(0, 14, 10),
            window(0, 24, 10),
            window(27, 0, -24),
        ];
        let parts = [4, 10, 10, 3];
        for (first, last) in (0..4).flat_map(|first| (first..4).map(move |last| (first, last))) {
            let mut sum = windows[first].clone();
            windows[first + 1..=last]
                .iter()
                .for_each(|it| sum.absorb(it));
            let waits = sum.waits(10 * (last + 1 - first) as u64);
            let wanted: u64 = parts[first..=last].iter().sum();
            assert_eq!(
                (waits.len(), waits[0].waited.ns, sum.weight()),
                (1, wanted, wanted)
            );
            assert_eq!(waits[0].is_open, last < 3);
        }
    }
}
