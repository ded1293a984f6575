//! The catalogue of metrics: the name and meaning of each, and how to read its value. Both the
//! response to a scrape and the tables in docs/metrics.md are generated from these lists.

mod cgroup;
mod daemon;
mod family;
mod findings;
mod memory;
#[cfg(test)]
mod reference;
mod requests;
mod time;

pub use cgroup::CGROUP;
pub use daemon::DAEMON;
pub use family::{Family, Sample, Samples, Value};
pub use findings::{ENDINGS, RECENT};

use super::totals::GroupView;

pub const GROUP: &[&[Family<GroupView>]] = &[
    time::TIME,
    memory::MEMORY,
    memory::FUNCTIONS,
    requests::REQUESTS,
    findings::FINDINGS,
];
