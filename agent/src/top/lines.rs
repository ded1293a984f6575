//! Lays text out for a terminal of any width. A name is broken only if the terminal is narrower than
//! it, and then at the very edge and without an indent, so that its pieces follow one another.

use pagestall_view::summary::Summary;
use pagestall_view::text::wrap::{self, Names, width_of};
use ratatui::text::Line;
use textwrap::core::Word;

pub struct Wrapper {
    names: Names,
    width: usize,
}

impl Wrapper {
    pub fn new(summary: &Summary, width: usize) -> Self {
        Self {
            names: pagestall_view::text::names(summary),
            width: width.max(1),
        }
    }

    /// The rows of the screen that `line` takes.
    fn rows(&self, line: String) -> Vec<Line<'static>> {
        if width_of(&line) <= self.width {
            return vec![Line::raw(line)];
        }
        let whole = Word::from(line.trim_start());
        let pieces = whole.break_apart(self.width);
        pieces.map(|it| Line::raw(it.word.to_owned())).collect()
    }

    /// Wraps `text`, indented after `lead`. An empty text gives no lines.
    pub fn wrapped(&self, lead: &str, text: &str) -> Vec<Line<'static>> {
        let lines = self.names.wrap(lead, text, self.width).into_iter();
        lines.flat_map(|it| self.rows(it)).collect()
    }

    /// Like [`Self::wrapped`], but in at most `most` rows. What does not fit is left out word by
    /// word, so that no name is cut, and an ellipsis stands for it.
    pub fn shortened(&self, lead: &str, text: &str, most: usize) -> Vec<Line<'static>> {
        let mut lines = self.wrapped(lead, text);
        let mut words = self.names.words(text);
        while lines.len() > most && words.pop().is_some() {
            lines = self.wrapped(lead, &(words.concat() + "…"));
        }
        lines.truncate(most);
        lines
    }

    /// A table's row, with `cells` at the right edge.
    pub fn row(&self, name: &str, cells: &str) -> Vec<Line<'static>> {
        let lines = wrap::row(name, self.width.saturating_sub(width_of(cells)), cells);
        lines.into_iter().flat_map(|it| self.rows(it)).collect()
    }
}
