use std::collections::BTreeMap;

use pagestall_model::{Cause, ProcessId};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const MS: u64 = 1_000_000;
const OVERFLOW: &str = "(overflow group)";

fn groups(max_groups: usize) -> Groups {
    Groups::new(Grouping {
        max_groups,
        expire_after: Duration::from_secs(60),
        per_pid: false,
        max_series: None,
    })
}

/// A process that lives through a window of five seconds, and runs for part of it.
fn living(name: &str, busy_ms: u64) -> Process {
    let mut process = Process {
        name: Name::new(name),
        cgroup: Some(Name::new("/")),
        ..Process::default()
    };
    process.usage.thread_ns = 5000 * MS;
    process.usage.time_ns[Cause::OnCpu] = busy_ms * MS;
    process.usage.time_ns[Cause::Idle] = (5000 - busy_ms) * MS;
    process
}

fn brief(name: &str, busy_ms: u64) -> Process {
    let mut process = living(name, busy_ms);
    process.exited = true;
    process.usage.thread_ns = busy_ms * MS;
    process.usage.time_ns[Cause::Idle] = 0;
    process
}

fn window(processes: impl IntoIterator<Item = Process>) -> Window {
    Window {
        duration_ns: 5000 * MS,
        processes: (0..).map(ProcessId).zip(processes).collect(),
        ..Window::default()
    }
}

/// On-CPU milliseconds by name.
fn scrape(groups: &mut Groups) -> BTreeMap<String, u64> {
    let row = |(key, usage, _): (Option<Key>, Arc<Usage>, Levels)| {
        let mut labels = key.map_or_else(Key::overflow_labels, |key| key.labels(None));
        (labels.swap_remove(0).1, usage.time_ns[Cause::OnCpu] / MS)
    };
    groups.show().into_iter().map(row).collect()
}

fn churn(round: usize) -> impl Iterator<Item = Process> {
    (0..2000).map(move |n| brief(&format!("c{round}-{n}"), 30))
}

#[test]
fn churn_displaces_nobody_and_keeps_nobody_out() {
    let mut groups = groups(4);
    for round in 0..40 {
        let late = (round >= 3).then(|| living("late", 1000));
        let resident = [living("quiet", 0)].into_iter().chain(late);
        groups.add(&window(churn(round).chain(resident)));
        let shown = scrape(&mut groups);
        assert_eq!(shown.len(), 5);
        assert_eq!(shown["quiet"], 0);
        assert_eq!(
            shown.get("late").copied(),
            (round >= 3).then(|| (round as u64 - 2) * 1000)
        );
        assert!(groups.all.len() <= 4 + 2 * REMEMBERED);
    }
    assert_eq!(groups.displaced, 1);
}

#[test]
fn a_name_that_keeps_coming_back_earns_a_place() {
    let mut groups = groups(1);
    groups.add(&window([living("quiet", 0)]));
    for _ in 0..3 {
        groups.add(&window([living("quiet", 0), brief("query", 400)]));
    }
    let shown = scrape(&mut groups);
    assert_eq!((shown["query"], shown[OVERFLOW]), (400, 800));
}

#[test]
fn equals_do_not_trade_places() {
    let mut groups = groups(1);
    for round in 0..50 {
        let (a, b) = [(1200, 800), (800, 1200)][round % 2];
        groups.add(&window([living("a", a), living("b", b)]));
    }
    assert_eq!(groups.displaced, 0);
}

#[test]
fn a_dead_group_expires_and_goes_on_from_its_total() {
    let mut groups = groups(4);
    groups.add(&window([brief("job", 70)]));
    for _ in 0..12 {
        groups.add(&window([]));
        assert_eq!(scrape(&mut groups)["job"], 70);
    }
    groups.add(&window([]));
    assert_eq!(scrape(&mut groups), [(OVERFLOW.to_owned(), 0)].into());
    groups.add(&window([brief("job", 5)]));
    assert_eq!(scrape(&mut groups)["job"], 75);
}

#[test]
fn only_kernel_threads_lose_their_suffix() {
    let kernel = |name| Process {
        job: Some(pagestall_model::Job::Worker),
        ..living(name, 100)
    };
    let mut groups = groups(4);
    groups.add(&window([
        kernel("kworker/0:1"),
        kernel("kworker/u8:3"),
        living("a/b", 7),
    ]));
    let shown = scrape(&mut groups);
    assert_eq!((shown["kworker"], shown["a/b"]), (200, 7));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::with_cases(100)
    })]

    #[test]
    fn no_counter_falls_and_every_second_is_shown_once(
        max_groups in 1..5usize,
        steps in prop::collection::vec(
            (prop::collection::vec((0..10u8, 0..5000u64, any::<bool>()), 0..5), any::<bool>()),
            1..60,
        ),
    ) {
        let mut groups = groups(max_groups);
        let mut latest = BTreeMap::new();
        let mut worked = 0;
        for (processes, scraped) in steps {
            groups.add(&window(processes.into_iter().map(|(name, busy, exits)| {
                worked += busy;
                (if exits { brief } else { living })(&name.to_string(), busy)
            })));
            if scraped {
                let shown = scrape(&mut groups);
                prop_assert!(shown.len() <= max_groups + 1);
                for (name, value) in shown {
                    prop_assert!(latest.insert(name, value).unwrap_or(0) <= value);
                }
                prop_assert_eq!(latest.values().sum::<u64>(), worked);
            }
        }
    }
}
