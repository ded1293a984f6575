//! Why a file is refused, and what the user can do about it.

use std::io;

use super::frame::VERSION;
use super::limits::Limit;

/// Why a file cannot be read or written. Damage is not an error as long as one window is intact.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is empty; make one with `pagestall attribute --save FILE`")]
    Empty,
    #[error("it is an archive or a compressed file ({0}); unpack it first")]
    Packed(&'static str),
    #[error("{0}")]
    OtherKind(&'static str),
    #[error(
        "it is in format {0}, and this release reads up to format {VERSION}; upgrade pagestall"
    )]
    Newer(u16),
    #[error("it is truncated or damaged, and no window in it is intact; copy or save it again")]
    NothingWhole,
    #[error("it holds no record; `pagestall daemon --record DIR` makes one")]
    NoRecord,
    #[error(
        "it mixes two records, which cannot be added up: {} and {}; copy each host's record into a \
         folder of its own (`pagestall report FILE` names the host of a file)", .0[0], .0[1]
    )]
    TwoRecords([String; 2]),
    #[error("{}; choose a shorter period or fewer processes", .0.describe())]
    TooLarge(Limit),
}

impl Error {
    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Io(error) if error.kind() == io::ErrorKind::PermissionDenied)
    }
}
