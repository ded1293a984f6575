//! The sentences and phrases that several rules use in their evidence.
//!
//! A `_note` is a whole sentence with a leading space, or empty, so that it can always be appended.

use pagestall_model::{Cause, CpuIn, Direction, Figure, FileId, Window, is_nameless, units};

use crate::arithmetic::{MIB, at_least};
use crate::case::{Case, label};
use crate::finding::Figures;
use crate::stalls::is_sizeable;
use crate::thresholds::{LEAST_SAMPLES, MOST, NOTABLE};
use crate::waits::{Wait, longest_by};

impl Case<'_> {
    /// Its name in a sentence: "engine (pid 7)", or "engine (4 processes)".
    pub fn who(&self) -> String {
        label(self.process)
    }

    /// Explains that `place` could have taken `percent` of its CPU time unseen, if that would have
    /// mattered and it was sampled too seldom.
    pub fn too_few_samples(&self, place: CpuIn, percent: u64) -> Option<String> {
        let (there, all) = (self.usage.samples[place], self.usage.samples.total());
        let could_be = !at_least(all, MOST, LEAST_SAMPLES) || at_least(there, percent, all);
        let half = self.time(Cause::OnCpu) / 2;
        (could_be && all < LEAST_SAMPLES && is_sizeable(half, half, self.window)).then(|| {
            let who = self.who();
            format!("too few CPU samples were taken of {who}; raise --sample-rate or --duration")
        })
    }

    /// A sentence on its disk throughput and latency, or nothing if block I/O was not measured.
    pub fn disk_note(&self, figures: &mut Figures) -> String {
        let Some(mean) = self.usage.block_latency.mean_seconds() else {
            return String::new();
        };
        let moved = |direction| self.per_second(self.usage.block_bytes[direction]) as u64;
        format!(
            " It read {}/s and wrote {}/s, at {} per request.",
            figures.bytes("read_bytes_per_second", moved(Direction::Read)),
            figures.bytes("written_bytes_per_second", moved(Direction::Write)),
            figures.seconds("request_seconds", mean)
        )
    }

    /// A sentence on the memory left for the page cache, or nothing if that is unknown.
    pub fn memory_note(&self, figures: &mut Figures) -> String {
        let Some(group) = self.window.memory_of(self.process) else {
            return String::new();
        };
        let each = group.cache_room_bytes as f64 / self.window.busy_threads(group);
        let host = self.window.host.memory_bytes;
        let shared = group
            .shared_bytes
            .filter(|it| at_least(*it, NOTABLE, group.private_bytes));
        let own = group
            .private_bytes
            .saturating_sub(group.shared_bytes.unwrap_or(0));
        let takers = match shared {
            Some(shared) => format!(
                "Shared memory and tmpfs take {}, and private memory {},",
                figures.bytes("shared_bytes", shared),
                units::bytes(own)
            ),
            None if group.shared_bytes.is_none() => {
                format!("Private and shared memory take {}", units::bytes(own))
            }
            None => format!("Private memory takes {}", units::bytes(own)),
        };
        figures.bytes("private_bytes", group.private_bytes);
        format!(
            " {takers} of {}, leaving {} for the page cache ({} per busy thread).",
            match group.limit_bytes {
                Some(limit) => format!("the cgroup's {}", figures.bytes("limit_bytes", limit)),
                None => format!("the host's {}", figures.bytes("host_memory_bytes", host)),
            },
            figures.bytes("cache_room_bytes", group.cache_room_bytes),
            figures.bytes("cache_room_per_busy_thread_bytes", each as u64)
        )
    }

    /// A sentence saying that its program or libraries were evicted, or nothing if they were not.
    pub fn code_note(&self, figures: &mut Figures) -> String {
        let is_code = |id: &FileId| self.window.files.get(id).is_some_and(|file| file.code);
        let code = self.process.files.iter().filter(|(id, _)| is_code(id));
        let evicted: u64 = code.map(|(_, file)| file.counts.evicted_bytes).sum();
        if evicted < MIB {
            return String::new();
        }
        let evicted = figures.bytes("code_evicted_bytes", evicted);
        format!(" Its own code was evicted too ({evicted}).")
    }

    /// "about " if [`Self::refault_bytes`] is an estimate, and otherwise nothing.
    pub fn refault_qualifier(&self) -> &'static str {
        if self.window.sources.is_estimate(Figure::Refaults) {
            "about "
        } else {
            ""
        }
    }
}

/// " in FUNCTION" for the function that waited longest, or nothing if the stacks do not name it.
pub fn in_function<'a>(waits: impl Iterator<Item = &'a Wait>) -> String {
    let function = longest_by(waits, |it| it.function.as_ref());
    let function = function.filter(|it| !is_nameless(it) || it.bytes().ends_with(b" code]"));
    function.map(|it| format!(" in {it}")).unwrap_or_default()
}

/// Names the first of `figures` that was not measured, if there is one.
pub fn lacks(window: &Window, figures: &[Figure]) -> Option<String> {
    let missing = figures
        .iter()
        .find(|figure| !window.sources.has(**figure))?;
    Some(format!("{} was not measured", missing.key()))
}

pub fn major_faults(case: &Case, figures: &mut Figures) -> String {
    let count = case.usage.major_faults;
    let noun = if count == 1 { "fault" } else { "faults" };
    format!("{} major {noun}", figures.count("major_faults", count))
}

/// A sentence on how much of its readahead was used.
pub fn unused_readahead(case: &Case, figures: &mut Figures) -> String {
    let ((read, mapped), major) = (case.read_and_mapped(), case.usage.major_faults);
    format!(
        "Readahead read {} for {}, {} each, but its faults mapped only about {} ({}).",
        figures.bytes("read_ahead_bytes", read),
        major_faults(case, figures),
        figures.bytes("bytes_per_major_fault", read / major.max(1)),
        figures.bytes("touched_bytes", mapped),
        figures.share("touched_share", mapped, read)
    )
}
