//! An hour of 500 simulated nodes, in a real Prometheus.
//!
//! The nodes are copies of fifteen models. Prometheus evaluates the shipped recording rules on the
//! models, and since each rule keeps hosts apart, its results are copied with them.

mod block;
mod chunk;
mod incidents;
mod node;

use std::collections::HashMap;
use std::path::Path;

use self::block::{Block, Samples};
use self::incidents::INCIDENTS;
use self::node::Series;
use crate::daemon::Labels;
use crate::dashboards::{self, Query};
use crate::json::Json;
use crate::prometheus::Prometheus;

pub const NODES: usize = 500;
pub const SERIES_PER_NODE: usize = 1500;
/// The hour, in seconds since the Unix epoch. It is long past, so the rules add nothing to it.
pub const START: i64 = 1_767_268_800;
pub const END: i64 = START + 3600;
/// Rates need samples from before the hour.
const FIRST: i64 = START - 300;
const SCRAPE_SECONDS: i64 = 15;
const RULE_SECONDS: i64 = 30;
const HEALTHY_MODELS: usize = 6;

struct Model {
    /// What stands for the node's number in its labels.
    mark: String,
    copies: usize,
    series: Vec<Series>,
}

/// Fills `folder`, and runs `program` on it with the shipped rules.
pub fn simulate(program: &Path, folder: &Path) -> Prometheus {
    let mut models = models();
    let small = serve(program, &folder.join("models"), &models, |it| {
        vec![it.mark.clone()]
    });
    for rule in small.rules("record") {
        for (mut labels, samples) in evaluate(&small, rule.text("query")) {
            labels.insert("__name__".into(), rule.text("name").into());
            let model = models
                .iter_mut()
                .find(|it| labels["instance"].contains(&it.mark));
            model.unwrap().series.push((labels, samples));
        }
    }
    // A stride that is coprime with their count scatters the models over the nodes.
    let mut numbers = (1..=NODES).map(|it| format!("{:03}", it * 137 % NODES));
    let numbered = |it: &Model| numbers.by_ref().take(it.copies).collect();
    serve(program, &folder.join("fleet"), &models, numbered)
}

/// Asks for the hour as Grafana would, with everything chosen and statistics in the answer.
pub fn ask(prometheus: &Prometheus, query: &Query) -> Json {
    let step = query.least_step.unwrap_or(SCRAPE_SECONDS);
    let expression = dashboards::with_all_chosen(&query.expression, step, END - START);
    let [start, end, step] = [START, END, step].map(|it| it.to_string());
    let mut parameters = vec![("query", &*expression), ("stats", "true")];
    if query.is_instant {
        parameters.push(("time", &end));
        return prometheus.api("query", &parameters);
    }
    parameters.extend([("start", &*start), ("end", &end), ("step", &step)]);
    prometheus.api("query_range", &parameters)
}

fn models() -> Vec<Model> {
    let healthy = NODES - INCIDENTS.iter().map(|it| it.nodes).sum::<usize>();
    let shares = (0..HEALTHY_MODELS).map(|it| (None, (healthy + it) / HEALTHY_MODELS));
    let kinds = INCIDENTS
        .iter()
        .map(|it| (Some(it), it.nodes))
        .chain(shares);
    let model = |(index, (incident, copies))| {
        let mark = format!("<{index}>");
        Model {
            series: node::series(&mark, incident),
            mark,
            copies,
        }
    };
    kinds.enumerate().map(model).collect()
}

/// Starts a Prometheus that has a copy of each model for each of its `numbers`.
fn serve(
    program: &Path,
    folder: &Path,
    models: &[Model],
    mut numbers: impl FnMut(&Model) -> Vec<String>,
) -> Prometheus {
    let mut block = Block::new();
    for model in models {
        let stored = Vec::from_iter(model.series.iter().map(|it| block.store(&it.1)));
        for number in numbers(model) {
            let mut symbols = HashMap::new();
            for ((labels, _), samples) in model.series.iter().zip(&stored) {
                let labels = labels.iter().map(|(name, value)| {
                    [name, value].map(|text| {
                        let numbered = || block.symbol(&text.replace(&model.mark, &number));
                        *symbols.entry(text).or_insert_with(numbered)
                    })
                });
                let labels = labels.collect();
                block.add(labels, *samples);
            }
        }
    }
    block.write(&folder.join("tsdb"), FIRST, END);
    let files = ["alerts.yaml", "rules.yaml"].map(dashboards::path);
    Prometheus::start(program, folder, &format!("rule_files: {files:?}"))
}

/// What a recording rule would have recorded during the hour.
fn evaluate(prometheus: &Prometheus, query: &str) -> Vec<Series> {
    let [start, end, step] = [START, END, RULE_SECONDS].map(|it| it.to_string());
    let parameters = [
        ("query", query),
        ("start", &start),
        ("end", &end),
        ("step", &step),
    ];
    let series = |series: Json| {
        let mut values = vec![None; ((END - START) / RULE_SECONDS) as usize + 1];
        for point in series.list("values") {
            let index = (point.number("0") as i64 - START) / RULE_SECONDS;
            values[index as usize] = Some(point.text("1").parse().unwrap());
        }
        let labels: Labels = serde_json::from_value(series.at("metric").clone()).unwrap();
        let samples = Samples {
            start: START,
            step: RULE_SECONDS,
            values,
        };
        (labels, samples)
    };
    let answer = prometheus.api("query_range", &parameters);
    answer.list("data.result").into_iter().map(series).collect()
}
