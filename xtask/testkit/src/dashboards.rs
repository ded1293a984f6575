//! The dashboards, and the queries in the manual.

use std::fs;
use std::path::PathBuf;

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

/// The PromQL examples in a page of the docs.
pub fn examples(page: &str) -> Vec<String> {
    let page = read(&format!("../docs/{page}"));
    let blocks = page.split("```promql\n").skip(1);
    let examples = blocks.flat_map(|block| block.split("```").next().unwrap().split("\n\n"));
    examples.map(str::to_owned).collect()
}
