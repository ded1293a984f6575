//! Miss ratio curves, as lines in a box of 100 by 100.

use pagestall_diagnose::{Curve, Figures};
use pagestall_model::units;
use serde_json::{Value, json};

const MOST: usize = 4;

pub fn charts(curves: &[Curve]) -> Value {
    Value::from_iter(curves.iter().take(MOST).map(chart))
}

fn chart(curve: &Curve) -> Value {
    let (today, points) = (curve.limit_bytes, curve.points());
    let span = points.last().map_or(0, |it| it.0 - today);
    let x = |limit: u64| {
        format!(
            "{:.2}",
            units::share(limit.saturating_sub(today), span) * 100.0
        )
    };
    let dots = points.iter().map(|(limit, factor)| {
        json!({
            "x": x(*limit),
            "y": format!("{:.2}", (1.0 - factor) * 100.0),
            "tip": format!("{}: {:.0}% of current reads", units::bytes(*limit), factor * 100.0),
        })
    });
    let advised = curve.fit().map(|it| it.advised_bytes());
    json!({
        "place": curve.place(),
        "words": curve.words(&mut Figures::default()),
        "points": Value::from_iter(dots),
        "advised": advised.map(|it| json!({"x": x(it), "label": units::bytes(it)})),
        "ticks": Value::from_iter((0..=4).map(|it| units::bytes(today + span / 4 * it))),
    })
}
