//! Comparisons of scenes. The command `compare` has more tests, in `agent/tests/unprivileged`.

use pagestall_diagnose::compare::compare;
use pagestall_model::Span;
use pagestall_scenes::scene;
use pagestall_testkit::check::mentions;
use pagestall_testkit::json::Json;
use pagestall_testkit::workload::Workload;
use pagestall_view::compare::Changes;

use crate::views::side;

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
    let sides = &sides.each_ref().map(|it| side(&it.file, Span::ALL));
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
