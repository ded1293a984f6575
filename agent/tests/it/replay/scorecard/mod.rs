//! Sick processes, each beside its healthy twin. `cargo xtask scorecard` plays them, and prints the lines
//! that these tests write.

mod others;
mod postgresql;
mod programs;

use std::cell::Cell;

use super::{Saved, Stage, scene_in};
use crate::support::json::Json;
use crate::support::{env, serial};

#[derive(Clone, Copy, PartialEq)]
enum Health<'a> {
    Sick,
    Healthy,
    /// Sick, but with the advice of this finding followed.
    Cured(&'a str),
}

/// What follows the first advice, by words that it must have.
#[derive(Clone, Copy, Default)]
enum Cure {
    #[default]
    NotTried,
    /// The twin is what the advice asks for.
    Twin(&'static str),
    Own(&'static str),
}

#[derive(Default)]
struct Illness {
    name: &'static str,
    /// The kind of the first finding, and its reason: `disk_bound (sync)`. Any reason will do if there is
    /// none. Without a finding, the report's state.
    first: &'static str,
    /// Part of its subject.
    subject: &'static str,
    /// Parts of its summary, evidence or advice.
    says: &'static [&'static str],
    /// What is true of the twin too. It must have no other finding.
    twin_may_have: &'static [&'static str],
    cure: Cure,
    in_guest: bool,
}

struct Scored {
    sick: Saved,
    healthy: Saved,
    faults: Vec<String>,
}

fn title(finding: &Json) -> String {
    let reason = finding.at("reason").as_str().map(|it| format!(" ({it})"));
    finding.text("kind").to_owned() + &reason.unwrap_or_default()
}

fn titles(saved: &Saved) -> Vec<String> {
    saved.report.list("findings").iter().map(title).collect()
}

impl Illness {
    /// `play` gives the speed, in whatever the load counts each second.
    fn score(&self, play: impl Fn(&Stage, Health) -> f64) -> Scored {
        let run = |name: &str, health| {
            let speed = Cell::new(f64::NAN);
            let saved = scene_in(self.in_guest, name, |stage| speed.set(play(stage, health)));
            (saved, speed.get())
        };
        let (sick, sick_speed) = run(self.name, Health::Sick);
        let (healthy, healthy_speed) = run(&format!("{}-twin", self.name), Health::Healthy);

        let finding = sick.report.list("findings").into_iter().next();
        let first = finding
            .as_ref()
            .map_or(sick.report.text("state").to_owned(), title);
        let field = |key| {
            finding
                .as_ref()
                .and_then(|it| it.at(key).as_str())
                .unwrap_or_default()
        };
        let said = [
            sick.report.text("verdict"),
            field("evidence"),
            field("advice"),
        ]
        .join(" ");
        let mut faults = Vec::new();
        if !first.starts_with(self.first) || !field("subject").contains(self.subject) {
            faults.push(format!("not {} of {:?}", self.first, self.subject));
        }
        faults.extend(
            self.says
                .iter()
                .filter(|it| !said.contains(**it))
                .map(|it| format!("no {it:?}")),
        );
        let is_false = |it: &String| {
            !self
                .twin_may_have
                .iter()
                .any(|allowed| it.starts_with(allowed))
        };
        faults.extend(
            titles(&healthy)
                .into_iter()
                .filter(is_false)
                .map(|it| format!("the twin has {it}")),
        );

        let (advice, mut cure) = (field("advice"), String::new());
        if let Cure::Twin(words) | Cure::Own(words) = self.cure {
            if !advice.contains(words) {
                faults.push(format!("the advice has no {words:?}"));
            } else if sick.is_live {
                let speed = match self.cure {
                    Cure::Own(_) => {
                        let (_turn, stage) =
                            (serial(), Stage::new(&format!("{}-cured", self.name)));
                        play(&stage, Health::Cured(advice))
                    }
                    _ => healthy_speed,
                };
                cure = format!("{words}: {:.1}x", speed / sick_speed);
            }
        }
        if sick.is_live && self.in_guest == env::in_guest() {
            let twin = titles(&healthy)
                .first()
                .cloned()
                .unwrap_or(healthy.report.text("state").to_owned());
            let right = if faults.is_empty() {
                "right".to_owned()
            } else {
                format!("WRONG: {}", faults.join("; "))
            };
            println!(
                "\n@@score | {} | {sick_speed:.0} / {healthy_speed:.0} | {first} | {twin} | {right} | {cure} |",
                self.name
            );
        }
        Scored {
            sick,
            healthy,
            faults,
        }
    }
}

impl Scored {
    #[track_caller]
    fn expect_right(self) -> Self {
        assert!(
            self.faults.is_empty(),
            "{:?}\n{}",
            self.faults,
            self.sick.text
        );
        self
    }

    /// The sick report's, of all its processes.
    fn waited_for(&self, what: &str) -> Vec<Json> {
        let processes = self.sick.report.list("processes");
        let all = processes.iter().flat_map(|it| it.list("waited_for"));
        all.filter(|it| it.text("what") == what).collect()
    }
}

/// The number that follows `before` in `text`.
#[track_caller]
fn number_after(text: &str, before: &str) -> f64 {
    let number = text
        .split_once(before)
        .and_then(|it| it.1.split_whitespace().next()?.parse().ok());
    number.unwrap_or_else(|| panic!("no number after {before:?} in {text}"))
}
