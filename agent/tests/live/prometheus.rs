//! A real Prometheus scrapes the real daemon while `ab --toggle` flips, and answers every query
//! that the dashboards, the alerts and the docs have.

use std::fs;
use std::net::SocketAddr;
use std::time::UNIX_EPOCH;

use pagestall_testkit::dashboards::{BOARDS, panels};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::process::{Running, wait_for};
use pagestall_testkit::prometheus::Prometheus;
use pagestall_testkit::{dashboards, env, serial};
use rustix::process::Signal;

use crate::daemon::access::guarded_daemon;

/// Longer than findings look back when scrapes come every second.
const PHASE_SECONDS: u64 = 16;

/// With the shipped configuration and rules, but scraping `target` every second, over TLS.
fn start(scratch: &Scratch, target: SocketAddr) -> Prometheus {
    let config = dashboards::read("prometheus.yaml")
        .replace("\n#tls ", "\n")
        .replace("127.0.0.1:19435", &target.to_string())
        .replace("scrape_interval: 5s", "scrape_interval: 1s");
    for file in ["alerts.yaml", "rules.yaml"] {
        let rules = dashboards::read(file).replace("interval: 30s", "interval: 1s");
        fs::write(scratch.join(file), rules).unwrap();
    }
    Prometheus::start("prometheus", scratch.path(), &config)
}

/// As Grafana would ask with all chosen.
fn ask(prometheus: &Prometheus, query: &str, time: f64) -> Vec<(Json, f64)> {
    prometheus.query(&dashboards::with_all_chosen(query, 1, 300), time)
}

/// The value of the series whose `label` is `value`; zero without one.
fn value(prometheus: &Prometheus, query: &str, time: f64, label: &str, value: &str) -> f64 {
    let series = ask(prometheus, query, time).into_iter();
    let chosen = series.filter(|(labels, _)| labels.0[label] == value);
    chosen.map(|(_, value)| value).sum()
}

fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

#[test]
#[ignore = "waits for a timer: cargo xtask test slow"]
fn every_panel_has_data_and_the_ab_flips() {
    let _turn = serial();
    let scratch = Scratch::new();
    let daemon = guarded_daemon(scratch.path());
    let prometheus = start(&scratch, daemon.address);
    wait_for("the first scrape", || {
        prometheus.query("up == 1", now()).pop()
    });

    let ab = Running::start(
        env::pagestall()
            .args(["ab", "--toggle", &PHASE_SECONDS.to_string(), "--dir"])
            .arg(scratch.path()),
    );
    // The end of the first phase of each side.
    let ends = ["ab-mmap", "ab-uring"].map(|side| {
        let began = ab.stdout.line_with(side);
        assert!(began.is_some(), "{}", ab.stderr.so_far());
        // Each phase ends with its speed.
        let ended = || ab.stderr.so_far().matches("GB/s").count();
        let before = ended();
        wait_for("the phase's end", || {
            (ended() > before).then_some(now() - 1.0)
        })
    });
    ab.signal(Signal::INT);
    ab.finish().expect_code(0);

    let failed = prometheus.query("min_over_time(up[5m]) == 0", ends[1]);
    assert!(failed.is_empty(), "a scrape failed");
    every_query_has_data(&prometheus, ends);
    the_ab_panels_flip(&prometheus, ends);
    the_thrash_alert_flips(&prometheus, ends);
}

fn every_query_has_data(prometheus: &Prometheus, times: [f64; 2]) {
    let mut queries = dashboards::examples("metrics.md");
    for board in BOARDS {
        for query in dashboards::queries(board) {
            match &*query.title {
                // `ab` serves no requests. The simulated fleet's processes do.
                "Request latency of those processes, p99" => {}
                // A mark is at one instant.
                "Incidents" => {
                    queries.push(format!("count_over_time(({})[5m:1s])", query.expression))
                }
                _ => queries.push(query.expression),
            }
        }
        for variable in &Json::parse(&dashboards::read(board)).list("templating.list")[1..] {
            let arguments = variable.text("query").strip_prefix("label_values(");
            let (series, label) = arguments.unwrap().rsplit_once(", ").unwrap();
            assert_eq!(label, format!("{})", variable.text("name")));
            queries.push(series.to_owned());
        }
    }
    queries.retain(|query| {
        times
            .iter()
            .all(|it| ask(prometheus, query, *it).is_empty())
    });
    assert!(queries.is_empty(), "no data: {queries:#?}");
}

fn the_ab_panels_flip(prometheus: &Prometheus, [mmap, uring]: [f64; 2]) {
    let panels = panels("ab.json");
    let query = |title: &str| {
        let panel = panels.iter().find(|panel| panel.text("title") == title);
        panel.expect(title).text("targets.0.expr")
    };
    let side = |title, time, name| value(prometheus, query(title), time, "name", name);
    for title in ["Active threads", "Disk reads", "CPU time per GB from disk"] {
        for (time, on, off) in [
            (mmap, "ab-mmap", "ab-uring"),
            (uring, "ab-uring", "ab-mmap"),
        ] {
            let (on, off) = (side(title, time, on), side(title, time, off));
            assert!(on > 0.0 && off < on / 50.0, "{title}: {on} and {off}");
        }
    }
    for title in ["Page cache inserts", "Refaults"] {
        let (before, after) = (side(title, mmap, "ab-mmap"), side(title, uring, "ab-uring"));
        assert!(
            before > 1e6 && after < before / 50.0,
            "{title}: {before}, {after}"
        );
    }
    let asleep = |title, time| value(prometheus, query(title), time, "cause", "file_fault");
    assert!(asleep("Time budget: ab-mmap", mmap) > 10.0 * asleep("Time budget: ab-uring", uring));
}

fn the_thrash_alert_flips(prometheus: &Prometheus, [mmap, uring]: [f64; 2]) {
    let rules = prometheus.rules("alert");
    let rule = rules
        .iter()
        .find(|it| it.text("name") == "PagestallPageCacheThrash");
    // The rest says how long it must have lasted, which promtool tests.
    let (present, _) = rule.unwrap().text("query").split_once(" and ").unwrap();
    let firing = |time| {
        let series = prometheus.query(present, time).into_iter();
        let names = series.map(|(labels, _)| labels.text("name").to_owned());
        Vec::from_iter(names.filter(|name| name.starts_with("ab-")))
    };
    assert_eq!(firing(mmap), ["ab-mmap"]);
    assert_eq!(firing(uring), [""; 0]);
}
