//! Stacks, from a live kernel.

mod engines;
mod folded;
mod service;
mod unwinding;

use std::fs;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::files::Scratch;
use pagestall_testkit::folded::Folded;
use pagestall_testkit::json::Json;
use pagestall_testkit::workload::Workload;

pub struct Pictures {
    pub report: Json,
    pub folded: Folded,
    pub svg: String,
    pub said: String,
}

pub fn pictures(attribute: Attribute, command: &Workload) -> Pictures {
    let scratch = Scratch::new();
    let (folded, svg) = (scratch.join("folded"), scratch.join("flame.svg"));
    let attribute = attribute.args(["--folded"]).args([&folded]);
    let attribute = attribute.args(["--flamegraph"]).args([&svg]);
    let finished = attribute
        .args(["--"])
        .args(command.words())
        .run()
        .expect_code(0);
    Pictures {
        report: Json::parse(&finished.stdout),
        folded: Folded::read(&folded),
        svg: fs::read_to_string(svg).unwrap(),
        said: finished.stderr,
    }
}
