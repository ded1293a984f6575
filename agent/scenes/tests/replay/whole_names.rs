//! Whatever a user would paste from a text report must be whole, on one line.

use pagestall_diagnose::Incidents;
use pagestall_diagnose::compare::compare;
use pagestall_model::{Name, Period, Span};
use pagestall_scenes::render;
use pagestall_testkit::saved;
use pagestall_view::compare::Changes;
use pagestall_view::summary::{LookBack, Summary};
use pagestall_view::text;

use crate::views::side;

/// Paths from shorter than a column to longer than a line, with all that a line might break at.
fn paths() -> impl Iterator<Item = String> {
    let parts = [
        "data-dir.d/",
        "my  old data/",
        "数据 目录/",
        "a`b\u{a0}c d/",
    ];
    let lengths = (1..14).flat_map(move |count| parts.map(|it| it.repeat(count)));
    lengths.map(|it| format!("/START/{it}END"))
}

/// Gives `path` to every file and cgroup.
fn rename(period: &mut Period, path: &str) {
    let (window, name) = (&mut period.window, Name::new(path));
    for file in window.files.values_mut() {
        file.path = Some(name.clone());
    }
    let groups = window.memory.values_mut();
    for cgroup in groups.filter_map(|it| it.limited_by.as_mut()) {
        *cgroup = name.clone();
    }
}

#[track_caller]
fn is_whole(text: &str, path: &str) {
    let counts = [path, "/START", "END"].map(|it| text.matches(it).count());
    assert!(
        counts[0] > 0 && counts == [counts[0]; 3],
        "{path} in\n{text}"
    );
    for line in text.lines().filter(|it| !it.contains("pagestall report")) {
        let width = |text: &str| {
            text.chars()
                .map(|c| 1 + usize::from(c > '\u{3000}'))
                .sum::<usize>()
        };
        let is_alone = line.contains(path) && width(line) <= width(path) + 12;
        assert!(
            width(line) <= 100 || is_alone,
            "{line} is too wide in\n{text}"
        );
    }
}

#[test]
fn paths_and_cgroups_are_whole_in_a_report() {
    for scene in ["programs/shared-memory", "programs/flock"] {
        let mut period = render::period(&saved::file(scene));
        for path in paths() {
            rename(&mut period, &path);
            is_whole(&text::render(&Summary::of(&period)), &path);
        }
    }
}

#[test]
fn a_function_with_spaces_is_whole_in_the_tree() {
    let mut period = render::period(&saved::file("page-cache/thrash"));
    for length in (0..14).map(|it| "operator new ".repeat(it)) {
        let function = format!("/START/{length}END");
        for stack in period.stacks.iter_mut().flatten() {
            (stack.user, stack.libraries) = (vec![Name::new(&function)], Vec::new());
        }
        let text = text::render(&Summary::of(&period));
        let tree = text.split("\nTime").nth(1).unwrap().split("\nWhere").next();
        is_whole(tree.unwrap(), &function);
    }
}

#[test]
fn paths_are_whole_in_the_list_of_incidents() {
    let (past, mut incidents) = (
        pagestall_store::Past::open(&saved::record()).unwrap(),
        Incidents::default(),
    );
    let period = past.period(Span::ALL, Default::default(), &mut |seen| {
        if let pagestall_store::Visited::Window(window) = seen {
            incidents.add(window);
        }
    });
    let period = period.unwrap();
    let mut list = LookBack {
        is_served: false,
        incidents: incidents.finish(),
        place: Name::new("record"),
        is_list: true,
    };
    for path in paths() {
        list.incidents[0].finding.subject = Some(Name::new(&path));
        is_whole(
            &text::render(&Summary::of(&period).looking_back(Some(&list))),
            &path,
        );
    }
}

#[test]
fn cgroups_are_whole_in_a_comparison() {
    let mut sides =
        ["page-cache/fits", "programs/shared-memory"].map(|it| side(&saved::file(it), Span::ALL));
    for path in paths() {
        rename(&mut sides[1].period, &path);
        let (sides, mut comparison) = (&sides, compare(&sides));
        comparison.groups[0].cgroup = Some(Name::new(&path));
        let comparison = &comparison;
        is_whole(&Changes { sides, comparison }.text(), &path);
    }
}

#[test]
fn no_report_of_a_saved_file_cuts_a_name_or_breaks_a_command() {
    for file in saved::all() {
        let text = render::text(&file);
        let is_broken = |line: &&str| line.contains('…') || line.matches('`').count() % 2 == 1;
        assert_eq!(text.lines().find(is_broken), None, "{file:?}");
    }
}
