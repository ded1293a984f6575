//! Time from the scheduler's clock, which it has just read when a switch comes. Reading ours again
//! would be a large part of the hook's cost.

/// How often the two clocks are compared.
const COMPARE_NS: u64 = 250_000;
/// They drift apart by less than one part in two to this power.
const DRIFT_SHIFT: u32 = 10;
/// A larger difference is a step in one of them.
const MOST_LAG_NS: u64 = 1_000_000;

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct CpuTime {
    /// Our clock less the scheduler's. Each comparison gives too much, by the age of the scheduler's
    /// reading, so the least is kept.
    offset: u64,
    compared_at: u64,
}

impl CpuTime {
    /// When, by our `clock`, this CPU's scheduler read `scheduled`.
    #[inline(always)]
    pub fn at(&mut self, scheduled: u64, clock: impl FnOnce() -> u64) -> u64 {
        let elapsed = scheduled.wrapping_sub(self.compared_at);
        if elapsed >= COMPARE_NS {
            let seen = clock().wrapping_sub(scheduled);
            let lag = seen.wrapping_sub(self.offset.wrapping_add(elapsed >> DRIFT_SHIFT));
            let is_lag = lag < MOST_LAG_NS && self.compared_at != 0;
            self.offset = seen.wrapping_sub(if is_lag { lag } else { 0 });
            self.compared_at = scheduled;
        }
        scheduled.wrapping_add(self.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::super::mix;
    use super::*;

    /// The worst errors, early and late, and how often our clock was read, in the second half of 100,000
    /// switches that come 5 µs apart. Each comes from 0.2 to 20 µs after the scheduler's reading.
    fn errors(ours: impl Fn(u64) -> u64) -> (i64, i64, u32) {
        let (mut time, mut worst) = (CpuTime::default(), (0, 0, 0));
        for turn in 0..100_000 {
            let scheduled = 7_000_000_000 + turn * 5000;
            let age = 200 + u64::from(mix(turn, 1).is_multiple_of(10)) * 19_800;
            let at = time.at(scheduled, || {
                worst.2 += 1;
                ours(scheduled + age)
            });
            let error = at.wrapping_sub(ours(scheduled)).cast_signed();
            worst = match turn {
                ..50_000 => (0, 0, 0),
                _ => (worst.0.min(error), worst.1.max(error), worst.2),
            };
        }
        worst
    }

    #[test]
    fn it_follows_offsets_drift_and_steps_and_seldom_reads_the_clock() {
        let clocks: [fn(u64) -> u64; 6] = [
            |it| it + 30_000_000,
            |it| it - 30_000_000,
            |it| it + it / 2000,
            |it| it - it / 2000,
            |it| it + u64::from(it > 7_100_000_000) * 9_000_000_000,
            |it| it - u64::from(it > 7_100_000_000) * 2_000_000_000,
        ];
        for clock in clocks {
            let (early, late, readings) = errors(clock);
            assert!(early >= 0 && late < 2000, "{early} {late}");
            assert_eq!(readings, 1000);
        }
    }
}
