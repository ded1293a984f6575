//! The remedies and shell commands that several rules advise.
//!
//! A command goes in backticks and must work exactly as printed, because live scenes run it.

use pagestall_model::{Name, units};

use super::case::Case;
use super::owner::{Owner, Setting};
use super::thresholds::FAR_MORE;
use super::{Curve, Figures, Fit, Shape};

impl Case<'_> {
    /// Advice to add memory, without a full stop.
    pub fn more_memory(&self) -> String {
        let group = self.window.memory_of(self.process);
        match group.and_then(|it| it.limit_bytes.zip(it.limited_by.as_ref())) {
            Some((limit, cgroup)) => format!(
                "Raise the memory limit of {} {}",
                units::bytes(limit),
                self.place_of_memory_limit(cgroup)
            ),
            None => "Give the host more memory, or free some".to_owned(),
        }
    }

    fn place_of_memory_limit(&self, cgroup: &Name) -> String {
        let is_high = (self.window.memory_of(self.process)).is_some_and(|it| it.limit_is_high);
        match Owner::of(self.window, cgroup) {
            unit @ Owner::Unit(_) if is_high => unit.place_of(Setting::MemoryHigh),
            owner => owner.place_of(Setting::MemoryLimit),
        }
    }

    /// Like [`Self::more_memory`], but says how much to add if the miss ratio curve shows it.
    pub fn more_cache(&self, figures: &mut Figures) -> String {
        let curve = Curve::of(self.window, self.process);
        let Some(curve) = curve.filter(|it| it.fit().is_some()) else {
            return self.more_memory();
        };
        let mut words = curve.words(figures);
        if let Some(all) = self.limit_for_all_files(&curve) {
            words += &format!(
                "; at {}, all the files that it read would fit",
                figures.bytes("all_files_limit_bytes", all)
            );
        }
        match curve.cgroup {
            Some(cgroup) => format!(
                "Raise the memory limit {}: {words}",
                self.place_of_memory_limit(&cgroup)
            ),
            None => format!("Give the host more memory, or free some: {words}"),
        }
    }

    /// Where the curve gives only a lower bound, a limit that is sure to be enough.
    fn limit_for_all_files(&self, curve: &Curve) -> Option<u64> {
        let least = curve.fit().filter(|it| it.at_least)?.advised_bytes();
        let read = self
            .process
            .files
            .iter()
            .filter(|it| it.1.counts.inserted_bytes > 0);
        let sizes = read.filter_map(|it| self.window.files.get(it.0)?.size_bytes);
        let bytes = sizes.fold(
            self.window.memory_of(self.process)?.private_bytes,
            u64::saturating_add,
        );
        Some(
            Fit {
                bytes,
                at_least: false,
            }
            .advised_bytes(),
        )
        .filter(|it| *it > least)
    }

    /// Whether halving its private memory would free as much as the page cache lacks. If that is unknown,
    /// the private memory must take nearly all there is.
    pub fn can_shrink(&self) -> bool {
        let (private, curve) = (
            self.process.private_bytes,
            Curve::of(self.window, self.process),
        );
        match curve.and_then(|it| {
            Some(
                it.fit()
                    .filter(|it| !it.at_least)?
                    .bytes
                    .saturating_sub(it.limit_bytes),
            )
        }) {
            Some(missing) => private / 2 >= missing,
            None => (self.window.memory_of(self.process))
                .is_some_and(|it| private / FAR_MORE >= it.cache_room_bytes),
        }
    }

    /// A `pagestall ab` command for a load like this one, or for `scenario` if its shape is
    /// unknown. The command never names the process's own files, because a trial evicts the files
    /// that it reads.
    pub fn trial(&self, scenario: &str) -> String {
        match Shape::of(self) {
            Some(shape) => format!("`pagestall ab --like {shape}`"),
            None => format!("`pagestall ab --scenarios {scenario}`"),
        }
    }

    /// How to get an off-CPU flame graph of it.
    pub fn flame_graph(&self) -> String {
        match self.living_pid() {
            Some(pid) => format!("`pagestall attribute --flamegraph waits.svg --pid {pid}`"),
            None => "a run with `--flamegraph`".to_owned(),
        }
    }
}

/// Advice to lower the readahead of its data's device.
pub fn less_readahead(case: &Case) -> String {
    match case
        .main_disk()
        .and_then(|it| Some((it, it.read_ahead_kb?)))
    {
        Some((disk, kb)) => format!(
            "Lower read_ahead_kb on {} from {kb}, and then restart the process: `echo 16 > {}`.",
            disk.name, disk.read_ahead_setting
        ),
        None => {
            "Lower the device's readahead, as with blockdev's `--setra 32`, and then restart the process."
                .to_owned()
        }
    }
}
