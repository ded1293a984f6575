//! Turns a window of measurements into findings and a verdict. Nothing here touches the system, so
//! a live run and a saved file get the same answer. `docs/findings.md` gives each rule and its
//! thresholds.
//!
//! A diagnosis has four steps:
//!
//! 1. [`Explained`] works out what each process waited for, from the kernel's names for its waits,
//!    its stacks, and what [`engines`] knows about the functions in them.
//! 2. Each rule in `rules` is tried on each process alone, by its shares of time only.
//! 3. The processes that a rule picks are pooled by name and cgroup, so that 500 short children
//!    make one finding. The rule is then tried on the pool, which must also be large enough to
//!    matter.
//! 4. The findings are ranked by thread time lost, with a cause ahead of its effects. The first is
//!    the verdict. If there is none, `verdict` says where most of the time went.
//!
//! Unknown is never treated as zero. A rule that lacks a measurement is listed in
//! [`Diagnosis::not_judged`] rather than passing in silence.
//!
//! [`Judge`] and [`Incidents`] apply the same steps to a stream of windows, and [`compare`] to two
//! periods.

mod apply;
mod arithmetic;
mod case;
pub mod compare;
mod curve;
mod diagnosis;
pub mod engines;
mod evidence;
mod explained;
mod finding;
mod frames;
mod incidents;
mod judge;
mod kinds;
mod paging;
mod pools;
mod ranking;
mod remedies;
mod rules;
mod shape;
#[cfg(test)]
mod tests;
mod trial_target;
mod verdict;
mod wait;

pub use self::curve::{Curve, Fit, Outlook};
pub use self::diagnosis::{Diagnosis, diagnose};
pub use self::explained::Explained;
pub use self::finding::{Figures, Finding, NotJudged, Number};
pub use self::incidents::{Incident, Incidents};
pub use self::judge::{Judge, Judgement};
pub use self::kinds::{Kind, Reason};
pub use self::rules::throttled_ns;
pub use self::shape::{Access, Observed, Shape};
pub use self::verdict::{LeftOut, State};
pub use self::wait::Wait;
