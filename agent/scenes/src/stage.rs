//! The scratch space in which a scene is played.

use std::ops;
use std::path::PathBuf;

use pagestall_testkit::attribute::Attribute;
use pagestall_testkit::cast::{Cast, Scene};
use pagestall_testkit::files::Scratch;
use pagestall_testkit::workload::Workload;

use crate::advice;

/// Where a scene is played: scratch space, and the file that it is saved to.
pub struct Stage(Scratch);

impl ops::Deref for Stage {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.0
    }
}

impl Stage {
    /// The folder is named after the scene, since its path appears in the saved file.
    pub fn new(scene: &str) -> Self {
        Self(Scratch::named(scene.rsplit('/').next().unwrap()))
    }

    pub fn file(&self) -> PathBuf {
        self.join("scene.pagestall")
    }

    pub fn attribute(&self) -> Attribute {
        Attribute::json().saving(&self.file())
    }

    pub fn play(&self, cast: &Cast, script: impl FnOnce(&Cast)) -> Scene {
        let scene = cast.play_under(self.attribute().pids(cast.all()), script);
        advice::follow(&scene.report, self);
        scene
    }

    /// Plays one workload, called "engine", for two seconds at a raised priority.
    pub fn engine(&self, workload: Workload) {
        let cast = Cast::new([("engine", workload.arg("--seconds=2").arg("--favoured"))]);
        self.play(&cast, |cast| cast.run(&["engine"]));
    }
}
