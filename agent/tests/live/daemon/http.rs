//! Routes, formats, and clients that misbehave.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;
use std::{fs, thread};

use pagestall_testkit::cgroup::counter;
use pagestall_testkit::daemon::{Daemon, Metrics, get, request};
use pagestall_testkit::process::{PATIENCE, Running, wait_for};
use pagestall_testkit::{env, serial};

#[track_caller]
pub fn promtool_accepts(text: &str) {
    let promtool = Running::start(Command::new("promtool").args(["check", "metrics"]));
    promtool.stdin().write_all(text.as_bytes()).unwrap();
    promtool.finish().expect_code(0);
}

#[test]
fn routes() {
    let _turn = serial();
    let daemon = Daemon::start("");
    let ask = |line: &str| request(daemon.address, &format!("{line} HTTP/1.1\r\n\r\n"));
    let landing = ask("GET /");
    assert!(landing.head.contains("text/html") && landing.body.contains(r#"href="metrics""#));
    for (line, status) in [
        ("GET /healthz", 200),
        ("GET /readyz", 200),
        ("GET /metrics?x=1", 200),
        ("GET /metrics/x", 404),
        ("POST /metrics", 405),
        ("nonsense", 400),
    ] {
        assert_eq!(ask(line).status, status, "{line}");
    }
    let head = ask("HEAD /metrics");
    assert_eq!((head.status, &*head.body), (200, ""));
    assert!(head.head.contains("version=0.0.4"), "{}", head.head);
    let oversized = format!("X-Padding: {}\r\n", "x".repeat(20_000));
    assert_eq!(get(daemon.address, "/metrics", &oversized).status, 431);
}

#[test]
fn both_formats_hold_only_documented_metrics() {
    let _turn = serial();
    let daemon = Daemon::start("");
    let text = get(daemon.address, "/metrics", "Accept: */*\r\n");
    assert!(text.head.contains("text/plain; version=0.0.4"));
    assert!(!text.body.contains("# EOF"));
    promtool_accepts(&text.body);

    let accept = "Accept: text/plain;q=0.5,application/openmetrics-text;version=1.0.0\r\n";
    let open = get(daemon.address, "/metrics", accept);
    assert!(open.head.contains("openmetrics-text; version=1.0.0"));
    assert!(open.body.ends_with("\n# EOF\n"));

    let docs = include_str!("../../../../docs/metrics.md");
    for body in [text.body, open.body] {
        let metrics = Metrics::parse(&body);
        let version = ("version", env!("CARGO_PKG_VERSION"));
        assert_eq!(metrics.sum("build_info", &[version]), 1.0);
        assert_eq!(metrics.sum("hook_up", &[("hook", "switch")]), 1.0);
        assert!(metrics.sum("scrape_duration_seconds", &[]) > 0.0);
        for name in metrics.0.keys() {
            let suffixes = ["_bucket", "_sum", "_count"];
            let family = suffixes.iter().find_map(|it| name.strip_suffix(it));
            let row = format!("| `{}` |", family.unwrap_or(name));
            assert!(docs.contains(&row), "{name}");
        }
    }
}

#[test]
#[ignore = "waits for a timer: cargo xtask test slow"]
fn idle_and_slow_clients_neither_lock_out_a_scrape_nor_stay() {
    let _turn = serial();
    // The second has fewer descriptors than the server has places.
    let mut starved = Command::new("prlimit");
    starved.arg("--nofile=200").arg(env::binary());
    let daemons = [env::pagestall(), starved].map(|command| Daemon::under(command, ""));
    let descriptors = |daemon: &Daemon| {
        let directory = format!("/proc/{}/fd", daemon.process.pid());
        fs::read_dir(directory).unwrap().count()
    };
    let crowds = daemons.each_ref().map(|daemon| {
        let at_rest = descriptors(daemon);
        let openings = [
            "",
            "GET /metrics HTTP/1.1\r\nX-Sl",
            "GET /metrics HTTP/1.1\r\n\r\n",
        ];
        let connect = |opening: &&str| {
            let mut stream = TcpStream::connect(daemon.address).unwrap();
            _ = stream.write_all(opening.as_bytes());
            stream
        };
        let crowd: Vec<_> = openings.iter().cycle().take(400).map(connect).collect();
        daemon.scrape();
        // The newest is silent, and was still connected: the scrape did not wait for a timeout.
        let newest = crowd.last().unwrap();
        newest.set_nonblocking(true).unwrap();
        assert!(newest.peek(&mut [0]).is_err());
        assert!(descriptors(daemon) <= at_rest + 140);
        crowd
    });
    for crowd in &crowds {
        let mut newest = crowd.last().unwrap();
        newest.set_nonblocking(false).unwrap();
        newest.set_read_timeout(Some(PATIENCE)).unwrap();
        newest.read_to_end(&mut Vec::new()).unwrap();
    }
    // Nobody has asked since, and collection has gone on.
    let count = |metrics: Metrics| metrics.sum("collections_total", &[]);
    let daemon = &daemons[0];
    let threads =
        pagestall_testkit::files::files_in(format!("/proc/{}/task", daemon.process.pid()).as_ref());
    let is_collector = |it: &&PathBuf| std::fs::read(it.join("comm")).unwrap() == b"collector\n";
    let collector = threads.iter().find(is_collector).unwrap();
    let reads = || counter(collector.join("io"), "syscr:");
    let (before, reads_before) = (count(daemon.scrape()), reads());
    wait_for("a collection on the timer", || {
        (reads() > reads_before).then_some(())
    });
    let body = get(daemon.address, "/metrics", "").body;
    assert!(count(Metrics::parse(&body)) >= before + 2.0);
}

#[test]
fn a_flood_of_scrapes_shares_collections() {
    let _turn = serial();
    let daemon = Daemon::start("");
    let began = Instant::now();
    thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| {
                for _ in 0..20 {
                    let response = get(daemon.address, "/metrics", "");
                    assert!(
                        response
                            .body
                            .contains("\npagestall_scrape_duration_seconds ")
                    );
                }
            });
        }
    });
    let collections = daemon.scrape().sum("collections_total", &[]);
    assert!(collections <= 2.0 + began.elapsed().as_secs_f64() / 0.05);
}
