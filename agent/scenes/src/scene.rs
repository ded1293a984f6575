//! Plays a scene, or takes its saved file.

use std::fs;

use pagestall_testkit::{env, saved, serial};

use crate::saved::Saved;
use crate::stage::Stage;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Read the saved file.
    Replay,
    /// Play the scene, as root.
    Live,
    /// Play it, and print its file for `cargo xtask record` to keep.
    Record,
}

/// Where a scene can be played. Anywhere else it is replayed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Host,
    /// For a scene that changes host-wide settings, or needs cgroup v2 or function probes.
    Guest,
}

impl Place {
    pub fn here() -> Self {
        if env::in_guest() {
            Self::Guest
        } else {
            Self::Host
        }
    }
}

impl Mode {
    /// Reads the mode from `PAGESTALL_SCENES`, since a test has no arguments.
    fn of_tests() -> Self {
        match &*std::env::var("PAGESTALL_SCENES").unwrap_or_default() {
            "" => Self::Replay,
            "live" => Self::Live,
            "record" => Self::Record,
            other => panic!("PAGESTALL_SCENES is {other:?}: it may be live, record or empty"),
        }
    }

    /// `name` is the scene's folder and file in `agent/tests/saved`, such as `waits/quota`.
    pub fn scene(self, place: Place, name: &str, play: impl FnOnce(&Stage)) -> Saved {
        if self == Self::Replay || place != Place::here() {
            return Saved::read(saved::file(name), None);
        }
        let (_turn, stage) = (serial(), Stage::new(name));
        play(&stage);
        if self == Self::Record {
            // Standard output is the only way to get a file out of a guest.
            let bytes = fs::read(stage.file()).unwrap();
            let digits = String::from_iter(bytes.iter().map(|it| format!("{it:02x}")));
            println!("\n@@saved {name} {digits}");
        }
        Saved::read(stage.file(), Some(stage))
    }
}

/// A test's scene. If the test fails, its output has the report.
pub fn scene_in(place: Place, name: &str, play: impl FnOnce(&Stage)) -> Saved {
    let saved = Mode::of_tests().scene(place, name, play);
    println!("{}", saved.text);
    saved
}

pub fn scene(name: &str, play: impl FnOnce(&Stage)) -> Saved {
    scene_in(Place::Host, name, play)
}

/// The name of its test must contain `in_a_guest`, by which guests pick their tests.
pub fn guest_scene(name: &str, play: impl FnOnce(&Stage)) -> Saved {
    scene_in(Place::Guest, name, play)
}
