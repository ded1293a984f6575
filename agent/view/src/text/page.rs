//! Lines of at most 100 columns, with a heading in the margin.

use textwrap::core::display_width;

pub const WIDTH: usize = 100;
pub const MARGIN: usize = 12;

#[derive(Default)]
pub struct Page {
    lines: Vec<String>,
}

impl Page {
    /// `text`, wrapped beside `heading`; nothing if it is empty.
    pub fn item(&mut self, heading: &str, text: &str) {
        self.indented(&format!("{heading:MARGIN$}"), text);
    }

    /// `text`, wrapped to the right of `lead`; nothing if it is empty.
    pub fn indented(&mut self, lead: &str, text: &str) {
        if text.is_empty() {
            return;
        }
        // Keep a command in backticks on one line if it fits, so that it can be copied.
        const GLUE: &str = "\u{a0}";
        let room = WIDTH - display_width(lead);
        let glue = |(index, part): (usize, &str)| {
            if index % 2 == 1 && part.len() + 3 <= room {
                part.replace(' ', GLUE)
            } else {
                part.to_owned()
            }
        };
        let text = text
            .split('`')
            .enumerate()
            .map(glue)
            .collect::<Vec<_>>()
            .join("`");
        // Keep a number with its unit, too.
        let units = ["KiB", "MiB", "GiB", "TiB", "ms", "µs"];
        let text = units.iter().fold(text, |text, unit| {
            text.replace(&format!(" {unit}"), &format!("{GLUE}{unit}"))
        });
        let indent = " ".repeat(display_width(lead));
        let options = textwrap::Options::new(WIDTH)
            .initial_indent(lead)
            .subsequent_indent(&indent)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        self.lines.extend(
            textwrap::wrap(&text, options)
                .iter()
                .map(|line| line.replace(GLUE, " ")),
        );
    }

    pub fn line(&mut self, text: &str) {
        self.lines.push(text.trim_end().to_owned());
    }

    pub fn gap(&mut self) {
        if self.lines.last().is_some_and(|line| !line.is_empty()) {
            self.line("");
        }
    }

    pub fn finish(self) -> String {
        self.lines.join("\n") + "\n"
    }
}

/// Pads or cuts `text` to exactly `width` columns. It keeps the end, which is where paths differ.
pub fn fit(text: &str, width: usize) -> String {
    let mut shown = text.to_owned();
    // A name may be of any length, and only its end can be shown.
    let mut tail = text[text.ceil_char_boundary(text.len().saturating_sub(8 * width))..].chars();
    while display_width(&shown) > width && tail.next().is_some() {
        shown = format!("…{}", tail.as_str());
    }
    let padding = " ".repeat(width.saturating_sub(display_width(&shown)));
    shown + &padding
}

/// A bar that fills `share` of `width` columns, to an eighth of a column.
pub fn bar(share: f64, width: usize) -> String {
    let eighths = (share.clamp(0.0, 1.0) * (width * 8) as f64).round() as usize;
    let partial = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
    fit(&("█".repeat(eighths / 8) + partial), width)
}
