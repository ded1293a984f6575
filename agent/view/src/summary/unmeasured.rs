//! The lists that may be empty only because nothing filled them, and why.

use pagestall_model::{Detail, Figure, Period, Process};

use super::Summary;

pub(super) const NO_PROFILE: &str = "no triggered profile covered these processes in this period";

/// Whether a triggered profile has added its detail to a process of a record. Only a profile fills
/// these fields.
pub(super) fn is_profiled(process: &Process) -> bool {
    process.mapped_bytes.is_some()
        || !process.programs.is_empty()
        || !process.files.is_empty()
        || !process.preempted_by.is_empty()
}

pub(super) fn is_record(period: &Period) -> bool {
    matches!(period.detail, Detail::Profiles { .. })
}

impl Summary<'_> {
    /// Why a report without files does not show that none was used.
    pub fn why_no_files(&self) -> Option<&str> {
        let needed = [Figure::Inserts, Figure::FaultsByFile, Figure::Evictions];
        let sources = &self.period.window.sources;
        (self.all.files.why_missing()).or(needed.into_iter().find_map(|it| sources.why_missing(it)))
    }

    pub fn why_no_thread_names(&self) -> Option<&'static str> {
        is_record(self.period).then_some("a record does not keep the names of threads")
    }

    /// Each figure and list that is unknown for any process, by its key in JSON, with the reason.
    pub fn unavailable(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let figures = (self.origins.iter()).map(|(it, origin)| (it.key(), origin.why_missing()));
        let unprofiled = (self.ranked.iter()).find_map(|it| self.accounts.why_no_detail(it.1));
        let lists = [
            ("files", unprofiled),
            ("preempted_by", unprofiled),
            ("threads", self.why_no_thread_names()),
            ("where", self.sites.why_missing()),
        ];
        figures
            .chain(lists)
            .filter_map(|(key, why)| Some((key, why?)))
    }
}
