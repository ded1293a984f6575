//! Duty-cycles the expensive hooks: attaches them for only one sampling period in each second.
//!
//! They are detached, and not just told to return early, because being called is most of their
//! overhead.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use pagestall_ledger::config::REQUEST_STRIDE;
use pagestall_ledger::mix;
use pagestall_model::{Figure, SLICES};

use super::programs::Programs;

const PERIOD_NS: u64 = 1_000_000_000;
const SLICE_NS: u64 = PERIOD_NS / SLICES;

/// A group of hooks that are duty-cycled together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Costly {
    PageCache,
    Faults,
}

impl Costly {
    pub const ALL: [Self; 2] = [Self::PageCache, Self::Faults];

    fn hooks(self) -> &'static [&'static str] {
        match self {
            Self::PageCache => &["insert", "evict"],
            Self::Faults => &["protection_fault"],
        }
    }

    pub fn figures(self) -> &'static [Figure] {
        use Figure::{AnonFaults, BlockLatency, Evictions, Inserts, Refaults};
        match self {
            Self::PageCache => &[Inserts, Evictions, Refaults, BlockLatency],
            Self::Faults => &[AnonFaults],
        }
    }
}

/// One sampling period in each cycle, at a random offset, so that no periodic load stays in step
/// with it.
#[derive(Default)]
struct Schedule {
    period_start: u64,
    slice_start: Option<u64>,
    /// When the sampling period next begins or ends.
    due: u64,
    /// How far earlier sampling periods have overrun. Later ones are shortened to make up for it.
    overrun: u64,
}

impl Schedule {
    fn begin_slice(&mut self, now: u64) {
        let shortened = self.overrun.min(SLICE_NS / 2);
        self.overrun -= shortened;
        (self.slice_start, self.due) = (Some(now), now + SLICE_NS - shortened);
    }

    fn end_slice(&mut self, now: u64) {
        if self.slice_start.take().is_some() {
            self.overrun += now.saturating_sub(self.due);
        }
        self.period_start = (self.period_start + PERIOD_NS).max(now.saturating_sub(SLICE_NS));
        self.due = self.period_start + mix(now, 1) % (PERIOD_NS - SLICE_NS);
    }
}

pub struct Slices {
    pub sliced: BTreeSet<Costly>,
    schedule: Schedule,
    began: Instant,
}

impl Slices {
    pub fn new() -> Self {
        Self {
            sliced: BTreeSet::new(),
            schedule: Schedule::default(),
            began: Instant::now(),
        }
    }

    fn now(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }

    pub fn set(&mut self, programs: &mut Programs, sliced: BTreeSet<Costly>) -> Result<()> {
        if self.sliced.is_empty() {
            self.schedule = Schedule::default();
            self.schedule.end_slice(self.now());
        }
        self.sliced = sliced;
        let share = |costly, one_in: u64| match self.sliced.contains(&costly) {
            true => 1.0 / one_in as f64,
            false => 1.0,
        };
        for hook in programs.hooks.iter_mut().filter(|it| it.off.is_none()) {
            let group = Costly::ALL
                .into_iter()
                .find(|it| it.hooks().contains(&hook.name));
            hook.duty = match (hook.name, group) {
                ("request_start" | "request_done", _) => {
                    share(Costly::PageCache, REQUEST_STRIDE.into())
                }
                (_, group) => group.map_or(1.0, |it| share(it, SLICES)),
            };
        }
        self.apply(programs, self.schedule.slice_start.is_some())
    }

    /// Begins or ends a sampling period if that is due, and returns how soon to call again.
    pub fn tend(&mut self, programs: &mut Programs) -> Option<Duration> {
        if self.sliced.is_empty() {
            return None;
        }
        if self.now() >= self.schedule.due {
            let begins = self.schedule.slice_start.is_none();
            if let Err(error) = self.apply(programs, begins) {
                log::warn!("cannot attach a hook again: {error:#}");
            }
            match begins {
                true => self.schedule.begin_slice(self.now()),
                false => self.schedule.end_slice(self.now()),
            }
        }
        Some(Duration::from_nanos(
            self.schedule.due.saturating_sub(self.now()),
        ))
    }

    fn apply(&self, programs: &mut Programs, in_slice: bool) -> Result<()> {
        let is_sliced = self.sliced.contains(&Costly::PageCache);
        let mut map = programs.switches()?;
        let mut switches = map.get(&0, 0)?;
        (switches.is_sliced, switches.in_slice) =
            (is_sliced.into(), (is_sliced && in_slice).into());
        map.set(0, switches, 0)?;
        for costly in Costly::ALL {
            for name in costly.hooks() {
                programs.set_attached(name, in_slice || !self.sliced.contains(&costly))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_take_their_share_however_late_they_end_and_fall_anywhere() {
        let (mut schedule, mut now, mut attached) = (Schedule::default(), 0, 0);
        let mut places = BTreeSet::new();
        schedule.end_slice(now);
        for turn in 0..1000 {
            let began = now.max(schedule.due) + mix(turn, 2) % 20_000_000;
            schedule.begin_slice(began);
            now = schedule.due + mix(turn, 3) % 40_000_000;
            schedule.end_slice(now);
            attached += now - began;
            places.insert(began % PERIOD_NS / SLICE_NS);
        }
        assert!((attached as f64 * SLICES as f64 / now as f64 - 1.0).abs() < 0.005);
        assert!(places.len() >= 9);
    }
}
