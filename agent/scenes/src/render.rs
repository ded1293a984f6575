//! What `pagestall report` makes of a saved file, without building or starting that program.

use std::fs::File;
use std::path::Path;

use pagestall_model::{Period, Selection};
use pagestall_view::summary::Summary;

pub fn period(file: &Path) -> Period {
    let opened = File::open(file).map_err(Into::into);
    opened
        .and_then(|it| pagestall_store::read(it, Selection::default()))
        .unwrap_or_else(|error| panic!("{}: {error}", file.display()))
}

pub fn text(file: &Path) -> String {
    pagestall_view::text::render(&Summary::of(&period(file)))
}

pub fn json(file: &Path) -> String {
    json_of(&Summary::of(&period(file)))
}

pub fn json_of(summary: &Summary) -> String {
    use pagestall_view::json::{Report, write};
    let mut bytes = Vec::new();
    write(&Report(summary), &mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

pub fn html(file: &Path) -> String {
    pagestall_view::html::render(&Summary::of(&period(file))).unwrap()
}
