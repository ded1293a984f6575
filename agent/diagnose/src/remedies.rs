//! The remedies and shell commands that several rules advise.
//!
//! A command goes in backticks and must work exactly as printed, because live scenes run it.

use pagestall_model::units;

use super::case::Case;
use super::{Curve, Figures, Shape};

impl Case<'_> {
    /// Advice to add memory, without a full stop.
    pub fn more_memory(&self) -> String {
        let group = self.window.memory_of(self.process);
        match group.and_then(|it| it.limit_bytes.zip(it.limited_by.as_ref())) {
            Some((limit, cgroup)) => format!(
                "Raise the memory limit of {} on cgroup {cgroup}",
                units::bytes(limit)
            ),
            None => "Give the host more memory, or free some".to_owned(),
        }
    }

    /// Like [`Self::more_memory`], but says how much to add if the miss ratio curve shows it.
    pub fn more_cache(&self, figures: &mut Figures) -> String {
        let curve = Curve::of(self.window, self.process);
        let Some(curve) = curve.filter(|it| it.fit().is_some()) else {
            return self.more_memory();
        };
        let words = curve.words(figures);
        match curve.cgroup {
            Some(cgroup) => format!("Raise the memory limit on cgroup {cgroup}: {words}"),
            None => format!("Give the host more memory, or free some: {words}"),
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
