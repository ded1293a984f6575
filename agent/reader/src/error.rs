use std::io;
use std::ops::Range;
use std::path::PathBuf;

/// Why a read failed. Each message is complete: it names the file, the cause and any remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the fields")]
pub enum Error {
    #[error("cannot open {path:?}: {cause}")]
    #[non_exhaustive]
    Open { path: PathBuf, cause: io::Error },

    #[error("cannot read {path:?} at byte {offset}: {cause}{}", drive_hint(cause))]
    #[non_exhaustive]
    Read {
        path: PathBuf,
        offset: u64,
        cause: io::Error,
    },

    #[error("{path:?} shrank while it was read: it had {size} bytes when opened")]
    #[non_exhaustive]
    Shrank { path: PathBuf, size: u64 },

    #[error("{path:?} has {size} bytes, so it has no range {range:?}")]
    #[non_exhaustive]
    OutOfRange {
        path: PathBuf,
        range: Range<u64>,
        size: u64,
    },

    #[error(
        "io_uring is not available: {0}. Check the sysctl kernel.io_uring_disabled, the seccomp \
         profile (Docker's default forbids io_uring) and `ulimit -l`, or use the reader pread-direct"
    )]
    UringUnavailable(io::Error),

    #[error("cannot {action}: {cause}")]
    #[non_exhaustive]
    System {
        action: &'static str,
        cause: io::Error,
    },

    #[error("{0}")]
    InvalidOption(&'static str),

    #[error("cannot write {path:?}: {cause}{}", drive_hint(cause))]
    #[non_exhaustive]
    Write { path: PathBuf, cause: io::Error },
}

/// The block layer reports a medium error as "No data available".
fn drive_hint(cause: &io::Error) -> &'static str {
    match cause.raw_os_error() {
        Some(libc::EIO | libc::ENODATA) => "; the drive may be failing, see the kernel's log",
        _ => "",
    }
}

impl Error {
    pub(super) fn system(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::System { action, cause }
    }
}
