//! A period in all three formats, with the layout taken out so that tests can look for phrases.

use std::path::Path;

use pagestall_diagnose::compare::{Side, Variation};
use pagestall_model::{Period, Selection, Span};
use pagestall_scenes::render;
use pagestall_store::{Past, Visited};
use pagestall_testkit::json::Json;
use pagestall_view::summary::Summary;
use pagestall_view::{html, text};

pub struct Views {
    pub text: String,
    pub json: Json,
    pub html: String,
}

impl Views {
    pub fn of(period: &Period) -> Self {
        let summary = Summary::of(period);
        Self {
            text: text::render(&summary),
            json: Json::parse(&render::json_of(&summary)),
            html: html::render(&summary).unwrap(),
        }
    }

    /// The words of the part of the text report that has this heading, or nothing.
    pub fn part(&self, heading: &str) -> String {
        let mut lines = self.text.lines().skip_while(|it| !it.starts_with(heading));
        let first = lines.next();
        let rest = lines.take_while(|it| it.starts_with(' '));
        let words = first
            .into_iter()
            .chain(rest)
            .flat_map(str::split_whitespace);
        let words = words.filter(|it| !it.starts_with(|c| ('█'..='▏').contains(&c)));
        Vec::from_iter(words).join(" ")
    }

    fn markup(&self, id: &str) -> &str {
        let start = format!("<section id=\"{id}\" class=\"card\">");
        let rest = self.html.split_once(&start).unwrap_or_default().1;
        rest.split_once("</section>").unwrap_or_default().0
    }

    /// The words of a section of the page, or nothing.
    pub fn section(&self, id: &str) -> String {
        words(self.markup(id))
    }

    /// The cells of a section's tables, without their headings.
    pub fn rows(&self, id: &str) -> Vec<Vec<String>> {
        let rows = self.markup(id).split("<tr>").skip(1);
        let rows = rows.filter(|it| it.starts_with("<td"));
        let cells = rows.filter_map(|it| Some(it.split_once("</tr>")?.0.split_terminator("</td>")));
        cells.map(|it| it.map(words).collect()).collect()
    }
}

/// What `markup` says, without its tags.
pub fn words(markup: &str) -> String {
    let texts = (markup.split('<')).map(|it| it.split_once('>').map_or(it, |it| it.1));
    let text = Vec::from_iter(texts.flat_map(str::split_whitespace)).join(" ");
    let entities = [
        ("&#x2f;", "/"),
        ("&#x27;", "'"),
        ("&quot;", "\""),
        ("&lt;", "<"),
        ("&gt;", ">"),
        ("&amp;", "&"),
    ];
    (entities.iter()).fold(text, |text, (entity, c)| text.replace(entity, c))
}

/// A span of a saved file or a record, as `compare` reads it.
pub fn side(file: &Path, span: Span) -> Side {
    let (past, mut variation) = (Past::open(file).unwrap(), Variation::default());
    let period = past.period(span, Selection::default(), &mut |seen| {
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

/// The seconds of [`pagestall_testkit::saved::record`] from `from` to `to`, counted from its start.
pub fn of_record(from: u64, to: u64) -> Side {
    let record = pagestall_testkit::saved::record();
    let start = Past::open(&record).unwrap().extent().unwrap().from;
    let [from, to] = [from, to].map(|it| start + it * pagestall_model::SECOND_NS);
    side(&record, Span { from, to })
}
