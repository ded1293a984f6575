//! A real Prometheus scrapes the real daemon while `ab --toggle` flips, and answers every query
//! that the dashboards, the alerts and the docs have.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;
use std::time::UNIX_EPOCH;

use pagestall_testkit::daemon::get;
use pagestall_testkit::dashboards::{BOARDS, panels};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::process::{Running, wait_for};
use pagestall_testkit::{dashboards, env, serial};
use rustix::process::Signal;

use crate::daemon::access::guarded_daemon;

/// Longer than findings look back when scrapes come every second.
const PHASE_SECONDS: u64 = 16;

struct Prometheus {
    _process: Running,
    address: SocketAddr,
}

impl Prometheus {
    /// With the shipped configuration and rules, but scraping `target` every second, over TLS.
    fn start(scratch: &Scratch, target: SocketAddr) -> Self {
        let config = dashboards::read("prometheus.yaml")
            .replace("\n#tls ", "\n")
            .replace("127.0.0.1:19435", &target.to_string())
            .replace("scrape_interval: 5s", "scrape_interval: 1s");
        fs::write(scratch.join("prometheus.yaml"), config).unwrap();
        fs::copy(dashboards::path("alerts.yaml"), scratch.join("alerts.yaml")).unwrap();
        let process = Running::start(Command::new("prometheus").current_dir(scratch.path()).args(
            [
                "--config.file=prometheus.yaml",
                "--storage.tsdb.path=tsdb",
                "--web.listen-address=127.0.0.1:0",
            ],
        ));
        let line = process.stderr.line_with(r#""Listening on""#);
        let line = line.unwrap_or_else(|| panic!("{}", process.stderr.so_far()));
        let address = line.rsplit_once("address=").unwrap().1.parse().unwrap();
        process.stderr.line_with("Server is ready").unwrap();
        Self {
            _process: process,
            address,
        }
    }

    fn api(&self, path: &str) -> Json {
        let response = get(self.address, &format!("/api/v1/{path}"), "");
        assert_eq!(response.status, 200, "{}", response.body);
        Json::parse(&response.body)
    }

    /// The series that have a finite value at `time`, as Grafana would ask with all chosen.
    fn query(&self, query: &str, time: f64) -> Vec<(Json, f64)> {
        let mut query = query.replace("$__rate_interval", "4s");
        for (variable, all) in [
            ("$job", ".+"),
            ("$instance", ".+"),
            ("$name", ".*"),
            ("$cgroup", ".*"),
        ] {
            query = query.replace(variable, all);
        }
        assert!(!query.replace("$1", "").contains('$'), "{query}");
        let query: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let answer = self.api(&format!("query?query={query}&time={time}"));
        let series = answer.list("data.result").into_iter().map(|series| {
            let value: f64 = series.text("value.1").parse().unwrap();
            (Json(series.at("metric").clone()), value)
        });
        series.filter(|(_, value)| value.is_finite()).collect()
    }

    /// The value of the series whose `label` is `value`; zero without one.
    fn value(&self, query: &str, time: f64, label: &str, value: &str) -> f64 {
        let series = self.query(query, time).into_iter();
        let chosen = series.filter(|(labels, _)| labels.0[label] == value);
        chosen.map(|(_, value)| value).sum()
    }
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
    let prometheus = Prometheus::start(&scratch, daemon.address);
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
        let targets = panels(board).into_iter().flat_map(|it| it.list("targets"));
        queries.extend(targets.map(|target| target.text("expr").to_owned()));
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
            .all(|it| prometheus.query(query, *it).is_empty())
    });
    assert!(queries.is_empty(), "no data: {queries:#?}");
}

fn the_ab_panels_flip(prometheus: &Prometheus, [mmap, uring]: [f64; 2]) {
    let panels = panels("ab.json");
    let query = |title: &str| {
        let panel = panels.iter().find(|panel| panel.text("title") == title);
        panel.expect(title).text("targets.0.expr")
    };
    let side = |title, time, name| prometheus.value(query(title), time, "name", name);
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
    let asleep = |title, time| prometheus.value(query(title), time, "cause", "file_fault");
    assert!(asleep("Time budget: ab-mmap", mmap) > 10.0 * asleep("Time budget: ab-uring", uring));
}

fn the_thrash_alert_flips(prometheus: &Prometheus, [mmap, uring]: [f64; 2]) {
    let group = prometheus
        .api("rules")
        .entry("data.groups", "name", "pagestall-stalls");
    let rule = group.entry("rules", "name", "PagestallPageCacheThrash");
    let firing = |time| {
        let series = prometheus.query(rule.text("query"), time).into_iter();
        let names = series.map(|(labels, _)| labels.text("name").to_owned());
        Vec::from_iter(names.filter(|name| name.starts_with("ab-")))
    };
    assert_eq!(firing(mmap), ["ab-mmap"]);
    assert_eq!(firing(uring), [""; 0]);
}
