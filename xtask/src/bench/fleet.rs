//! How long Prometheus takes to answer the fleet dashboard, for an hour of 500 simulated nodes.

use std::time::Instant;

use anyhow::Result;
use pagestall_testkit::dashboards::{self, Query};
use pagestall_testkit::fleet::{self, END};

use super::table::{Line, Report, Samples, digits};
use super::{Bench, in_rounds};
use crate::setup::debs;

const MOST_SECONDS: f64 = 2.0;

pub fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let program = debs::borrow("prometheus", "prometheus")?;
    let prometheus = fleet::simulate(&program, bench.scratch.path());
    let time = |work: &dyn Fn()| -> Result<Samples> {
        let [seconds] = in_rounds(bench.repeats, [()], |()| {
            let started = Instant::now();
            work();
            Ok(started.elapsed().as_secs_f64())
        })?;
        Ok(Samples::from_iter(seconds))
    };

    let queries = dashboards::queries("fleet.json");
    let mut total = 0.0;
    for panel in queries.chunk_by(|a, b| a.title == b.title) {
        let ask = |query: &Query| drop(fleet::ask(&prometheus, query));
        let seconds = time(&|| panel.iter().for_each(ask))?;
        total += seconds.median();
        report.lines.push(Line {
            what: format!("Fleet dashboard: {}", panel[0].title),
            ours: seconds.show("s"),
            beside: String::new(),
            reach: format!("under {MOST_SECONDS} s"),
            holds: seconds.median() < MOST_SECONDS,
        });
    }
    report.notes.push(format!(
        "All panels, one after another: {} s",
        digits(total)
    ));

    for (kind, what) in [("record", "recording"), ("alert", "alert")] {
        let rules = prometheus.rules(kind);
        let seconds = time(&|| {
            for rule in &rules {
                prometheus.query(rule.text("query"), END as f64);
            }
        })?;
        report.notes.push(format!(
            "The queries of all {what} rules, once: {}",
            seconds.show("s")
        ));
    }
    Ok(())
}
