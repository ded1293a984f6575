//! The order of the table of processes, which drawing and choosing a row must agree on.

use std::cmp::Reverse;

use pagestall_view::summary::{Account, Summary, Who};

pub fn worst_finding(summary: &Summary, who: &Who) -> Option<usize> {
    summary.findings.iter().position(|it| {
        it.sufferers
            .iter()
            .any(|it| it.pid == who.pid && it.name == who.name && it.pod == who.pod)
    })
}

/// The processes in the table's order: those with a finding first, and then the most active.
pub fn processes<'a>(summary: &Summary<'a>) -> Vec<Account<'a>> {
    let mut all = Vec::from_iter(summary.processes());
    all.sort_by_cached_key(|it| {
        (
            worst_finding(summary, &it.who).unwrap_or(usize::MAX),
            Reverse(it.threads.active_ns.total()),
        )
    });
    all
}
