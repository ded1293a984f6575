//! Incidents leave the host: as lines of JSON, in `/incidents` and the metrics, and with their reports.

use std::thread;

use pagestall_testkit::check::mentions;
use pagestall_testkit::daemon::{Daemon, Response, get};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::json::Json;
use pagestall_testkit::pods::Node;
use pagestall_testkit::process::wait_for;
use pagestall_testkit::workload::Workload;
use pagestall_testkit::{MIB, browser, env, serial};
use rustix::process::Signal;

use super::record::{recording, wait_until_risen};

#[test]
fn bad_requests_get_their_reason_as_text() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let daemon = recording(env::pagestall(), &scratch.join("record"));
    wait_until_risen(&daemon, "record_ticks_total", 1.0);
    for (path, status, words) in [
        ("/incidents?from=10m+ago&to=", 200, r#"{"incidents":["#),
        (
            "/incidents?from=2026-03-01T14:05:00+02:00&to=2026-03-01+15:00",
            200,
            r#"{"incidents":[]}"#,
        ),
        ("/incidents?from=soon", 400, "from: "),
        ("/report?format=TEXT&name=&from=now-1m", 200, "Verdict"),
        ("/report?format=json", 200, r#""schema""#),
        ("/report?format=pdf", 400, "html, text, json or pprof"),
        ("/report?form=10m+ago", 400, "no parameter form"),
        ("/report?name=a&name=b", 400, "twice"),
        ("/report?name=%00", 400, "zero byte"),
        ("/report?from=now&to=1h+ago", 400, ""),
        ("/report?to=2020-01-01", 404, "has nothing before"),
        ("/report?name=--help", 404, "the name --help"),
        (
            "/report?pod=%3Cscript%3E%1b%ff",
            404,
            r"pod <script>\x1b\xff",
        ),
    ] {
        let response = get(daemon.address, path, "");
        assert_eq!(response.status, status, "{path}: {}", response.body);
        assert!(!response.head.contains("text/html"), "{path}");
        mentions(&response.body, &[words]);
    }
    for (path, status) in [
        ("/", 403),
        ("/incidents", 403),
        ("/report", 403),
        ("/metrics", 200),
    ] {
        assert_eq!(
            get(daemon.address, path, "Host: rebound.example\r\n").status,
            status,
            "{path}"
        );
    }
    let unrecorded = Daemon::start("");
    mentions(&get(unrecorded.address, "/report", "").body, &["--record"]);
}

#[test]
fn a_flood_of_reports_is_refused_while_scrapes_go_on() {
    let (_turn, scratch) = (serial(), Scratch::new());
    let (folder, engines) = (scratch.join("record"), scratch.join("engines"));
    std::fs::create_dir(&engines).unwrap();
    let mut command = env::pagestall();
    command.env("PAGESTALL_ENGINES", &engines);
    let daemon = recording(command, &folder);
    wait_until_risen(&daemon, "record_ticks_total", 1.0);
    // A report reads the engines' files, so a write lease on one holds it up for as long as the test likes.
    let file = engines.join("slow.toml");
    std::fs::write(&file, "name = \"slow\"\n").unwrap();
    let lease = pagestall_testkit::files::lease(&file);

    let (sender, responses) = std::sync::mpsc::channel::<Response>();
    thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| {
                sender
                    .send(get(daemon.address, "/report?format=text", ""))
                    .unwrap()
            });
        }
        // One is being made, and four wait.
        for refused in responses.iter().take(15) {
            assert_eq!(refused.status, 429, "{}", refused.body);
            mentions(&refused.head, &["retry-after"]);
        }
        daemon.scrape();
        assert_eq!(get(daemon.address, "/incidents", "").status, 200);
        drop(lease);
        for made in responses.iter().take(5) {
            assert_eq!(made.status, 200, "{}", made.body);
        }
    });
}

#[test]
#[ignore = "waits for a timer: cargo xtask test slow"]
fn a_pods_thrash_is_announced_linked_and_listed_after_a_restart() {
    const NAME: &str = "<i>db&name=\"";
    const TOKEN: &str = "Authorization: Bearer secret\r\n";
    let (_turn, scratch, node) = (serial(), Scratch::new(), Node::new());
    let (pod, data) = (
        node.pod("shop", "orders-0", "db"),
        scratch.cold_file("<u>data", 96),
    );
    pod.container.limit_memory(48 * MIB);
    std::fs::write(scratch.join("token"), "secret").unwrap();
    let start = || {
        let mut command = node.pagestall();
        command
            .env("PAGESTALL_TOKEN_FILE", scratch.join("token"))
            .env("PAGESTALL_PUBLIC_METRICS", "1");
        recording(command, &scratch.join("record"))
    };
    let daemon = start();
    let line = |event: &str| {
        wait_for(event, || {
            let lines = daemon.process.stdout.so_far();
            let lines = lines.split_inclusive('\n').filter(|it| it.ends_with('\n'));
            lines.map(Json::parse).find(|it| {
                it.at("event") == event
                    && it.at("name") == NAME
                    && it.at("kind") == "page_cache_thrash"
            })
        })
    };
    let engine = Workload::new("scan")
        .arg(&data)
        .named(NAME)
        .inside(&pod.container)
        .start();
    let began = line("incident_start");
    assert_eq!(
        ["host", "namespace", "pod", "container"].map(|it| began.text(it)),
        [Node::NAME, "shop", "orders-0", "db"]
    );
    mentions(
        began.text("advice"),
        &["`resources.limits.memory` of container db of pod shop/orders-0"],
    );

    let labels = [("pod", "orders-0"), ("kind", "page_cache_thrash")];
    let info = wait_for("the file in the metrics", || {
        let metrics =
            pagestall_testkit::daemon::Metrics::parse(&get(daemon.address, "/metrics", TOKEN).body);
        let info = metrics.select("finding_info", &labels).pop()?.0.clone();
        (info["subject"] == data.to_str().unwrap()).then_some(info)
    });
    assert_eq!(
        daemon.scrape().select("finding_info", &labels)[0].0["subject"],
        ""
    );
    engine.stop();
    let ended = line("incident_end");
    assert_eq!(
        (ended.at("id"), ended.text("subject")),
        (began.at("id"), data.to_str().unwrap())
    );

    let site = format!("http://{}", daemon.address);
    for url in [&info["url"], began.text("url"), ended.text("url")] {
        let path = format!("{}&format=json", url.strip_prefix(&site).unwrap());
        let report = Json::parse(&get(daemon.address, &path, TOKEN).body);
        assert_eq!(
            report.text("findings.0.subject"),
            data.to_str().unwrap(),
            "{url}"
        );
        mentions(
            report
                .entry("where", "cause", "file_fault")
                .text("function"),
            &["pagestall_workload"],
        );
    }

    daemon.process.signal(Signal::KILL);
    daemon.process.finish();
    let daemon = start();
    let listed = wait_for("the earlier incident", || {
        Json::parse(&get(daemon.address, "/incidents", TOKEN).body).find(
            "incidents",
            "id",
            began.text("id"),
        )
    });
    assert_eq!(
        (listed.at("to"), listed.at("ongoing")),
        (ended.at("to"), &false.into())
    );

    let site = format!("http://anyone:secret@{}/", daemon.address);
    let front = browser::load(&site);
    let row = front
        .split("<tr>")
        .find(|it| it.contains("page_cache_thrash") && it.contains("shop/orders-0"))
        .unwrap();
    let link = row.split('"').find(|it| it.starts_with("report?")).unwrap();
    let report = browser::load(site + &link.replace("&amp;", "&"));
    mentions(
        &report,
        &["id=\"flame\"", "pagestall_workload", "&lt;u&gt;data"],
    );
    for page in [front, report] {
        assert!(
            page.contains("&lt;i&gt;db") && !page.contains("<i>db") && !page.contains("<u>data")
        );
    }
}
