//! The governor keeps the overhead of the busiest hooks within a budget, by duty-cycling them.
//!
//! The page cache hooks and the fault hooks are governed separately. After each window the governor
//! estimates how often each set would run at full rate. A set is over budget when those calls would
//! take more than 0.5% of the host's busy CPU time, or of one CPU if that is more.
//!
//! A set may be over budget at full rate for ten seconds, so that short bursts and the start of a
//! load are counted exactly. That is extended to as much as two minutes while the working set of a
//! thrashing cgroup is still unknown. Then the set is duty-cycled, and its figures become
//! estimates. It returns to full rate when:
//!
//! - it has been within budget for ten seconds;
//! - a cgroup starts to thrash that has not been measured at full rate; or
//! - it has been duty-cycled for twenty times as long as it was over budget at full rate.
//!
//! Time over budget at full rate adds up to an *excess*, which is capped at about two minutes and
//! otherwise drains at a twentieth of real time. So under a lasting load a set runs at full rate
//! for about a twentieth of the time.
//!
//! The governor only decides, from the windows alone, and reads no clock. The probes do the
//! duty-cycling. Thread times are never sampled. See also `docs/daemon.md`.

use std::collections::BTreeSet;

use pagestall_model::{Cause, Counter, Figure, Name, SECOND_NS, Usage, Window};

use crate::observe::probes::Costly;

/// The overhead of calling a hook, before it does any work.
const CALL_NS: u64 = 90;
/// Each set of hooks may take one part in this many of the host's busy CPU time.
const BUDGET: u64 = 200;
/// How long hooks stay at full rate while over budget: usually, and at most while a working set is
/// still being measured.
const SPELL_NS: (u64, u64) = (10 * SECOND_NS, 120 * SECOND_NS);
/// One second of excess drains in this many seconds.
const REST: u64 = 20;
/// Duty-cycling ends after this long within budget.
const CALM_NS: u64 = 10 * SECOND_NS;
const THRASH_BYTES_PER_SECOND: f64 = (8 << 20) as f64;

/// What one window says about one set of hooks.
#[derive(Clone, Copy, Default)]
struct Signs {
    over_budget: bool,
    /// A cgroup is thrashing that has not been measured at full rate.
    is_news: bool,
    /// A thrashing cgroup's working set is not known yet.
    is_learning: bool,
}

/// The governor's state for one set of hooks.
struct Account {
    is_sliced: bool,
    /// Time spent over budget at full rate, less what has drained since.
    debt_ns: u64,
    /// The excess at which duty-cycling begins.
    limit_ns: u64,
    /// How long the hooks have been within budget without a break.
    calm_ns: u64,
}

impl Default for Account {
    fn default() -> Self {
        Self {
            is_sliced: false,
            debt_ns: 0,
            limit_ns: SPELL_NS.0,
            calm_ns: 0,
        }
    }
}

impl Account {
    fn step(&mut self, ns: u64, signs: Signs) {
        self.calm_ns = if signs.over_budget {
            0
        } else {
            self.calm_ns + ns
        };
        if signs.over_budget && !self.is_sliced {
            self.debt_ns += ns;
            self.is_sliced = self.debt_ns
                >= if signs.is_learning {
                    SPELL_NS.1
                } else {
                    self.limit_ns
                };
            return;
        }
        self.debt_ns = self.debt_ns.saturating_sub(ns / REST);
        let spell_end = self.debt_ns + SPELL_NS.0;
        if !self.is_sliced {
            self.limit_ns = self.limit_ns.min(spell_end);
        } else if self.debt_ns == 0
            || self.calm_ns >= CALM_NS
            || signs.is_news && spell_end <= SPELL_NS.1
        {
            (self.is_sliced, self.limit_ns) = (false, spell_end.min(SPELL_NS.1));
        }
    }
}

#[derive(Default)]
pub struct Governor {
    page_cache: Account,
    faults: Account,
    /// The cgroups that have thrashed at full rate since the excess was last zero.
    seen: BTreeSet<Name>,
}

impl Governor {
    /// Returns the hooks to duty-cycle after `window`. `is_sized` says whether a cgroup's working
    /// set is known.
    pub fn decide(
        &mut self,
        window: &Window,
        is_sized: impl Fn(&Name) -> bool,
    ) -> BTreeSet<Costly> {
        let all = Usage::sum(window.processes.values().map(|it| &it.usage));
        // Allow at least the budget of one busy CPU, since a quiet host has time to spare.
        let busy_ns = all.time_ns[Cause::OnCpu].max(window.duration_ns);
        let is_over = |runs: u64| runs * CALL_NS * BUDGET > busy_ns;
        let evicted = window
            .memory
            .values()
            .filter_map(|it| it.evicted_bytes)
            .sum::<u64>();
        let least = (THRASH_BYTES_PER_SECOND * window.seconds()) as u64;
        let thrashing = window
            .processes
            .values()
            .filter(|it| it.usage[Counter::RefaultBytes] > least / 64);
        let mut thrashing = BTreeSet::from_iter(thrashing.filter_map(|it| it.cgroup.as_ref()));
        thrashing.retain(|it| {
            window
                .memory
                .get(it)
                .is_some_and(|it| it.refault_bytes > Some(least))
        });

        let was_sliced = window.sources.governed.contains(&Figure::Inserts);
        let signs = Signs {
            over_budget: is_over(all.folios.total() * if evicted > 0 { 2 } else { 1 }),
            is_news: thrashing.iter().any(|it| !self.seen.contains(it)),
            is_learning: !was_sliced && !thrashing.iter().all(|it| is_sized(it)),
        };
        self.page_cache.step(window.duration_ns, signs);
        if self.page_cache.debt_ns == 0 {
            self.seen.clear();
        } else if !was_sliced {
            self.seen.extend(thrashing.into_iter().cloned());
        }
        let signs = Signs {
            over_budget: is_over(all.all_faults()),
            ..Signs::default()
        };
        self.faults.step(window.duration_ns, signs);
        let accounts = [
            (Costly::PageCache, &self.page_cache),
            (Costly::Faults, &self.faults),
        ];
        accounts
            .into_iter()
            .filter(|it| it.1.is_sliced)
            .map(|it| it.0)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds of an hour after which it switches between full rate and duty-cycling.
    fn changes(signs: impl Fn(u64) -> Signs) -> Vec<u64> {
        let mut account = Account::default();
        Vec::from_iter((1..=3600).filter(|second| {
            let before = account.is_sliced;
            account.step(SECOND_NS, signs(*second));
            account.is_sliced != before
        }))
    }

    fn over(over_budget: bool) -> Signs {
        Signs {
            over_budget,
            ..Signs::default()
        }
    }

    #[test]
    fn a_load_is_seen_whole_at_first_and_then_seldom() {
        assert_eq!(changes(|_| over(true))[..4], [10, 210, 220, 420]);
        assert_eq!(changes(|at| over(at <= 50)), [10, 60]);
        assert_eq!(changes(|at| over(at % 300 < 9)), [0; 0]);
    }

    #[test]
    fn a_curve_prolongs_a_spell_and_a_new_thrash_begins_one() {
        let learning = |until| {
            changes(move |at| Signs {
                is_learning: at < until,
                ..over(true)
            })
        };
        assert_eq!(learning(45)[..2], [45, 945]);
        assert_eq!(learning(4000), [120, 2520, 2640]);
        assert_eq!(
            changes(|at| Signs {
                is_news: at == 30,
                ..over(true)
            })[..3],
            [10, 30, 40]
        );
    }

    #[test]
    fn whatever_happens_spells_take_a_small_share() {
        let changes = changes(|_| Signs {
            over_budget: true,
            is_news: true,
            is_learning: true,
        });
        let unbroken: u64 = changes[1..].chunks_exact(2).map(|it| it[1] - it[0]).sum();
        assert!(changes[0] == 120 && unbroken <= 3600 / REST);
    }
}
