//! Checks a miss ratio curve. In a live scene the limit is then really raised, and the reads are
//! counted.

use std::cell::RefCell;

use pagestall_scenes::{Place, Saved, Stage, render, scene_in};
use pagestall_testkit::MIB;
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::check::{near, within};
use pagestall_testkit::json::Json;

/// The relative reads at `limit`, interpolated between the curve's points.
pub fn factor_at(curve: &Json, limit: f64) -> f64 {
    let points = curve.list("points").into_iter();
    let points =
        Vec::from_iter(points.map(|it| (it.number("limit_bytes"), it.number("read_factor"))));
    let pair = points.windows(2).find(|it| limit <= it[1].0);
    let [(x0, y0), (x1, y1)] = pair.unwrap().try_into().unwrap();
    y0 + (y1 - y0) * (limit - x0) / (x1 - x0)
}

/// How accurate the curve must be at 1.25, 1.5 and 2 times the limit, as `docs/findings.md` states.
#[derive(Clone, Copy, PartialEq)]
pub enum Factors {
    Within(f64),
    /// The kernel may keep part of a loop, so the true gain may be larger.
    Cautious,
    /// Readahead wastes more as more is cached, so the curve is optimistic. Only the working set is
    /// checked.
    Hopeful,
}

pub struct Raise {
    pub name: &'static str,
    pub limit_mib: u64,
    pub data_mib: f64,
    pub factors: Factors,
    pub place: Place,
}

/// Brings the cache to a steady state, and then returns the bytes read for each unit of work. It saves a
/// watch of that if it is given `true`.
pub type Load<'a> = &'a dyn Fn(bool) -> f64;

impl Raise {
    /// `play` sets the load up in the cgroup, and hands it on.
    pub fn check(&self, play: impl FnOnce(&Stage, &Cgroup, &dyn Fn(Load))) -> Saved {
        let (truths, today) = (RefCell::new(Vec::new()), (self.limit_mib * MIB) as f64);
        let saved = scene_in(self.place, self.name, |stage| {
            let cgroup = Cgroup::memory(Some(self.limit_mib));
            play(stage, &cgroup, &|load| {
                let before = load(true);
                let report = Json::parse(&render::json(&stage.file()));
                let advised = report.number("memory_curves.0.advised_bytes");
                let mut limits = Vec::from([1.25, 1.5, 2.0].map(|times| times * today));
                limits.retain(|it| *it < advised);
                for limit in limits.into_iter().chain([advised]) {
                    cgroup.limit_memory(limit as u64);
                    truths.borrow_mut().push((limit, load(false) / before));
                }
            });
        });
        let curve = &saved.report.list("memory_curves")[0];
        assert!(curve.at("at_least") == false && curve.number("limit_bytes") == today);
        let room = saved
            .report
            .number("processes.0.memory.cgroup.cache_room_bytes");
        let cache_mib = (curve.number("fits_bytes") - (today - room)) / MIB as f64;
        near(
            &format!("{} fits", self.name),
            cache_mib,
            self.data_mib,
            15.0,
        );
        let mut truths = truths.into_inner();
        if let Some((_, left)) = truths.pop() {
            within(&format!("{} as advised", self.name), left, ..0.1);
        }
        for (limit, truth) in truths {
            let what = format!("{} at {}x, truly {truth:.2}", self.name, limit / today);
            let allowed = match self.factors {
                Factors::Within(most) => truth - most..=truth + most,
                Factors::Cautious => truth.min(1.0) - 0.1..=1.0,
                Factors::Hopeful => 0.0..=1.0,
            };
            within(&what, factor_at(curve, limit), allowed);
        }
        saved
    }
}
