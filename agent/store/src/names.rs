//! The names of the files in a record. A segment is `000042-20260301T140500Z.pagestall`, and a
//! triggered profile that began during it is `000042-20260301T140712Z-look.pagestall`. Files are
//! ordered by the number, since the wall clock can step backwards.

use std::path::{Path, PathBuf};
use std::{fs, io};

use jiff::Timestamp;
use pagestall_model::SECOND_NS;

const TIME: &str = "%Y%m%dT%H%M%SZ";
/// The longest that a segment lasts.
pub const SEGMENT_NS: u64 = 600 * SECOND_NS;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordFile {
    pub number: u64,
    pub is_profile: bool,
    /// By the wall clock, rounded down.
    pub start_ns: u64,
    pub path: PathBuf,
}

fn name(number: u64, start_ns: u64, tail: &str) -> String {
    let start = Timestamp::from_nanosecond(start_ns.into()).unwrap_or_default();
    format!("{number:06}-{}{tail}.pagestall", start.strftime(TIME))
}

pub fn segment_name(number: u64, start_ns: u64) -> String {
    name(number, start_ns, "")
}

pub fn profile_name(number: u64, start_ns: u64) -> String {
    name(number, start_ns, "-look")
}

pub fn parse(path: PathBuf) -> Option<RecordFile> {
    let stem = path.file_name()?.to_str()?.strip_suffix(".pagestall")?;
    let (number, time) = stem.strip_suffix("-look").unwrap_or(stem).split_once('-')?;
    let start = jiff::civil::DateTime::strptime(TIME, time).ok()?;
    Some(RecordFile {
        number: number.parse().ok().filter(|it| *it < u64::MAX / 2)?,
        is_profile: stem.ends_with("-look"),
        start_ns: jiff::tz::Offset::UTC
            .to_timestamp(start)
            .ok()?
            .as_nanosecond()
            .try_into()
            .ok()?,
        path,
    })
}

/// The record's files, oldest first. Files with other names are never read or removed.
pub fn list(folder: &Path) -> io::Result<Vec<RecordFile>> {
    let named = fs::read_dir(folder)?
        .flatten()
        .filter_map(|it| parse(it.path()));
    let mut all = Vec::from_iter(named.filter(|it| it.path.is_file()));
    all.sort();
    Ok(all)
}
