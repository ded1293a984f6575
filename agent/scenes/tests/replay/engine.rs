//! Scenes of one workload, called "engine".

use pagestall_scenes::{Saved, scene};
use pagestall_testkit::cgroup::Cgroup;
use pagestall_testkit::workload::Workload;

pub fn plain(name: &str, words: &str) -> Saved {
    scene(name, |stage| stage.engine(Workload::new(words)))
}

/// Plays a workload whose last argument is a file that is not in the cache.
pub fn cold(name: &str, words: &str, mib: u64) -> Saved {
    scene(name, |stage| {
        stage.engine(Workload::new(words).arg(stage.cold_file("data", mib)))
    })
}

pub fn warm(name: &str, words: &str) -> Saved {
    scene(name, |stage| {
        stage.engine(Workload::new(words).arg(stage.warm_file("data", 64)))
    })
}

/// As [`cold`], under a limit of 48 MiB.
pub fn limited(name: &str, words: &str, mib: u64) -> Saved {
    scene(name, |stage| {
        let cgroup = Cgroup::memory(Some(48));
        stage.engine(
            Workload::new(words)
                .arg(stage.cold_file("data", mib))
                .inside(&cgroup),
        )
    })
}
