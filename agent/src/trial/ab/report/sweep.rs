//! Reports a sweep: each reader's speed at each memory limit, and where it drops sharply.

use pagestall_model::units;
use pagestall_view::text::page::bar;
use serde_json::{Value, json};

use super::super::results::{Comparison, Entry, Results};
use super::super::settings::Stage;
use super::table::figure;

/// The least slowdown between two neighbouring limits that counts as a cliff.
const CLIFF: f64 = 1.5;
const BAR_WIDTH: usize = 48;

pub struct Sweep<'a> {
    /// In order of rising limit.
    comparisons: Vec<(u64, &'a Comparison)>,
    readers: Vec<&'a str>,
    fastest: f64,
}

impl<'a> Sweep<'a> {
    pub fn of(results: &'a Results) -> Option<Self> {
        let comparisons =
            Vec::from_iter(results.comparisons.iter().filter_map(|it| match it.stage {
                Stage::Sweep(limit) => Some((limit, it)),
                _ => None,
            }));
        let entries = comparisons.iter().flat_map(|it| &it.1.entries);
        let mut readers = Vec::new();
        for name in entries.clone().map(Entry::name) {
            if !readers.contains(&name) {
                readers.push(name);
            }
        }
        let fastest = entries.map(speed).fold(f64::MIN_POSITIVE, f64::max);
        (comparisons.len() > 1).then_some(Self {
            comparisons,
            readers,
            fastest,
        })
    }

    fn line(&self, reader: &str) -> Vec<(u64, Option<&'a Entry>)> {
        let entry =
            |comparison: &'a Comparison| comparison.entries.iter().find(|it| it.name() == reader);
        Vec::from_iter(
            self.comparisons
                .iter()
                .map(|(limit, it)| (*limit, entry(it))),
        )
    }

    /// The two limits between which `reader` loses most, and by what factor, if that is beyond the noise.
    fn cliff(&self, reader: &str) -> Option<(u64, u64, f64)> {
        let line = self.line(reader);
        let steps = line.windows(2).filter_map(|pair| {
            let (low, high) = (pair[0].1?, pair[1].1?);
            (high.beats(low)).then(|| (pair[0].0, pair[1].0, high.speedup(low)))
        });
        steps
            .filter(|it| it.2 >= CLIFF)
            .max_by(|a, b| a.2.total_cmp(&b.2))
    }

    pub fn verdict(&self) -> String {
        let mut points = self.readers.iter().flat_map(|it| self.line(it));
        if points.all(|it| it.1.is_none_or(|it| it.trials.len() == 1)) {
            return "One trial cannot tell a cliff from noise; try --repeats 3.".to_owned();
        }
        let mut sentences = Vec::from_iter(self.readers.iter().filter_map(|reader| {
            let (low, high, times) = self.cliff(reader)?;
            let [low, high] = [low, high].map(units::bytes);
            Some(format!(
                "{reader} falls off a cliff between {high} and {low}: {times:.1}x slower."
            ))
        }));
        let steady = self.readers.iter().filter(|it| self.cliff(it).is_none());
        let steady = Vec::from_iter(steady.copied()).join(", ");
        sentences
            .extend((!steady.is_empty()).then(|| format!("No cliff beyond the noise: {steady}.")));
        sentences.join(" ")
    }

    pub fn text(&self) -> String {
        let mut text = "GB/s against the memory limit\n".to_owned();
        for reader in &self.readers {
            for (index, (limit, entry)) in self.line(reader).into_iter().enumerate() {
                let (name, limit) = (if index == 0 { reader } else { "" }, units::bytes(limit));
                let drawn = entry.map(speed).map_or("not run".to_owned(), |speed| {
                    format!("{} {}", bar(speed / self.fastest, BAR_WIDTH), figure(speed))
                });
                text += &format!("  {name:15}{limit:>9}  {drawn}\n");
            }
        }
        text
    }

    /// The data for the HTML chart. Coordinates are shares of its size, and limits are evenly
    /// spaced.
    pub fn chart(&self) -> Value {
        let x = |index: usize| index as f64 / (self.comparisons.len() - 1) as f64;
        let lines = self.readers.iter().map(|reader| {
            let points = self.line(reader).into_iter().enumerate();
            let points = points.filter_map(|(index, (limit, entry))| {
                let speed = speed(entry?);
                let tip = format!(
                    "{reader} at {}: {} GB/s",
                    units::bytes(limit),
                    figure(speed)
                );
                Some(json!({"x": x(index), "y": speed / self.fastest, "tip": tip}))
            });
            json!({"reader": reader, "points": Value::from_iter(points)})
        });
        let ticks = self.comparisons.iter().enumerate();
        let ticks = ticks.map(|(index, it)| json!({"x": x(index), "label": units::bytes(it.0)}));
        json!({
            "verdict": self.verdict(),
            "top": figure(self.fastest),
            "lines": Value::from_iter(lines),
            "ticks": Value::from_iter(ticks),
        })
    }

    pub fn json(&self) -> Value {
        let cliffs = self.readers.iter().filter_map(|reader| {
            let (low, high, times) = self.cliff(reader)?;
            Some(json!({"reader": reader, "low_bytes": low, "high_bytes": high, "slowdown": times}))
        });
        json!({
            "limit_bytes": Value::from_iter(self.comparisons.iter().map(|it| it.0)),
            "cliffs": Value::from_iter(cliffs),
            "summary": self.verdict(),
        })
    }
}

fn speed(entry: &Entry) -> f64 {
    entry.gb_per_second().median()
}
