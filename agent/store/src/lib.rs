//! Entries to files and back. `docs/saved-files.md` describes the format, which is kept for ever.

mod codec;
mod fields;
mod folder;
mod frame;
mod names;
mod past;
mod reader;
mod records;
#[cfg(test)]
mod tests;
mod writer;

use std::io;

pub use folder::{Folder, Keep};
pub use names::profile_name;
use pagestall_model::units::bytes;
pub use past::{Past, Seen};
pub use reader::read;
pub use writer::Writer;

/// Rises only for a change that an older release would misread. New keys and kinds need none.
const VERSION: u16 = 1;

/// Of one record, both as stored and unpacked.
const MAX_RECORD_BYTES: u32 = 64 << 20;
const MAX_RECORD_MEMORY: u64 = 512 << 20;
const MAX_REPORT_MEMORY: u64 = 2 << 30;
/// All of a file's times and counts together, so that no sum of them overflows.
const MAX_TOTAL: u128 = 18_000_000_000_000_000_000;
const MAX_FRAMES: usize = 1024;

/// Why a file is refused. Damage is no error while any window is whole.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is empty; make one with `pagestall attribute --save FILE`")]
    Empty,
    #[error("{0}")]
    OtherKind(&'static str),
    #[error(
        "it is in format {0}, and this release reads up to format {VERSION}; upgrade pagestall"
    )]
    Newer(u16),
    #[error("it is cut short or damaged, and no window in it is whole; copy or save it again")]
    NothingWhole,
    #[error("it holds no record; `pagestall daemon --record DIR` makes one")]
    NoRecord,
    #[error("{}; take a shorter time or fewer processes", .0.describe())]
    TooLarge(Limit),
}

impl Error {
    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::PermissionDenied)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    RecordBytes,
    RecordMemory,
    ReportMemory,
    Total,
    Frames,
    Damage,
}

impl Limit {
    fn describe(self) -> String {
        let memory = |what, most| format!("{what} would take over {} of memory", bytes(most));
        match self {
            Self::RecordBytes => format!("a record has over {}", bytes(MAX_RECORD_BYTES.into())),
            Self::RecordMemory => memory("a record", MAX_RECORD_MEMORY),
            Self::ReportMemory => memory("the report", MAX_REPORT_MEMORY),
            Self::Total => "its times and counts add up to more than 64 bits hold".to_owned(),
            Self::Frames => format!("a stack has over {MAX_FRAMES} frames"),
            Self::Damage => "it has too many damaged records to search".to_owned(),
        }
    }
}
