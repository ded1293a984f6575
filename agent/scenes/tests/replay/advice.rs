//! The commands in the advice of every saved file.

use std::collections::BTreeSet;

use pagestall_scenes::advice::{KINDS, commands, kind};
use pagestall_scenes::render;
use pagestall_testkit::json::Json;
use pagestall_testkit::saved::all;

#[test]
fn every_command_is_whole_and_of_a_kind_that_is_run() {
    let reports = all().into_iter().map(|it| Json::parse(&render::json(&it)));
    let commands = BTreeSet::from_iter(reports.flat_map(|it| commands(&it)));
    for command in &commands {
        let is_blank =
            |word: &str| word.len() > 2 && word.bytes().all(|it| it.is_ascii_uppercase());
        assert!(!command.split(' ').any(is_blank), "{command}");
        let is_trial = kind(command).starts_with("pagestall ab");
        assert!(!is_trial || !command.contains('/'), "{command}");
    }
    let kinds = BTreeSet::from_iter(commands.iter().map(|it| kind(it)));
    assert_eq!(kinds, KINDS.into());
}
