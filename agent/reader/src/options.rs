use super::{Error, Result};

/// A way of reading. [`Method::UringCached`] and [`Method::Uring`] are the ones to use; the others
/// are there to compare with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// One shared mapping of the file. Needs [`Options::allow_mmap`].
    Mmap,
    /// The same with [`Options::advice`].
    MmapTuned,
    /// `pread` through the page cache.
    Pread,
    /// `pread` with O_DIRECT.
    PreadDirect,
    /// io_uring with O_DIRECT, registered buffers and look-ahead.
    Uring,
    /// The same through the page cache.
    UringBuffered,
    /// A typical first port: no look-ahead, whole ranges as single reads, and a copy into fresh
    /// memory.
    UringNaive,
    /// [`AsyncReader`](super::AsyncReader), with one tokio task for each request.
    UringTokio,
    /// `tokio::fs::File`, with one tokio task for each request.
    TokioFs,
    /// [`Method::Uring`] behind a cache of 256 MiB. [`Reader::cached`](super::Reader::cached) takes
    /// one of your own.
    UringCached,
}

impl Method {
    /// Every method.
    pub const ALL: &[Self] = &[
        Self::Mmap,
        Self::MmapTuned,
        Self::Pread,
        Self::PreadDirect,
        Self::Uring,
        Self::UringBuffered,
        Self::UringNaive,
        Self::UringTokio,
        Self::TokioFs,
        Self::UringCached,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mmap => "mmap",
            Self::MmapTuned => "mmap-tuned",
            Self::Pread => "pread",
            Self::PreadDirect => "pread-direct",
            Self::Uring => "uring",
            Self::UringBuffered => "uring-buffered",
            Self::UringNaive => "uring-naive",
            Self::UringTokio => "uring-tokio",
            Self::TokioFs => "tokio-fs",
            Self::UringCached => "uring-cached",
        }
    }
}

/// The hint that [`Method::MmapTuned`] gives. No single hint is best for every load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Advice {
    /// No hint.
    Normal,
    /// `MADV_SEQUENTIAL`.
    Sequential,
    /// `MADV_RANDOM`.
    Random,
    /// `MADV_WILLNEED` on the wanted ranges, up to a window ahead.
    WillNeed,
    /// `MADV_HUGEPAGE`.
    HugePage,
}

impl Advice {
    /// Every hint.
    pub const ALL: &[Self] = &[
        Self::Normal,
        Self::Sequential,
        Self::Random,
        Self::WillNeed,
        Self::HugePage,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Normal => "normal",
            Self::Sequential => "sequential",
            Self::Random => "random",
            Self::WillNeed => "willneed",
            Self::HugePage => "hugepage",
        }
    }
}

/// The settings of one reader. Start from `Options::default()` and assign to the fields.
#[derive(Clone, Debug)]
pub struct Options {
    /// Bytes of memory for reads under way and chunks not yet dropped: 4 KiB to 1 GiB, by default
    /// 16 MiB. Make it at least twice the largest request, or I/O cannot overlap with the caller.
    pub window: usize,
    /// The most reads in flight on a ring: 1 to 4096, by default 32.
    pub depth: usize,
    /// The longest single read: a multiple of 4 KiB up to 1 GiB, by default 512 KiB.
    pub read_size: usize,
    /// Ranges of a request, or small requests in a row, at most this many bytes apart are read as
    /// one. By default 16 KiB.
    pub max_gap: usize,
    /// Makes [`AsyncReader`](super::AsyncReader) and [`Method::UringTokio`] use the page cache
    /// instead of O_DIRECT.
    pub buffered: bool,
    /// For [`Method::MmapTuned`]. By default [`Advice::WillNeed`].
    pub advice: Advice,
    /// Your promise that files are only appended to or replaced, and never overwritten in place
    /// while they are read. A [`Tenant`](super::Tenant) then also caches files for which the kernel
    /// cannot rule out a write in progress. Off by default.
    pub assume_no_overwrites: bool,
    mmap_allowed: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            window: 16 << 20,
            depth: 32,
            read_size: 512 << 10,
            max_gap: 16 << 10,
            buffered: false,
            advice: Advice::WillNeed,
            assume_no_overwrites: false,
            mmap_allowed: false,
        }
    }
}

/// The most that io_uring registers as one buffer, and below what one read may return.
pub(super) const GIB: usize = 1 << 30;

impl Options {
    /// Permits the mmap methods. Their first use installs a SIGBUS handler, so that a file cut
    /// short or a failing drive gives zeros and then an error instead of ending the process.
    ///
    /// # Safety
    ///
    /// A mapped chunk's bytes are the file's own. Nothing may write to or truncate the file while
    /// a chunk, or a record batch made from one, is alive; the handler limits the damage of a
    /// truncation but the bytes still change under a shared reference.
    pub unsafe fn allow_mmap(&mut self) {
        self.mmap_allowed = true;
    }

    /// Whether `method` asks for O_DIRECT under these options.
    pub fn is_direct(&self, method: Method) -> bool {
        match method {
            Method::PreadDirect | Method::Uring | Method::UringNaive | Method::UringCached => true,
            Method::UringTokio => !self.buffered,
            _ => false,
        }
    }

    pub(super) fn check(&self, method: Method) -> Result<()> {
        let problem = if !(4096..=GIB).contains(&self.window) {
            "the window must be from 4 KiB to 1 GiB"
        } else if !(1..=4096).contains(&self.depth) {
            "the depth must be from 1 to 4096"
        } else if !(4096..=GIB).contains(&self.read_size) || !self.read_size.is_multiple_of(4096) {
            "the read size must be a multiple of 4 KiB, up to 1 GiB"
        } else if matches!(method, Method::Mmap | Method::MmapTuned) && !self.mmap_allowed {
            "the mmap methods need Options::allow_mmap"
        } else {
            return Ok(());
        };
        Err(Error::InvalidOption(problem))
    }
}
