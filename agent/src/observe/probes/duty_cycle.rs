//! Duty-cycles the expensive hooks: attaches them for only one sampling period in each second.
//!
//! They are detached, and not just told to return early, because being called is most of their
//! overhead.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use pagestall_ledger::config::REQUEST_STRIDE;
use pagestall_ledger::mix;
use pagestall_model::{DUTY_CYCLE_PARTS, Figure};

use super::programs::Programs;

const CYCLE_NS: u64 = 1_000_000_000;
const SAMPLING_PERIOD_NS: u64 = CYCLE_NS / DUTY_CYCLE_PARTS;

/// A group of hooks that are duty-cycled together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HookGroup {
    PageCache,
    Faults,
}

impl HookGroup {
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
    cycle_start: u64,
    sampling_since: Option<u64>,
    /// When the sampling period next begins or ends.
    due: u64,
    /// How far earlier sampling periods have overrun. Later ones are shortened to make up for it.
    overrun: u64,
}

impl Schedule {
    fn begin_sampling(&mut self, now: u64) {
        let shortened = self.overrun.min(SAMPLING_PERIOD_NS / 2);
        self.overrun -= shortened;
        (self.sampling_since, self.due) = (Some(now), now + SAMPLING_PERIOD_NS - shortened);
    }

    fn end_sampling(&mut self, now: u64) {
        if self.sampling_since.take().is_some() {
            self.overrun += now.saturating_sub(self.due);
        }
        self.cycle_start =
            (self.cycle_start + CYCLE_NS).max(now.saturating_sub(SAMPLING_PERIOD_NS));
        self.due = self.cycle_start + mix(now, 1) % (CYCLE_NS - SAMPLING_PERIOD_NS);
    }
}

pub struct DutyCycle {
    pub duty_cycled: BTreeSet<HookGroup>,
    schedule: Schedule,
    began: Instant,
}

impl DutyCycle {
    pub fn new() -> Self {
        Self {
            duty_cycled: BTreeSet::new(),
            schedule: Schedule::default(),
            began: Instant::now(),
        }
    }

    fn now(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }

    pub fn set(&mut self, programs: &mut Programs, duty_cycled: BTreeSet<HookGroup>) -> Result<()> {
        if self.duty_cycled.is_empty() {
            self.schedule = Schedule::default();
            self.schedule.end_sampling(self.now());
        }
        self.duty_cycled = duty_cycled;
        let share = |group, one_in: u64| match self.duty_cycled.contains(&group) {
            true => 1.0 / one_in as f64,
            false => 1.0,
        };
        for hook in programs.hooks.iter_mut().filter(|it| it.off.is_none()) {
            let group = HookGroup::ALL
                .into_iter()
                .find(|it| it.hooks().contains(&hook.name));
            hook.duty = match (hook.name, group) {
                ("request_start" | "request_done", _) => {
                    share(HookGroup::PageCache, REQUEST_STRIDE.into())
                }
                (_, group) => group.map_or(1.0, |it| share(it, DUTY_CYCLE_PARTS)),
            };
        }
        self.apply(programs, self.schedule.sampling_since.is_some())
    }

    /// Begins or ends a sampling period if that is due, and returns how soon to call again.
    pub fn advance(&mut self, programs: &mut Programs) -> Option<Duration> {
        if self.duty_cycled.is_empty() {
            return None;
        }
        if self.now() >= self.schedule.due {
            let begins = self.schedule.sampling_since.is_none();
            if let Err(error) = self.apply(programs, begins) {
                log::warn!("cannot attach or detach a duty-cycled hook: {error:#}");
            }
            match begins {
                true => self.schedule.begin_sampling(self.now()),
                false => self.schedule.end_sampling(self.now()),
            }
        }
        Some(Duration::from_nanos(
            self.schedule.due.saturating_sub(self.now()),
        ))
    }

    /// The reads of a sampling period are compared with its inserts, and attaching a hook takes time.
    /// So the period is announced just after `insert` is attached, and ends just before it is detached.
    fn apply(&self, programs: &mut Programs, in_sampling_period: bool) -> Result<()> {
        let is_duty_cycled = self.duty_cycled.contains(&HookGroup::PageCache);
        let announce = |programs: &mut Programs, in_sampling_period: bool| {
            let mut map = programs.switches()?;
            let mut switches = map.get(&0, 0)?;
            switches.is_duty_cycled = is_duty_cycled.into();
            switches.in_sampling_period = (is_duty_cycled && in_sampling_period).into();
            anyhow::Ok(map.set(0, switches, 0)?)
        };
        if !in_sampling_period {
            announce(programs, false)?;
        }
        for group in HookGroup::ALL {
            let is_on = in_sampling_period || !self.duty_cycled.contains(&group);
            for name in group.hooks() {
                programs.set_attached(name, is_on)?;
                if in_sampling_period && *name == "insert" {
                    announce(programs, true)?;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sampling_periods_keep_their_share_however_late_they_end_and_fall_anywhere() {
        let (mut schedule, mut now, mut attached) = (Schedule::default(), 0, 0);
        let mut places = BTreeSet::new();
        schedule.end_sampling(now);
        for turn in 0..1000 {
            let began = now.max(schedule.due) + mix(turn, 2) % 20_000_000;
            schedule.begin_sampling(began);
            now = schedule.due + mix(turn, 3) % 40_000_000;
            schedule.end_sampling(now);
            attached += now - began;
            places.insert(began % CYCLE_NS / SAMPLING_PERIOD_NS);
        }
        assert!((attached as f64 * DUTY_CYCLE_PARTS as f64 / now as f64 - 1.0).abs() < 0.005);
        assert!(places.len() >= 9);
    }
}
