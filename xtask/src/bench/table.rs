//! Medians, and the Markdown that shows them.

use std::collections::BTreeMap;
use std::fmt;

use super::clocks::Clocks;

/// Repeated measurements of one figure, in order of size.
pub struct Samples(Vec<f64>);

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        Self(values)
    }
}

impl Samples {
    /// NaN of nothing, which meets no reach.
    pub fn median(&self) -> f64 {
        match self.0.len() {
            0 => f64::NAN,
            count => f64::midpoint(self.0[(count - 1) / 2], self.0[count / 2]),
        }
    }

    /// In units of `size`.
    pub fn per(&self, size: f64) -> Self {
        self.0.iter().map(|value| value / size).collect()
    }

    pub fn show(&self, unit: &str) -> String {
        let median = digits(self.median());
        match self.0[..] {
            [least, .., most] => format!("{median} {unit} ({}-{})", digits(least), digits(most)),
            _ => format!("{median} {unit}"),
        }
    }
}

/// At least three significant digits.
pub fn digits(value: f64) -> String {
    let decimals = match value.abs() {
        0.0 | 100.0.. => 0,
        10.0.. => 1,
        1.0.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

pub struct Line {
    pub what: String,
    pub ours: String,
    pub beside: String,
    pub reach: String,
    pub holds: bool,
}

impl Line {
    /// Of speeds in bytes a second, where ours is to reach `least` times theirs.
    pub fn race(what: &str, ours: &Samples, peer: &str, theirs: &Samples, least: f64) -> Self {
        let ratio = ours.median() / theirs.median();
        Self {
            what: what.into(),
            ours: ours.per(1e9).show("GB/s"),
            beside: format!("`{peer}` {}", theirs.per(1e9).show("GB/s")),
            reach: format!("{}x; at least {least}x", digits(ratio)),
            holds: ratio >= least,
        }
    }
}

#[derive(Default)]
pub struct Report {
    pub lines: Vec<Line>,
    pub notes: Vec<String>,
    hooks: Vec<String>,
}

impl Report {
    /// Lists the programs that took at least a hundredth of the time, the dearest first.
    pub fn hooks<'a>(&mut self, load: &str, runs: impl IntoIterator<Item = &'a Clocks>) {
        let mut by_hook: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let mut total = 0;
        for (hook, clock) in runs.into_iter().flat_map(|clocks| &clocks.0) {
            total += clock.ns;
            if clock.runs > 0 {
                by_hook.entry(hook).or_default().push(clock);
            }
        }
        let mut rows = Vec::new();
        for (hook, clocks) in by_hook {
            let ns: u64 = clocks.iter().map(|clock| clock.ns).sum();
            let share = 100.0 * ns as f64 / total as f64;
            let runs = Samples::from_iter(clocks.iter().map(|clock| clock.runs as f64)).median();
            let each = Samples::from_iter(clocks.iter().map(|c| c.ns as f64 / c.runs as f64));
            if share >= 1.0 {
                let each = each.show("ns");
                rows.push((
                    ns,
                    format!("| {load} | `{hook}` | {runs:.0} | {each} | {share:.0}% |"),
                ));
            }
        }
        rows.sort();
        self.hooks
            .extend(rows.into_iter().rev().map(|(_, row)| row));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "| what | pagestall | beside | reach | holds |\n|---|---|---|---|---|"
        )?;
        for line in &self.lines {
            let cells = [&line.what, &line.ours, &line.beside, &line.reach];
            let holds = if line.holds { "yes" } else { "**no**" };
            writeln!(f, "| {} | {holds} |", cells.map(String::as_str).join(" | "))?;
        }
        if !self.hooks.is_empty() {
            writeln!(f, "\n| load | hook | runs | per run | of all hooks' time |")?;
            writeln!(f, "|---|---|---|---|---|\n{}", self.hooks.join("\n"))?;
        }
        self.notes
            .iter()
            .try_for_each(|note| write!(f, "\n- {note}"))
    }
}

#[cfg(test)]
mod tests {
    use super::Samples;

    #[test]
    fn the_median_comes_with_its_spread() {
        let show = |values: &[f64]| Samples::from_iter(values.iter().copied()).show("ns");
        assert_eq!(show(&[900.0, 0.5, 12.0]), "12.0 ns (0.500-900)");
        assert_eq!(show(&[4.0, 1.0, 2.0, 3.0]), "2.50 ns (1.00-4.00)");
        assert_eq!(show(&[282.4]), "282 ns");
        assert!(Samples::from_iter([]).median().is_nan());
    }
}
