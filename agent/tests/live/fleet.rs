//! The fleet dashboard and the rules, on the series of 500 simulated nodes.
//!
//! Samples are counted here, since that count repeats. `cargo xtask bench fleet` takes the time.

use std::collections::BTreeMap;
use std::path::Path;

use pagestall_testkit::dashboards::{Query, queries};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::fleet::{self, END, NODES, SERIES_PER_NODE};
use pagestall_testkit::json::Json;
use pagestall_testkit::prometheus::Prometheus;
use pagestall_testkit::serial;

/// A fiftieth of what Prometheus lets a query hold by default.
const MOST_SAMPLES: f64 = 1e6;

#[test]
#[ignore = "loads 750,000 series: cargo xtask test slow"]
fn five_hundred_nodes_are_within_prometheuss_limits() {
    let _turn = serial();
    let scratch = Scratch::new();
    let prometheus = fleet::simulate(Path::new("prometheus"), scratch.path());
    the_fleet_has_its_size(&prometheus);
    the_copied_results_are_what_the_rules_give(&prometheus);

    let mut answers = BTreeMap::new();
    for query in queries("fleet.json") {
        let series = within_limits(&prometheus, &query);
        answers.insert(query.title, series);
    }
    let named = |title: &str, label: &str| {
        let mut names = Vec::from_iter(answers[title].iter().map(|it| it.text(label)));
        names.sort_unstable();
        names
    };
    let grave = [
        "analytics/events-185a",
        "billing/ledger-274a",
        "search/index-411a",
        "shop/checkout-048a",
        "shop/orders-db-137a",
        "shop/queue-322a",
    ];
    assert_eq!(named("Threads lost, by process", "metric.place"), grave);
    assert_eq!(
        named("Request latency of those processes, p99", "metric.place"),
        grave
    );
    assert_eq!(named("Most refaults", "metric.place"), [grave[2], grave[4]]);
    assert_eq!(answers["Findings"].len(), 100);
    let marks = answers["Incidents"]
        .iter()
        .map(|it| it.list("values").len());
    assert_eq!(Vec::from_iter(marks), [1; 6]);

    the_alerts_find_the_incidents(&prometheus);
}

fn the_alerts_find_the_incidents(prometheus: &Prometheus) {
    let mut holding = BTreeMap::new();
    for rule in prometheus.rules("alert") {
        let count = prometheus.query(rule.text("query"), END as f64).len();
        holding.insert(rule.text("name").to_owned(), count);
    }
    for (alert, count) in [
        ("PagestallPageCacheThrash", 1),
        ("PagestallLockContention", 1),
        ("PagestallDiskBound", 1),
        ("PagestallCpuStarved", 33),
        ("PagestallBlockedOutput", 30),
        ("PagestallDirtyThrottling", 0),
    ] {
        assert_eq!(holding[alert], count, "{alert}");
    }
}

fn within_limits(prometheus: &Prometheus, query: &Query) -> Vec<Json> {
    let (title, answer) = (&query.title, fleet::ask(prometheus, query));
    let samples = answer.number("data.stats.samples.peakSamples");
    assert!(samples <= MOST_SAMPLES, "{title} holds {samples} samples");
    let series = answer.list("data.result");
    assert!(!series.is_empty(), "{title} has no data");
    assert!(
        query.is_instant || series.len() <= 12,
        "{title} has {} lines",
        series.len()
    );
    series
}

fn the_fleet_has_its_size(prometheus: &Prometheus) {
    let nodes = prometheus.api("label/instance/values", &[]).list("data");
    assert_eq!(nodes.len(), NODES);
    for node in nodes.iter().step_by(50) {
        let own = format!(r#"{{instance={node}, __name__=~"pagestall_.*"}}"#);
        let series = prometheus.api("series", &[("match[]", &own)]);
        assert_eq!(series.list("data").len(), SERIES_PER_NODE);
    }
}

fn the_copied_results_are_what_the_rules_give(prometheus: &Prometheus) {
    for rule in prometheus.rules("record") {
        let [name, query] = ["name", "query"].map(|it| rule.text(it));
        let [copied, given] = [name, query].map(|it| {
            let values = prometheus.query(it, END as f64);
            (values.len(), values.iter().map(|it| it.1).sum::<f64>())
        });
        assert!(
            given.0 > 0 && copied.0 == given.0,
            "{name}: {copied:?}, {given:?}"
        );
        assert!(
            (copied.1 / given.1 - 1.0).abs() < 1e-9,
            "{name}: {copied:?}, {given:?}"
        );
    }
}
