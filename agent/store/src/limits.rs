//! The limits that keep a damaged or crafted file from exhausting memory or time.

use pagestall_model::units::bytes;

/// The largest size of one record, both compressed and uncompressed.
pub const MAX_RECORD_BYTES: u32 = 64 << 20;
pub const MAX_RECORD_MEMORY: u64 = 512 << 20;
pub const MAX_REPORT_MEMORY: u64 = 2 << 30;
/// The limit on the sum of all of a file's times and counts, so that no sum of some of them
/// overflows.
pub const MAX_TOTAL: u128 = 18_000_000_000_000_000_000;
pub const MAX_FRAMES: usize = 1024;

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
    pub(super) fn describe(self) -> String {
        let memory = |what, most| format!("{what} would take over {} of memory", bytes(most));
        match self {
            Self::RecordBytes => {
                format!("a record is larger than {}", bytes(MAX_RECORD_BYTES.into()))
            }
            Self::RecordMemory => memory("a record", MAX_RECORD_MEMORY),
            Self::ReportMemory => memory("the report", MAX_REPORT_MEMORY),
            Self::Total => "its times and counts overflow 64 bits when added up".to_owned(),
            Self::Frames => format!("a stack has over {MAX_FRAMES} frames"),
            Self::Damage => "it has too many damaged records to search".to_owned(),
        }
    }
}
