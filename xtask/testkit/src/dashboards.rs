//! The dashboards, and the queries in the manual.

use std::fs;
use std::path::PathBuf;

use serde_json::Value;

use crate::env;
use crate::json::Json;

pub const BOARDS: [&str; 3] = ["fleet.json", "process.json", "ab.json"];

pub fn path(name: &str) -> PathBuf {
    env::root().join("dashboards").join(name)
}

pub fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

/// A dashboard's panels, without the headings of its rows.
pub fn panels(board: &str) -> Vec<Json> {
    let mut panels = Json::parse(&read(board)).list("panels");
    panels.retain(|panel| panel.text("type") != "row");
    assert!(panels.len() > 5);
    panels
}

/// What a panel or an annotation asks of Prometheus.
pub struct Query {
    pub title: String,
    pub expression: String,
    pub is_instant: bool,
    /// In seconds.
    pub least_step: Option<i64>,
}

pub fn queries(board: &str) -> Vec<Query> {
    let query = |title: &str, target: &Json, step: &Value| Query {
        title: title.to_owned(),
        expression: target.text("expr").to_owned(),
        is_instant: target.0["instant"] == true,
        least_step: step
            .as_str()
            .map(|it| it.trim_end_matches('s').parse().unwrap()),
    };
    let mut queries = Vec::new();
    for panel in panels(board) {
        for target in panel.list("targets") {
            queries.push(query(panel.text("title"), &target, &panel.0["interval"]));
        }
    }
    let board = Json::parse(&read(board));
    let marks = board.0["annotations"]["list"]
        .as_array()
        .into_iter()
        .flatten();
    for marks in marks.cloned().map(Json) {
        queries.push(query(marks.text("name"), &marks, marks.at("step")));
    }
    queries
}

/// Fills in the variables as Grafana does with "All" chosen. The times are in seconds.
pub fn with_all_chosen(query: &str, step: i64, range: i64) -> String {
    let mut query = query.to_owned();
    for (variable, value) in [
        ("$__rate_interval", &*format!("{}s", 4 * step)),
        ("$__interval", &format!("{step}s")),
        ("$__range", &format!("{range}s")),
        ("$job", ".+"),
        ("$instance", ".+"),
        ("$namespace", ".*"),
        ("$pod", ".*"),
        ("$name", ".*"),
        ("$cgroup", ".*"),
    ] {
        query = query.replace(variable, value);
    }
    // Those that are left name a part of a regular expression.
    let mut rest = query.split('$').skip(1);
    assert!(rest.all(|it| it.starts_with(['1', '2'])), "{query}");
    query
}

/// The PromQL examples in a page of the docs.
pub fn examples(page: &str) -> Vec<String> {
    let page = read(&format!("../docs/{page}"));
    let blocks = page.split("```promql\n").skip(1);
    let examples = blocks.flat_map(|block| block.split("```").next().unwrap().split("\n\n"));
    examples.map(str::to_owned).collect()
}
