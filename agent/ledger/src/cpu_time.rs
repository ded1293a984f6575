//! Derives timestamps from the scheduler's clock while switches are so frequent that reading our
//! own clock would be a large part of the hook's overhead.
//!
//! At other times our own clock is read. The scheduler does not update its clock between waking a
//! thread and switching to it, and after a long run that can take tens of microseconds.

/// A switch that comes sooner than this after the last one is timed by the scheduler's clock.
const BRIEF_RUN_NS: u64 = 10_000;
/// The two clocks are compared at least this often.
const COMPARE_NS: u64 = 250_000;
/// The clocks drift apart by less than one part in `1 << DRIFT_SHIFT`.
const DRIFT_SHIFT: u32 = 10;
/// A larger difference means that one of the clocks has jumped.
const MAX_LAG_NS: u64 = 1_000_000;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuTime {
    /// Our clock minus the scheduler's. Each comparison overestimates it by the age of the
    /// scheduler's reading, so the minimum is kept.
    offset: u64,
    compared_at: u64,
}

impl CpuTime {
    /// Converts the scheduler's time `scheduled` to our clock without reading ours. Returns `None`
    /// unless the clocks were compared recently and the run that started at `began` was brief.
    #[inline(always)]
    pub fn end_of_brief_run(&self, scheduled: u64, began: u64) -> Option<u64> {
        let at = scheduled.wrapping_add(self.offset);
        let is_recent = scheduled.wrapping_sub(self.compared_at) < COMPARE_NS;
        (is_recent && at.wrapping_sub(began) < BRIEF_RUN_NS).then_some(at)
    }

    /// Updates the offset from a reading of both clocks, and converts `scheduled` to our clock. The
    /// result is never later than `now`.
    #[inline(always)]
    pub fn compare(&mut self, scheduled: u64, now: u64) -> u64 {
        let elapsed = scheduled.wrapping_sub(self.compared_at);
        let seen = now.wrapping_sub(scheduled);
        let lag = seen.wrapping_sub(self.offset.wrapping_add(elapsed >> DRIFT_SHIFT));
        let is_lag = lag < MAX_LAG_NS && self.compared_at != 0;
        self.offset = seen.wrapping_sub(if is_lag { lag } else { 0 });
        self.compared_at = scheduled;
        scheduled.wrapping_add(self.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::super::mix;
    use super::*;

    /// Simulates 100,000 switches. For the second half, returns the worst early and late errors in
    /// the converted time, and how often our clock was read. Each switch comes 0.2 µs after the
    /// scheduler's reading, and one in ten comes `stale` ns later still.
    fn errors(apart: u64, stale: u64, ours: impl Fn(u64) -> u64) -> (i64, i64, u32) {
        let (mut time, mut began, mut worst) = (CpuTime::default(), 0, (0, 0, 0));
        for turn in 0..100_000 {
            let scheduled = 7_000_000_000 + turn * apart;
            let now = ours(scheduled + 200 + u64::from(mix(turn, 1).is_multiple_of(10)) * stale);
            let brief = time.end_of_brief_run(scheduled, began);
            let at = brief.unwrap_or_else(|| time.compare(scheduled, now));
            began = brief.unwrap_or(now);
            let error = at.wrapping_sub(ours(scheduled)).cast_signed();
            let readings = worst.2 + u32::from(brief.is_none());
            if turn >= 50_000 {
                worst = (worst.0.min(error), worst.1.max(error), readings);
            }
        }
        worst
    }

    #[test]
    fn it_follows_offsets_drift_and_steps_and_seldom_reads_the_clock_between_brief_runs() {
        let clocks: [fn(u64) -> u64; 6] = [
            |it| it + 30_000_000,
            |it| it - 30_000_000,
            |it| it + it / 2000,
            |it| it - it / 2000,
            |it| it + u64::from(it > 7_100_000_000) * 9_000_000_000,
            |it| it - u64::from(it > 7_100_000_000) * 2_000_000_000,
        ];
        for (apart, stale, expected) in [
            (5000, 2800, 1000),
            (15_000, 2800, 50_000),
            (35_000, 19_800, 50_000),
        ] {
            for clock in clocks {
                let (early, late, readings) = errors(apart, stale, clock);
                assert!(early >= 0 && late < 2000, "{apart}: {early} {late}");
                assert_eq!(readings, expected, "{apart}");
            }
        }
    }
}
