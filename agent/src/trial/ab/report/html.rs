//! The report as one self-contained HTML page.

use anyhow::Result;
use minijinja::Environment;
use pagestall_model::units;
use serde_json::{Value, json};

use super::super::results::{Comparison, Entry, Results};
use super::super::stats::Sample;
use super::sweep::Sweep;
use super::{like, table};

pub fn html(results: &Results) -> Result<String> {
    let page = json!({
        "palette": pagestall_view::flame::palette(),
        "setup": match &results.like {
            Some(it) => like::shape(it).map(|(_, words)| words.replace('`', "")).to_vec(),
            None => vec![super::setup(&results.setup)],
        },
        "sweep": Sweep::of(results).map(|it| it.chart()),
        "scenarios": Value::from_iter(results.comparisons.iter().map(scenario)),
        "not_run": super::not_run(&results.skipped),
        "caveats": super::caveats(results),
    });
    // The `.html` in the template's name turns escaping on.
    Ok(Environment::new().render_named_str("page.html", include_str!("page.html"), page)?)
}

fn scenario(comparison: &Comparison) -> Value {
    json!({
        "name": comparison.stage.name(),
        "id": comparison.stage.name().replace(' ', ""),
        "choices": Value::from_iter(comparison.entries.iter().filter(|it| it.choice.is_some()).map(|it| {
            [like::meaning(it), like::gain(comparison, it)]
        })),
        "verdict": super::verdict(comparison),
        "conditions": super::conditions(comparison),
        "winner": comparison.winner().map(Entry::name),
        "readers": table::heads(comparison),
        "speed": bars(comparison, Entry::gb_per_second),
        "cpu": bars(comparison, Entry::cpu_per_gb),
        "budget": budget(comparison),
        "rows": table::rows(comparison),
        "remarks": super::remarks(comparison),
    })
}

/// One bar for each entry, with lengths as shares of the chart's width.
fn bars(comparison: &Comparison, figure: fn(&Entry) -> Sample) -> Value {
    let samples: Vec<_> = comparison.entries.iter().map(figure).collect();
    let full = samples
        .iter()
        .map(Sample::max)
        .fold(f64::MIN_POSITIVE, f64::max);
    Value::from_iter(samples.iter().map(|sample| {
        json!({
            "label": table::figure(sample.median()),
            "median": sample.median() / full,
            "min": sample.min() / full,
            "max": sample.max() / full,
        })
    }))
}

fn budget(comparison: &Comparison) -> Option<Value> {
    let each = comparison
        .entries
        .iter()
        .map(|it| it.typical().watched.as_ref());
    let usages: Vec<_> = each
        .map(|it| Some(&it?.process.usage))
        .collect::<Option<_>>()?;
    let full = usages.iter().map(|usage| usage.active_ns()).max()?;
    let causes = table::causes(&comparison.entries);
    let stacks = usages.iter().map(|usage| {
        let mut end = 0;
        let parts = Value::from_iter(causes.iter().map(|cause| {
            let (start, ns) = (end, usage.active_in(*cause));
            end += ns;
            json!({
                "cause": cause.key(),
                "label": units::nanos(ns),
                "start": units::share(start, full),
                "length": units::share(ns, full),
            })
        }));
        let label = units::nanos(usage.active_ns());
        json!({"parts": parts, "end": units::share(end, full), "label": label})
    });
    let keys = Value::from_iter(causes.iter().map(|cause| cause.key()));
    Some(json!({"causes": keys, "stacks": Value::from_iter(stacks)}))
}
