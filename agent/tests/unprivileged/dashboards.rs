//! The dashboards and alert rules as files. `prometheus` runs their queries.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use pagestall_testkit::dashboards::{
    BOARDS, examples, panels, path, queries, read, with_all_chosen,
};
use pagestall_testkit::env;
use pagestall_testkit::json::Json;
use pagestall_testkit::process::run;
use serde_json::{Value, json};

const RULES: [&str; 2] = ["alerts.yaml", "rules.yaml"];

/// Each mention of one of our metrics or recorded series: the text before it, its name, and the
/// text after.
fn mentions(text: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == ':';
    text.match_indices("pagestall_").map(move |(at, _)| {
        let (before, rest) = text.split_at(text[..at].trim_end_matches(in_name).len());
        let end = rest.find(|c| !in_name(c));
        let (name, after) = rest.split_at(end.unwrap_or(rest.len()));
        (before, name, after)
    })
}

fn script(name: &str) -> Command {
    let mut python = env::python();
    python.arg("-B").arg(path("source").join(name));
    python
}

#[test]
fn the_files_are_what_their_source_generates() {
    let directory = tempfile::tempdir().unwrap();
    run(script("generate.py").arg(directory.path())).expect_code(0);
    for file in BOARDS.into_iter().chain(RULES) {
        let generated = fs::read_to_string(directory.path().join(file)).unwrap();
        assert!(generated == read(file), "run dashboards/source/generate.py");
    }
}

#[test]
fn the_json_fits_grafanas_schema_and_spoilt_json_does_not() {
    run(script("decode.py").args(BOARDS.map(path))).expect_code(0);

    let directory = tempfile::tempdir().unwrap();
    let spoilings = [
        (r#""fillOpacity""#, r#""fillOpaqueness""#),
        (r#""mode": "normal""#, r#""mode": "piled""#),
        (r#""type": "timeseries""#, r#""type": "timeline""#),
        (r#""range": true"#, r#""range": "yes""#),
    ];
    let files = [0, 1, 2, 3].map(|n| directory.path().join(format!("spoilt{n}.json")));
    for (file, (good, bad)) in files.iter().zip(spoilings) {
        fs::write(file, read("ab.json").replace(good, bad)).unwrap();
    }
    let complaints = run(script("decode.py").args(&files)).expect_code(1).stderr;
    for n in 0..files.len() {
        assert!(complaints.contains(&format!("spoilt{n}.json")), "{n}");
    }
}

#[test]
fn variables_follow_the_linters_rules() {
    for board in BOARDS {
        let board = Json::parse(&read(board));
        assert_eq!(board.at("editable"), false);
        let variables = board.list("templating.list");
        assert!(variables.iter().all(|it| it.text("id") == it.text("name")));
        let sources = variables
            .iter()
            .filter(|it| it.text("type") == "datasource");
        let sources = sources.map(|it| ["name", "label", "query"].map(|key| it.text(key)));
        assert_eq!(
            Vec::from_iter(sources),
            [["datasource", "Data source", "prometheus"]]
        );
        for (name, label) in [("job", "Job"), ("instance", "Instance")] {
            let variable = board.entry("templating.list", "name", name);
            let found = ["type", "label", "allValue"].map(|key| variable.text(key));
            assert_eq!(found, ["query", label, ".+"]);
            assert_eq!(variable.at("multi"), true);
        }
        for variable in &variables[1..] {
            assert_eq!(variable.text("datasource.uid"), "${datasource}");
            // 2: when the time range changes.
            assert_eq!(variable.at("refresh"), 2);
        }
    }
}

#[test]
fn panels_follow_the_linters_rules() {
    let units = ["short", "percentunit", "bytes", "binBps", "ops", "s"];
    for board in BOARDS {
        queries(board)
            .iter()
            .for_each(|it| check_query(&it.expression));
        let mut cells = BTreeSet::new();
        for panel in panels(board) {
            let title = panel.text("title");
            assert!(!title.is_empty() && !panel.text("description").is_empty());
            assert_eq!(panel.text("datasource.uid"), "${datasource}");
            assert!(units.contains(&panel.text("fieldConfig.defaults.unit")));
            assert!(!panel.list("targets").is_empty(), "{title}");
            let [x, y, w, h] =
                ["x", "y", "w", "h"].map(|key| panel.number(&format!("gridPos.{key}")) as u32);
            let mut covered = (x..x + w).flat_map(|x| (y..y + h).map(move |y| (x, y)));
            assert!(x + w <= 24 && covered.all(|it| cells.insert(it)), "{title}");
        }
    }
}

/// The histogram that `name` is a series of, or else `name` itself.
fn family(name: &str) -> &str {
    let mut histograms = ["_bucket", "_count"]
        .iter()
        .filter_map(|it| name.strip_suffix(it));
    histograms.next().unwrap_or(name)
}

fn check_query(query: &str) {
    assert!(mentions(query).count() > 0, "{query}");
    for (before, name, after) in mentions(query) {
        let hosts = r#"{job=~"$job", instance=~"$instance""#;
        assert!(after.starts_with(hosts), "{query}");
        let counter = name.ends_with("_total") || family(name) != name;
        assert_eq!(before.ends_with("rate("), counter, "{query}");
    }
    let mut ranges = query.split("}[").skip(1);
    assert!(
        ranges.all(|it| it.starts_with("$__rate_interval]") || it.starts_with("$__range]")),
        "{query}"
    );
}

#[test]
fn every_metric_that_is_mentioned_exists() {
    let reference = read("../docs/metrics.md");
    let recorded = read("rules.yaml");
    let pages = [
        "../docs/dashboards.md",
        "../docs/daemon.md",
        "../docs/runbook.md",
        "../docs/metrics.md",
    ];
    for file in BOARDS.into_iter().chain(pages).chain(RULES) {
        for (_, name, _) in mentions(&read(file)) {
            let row = format!("| `{}` |", family(name));
            let is_recorded = recorded.contains(&format!("- record: {name}\n"));
            assert!(is_recorded || reference.contains(&row), "{file}: {name}");
        }
    }
}

#[test]
fn each_alert_has_passing_tests_and_a_section_of_the_runbook() {
    let promtool = |words: [&str; 2], file| {
        run(Command::new("promtool").args(words).arg(path(file))).expect_code(0);
    };
    promtool(["check", "config"], "prometheus.yaml");
    promtool(["test", "rules"], "alerts.test.yaml");

    let [rules, tests, runbook] =
        ["alerts.yaml", "alerts.test.yaml", "../docs/runbook.md"].map(read);
    let rules: Vec<_> = rules.split("- alert: ").skip(1).collect();
    assert_eq!(rules.len(), runbook.matches("\n## ").count());
    for rule in rules {
        let name = rule.lines().next().unwrap();
        let link = format!("/runbook.md#{}'\n", name.to_lowercase());
        assert!(
            rule.contains(&link) && rule.contains("dashboard_url"),
            "{name}"
        );
        assert!(runbook.contains(&format!("\n## {name}\n")), "{name}");
        let fires = [
            format!("- alertname: {name}\n"),
            format!(r#"alertname="{name}""#),
        ];
        assert!(fires.iter().any(|it| tests.contains(it)), "{name}");
    }
}

/// Runs one test of promtool's, on samples a minute apart.
fn promtool_test(series: &[(&str, &str)], checks: &[Value]) {
    let series = series
        .iter()
        .map(|(series, values)| json!({"series": series, "values": values}));
    let tests = json!({"rule_files": [path("rules.yaml")], "tests": [{
        "interval": "1m",
        "input_series": Vec::from_iter(series),
        "promql_expr_test": checks,
    }]});
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, tests.to_string()).unwrap();
    run(Command::new("promtool")
        .args(["test", "rules"])
        .arg(file.path()))
    .expect_code(0);
}

/// The check that a panel of the fleet dashboard shows just `samples` after ten minutes.
fn shows(title: &str, samples: &[(&str, f64)]) -> Value {
    let query = queries("fleet.json")
        .into_iter()
        .find(|it| it.title == title);
    let expression = with_all_chosen(&query.expect(title).expression, 60, 600);
    let samples = samples
        .iter()
        .map(|(labels, value)| json!({"labels": labels, "value": value}));
    json!({"expr": expression, "eval_time": "10m", "exp_samples": Vec::from_iter(samples)})
}

#[test]
fn the_table_has_a_row_for_each_finding_in_a_pod_or_outside_one() {
    let db = r#"job="j", instance="a", namespace="shop", pod="db-0", name="pg", cgroup="/p", kind="lock_contention""#;
    let cron = r#"job="j", instance="a", name="cron", cgroup="/system.slice/cron", kind="killed""#;
    let blame = r#"culprit="dump", culprit_namespace="ops", culprit_pod="backup-1""#;
    promtool_test(
        &[
            (
                &format!(r#"pagestall_finding_lost_threads{{{db}, pid="1"}}"#),
                "2x10",
            ),
            (
                &format!(r#"pagestall_finding_lost_threads{{{db}, pid="2"}}"#),
                "1x10",
            ),
            (
                &format!(
                    r#"pagestall_finding_info{{{db}, reason="file_lock", subject="/f", {blame}, url="u"}}"#
                ),
                "1x10",
            ),
            (
                &format!(r#"pagestall_finding_info{{{cron}, culprit="a/b/c"}}"#),
                "1x10",
            ),
        ],
        &[shows(
            "Findings",
            &[
                (
                    r#"{instance="a", place="shop/db-0", name="pg", cgroup="/p", what="lock_contention: file_lock", subject="/f", culprit="dump in ops/backup-1", url="u"}"#,
                    3.0,
                ),
                (
                    r#"{instance="a", place="/system.slice/cron", name="cron", cgroup="/system.slice/cron", what="killed", culprit="a/b/c"}"#,
                    -1.0,
                ),
            ],
        )],
    );
}

#[test]
fn idle_threads_and_sleepers_on_a_lock_are_not_ranked() {
    let time = |name, cause| {
        format!(
            r#"pagestall_thread_seconds_total{{job="j", instance="a", name="{name}", cause="{cause}"}}"#
        )
    };
    let engine = r#"group:pagestall_stalled_thread_seconds:rate2m{job="j", instance="a", place="a", name="engine"}"#;
    promtool_test(
        &[
            (&time("engine", "file_fault"), "0+120x10"),
            (&time("flock", "kernel_lock"), "0+6000x10"),
            (&time("ksoftirqd", "run_queue"), "0+0.01x10"),
        ],
        &[shows("Most stalled", &[(engine, 2.0)])],
    );
}

#[test]
fn the_joins_in_the_docs_give_pod_names() {
    let [by_pod, by_container] = &examples("daemon.md")[..] else {
        panic!("the page has two joins");
    };
    let gives = |expression, labels| {
        let sample = json!({"labels": labels, "value": 10});
        json!({"expr": expression, "eval_time": "10m", "exp_samples": [sample]})
    };
    let refaults = r#"pagestall_page_cache_refault_bytes_total{pod_uid="u", container_id="c"}"#;
    let container = r#"kube_pod_container_info{namespace="n", pod="p", container="db", container_id="cri-o://c"}"#;
    promtool_test(
        &[
            (refaults, "0+600x10"),
            (
                r#"pagestall_page_cache_refault_bytes_total{name="no pod"}"#,
                "0+60x10",
            ),
            (r#"kube_pod_info{namespace="n", pod="p", uid="u"}"#, "1x10"),
            (container, "1x10"),
            (
                r#"kube_pod_container_info{pod="starting", container_id=""}"#,
                "1x10",
            ),
        ],
        &[
            gives(by_pod, r#"{namespace="n", pod="p"}"#),
            gives(by_container, r#"{namespace="n", pod="p", container="db"}"#),
        ],
    );
}
