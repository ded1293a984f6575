//! Writes entries to saved files and reads them back. `docs/recording.md` specifies the format,
//! which every later release must be able to read.
//!
//! # Framing
//!
//! A file is a sequence of records, with no file header or index, so it can be read while it grows.
//! Each record is a 48-byte header and a payload. The header has a marker, the format version, the
//! kind of entry, a sequence number, the payload's sizes, a timestamp, and a CRC-32 each for the
//! payload and for itself. The payload is CBOR with text keys, compressed with zstd. Consecutive
//! windows share a zstd stream, for up to 60 windows in a saved file and a minute in the daemon's
//! record.
//!
//! # Damage
//!
//! A reader that meets a bad checksum searches byte by byte for the next valid header. Damage costs
//! the record that it hits and the rest of that zstd stream, and a truncated file keeps every
//! complete window. The entry that says what was watched is repeated, so that it survives too.
//! Sequence numbers reveal missing records, and keep a duplicate from counting twice. Losses are
//! reported in the period's `damage` and `gaps`, and are an error only if no window is left.
//!
//! # Compatibility
//!
//! Unknown keys and kinds of record are skipped, and absent keys take their default, so adding
//! either needs no new version. A file of a newer version is refused.
//!
//! # Limits
//!
//! Files are untrusted. One is refused if a record exceeds 64 MiB or would decode to over 512 MiB,
//! if the report would take over 2 GiB of memory, if a stack has over 1,024 frames, if its numbers
//! could overflow when summed, or if searching its damage would take too long.
//!
//! [`Writer`] and [`read`] handle single files, [`Folder`] writes the daemon's record, and [`Past`]
//! reads any span of time from either.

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

/// The format version. Raise it only for a change that an older release would misread. New keys and
/// kinds of record do not need that.
const VERSION: u16 = 1;

/// The largest size of one record, both compressed and uncompressed.
const MAX_RECORD_BYTES: u32 = 64 << 20;
const MAX_RECORD_MEMORY: u64 = 512 << 20;
const MAX_REPORT_MEMORY: u64 = 2 << 30;
/// The limit on the sum of all of a file's times and counts, so that no sum of some of them
/// overflows.
const MAX_TOTAL: u128 = 18_000_000_000_000_000_000;
const MAX_FRAMES: usize = 1024;

/// Why a file cannot be read or written. Damage is not an error as long as one window is intact.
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

/// The limit that a file exceeded.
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
