//! A comparison as a sentence and a table, in each format.

use pagestall_diagnose::compare::{Comparison, Group, Measure, Side};
use pagestall_diagnose::{Finding, Kind};
use pagestall_model::{Cause, Name, seconds, units};
use serde_json::{Map, Value, json};

use super::summary::names_of;
use super::text::page::{Page, WIDTH};
use super::text::wrap::{Names, width_of};
use super::{html, json};

const TEXT_GROUPS: usize = 6;
const LABEL_WIDTH: usize = 68;
const MOST_GROUPS: usize = 200;
/// A cause with fewer threads on both sides gets no row.
const LEAST_SHOWN: f64 = 0.005;

pub struct Changes<'a> {
    pub sides: &'a [Side; 2],
    pub comparison: &'a Comparison,
}

struct Row {
    label: String,
    figures: [String; 2],
    /// "up" or "down" if the change is significant, and otherwise empty.
    change: &'static str,
}

fn label(measure: Measure) -> &'static str {
    match measure {
        Measure::Threads(cause) => cause.key(),
        Measure::Paging => "paging on a CPU",
        Measure::Refaults => "refaults",
    }
}

/// Its name in JSON, which is released and so does not follow the label.
fn key(measure: Measure) -> &'static str {
    match measure {
        Measure::Threads(cause) => cause.key(),
        Measure::Paging => "paging_on_a_cpu",
        Measure::Refaults => "read_again",
    }
}

fn figure(measure: Measure, rate: f64) -> String {
    match measure {
        Measure::Refaults => units::bytes(rate as u64) + "/s",
        _ => format!("{rate:.2}"),
    }
}

fn titles(findings: &[Finding]) -> String {
    Vec::from_iter(findings.iter().map(Finding::title)).join(", ")
}

fn direction([before, after]: [f64; 2]) -> &'static str {
    if after > before { "up" } else { "down" }
}

/// Describes a group's change, with names escaped for a terminal.
fn sentence(group: &Group) -> String {
    let lead = match (group.is_there, group.gained.first(), group.lost.first()) {
        ([_, false], ..) => "ran only in the earlier period".to_owned(),
        ([false, _], Some(gained), _) => format!("is new, and has {}", gained.title()),
        ([false, _], ..) => "is new".to_owned(),
        (_, Some(gained), Some(lost)) => {
            format!("has {} in place of {}", gained.title(), lost.title())
        }
        (_, Some(gained), _) => format!("now has {}", gained.title()),
        (_, _, Some(lost)) => format!("no longer has {}", lost.title()),
        _ => "has changed".to_owned(),
    };
    let changes = group.changes.iter().take(2).map(|&(measure, rates)| {
        let [before, after] = rates.map(|it| figure(measure, it));
        let unit = if measure == Measure::Refaults {
            ""
        } else {
            " threads"
        };
        format!("{} went from {before} to {after}{unit}", label(measure))
    });
    let site =
        group.site.iter().map(
            |(site, _, [before, after])| match group.is_site_known_before {
                true => format!("waits in {site} grew from {before:.2} to {after:.2} threads"),
                false => format!("waits in {site} take {after:.2} threads"),
            },
        );
    match Vec::from_iter(site.chain(changes).take(2)).join(", and ") {
        facts if facts.is_empty() => format!("{} {lead}.", group.name),
        facts => format!("{} {lead}: {facts}.", group.name),
    }
}

fn rows(group: &Group) -> Vec<Row> {
    let row = |label: String, measure, rates: [f64; 2], is_real| Row {
        label,
        figures: rates.map(|it| figure(measure, it)),
        change: if is_real { direction(rates) } else { "" },
    };
    let is_real = |measure| group.changes.iter().any(|it| it.0 == measure);
    let causes = group
        .threads
        .iter()
        .filter(|(cause, [a, b])| a.max(*b) >= LEAST_SHOWN || *cause == Cause::OnCpu);
    let causes = causes.map(|&(cause, rates)| {
        row(
            cause.key().to_owned(),
            Measure::Threads(cause),
            rates,
            is_real(Measure::Threads(cause)),
        )
    });
    let others = group
        .changes
        .iter()
        .filter(|it| !matches!(it.0, Measure::Threads(_)));
    let others =
        others.map(|&(measure, rates)| row(label(measure).to_owned(), measure, rates, true));
    let site = group.site.iter().map(|(site, cause, rates)| {
        let label = format!("{} in {site}", cause.key());
        let mut row = row(label, Measure::Paging, *rates, group.is_site_known_before);
        if !group.is_site_known_before {
            row.figures[0] = "n/a".to_owned();
        }
        row
    });
    causes.chain(others).chain(site).collect()
}

fn heading(group: &Group) -> String {
    let cgroup = group.cgroup.as_ref().map(|it| format!(" in {it}"));
    format!("{}{}", group.name, cgroup.unwrap_or_default())
}

impl Changes<'_> {
    fn verdict(&self) -> String {
        let changed = Vec::from_iter(self.comparison.groups.iter().filter(|it| it.has_changed()));
        match &changed[..] {
            [] if self.comparison.groups.is_empty() => {
                "Nothing to compare: no process was watched.".to_owned()
            }
            [] => "Unchanged: no difference is both large and beyond the variation within each period."
                .to_owned(),
            [only] => sentence(only),
            [first, rest @ ..] => format!(
                "{} {} changed too.",
                sentence(first),
                units::plural(rest.len(), "more group", "more groups")
            ),
        }
    }

    fn described(&self) -> [String; 2] {
        self.sides.each_ref().map(|Side { period, .. }| {
            let scope = period
                .selection
                .describe()
                .or(period.about.as_ref().map(|it| it.scope.clone()));
            let (length, from) = (
                units::lasting(period.window.duration_ns),
                period.window.start.to_the_second(),
            );
            let gaps = if period.gaps.is_empty() {
                ""
            } else {
                ", excluding gaps"
            };
            format!(
                "{} for {length} from {from}{gaps}",
                scope.as_deref().unwrap_or("the saved processes")
            )
        })
    }

    /// The measures and findings that either side lacks the figures for, or nothing.
    fn not_compared(&self) -> String {
        let measures = self.comparison.not_measured.iter().map(|it| label(*it));
        let kinds = self.comparison.not_judged.iter().map(|it| it.key());
        match Vec::from_iter(measures.chain(kinds)).join(", ") {
            all if all.is_empty() => all,
            all => format!("{all}. One of the periods, or both, did not measure enough."),
        }
    }

    fn names(&self) -> Names {
        let mut names = Names::default();
        for Side { period, .. } in self.sides {
            names_of(period).for_each(|it| names.add(it));
            names.add_escaped(period.about.as_ref().map_or("", |it| &it.scope));
        }
        let sites = self.shown(TEXT_GROUPS).flat_map(|it| &it.site);
        sites.for_each(|it| names.add(&it.0));
        names
    }

    /// The groups that changed. The first group is shown even if it did not.
    fn shown(&self, most: usize) -> impl Iterator<Item = &Group> {
        let groups = self.comparison.groups.iter().enumerate();
        groups
            .filter(|(at, it)| *at == 0 || it.has_changed())
            .map(|it| it.1)
            .take(most)
    }

    pub fn text(&self) -> String {
        let (mut page, [before, after]) = (Page::keeping(self.names()), self.described());
        page.item("Verdict", &self.verdict());
        page.item("Before", &before);
        page.item("After", &after);
        let cells =
            |[before, after, change]: [&str; 3]| format!("{before:>12}{after:>12}  {change}");
        for group in self.shown(TEXT_GROUPS) {
            page.gap();
            let (title, columns) = (heading(group), cells(["before", "after", ""]));
            if width_of(&title) > WIDTH {
                page.indented("", &title);
                page.row("", LABEL_WIDTH, &columns);
            } else {
                page.row(&title, LABEL_WIDTH, &columns);
            }
            for row in rows(group) {
                let cells = cells([&row.figures[0], &row.figures[1], row.change]);
                page.row(&format!("  {}", row.label), LABEL_WIDTH, &cells);
            }
            page.item("  gained", &titles(&group.gained));
            page.item("  try", group.gained.first().map_or("", |it| &it.advice));
            page.item("  lost", &titles(&group.lost));
        }
        page.gap();
        let more = self.shown(usize::MAX).count().saturating_sub(TEXT_GROUPS);
        page.item(
            "Also",
            &if more > 0 {
                format!("{more} more in --format json")
            } else {
                String::new()
            },
        );
        page.indented("Not compared: ", &self.not_compared());
        page.item(
            "Figures",
            "are mean numbers of threads. Only those marked up or down are significant changes.",
        );
        page.finish()
    }

    pub fn json(&self) -> Value {
        let pair = |[before, after]: [f64; 2]| json!({"before": before, "after": after});
        let keys = |findings: &[Finding]| Vec::from_iter(findings.iter().map(|it| it.kind.key()));
        let group = |group: &Group| {
            json!({
                "name": group.name.text(),
                "cgroup": group.cgroup.as_ref().map(Name::text),
                "changed": group.has_changed(),
                "changes": Vec::from_iter(group.changes.iter().map(|it| key(it.0))),
                "findings_gained": keys(&group.gained),
                "findings_lost": keys(&group.lost),
                "threads": Map::from_iter(group.threads.map(|(cause, rates)| (cause.key().to_owned(), pair(rates)))),
                "grown_wait": group.site.as_ref().map(|(site, cause, rates)| {
                    let before = group.is_site_known_before.then_some(rates[0]);
                    json!({"function": site.text(), "cause": cause.key(), "threads": {"before": before, "after": rates[1]}})
                }),
            })
        };
        let [before, after] = self.sides.each_ref().map(|Side { period, .. }| {
            json!({
                "from": json::time(period.window.start),
                "to": json::time(period.end),
                "window_seconds": seconds(period.window.duration_ns),
                "complete": period.gaps.is_empty() && period.damage.is_empty() && period.window.is_complete(),
            })
        });
        let measures = self.comparison.not_measured.iter().map(|it| key(*it));
        let not_compared = measures.chain(self.comparison.not_judged.iter().map(|it| it.key()));
        let kinds = |of| Vec::from_iter(self.comparison.kinds(of).into_iter().map(Kind::key));
        json!({
            "schema": 1,
            "verdict": self.verdict(),
            "changed": self.comparison.has_changed(),
            "findings_gained": kinds(|it| &it.gained),
            "findings_lost": kinds(|it| &it.lost),
            "not_compared": Vec::from_iter(not_compared),
            "before": before,
            "after": after,
            "groups": Value::from_iter(self.comparison.groups.iter().take(MOST_GROUPS).map(group)),
        })
    }

    pub fn html(&self) -> anyhow::Result<String> {
        let group = |group: &Group| {
            let row =
                |it: Row| json!({"label": it.label, "figures": it.figures, "change": it.change});
            let finding = |it: &Finding| json!({"title": it.title(), "summary": it.summary, "advice": it.advice});
            let widest = group.threads.iter().filter(|it| it.0 != Cause::Idle);
            let totals = [0, 1].map(|at| widest.clone().map(|it| it.1[at]).sum::<f64>());
            let bar = |at: usize| {
                let width = |threads: f64| {
                    format!(
                        "{:.2}%",
                        100.0 * threads / totals[0].max(totals[1]).max(LEAST_SHOWN)
                    )
                };
                Value::from_iter(
                    widest
                        .clone()
                        .map(|it| json!({"colour": it.0.key(), "width": width(it.1[at])})),
                )
            };
            json!({
                "heading": heading(group),
                "bars": [["before", bar(0)], ["after", bar(1)]],
                "rows": Value::from_iter(rows(group).into_iter().map(row)),
                "gained": Value::from_iter(group.gained.iter().map(finding)),
                "lost": Value::from_iter(group.lost.iter().map(finding)),
            })
        };
        let page = json!({
            "verdict": self.verdict(),
            "worse": !self.comparison.kinds(|it| &it.gained).is_empty(),
            "not_compared": self.not_compared(),
            "sides": self.described(),
            "groups": Value::from_iter(self.shown(MOST_GROUPS).map(group)),
        });
        html::fill(include_str!("html/compare.html"), page)
    }
}
