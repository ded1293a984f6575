//! Comparisons of scenes. The command `compare` has more tests, in `agent/tests/unprivileged`.

use std::path::Path;

use pagestall_diagnose::compare::{Side, Variation, compare};
use pagestall_model::{Selection, Span};
use pagestall_scenes::scene;
use pagestall_store::{Past, Visited};
use pagestall_testkit::check::mentions;
use pagestall_testkit::json::Json;
use pagestall_testkit::workload::Workload;
use pagestall_view::compare::Changes;

fn side(file: &Path) -> Side {
    let (past, mut variation) = (Past::open(file).unwrap(), Variation::default());
    let period = past.period(Span::ALL, Selection::default(), &mut |seen| {
        if let Visited::Window(window) = seen {
            variation.add(window);
        }
    });
    variation.close();
    Side {
        period: period.unwrap(),
        variation,
    }
}

#[test]
fn a_wait_that_grew_is_named_where_no_rule_fires() {
    let sides = [("waits/short-step", 100), ("waits/long-step", 8000)].map(|(name, micros)| {
        scene(name, |stage| {
            stage.engine(Workload::new(&format!(
                "held rust --inside-micros {micros} --outside-micros 3000"
            )))
        })
    });
    assert!(sides.iter().all(|it| it.report.list("findings").is_empty()));
    let sides = &sides.each_ref().map(|it| side(&it.file));
    let changes = Changes {
        sides,
        comparison: &compare(sides),
    };
    pagestall_testkit::check::inert(&changes.text());
    let comparison = Json(serde_json::to_value(changes.json()).unwrap());
    assert_eq!(comparison.at("changed"), true);
    mentions(
        comparison.text("verdict"),
        &["Held::take_turn", " grew from"],
    );
}
