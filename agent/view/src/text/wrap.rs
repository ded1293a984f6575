//! Breaks text into lines, but never inside something that a reader may want to paste.

use std::collections::BTreeSet;
use std::ops::Bound;

use pagestall_model::Name;
pub use textwrap::core::display_width as width_of;

/// The columns that a heading takes.
pub const MARGIN: usize = 12;
/// The indents that a name on a line of its own falls back to, if it is too long for the usual one.
const SMALLER_INDENTS: [usize; 2] = [MARGIN, 2];
const UNITS: [&str; 6] = ["KiB", "MiB", "GiB", "TiB", "ms", "µs"];

/// The names that a text may mention. Sentences do not mark where a name ends, so this is the only
/// way to tell its spaces and backticks from theirs.
#[derive(Clone, Default)]
pub struct Names(BTreeSet<String>);

impl Names {
    /// Adds a name and, if it is a path, the folders above it.
    pub fn add(&mut self, name: &Name) {
        if name.bytes().iter().any(|it| b" `".contains(it)) {
            self.add_escaped(&name.to_string());
        }
    }

    /// Like [`Self::add`], for a name that is already escaped for a terminal.
    pub fn add_escaped(&mut self, name: &str) {
        let folders = name.rmatch_indices('/').map(|(at, _)| &name[..at]);
        let all = [name].into_iter().chain(folders);
        for name in all.filter(|it| it.trim().contains([' ', '`'])) {
            if !self.0.insert(name.to_owned()) {
                break;
            }
        }
    }

    /// The length of the longest name with which `text` begins.
    fn starting(&self, mut text: &str) -> Option<usize> {
        loop {
            let up_to = (Bound::Unbounded, Bound::Included(text));
            let nearest = self.0.range::<str, _>(up_to).next_back()?;
            if text.starts_with(nearest) {
                return Some(nearest.len());
            }
            // Any shorter name that fits is a prefix of both.
            let shared = text
                .bytes()
                .zip(nearest.bytes())
                .take_while(|(a, b)| a == b);
            text = &text[..text.floor_char_boundary(shared.count())];
        }
    }

    /// Splits `text` at its spaces, except those in a name, in backticks or before a unit. Each
    /// word keeps the space that follows it.
    pub fn words<'t>(&self, text: &'t str) -> Vec<&'t str> {
        let (mut words, mut start, mut name_end, mut is_command) = (Vec::new(), 0, 0, false);
        for (at, c) in text.char_indices() {
            let after = &text[at + c.len_utf8()..];
            name_end = name_end.max(at + self.starting(&text[at..]).unwrap_or(0));
            match c {
                _ if at < name_end => {}
                '`' => is_command = !is_command && after.contains('`'),
                ' ' if !is_command && !UNITS.iter().any(|it| after.starts_with(it)) => {
                    words.push(&text[start..=at]);
                    start = at + 1;
                }
                _ => {}
            }
        }
        words.push(&text[start..]);
        words
    }

    /// Wraps `text` to the right of `lead`. A line is wider than `width` only if it holds a single
    /// name or command that is. An empty text gives no lines.
    pub fn wrap(&self, lead: &str, text: &str, width: usize) -> Vec<String> {
        let (indent, mut lines) = (width_of(lead), Vec::new());
        let mut line = lead.to_owned();
        let mut end = |line: String| {
            lines.extend(Some(line.trim_end().to_owned()).filter(|it| !it.is_empty()));
        };
        for paragraph in text.lines() {
            for word in self.words(paragraph) {
                let needed = width_of(word.trim_end());
                if width_of(&line) + needed > width {
                    end(std::mem::replace(&mut line, " ".repeat(indent)));
                }
                if indent + needed > width {
                    end(own_line(word, indent, width));
                } else {
                    line += word;
                }
            }
            end(std::mem::replace(&mut line, " ".repeat(indent)));
        }
        lines
    }
}

/// `name` on a line of its own, indented by as much of `indent` as `width` allows.
pub fn own_line(name: &str, indent: usize, width: usize) -> String {
    let room = width.saturating_sub(width_of(name.trim_end()));
    let fitting = [indent]
        .into_iter()
        .chain(SMALLER_INDENTS)
        .find(|it| *it <= room);
    " ".repeat(fitting.unwrap_or(SMALLER_INDENTS[1]).min(indent)) + name
}

/// `text`, with spaces added to make it at least `width` columns wide.
pub fn padded(text: &str, width: usize) -> String {
    text.to_owned() + &" ".repeat(width.saturating_sub(width_of(text)))
}

/// A table's row: `name` in a column of `width`, and then `cells`. The name may run into the cells'
/// padding. If that is not enough it gets a line of its own, and the cells stay in their columns.
pub fn row(name: &str, width: usize, cells: &str) -> Vec<String> {
    let figures = cells.trim_start();
    let start = width + cells.len() - figures.len();
    if width_of(name) <= width || width_of(name) + 2 <= start {
        vec![padded(name, start) + figures]
    } else {
        vec![name.to_owned(), padded("", start) + figures]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_name_is_found_among_those_that_begin_alike() {
        let mut names = Names::default();
        for name in ["/a b/c d", "/a b/é e", "x y"] {
            names.add(&Name::new(name));
        }
        assert_eq!(
            names.words("in /a b/c d, /a b/è and (x y) 2 ms `p q` r` s"),
            [
                "in ",
                "/a b/c d, ",
                "/a b/è ",
                "and ",
                "(x y) ",
                "2 ms ",
                "`p q` ",
                "r` ",
                "s"
            ]
        );
    }

    #[test]
    fn a_word_that_is_too_long_gets_a_line_of_its_own() {
        assert_eq!(
            Names::default().wrap("try ", "see /数据/数据 and `do it at once` now", 12),
            [
                "try see",
                "  /数据/数据",
                "    and",
                "  `do it at once`",
                "    now"
            ]
        );
    }
}
