//! Rules and views, on windows that were saved from real runs. These tests need no root and no
//! clock: each reads its scene's file in `tests/saved`.
//!
//! Each scene also says how it is played. With `PAGESTALL_SCENES=live` it is played afresh, and the
//! same assertions must hold; `cargo xtask record` does that and keeps the new file.

mod advice;
mod compare;
mod curves;
mod engines;
mod findings;
mod format;
mod guest;
mod html;
mod pyarrow;
pub mod record;
mod scorecard;
mod text;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, ops};

use crate::support::attribute::Attribute;
use crate::support::cast::{Cast, Scene};
use crate::support::check::{self, active_seconds, within};
use crate::support::files::Scratch;
use crate::support::json::Json;
use crate::support::workload::Workload;
use crate::support::{env, process, serial};

pub fn directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/saved")
}

/// Every saved file.
pub fn all() -> Vec<PathBuf> {
    let mut files = crate::ipc::files_in(&directory());
    files.retain(|file| file.extension().is_some_and(|it| it == "pagestall"));
    files
}

/// `pagestall report FILE`.
pub fn report(file: &Path) -> Command {
    let mut command = env::pagestall();
    command.arg("report").arg(file);
    command
}

#[track_caller]
pub fn shown(file: &Path, format: &str) -> String {
    process::run(report(file).args(["--format", format]))
        .expect_code(0)
        .stdout
}

/// Where a scene is played: scratch space, and the file that it is saved to.
struct Stage(Scratch);

impl ops::Deref for Stage {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.0
    }
}

impl Stage {
    fn new(name: &str) -> Self {
        Self(Scratch::named(name))
    }

    fn file(&self) -> PathBuf {
        self.join("scene.pagestall")
    }

    fn attribute(&self) -> Attribute {
        Attribute::json().saving(&self.file())
    }

    fn play(&self, cast: &Cast, script: impl FnOnce(&Cast)) -> Scene {
        let scene = cast.play_under(self.attribute().pids(cast.all()), script);
        advice::follow(&scene.report, self);
        scene
    }

    /// One workload, called "engine", for two seconds and ahead of the machine's other work.
    fn engine(&self, workload: Workload) {
        let cast = Cast::new([("engine", workload.arg("--seconds=2").arg("--favoured"))]);
        self.play(&cast, |cast| cast.run(&["engine"]));
    }
}

struct Saved {
    file: PathBuf,
    text: String,
    report: Json,
    is_live: bool,
    _stage: Option<Stage>,
}

fn scene(name: &str, play: impl FnOnce(&Stage)) -> Saved {
    scene_in(false, name, play)
}

/// A scene that can be played only in a guest.
fn guest_scene(name: &str, play: impl FnOnce(&Stage)) -> Saved {
    scene_in(true, name, play)
}

fn scene_in(guest: bool, name: &str, play: impl FnOnce(&Stage)) -> Saved {
    let mode = std::env::var("PAGESTALL_SCENES").unwrap_or_default();
    let stage = (!mode.is_empty() && guest == env::in_guest()).then(|| {
        let (_turn, stage) = (serial(), Stage::new(name));
        play(&stage);
        stage
    });
    let file = stage.as_ref().map_or_else(
        || directory().join(format!("{name}.pagestall")),
        Stage::file,
    );
    if stage.is_some() && mode == "record" {
        // A guest has no other way out.
        let digits = fs::read(&file)
            .unwrap()
            .into_iter()
            .map(|it| format!("{it:02x}"));
        println!("\n@@saved {name} {}", String::from_iter(digits));
    }
    let saved = Saved {
        text: shown(&file, "text"),
        report: Json::parse(&shown(&file, "json")),
        file,
        is_live: stage.is_some(),
        _stage: stage,
    };
    println!("{}", saved.text);
    check::inert(&saved.text);
    check::fits_one_screen(&saved.text);
    saved.is_as_before("txt", &saved.text);
    saved
}

impl Saved {
    /// Compares a view with the one kept beside the file. `PAGESTALL_BLESS=1` replaces that.
    #[track_caller]
    fn is_as_before(&self, extension: &str, view: &str) {
        let kept = self.file.with_extension(extension);
        if self.is_live {
            return;
        } else if std::env::var_os("PAGESTALL_BLESS").is_some() {
            fs::write(&kept, view).unwrap();
        }
        let before = fs::read_to_string(&kept).unwrap_or_default();
        let differing = before.lines().zip(view.lines()).find(|(a, b)| a != b);
        assert!(
            before == view,
            "{kept:?} differs, at {differing:#?}. If that is meant, rerun with PAGESTALL_BLESS=1"
        );
    }

    #[track_caller]
    fn process(&self, name: &str) -> Json {
        self.report.entry("processes", "name", name)
    }

    /// Those that `name` suffers, worst first.
    fn kinds(&self, name: &str) -> Vec<String> {
        check::kinds(&self.report, self.process(name).number("pid") as u32)
    }

    /// The engine's finding of this kind, which must come with numbers and something to try.
    #[track_caller]
    fn has(&self, kind: &str) -> Json {
        assert!(
            self.kinds("engine").iter().any(|it| it == kind),
            "no {kind}"
        );
        let mut findings = self.report.list("findings");
        // A noisy neighbour's own waits may come after its victim's.
        if let Some(noisy) = findings
            .iter()
            .find(|it| it.at("kind") == "noisy_neighbour")
        {
            let culprit = noisy.at("culprit")["pid"].clone();
            let waits = ["cpu_starved", "disk_bound", "cold_file_faults"];
            findings.retain(|it| it.at("pids")[0] != culprit || !waits.contains(&it.text("kind")));
        }
        assert!(findings.is_sorted_by(|a, b| a.number("seconds_lost") >= b.number("seconds_lost")));
        let finding = self.report.entry("findings", "kind", kind);
        let most = 1.005 * active_seconds(&self.process("engine"));
        within("lost", finding.number("seconds_lost"), 0.01..=most);
        assert!(finding.total("figures") > 0.0 && !finding.text("advice").is_empty());
        finding
    }

    /// The same, for one that is the answer by itself.
    #[track_caller]
    fn is(&self, kind: &str) -> Json {
        let finding = self.has(kind);
        assert_eq!(self.report.text("verdict"), finding.text("summary"));
        finding
    }

    /// The engine came near to the illness, as it did `at_least` this much of `figure`; and the
    /// rules for `kinds` saw that, and let it pass.
    #[track_caller]
    fn is_spared(&self, kinds: &[&str], figure: &str, at_least: f64) {
        within(figure, self.process("engine").number(figure), at_least..);
        for kind in kinds {
            assert!(!self.kinds("engine").iter().any(|it| it == kind), "{kind}");
            assert!(
                self.report.find("not_judged", "kind", *kind).is_none(),
                "{kind}"
            );
        }
    }
}
